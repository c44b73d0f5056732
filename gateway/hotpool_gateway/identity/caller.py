"""A caller's identity, the seam for whatever establishes it, and the `allow` and `admins` rules."""

import math
from collections.abc import Iterable, Sequence
from typing import Annotated, Protocol

from fastapi import Depends, Request
from msgspec import Struct

from hotpool_core.errors import ApiError
from hotpool_core.settings.access import EVERYONE, Auth

SERVICE_ACCOUNT_DOMAIN = "@clients.auth.globus.org"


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


def vouched_name(caller: Caller) -> str | None:
    """Only Globus vouches for a name. A service key's, or its end user's, is whatever someone typed."""
    return caller.name.lower() if caller.person.startswith("globus:") else None


def is_listed(caller: Caller, members: Sequence[str]) -> bool:
    username = vouched_name(caller)
    return any(member in caller.groups or member == EVERYONE or member.lower() == username for member in members)


def may_use(caller: Caller, allow: Sequence[str] | None) -> bool:
    return allow is None or caller.admin or is_listed(caller, allow)


def forbidden(what: str, allow: Iterable[str]) -> ApiError:
    groups = " or ".join(f"`{member}`" for member in dict.fromkeys(allow) if "@" not in member)
    who = f"members of the group {groups}. Ask its manager to add you" if groups else "certain people. Ask the admins"
    return ApiError(403, f"{what} is for {who}.", code="not_allowed")


def is_service_account(username: str) -> bool:
    return username.endswith(SERVICE_ACCOUNT_DOMAIN)


def check_service_account(auth: Auth, username: str) -> None:
    assert auth.globus
    if username.removesuffix(SERVICE_ACCOUNT_DOMAIN) not in map(str, auth.globus.service_accounts):
        message = f"The service account {username} is not in `auth.globus.service_accounts`. Ask the admins."
        raise ApiError(403, message, code="not_allowed")


def admit(auth: Auth, person: str, username: str, group_ids: Iterable[str]) -> Caller:
    """A Globus identity as a caller, if the rules let it into the service."""
    assert auth.globus
    member_of = set(group_ids)
    groups = frozenset(name for name, group in auth.globus.groups.items() if str(group) in member_of)
    admin = is_listed(Caller(person=person, name=username, groups=groups), auth.admins)
    caller = Caller(person=person, name=username, groups=groups, admin=admin, makes_keys=True)
    if is_service_account(username):
        check_service_account(auth, username)
    elif not may_use(caller, auth.allow):
        raise forbidden("This service", auth.allow or ())
    return caller
