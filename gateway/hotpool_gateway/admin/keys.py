"""Everyone's keys."""

from fastapi import APIRouter

from hotpool_gateway.identity.caller import CurrentCaller
from hotpool_gateway.identity.gate import Gate
from hotpool_gateway.identity.keys import Key, KeyList, Keys, NewKey, ServiceKeyRequest
from hotpool_gateway.routing.catalog import Catalog


def admin_keys_router(store: Keys, gate: Gate, catalog: Catalog) -> APIRouter:
    router = APIRouter(prefix="/admin/v1/keys", tags=["admin"])

    @router.get("")
    async def list_all_keys() -> KeyList:
        return KeyList(data=await store.find())

    @router.post("")
    async def create_service_key(request: ServiceKeyRequest, caller: CurrentCaller) -> NewKey:
        request.models = request.models and [catalog.name_of(name, caller) for name in request.models]
        return await store.create_for_service(request, actor=caller)

    @router.delete("/{key_id}")
    async def revoke_any_key(key_id: str, caller: CurrentCaller) -> Key:
        key = await store.revoke(key_id, actor=caller)
        await gate.forget_revoked()
        return key

    return router
