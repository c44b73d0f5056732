"""`python -m hotpool_endpoints.engines.download MODEL [REVISION]`, a process so that its progress can be shown."""

import sys
from contextlib import suppress
from pathlib import Path

from huggingface_hub import snapshot_download

_FILES = ["*.json", "*.safetensors", "*.txt", "*.jinja", "*.model", "*.tiktoken", "*.py"]
_OTHER_FORMATS = ["original/*", "metal/*", "onnx/*", "openvino/*"]


def main(model: str, revision: str | None = None) -> None:
    def fetch(*, offline: bool) -> Path:
        folder = snapshot_download(
            model, revision=revision, allow_patterns=_FILES, ignore_patterns=_OTHER_FORMATS, local_files_only=offline
        )
        return Path(folder)

    with suppress(OSError, ValueError):
        if _mark(fetch(offline=True)).exists():
            return
    try:
        snapshot = fetch(offline=False)
    except Exception as error:  # the hub's client has no common base for its errors
        sys.exit(f"{type(error).__name__}: {' '.join(str(error).split())[:400]}")
    if not any(snapshot.glob("*.safetensors")):
        sys.exit(f"No safetensors weights were found for {model}.")
    _mark(snapshot).touch()


def _mark(snapshot: Path) -> Path:
    """Hugging Face's cache cannot tell a whole download from an interrupted one without asking the hub."""
    return snapshot.parent.parent / f".hotpool-has-{snapshot.name}"


if __name__ == "__main__":
    main(*sys.argv[1:])
