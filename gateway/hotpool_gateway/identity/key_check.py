"""Turns an API key into a caller."""

import math
import time

import sqlalchemy as sa
from msgspec.structs import replace

from hotpool_core.secrets import digest
from hotpool_gateway.identity.caller import Caller, IdentityUnavailable, Verdict, unauthenticated
from hotpool_gateway.identity.keys import Key, Keys, keys
from hotpool_gateway.identity.owners import Owners
from hotpool_gateway.identity.providers.provider import NoConsent
from hotpool_gateway.storage.database import DatabaseUnavailable

_LOGIN_ENDED = "Your login has ended. Run `hotpool login` again."


class KeyCheck:
    def __init__(self, store: Keys, owners: Owners) -> None:
        self._store = store
        self._owners = owners

    async def live_key(self, secret: str) -> Key:
        """Asks only the database, no provider."""
        return await self._live(keys.c.digest == digest(secret))

    async def _live(self, which: sa.ColumnElement[bool]) -> Key:
        try:
            key = next(iter(await self._store.find(which)), None)
            # One made in the very moment that its parent was revoked has missed that revocation.
            parents = await self._store.find(keys.c.id == key.parent_id) if key and key.parent_id else []
        except DatabaseUnavailable as error:
            raise IdentityUnavailable(str(error)) from error
        if key is None:
            problem = "is not valid"
        elif key.revoked_at or (key.parent_id and all(parent.revoked_at for parent in parents)):
            problem = "was revoked"
        elif _expiry(key) <= time.time():
            problem = "has expired"
        else:
            return key
        if key and key.login:
            raise unauthenticated(_LOGIN_ENDED, "invalid_token")
        raise unauthenticated(f"This API key {problem}. `hotpool keys create` makes one.", "invalid_api_key")

    async def authenticate(self, secret: str) -> Verdict:
        return await self.check(keys.c.digest == digest(secret))

    async def check(self, which: sa.ColumnElement[bool]) -> Verdict:
        try:
            return await self._check(which)
        except DatabaseUnavailable as error:
            raise IdentityUnavailable(str(error)) from error

    async def _check(self, which: sa.ColumnElement[bool]) -> Verdict:
        now = time.time()
        key = await self._live(which)
        owner = await self._owner(key, now)
        if key.login:
            return Verdict(owner.caller, owner.checked_at, _expiry(key))
        caller = replace(
            owner.caller,
            admin=key.admin,
            key_id=key.id,
            makes_keys=not (key.personal or key.end_user_header or key.project),
            models=None if key.models is None else frozenset(key.models),
            end_user_header=key.end_user_header.lower().encode() if key.end_user_header else None,
            metrics_only=key.metrics,
            project=key.project or "",
        )
        return Verdict(caller, owner.checked_at, _expiry(key))

    async def _owner(self, key: Key, now: float) -> Verdict:
        kind, _, name = key.person.partition(":")
        if kind in ("service", "project"):
            name = f"{key.project}/{key.name}" if kind == "project" else name
            return Verdict(Caller(person=key.person, name=name, groups=frozenset(key.groups)), now)
        try:
            return await self._owners.current(key.person)
        except NoConsent:
            if key.login:
                raise unauthenticated(_LOGIN_ENDED, "invalid_token") from None
            message = (
                "Nobody vouches for this key's owner, who must run `hotpool login`. With Globus, also make a new key."
            )
            raise unauthenticated(message, "invalid_api_key") from None


def _expiry(key: Key) -> float:
    return key.expires_at or math.inf
