"""What a model can do, and exactly what it is made of. Whatever is not known is left empty, never guessed."""

from enum import StrEnum
from pathlib import PurePosixPath

from msgspec import Struct


class Capability(StrEnum):
    CHAT = "chat"
    COMPLETIONS = "completions"
    EMBEDDINGS = "embeddings"
    RERANK = "rerank"
    CLASSIFY = "classify"
    POOLING = "pooling"
    TRANSCRIPTION = "transcription"
    TRANSLATION = "translation"
    TOOLS = "tools"
    REASONING = "reasoning"
    VISION = "vision"


# The route that shows each of these.
ROUTES = {
    "/v1/chat/completions": Capability.CHAT,
    "/v1/completions": Capability.COMPLETIONS,
    "/v1/embeddings": Capability.EMBEDDINGS,
    "/v1/rerank": Capability.RERANK,
    "/classify": Capability.CLASSIFY,
    "/pooling": Capability.POOLING,
    "/v1/audio/transcriptions": Capability.TRANSCRIPTION,
    "/v1/audio/translations": Capability.TRANSLATION,
}


class About(Struct, frozen=True, kw_only=True, omit_defaults=True, cache_hash=True):
    can: frozenset[str] = frozenset()
    cannot: frozenset[str] = frozenset()
    max_model_len: int | None = None
    weights: str | None = None
    revision: str | None = None
    fingerprint: str | None = None  # of samples from the weights' files
    engine: str | None = None
    engine_version: str | None = None
    dtype: str | None = None
    quantization: str | None = None


def public_name(path: str) -> str:
    """A repository's name or, of a folder, only its last part: users are not shown a cluster's layout."""
    if not path.startswith(("/", "~", ".", "$")) and path.count("/") <= 1:
        return path
    parts = PurePosixPath(path).parts
    cached = next((part for part in parts if part.startswith("models--")), None)
    return cached.removeprefix("models--").replace("--", "/") if cached else "".join(parts[-1:])
