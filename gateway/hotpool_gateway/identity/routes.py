"""The routes for one's own identity: who am I, how do I log in, and my keys."""

from collections.abc import Callable
from typing import Annotated
from uuid import UUID

import sqlalchemy as sa
from fastapi import APIRouter, Query, Request
from msgspec.structs import asdict
from pydantic import BaseModel

from hotpool_core.errors import ApiError
from hotpool_core.settings.access import Auth
from hotpool_gateway.identity.absent import AbsentCallers
from hotpool_gateway.identity.caller import Caller, CurrentCaller
from hotpool_gateway.identity.gate import Gate
from hotpool_gateway.identity.keys import Key, KeyList, KeyQuery, KeyRequest, Keys, NewKey, keys


class Identity(BaseModel):
    person: str
    name: str
    groups: list[str]
    admin: bool
    key_id: str | None
    makes_keys: bool


class LoginSettings(BaseModel):
    client_id: UUID
    scope: str
    domains: list[str]
    policies: list[UUID]


def identity_router(auth: Auth) -> APIRouter:
    router = APIRouter(tags=["account"])

    @router.get("/v1/whoami")
    async def whoami(caller: CurrentCaller) -> Identity:
        return Identity(**asdict(caller) | {"groups": sorted(caller.groups)})

    @router.get("/v1/login")
    async def login_settings() -> LoginSettings:
        """What `hotpool login` needs for Globus's native flow. None of it is secret."""
        if not (globus := auth.globus):
            raise ApiError(404, "This service has no Globus sign-in. Ask its operator for a key.", code="no_login")
        if not globus.login_client_id:
            message = "The operator has not set `auth.globus.login_client_id`, which `hotpool globus setup` prints."
            raise ApiError(404, message, code="no_login")
        return LoginSettings(
            client_id=globus.login_client_id,
            scope=globus.required_scope,
            domains=globus.domains,
            policies=globus.policies,
        )

    return router


def keys_router(
    store: Keys, absent: AbsentCallers, gate: Gate, name_of: Callable[[str, Caller], str], max_life: float
) -> APIRouter:
    """`name_of` gives the own name of a model or an agent, if the caller may use it."""
    router = APIRouter(prefix="/v1/keys", tags=["account"])

    @router.get("")
    async def list_keys(wanted: Annotated[KeyQuery, Query()], caller: CurrentCaller) -> KeyList:
        return await store.page(wanted, _managed_by(caller))

    @router.post("")
    async def create_key(wanted: KeyRequest, caller: CurrentCaller, request: Request) -> NewKey:
        if not caller.makes_keys:
            message = "This key cannot make keys. Use `hotpool login` first, or the service key that made it."
            raise ApiError(403, message, code="login_required")
        if (wanted.expires_in or 0) > max_life:
            raise ApiError(400, f"A key lives for at most {max_life / 86400:g} days here.", param="expires_in")
        models = [name_of(name, caller) for name in wanted.models] if wanted.models else caller.models
        await absent.enrol(caller, request)
        confined = None if models is None else sorted(models)
        return await store.create_for(caller, wanted.name, confined, wanted.expires_in or max_life)

    @router.delete("/{key_id}")
    async def revoke_key(key_id: str, caller: CurrentCaller) -> Key:
        key = await store.revoke(key_id, _managed_by(caller), actor=caller)
        await gate.forget_revoked()
        return key

    return router


def _managed_by(caller: Caller) -> sa.ColumnElement[bool]:
    """A person manages all their keys. A key manages itself and those it made, so a leaked one can do no more."""
    own = keys.c.person == caller.person
    return own & ((keys.c.id == caller.key_id) | (keys.c.parent_id == caller.key_id)) if caller.key_id else own
