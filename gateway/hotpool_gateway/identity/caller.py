"""A caller's identity, and the seam for whatever establishes it."""

import math
from typing import Annotated, Protocol

from fastapi import Depends, Request
from msgspec import Struct

from hotpool_core.errors import ApiError


class Caller(Struct, frozen=True, kw_only=True):
    person: str  # the same for all of someone's tokens and keys
    name: str
    groups: frozenset[str] = frozenset()
    admin: bool = False
    key_id: str | None = None
    makes_keys: bool = False
    models: frozenset[str] | None = None  # a key may be confined to some
    end_user_header: bytes | None = None
    metrics_only: bool = False

    @property
    def confined_key(self) -> str | None:
        """The id of a key that is only for some models. Of what its person has, it reaches only what it made."""
        return None if self.models is None else self.key_id


class Verdict(Struct, frozen=True):
    """Times are seconds since the epoch."""

    caller: Caller
    checked_at: float
    expires_at: float = math.inf


class IdentityUnavailable(Exception):
    """Whoever could vouch for a caller does not answer."""


class Authenticator(Protocol):
    async def authenticate(self, secret: str) -> Verdict:
        """Raises `IdentityUnavailable`, or `ApiError`: 401 for a bad secret, 403 for someone who may not enter."""


def unauthenticated(message: str, code: str) -> ApiError:
    return ApiError(401, message, code=code, headers={"www-authenticate": "Bearer"})


async def _current(request: Request) -> Caller:
    caller: Caller = request.state.caller
    return caller


CurrentCaller = Annotated[Caller, Depends(_current)]
