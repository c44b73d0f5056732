"""A fingerprint of what an engine has loaded, which is the same wherever a site keeps its copy."""

import hashlib
from pathlib import Path
from typing import Any

import vllm
from huggingface_hub import try_to_load_from_cache

from . import journal

_KINDS = ("*.safetensors", "*.gguf", "*.bin", "*.pt")
# Reading all would take minutes. Training changes far more of a model than the gaps between so many samples.
_SAMPLES, _SAMPLE_SIZE = 1024, 256


def fingerprint(model: Any) -> str:
    """Of vLLM's `ModelConfig`. Where the files cannot be found, as in an object store, their name must do."""
    start = f"{vllm.__version__.partition('+')[0]} {model.dtype} {model.quantization}".encode()
    start += Path(journal.__file__).read_bytes()  # another release of Hotpool may write journals differently
    files = files_of(model.model, model.revision)
    return sampled(files, start if files else start + f"{model.model} {model.revision}".encode())


def sampled(files: list[Path], start: bytes) -> str:
    digest = hashlib.sha256(start)
    for path in files:
        size = path.stat().st_size
        with path.open("rb", buffering=0) as file:
            for place in range(0, size, max(1, size * len(files) // _SAMPLES)):
                file.seek(place)
                digest.update(file.read(_SAMPLE_SIZE))
    return digest.hexdigest()[:16]


def files_of(name: str, revision: str | None) -> list[Path]:
    path = Path(name)
    if path.is_file():
        return [path]
    if not path.is_dir():
        try:
            config = try_to_load_from_cache(name, "config.json", revision=revision)
        except ValueError:  # not a repository's name
            config = None
        if not isinstance(config, str):
            return []
        path = Path(config).parent
    return next(filter(None, (sorted(path.glob(kind)) for kind in _KINDS)), [])
