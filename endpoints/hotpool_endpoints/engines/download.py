"""`python -m hotpool_endpoints.engines.download MODEL [REVISION]`, a process so that its progress can be shown."""

import sys
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

from huggingface_hub import snapshot_download
from huggingface_hub.errors import GatedRepoError, RepositoryNotFoundError, RevisionNotFoundError

from hotpool_endpoints.engines.install import SAYS_WHAT_TO_DO

_FILES = ["*.json", "*.safetensors", "*.txt", "*.jinja", "*.model", "*.tiktoken", "*.py"]
_OTHER_FORMATS = ["original/*", "metal/*", "onnx/*", "openvino/*"]
_SIGN_IN = "sign in with `hf auth login` on the machine that downloads"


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
    except GatedRepoError:
        _advise(f"It is gated. Accept its terms at huggingface.co/{model}, and then {_SIGN_IN}.")
    except RepositoryNotFoundError:
        _advise(f"Hugging Face shows no such model. Check its name. If it is private, {_SIGN_IN}.")
    except RevisionNotFoundError:
        _advise(f"It has no revision `{revision}`.")
    except Exception as error:  # the hub's client has no common base for its errors
        sys.exit(f"{type(error).__name__}: {' '.join(str(error).split())[:400]}")
    if not any(snapshot.glob("*.safetensors")):
        _advise(
            "It has no safetensors weights, and other formats can run code. If you trust it, stage it yourself with "
            f"`hf download {model} --local-dir FOLDER`, and set the model's `path` to that folder."
        )
    _mark(snapshot).touch()


def _advise(advice: str) -> NoReturn:
    print(f"\n{advice}", file=sys.stderr)
    sys.exit(SAYS_WHAT_TO_DO)


def _mark(snapshot: Path) -> Path:
    """Hugging Face's cache cannot tell a whole download from an interrupted one without asking the hub."""
    return snapshot.parent.parent / f".hotpool-has-{snapshot.name}"


if __name__ == "__main__":
    main(*sys.argv[1:])
