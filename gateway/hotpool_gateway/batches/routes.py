"""`/v1/batches`, and the admins' listing of everyone's. Their contents stay their owners'."""

from typing import Any

import msgspec
from fastapi import APIRouter, Request
from pydantic import BaseModel, Field

from hotpool_gateway.batches.argonne_routes import argonne_batches_router
from hotpool_gateway.batches.context import BatchContext
from hotpool_gateway.batches.creation import BatchRequest, create
from hotpool_gateway.batches.file_tasks.roots import roots_of
from hotpool_gateway.batches.file_tasks.routes import file_tasks_router
from hotpool_gateway.batches.files_routes import files_router
from hotpool_gateway.batches.message_batches.routes import message_batches_router
from hotpool_gateway.batches.store import DISK_FULL, Batches, Row
from hotpool_gateway.batches.tables import UNFINISHED, batches, batches_open_to
from hotpool_gateway.batches.views import batch_view
from hotpool_gateway.http.listings import After, Limit
from hotpool_gateway.http.sdks import openai_page
from hotpool_gateway.identity import audit
from hotpool_gateway.identity.caller import CurrentCaller


class BatchLimits(BaseModel):
    max_file_size: int
    max_lines: int
    max_line_size: int
    quota_left: int
    data_roots: dict[str, str] = Field(description="Your folder on each cluster where batches can read and write.")


def batch_routers(context: BatchContext) -> list[APIRouter]:
    makers = files_router, _own_router, file_tasks_router, message_batches_router, argonne_batches_router
    return [*(make(context) for make in makers), _admin_router(context.batches)]


def _own_router(context: BatchContext) -> APIRouter:
    store, router = context.batches, APIRouter(tags=["batches"])

    @router.post("/v1/batches")
    async def create_batch(wanted: BatchRequest, caller: CurrentCaller, request: Request) -> dict[str, Any]:
        return batch_view(await create(context, wanted, caller, request))

    @router.get("/v1/batches")
    async def list_batches(caller: CurrentCaller, after: After = None, limit: Limit = 20) -> dict[str, Any]:
        rows = await store.find(batches_open_to(caller), *([batches.c.id < after] if after else []), limit=limit + 1)
        return openai_page([batch_view(row) for row in rows], limit)

    @router.get("/v1/batches/{batch_id}")
    async def retrieve_batch(batch_id: str, caller: CurrentCaller) -> dict[str, Any]:
        return batch_view(await store.get(batch_id, batches_open_to(caller)))

    @router.post("/v1/batches/{batch_id}/cancel")
    async def cancel_batch(batch_id: str, caller: CurrentCaller) -> dict[str, Any]:
        return batch_view(await store.cancel((await store.get(batch_id, batches_open_to(caller))).id))

    @router.get("/v1/batch-limits")
    async def batch_limits(caller: CurrentCaller) -> BatchLimits:
        own = msgspec.structs.asdict(await context.limits_of(caller.person))
        return BatchLimits(**own, data_roots=roots_of(caller, context.settings))

    return router


def _admin_router(store: Batches) -> APIRouter:
    router = APIRouter(prefix="/admin/v1/batches", tags=["admin"])

    @router.get("")
    async def list_all_batches(after: After = None, limit: Limit = 100, unfinished: bool = False) -> dict[str, Any]:
        conditions = [batches.c.id < after] if after else []
        conditions += [batches.c.status.in_(UNFINISHED)] if unfinished else []
        return openai_page([_view(row) for row in await store.find(*conditions, limit=limit + 1)], limit)

    @router.post("/{batch_id}/cancel")
    async def cancel_any_batch(batch_id: str, caller: CurrentCaller) -> dict[str, Any]:
        row = await store.get(batch_id)
        return _view(
            await store.cancel(row.id, audit.entry(caller, "batch.cancel", row.id, owner=row.name), by="admin")
        )

    return router


def _view(row: Row) -> dict[str, Any]:
    full = {"object": "list", "data": [DISK_FULL]} if DISK_FULL in (row.errors or ()) else None  # others quote its file
    return batch_view(row) | {"person": row.person, "name": row.name, "metadata": None, "errors": full}
