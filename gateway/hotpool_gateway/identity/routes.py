"""The routes for one's own identity: who am I, and my keys."""

from collections.abc import Callable
from typing import Annotated

import sqlalchemy as sa
from fastapi import APIRouter, Query, Request
from msgspec.structs import asdict, replace
from pydantic import BaseModel, Field

from hotpool_core.errors import ApiError
from hotpool_gateway.identity.absent import AbsentCallers
from hotpool_gateway.identity.caller import Caller, CurrentCaller
from hotpool_gateway.identity.gate import Gate
from hotpool_gateway.identity.keys import Key, KeyList, KeyQuery, KeyRequest, Keys, NewKey, keys
from hotpool_gateway.identity.membership import not_a_member


class Identity(BaseModel):
    person: str
    name: str
    groups: list[str]
    admin: bool
    key_id: str | None
    makes_keys: bool
    projects: list[str]
    project: str | None = Field(description="The one that this request would be charged to.")
    warnings: list[str] = Field(description="Of budgets that are nearly spent.")


def identity_router(warnings_for: Callable[[Caller], list[str]]) -> APIRouter:
    router = APIRouter(tags=["account"])

    @router.get("/v1/whoami")
    async def whoami(caller: CurrentCaller) -> Identity:
        more = {"groups": sorted(caller.groups), "project": caller.project or None, "warnings": warnings_for(caller)}
        return Identity(**asdict(caller) | more)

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
        if wanted.project and wanted.project not in caller.projects:
            raise not_a_member(wanted.project, caller.projects)
        models = (
            [name_of(name, replace(caller, admin=False)) for name in wanted.models] if wanted.models else caller.models
        )
        await absent.enrol(caller, request)
        confined = None if models is None else sorted(models)
        return await store.create_for(caller, wanted.name, confined, wanted.expires_in or max_life, wanted.project)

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
