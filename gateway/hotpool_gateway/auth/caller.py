"""A caller's identity, and the seam for whatever establishes it."""

from typing import Protocol

from msgspec import Struct


class Caller(Struct, frozen=True, kw_only=True):
    person: str  # the same for all of someone's tokens and keys
    name: str
    groups: frozenset[str] = frozenset()
    admin: bool = False
    key_id: str | None = None


class Authenticator(Protocol):
    async def authenticate(self, secret: str) -> Caller:
        """Raises `ApiError`: 401 for a secret that is not valid, 503 if that cannot be found out."""
