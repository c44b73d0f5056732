"""A caller's identity, and the `allow` and `admins` rules."""

import math
from collections.abc import Iterable, Sequence
from typing import Annotated

from fastapi import Depends, Request
from msgspec import Struct
from msgspec.structs import replace

from hotpool_core.errors import ApiError
from hotpool_core.settings.access import EVERYONE, Auth


class Caller(Struct, frozen=True, kw_only=True):
    person: str  # the same for all of someone's tokens and keys
    name: str
    usernames: tuple[str, ...] = ()  # which a provider vouches for, the main one first. A `name` may be anything
    groups: frozenset[str] = frozenset()
    admin: bool = False
    key_id: str | None = None
    makes_keys: bool = False
    models: frozenset[str] | None = None  # a key may be confined to some
    end_user_header: bytes | None = None
    metrics_only: bool = False
    projects: tuple[str, ...] = ()  # that it may charge
    project: str = ""  # that it does charge
    paying_group: str = ""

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


def unauthenticated(message: str, code: str) -> ApiError:
    return ApiError(401, message, code=code, headers={"www-authenticate": "Bearer"})


async def _current(request: Request) -> Caller:
    caller: Caller = request.state.caller
    return caller


CurrentCaller = Annotated[Caller, Depends(_current)]


def is_listed(caller: Caller, members: Sequence[str]) -> bool:
    names = caller.usernames
    return any(each in caller.groups or each == EVERYONE or each in names or each.lower() in names for each in members)


def may_use(caller: Caller, allow: Sequence[str] | None) -> bool:
    return allow is None or caller.admin or is_listed(caller, allow)


def forbidden(what: str, allow: Iterable[str]) -> ApiError:
    groups = " or ".join(f"`{member}`" for member in dict.fromkeys(allow) if not {"@", ":"} & set(member))
    who = f"members of the group {groups}. Ask its manager to add you" if groups else "certain people. Ask the admins"
    return ApiError(403, f"{what} is for {who}.", code="not_allowed")


def signed_in(auth: Auth, person: str, name: str, usernames: Iterable[str], groups: Iterable[str]) -> Caller:
    caller = Caller(person=person, name=name, usernames=tuple(usernames), groups=frozenset(groups), makes_keys=True)
    return replace(caller, admin=is_listed(caller, auth.admins))


def let_in(auth: Auth, caller: Caller) -> Caller:
    if not may_use(caller, auth.allow):
        raise forbidden("This service", auth.allow or ())
    return caller
