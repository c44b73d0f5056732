"""`download.py MODEL PATTERN...` fetches weights. It runs in an engine's environment, which does not have Hotpool."""

import sys
from contextlib import suppress
from importlib import import_module
from pathlib import Path


def main(model: str, *patterns: str) -> None:
    hub = import_module("huggingface_hub")
    # Hugging Face's cache cannot tell a whole download from an interrupted one without asking the hub, so we mark it.
    mark = ".hotpool-complete"
    with suppress(OSError, ValueError):
        folder = Path(hub.snapshot_download(model, allow_patterns=patterns, local_files_only=True))
        if (folder.parent.parent / mark).read_text() == folder.name:
            return
    try:
        folder = Path(hub.snapshot_download(model, allow_patterns=patterns))
    except Exception as error:  # the hub's client has no common base for its errors
        sys.exit(f"{type(error).__name__}: {' '.join(str(error).split())[:400]}")
    if not any(folder.glob("*.safetensors")):
        sys.exit(f"No safetensors weights were found for {model}.")
    (folder.parent.parent / mark).write_text(folder.name)


if __name__ == "__main__":
    main(*sys.argv[1:])
