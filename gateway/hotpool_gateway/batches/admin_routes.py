"""Everyone's batches. Their contents stay their owners'."""

from typing import Annotated, Any

from fastapi import APIRouter, Query

from hotpool_gateway.batches.store import Batches, Row
from hotpool_gateway.batches.tables import UNFINISHED, batches
from hotpool_gateway.batches.views import After, batch_view, page
from hotpool_gateway.identity import audit
from hotpool_gateway.identity.caller import CurrentCaller


def admin_batches_router(store: Batches) -> APIRouter:
    router = APIRouter(prefix="/admin/v1/batches", tags=["admin"])

    @router.get("")
    async def list_all_batches(
        after: After = None, limit: Annotated[int, Query(ge=1, le=1000)] = 100, unfinished: bool = False
    ) -> dict[str, Any]:
        conditions = [batches.c.id < after] if after else []
        conditions += [batches.c.status.in_(UNFINISHED)] if unfinished else []
        return page([_view(row) for row in await store.find(*conditions, limit=limit + 1)], limit)

    @router.post("/{batch_id}/cancel")
    async def cancel_any_batch(batch_id: str, caller: CurrentCaller) -> dict[str, Any]:
        row = await store.get(batch_id)
        return _view(await store.cancel(row.id, audit.entry(caller, "batch.cancel", row.id, owner=row.name)))

    return router


def _view(row: Row) -> dict[str, Any]:
    return batch_view(row) | {"person": row.person, "name": row.name, "metadata": None, "errors": None}
