"""`/admin/v1/what-if` and `/admin/v1/proposals`."""

import asyncio
import pickle
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing
from typing import Any

import msgspec
from fastapi import APIRouter, Request, Response
from fastapi.responses import JSONResponse, StreamingResponse
from pydantic import BaseModel, ConfigDict, Field

from hotpool_core.errors import ApiError
from hotpool_core.settings import Settings
from hotpool_core.settings.values import nearest
from hotpool_core.tasks import wait_for
from hotpool_gateway.accounting.usage.reports import UsageReports
from hotpool_gateway.admin.clusters import Size
from hotpool_gateway.admin.models import Overrides, checked
from hotpool_gateway.admin.what_if.worker import Order
from hotpool_gateway.control.controller import Controller
from hotpool_gateway.http.bodies import ClientLeft
from hotpool_gateway.http.children import python_child
from hotpool_gateway.identity.caller import CurrentCaller
from hotpool_gateway.routing.catalog import Catalog
from hotpool_scheduler.simulation.changes import Change

_LONGEST, _HEARTBEAT = 900, 5


class Replay(BaseModel):
    model_config = ConfigDict(extra="forbid")

    days: float = Field(default=14, gt=0, le=31)
    stream: bool = Field(default=False, description="Lines of JSON: `progress`, and last a `result` or an `error`.")


class WhatIf(Replay):
    models: dict[str, Overrides] = {}
    clusters: dict[str, Size] = {}


def what_if_router(
    settings: Settings, catalog: Catalog, controller: Controller, reports: UsageReports, running: asyncio.Lock
) -> APIRouter:
    router = APIRouter(prefix="/admin/v1", tags=["admin"])

    async def lines_of(order: Order) -> AsyncGenerator[dict[str, Any]]:
        if running.locked():
            yield {"error": "Another replay is running. Try again when it has ended.", "status": 429}
            return
        async with running, python_child(__package__, pickle.dumps(order)) as output:
            last: dict[str, Any] = {"progress": 0}
            deadline = (clock := asyncio.get_running_loop().time)() + _LONGEST
            while "progress" in last:
                yield last
                try:
                    line = await wait_for(output.readline(), _HEARTBEAT)
                    last = (
                        msgspec.json.decode(line)
                        if line
                        else {"error": "The replay failed. The log says why.", "status": 500}
                    )
                except TimeoutError:
                    pass
                if clock() > deadline:
                    last = {"error": f"The replay took over {_LONGEST // 60} minutes. Choose fewer days."}
        yield last

    async def answer(request: Request, wanted: Replay, change: Change | None) -> Response:
        await reports.flush()
        lines = lines_of(Order(settings, wanted.days, change))

        async def text() -> AsyncIterator[bytes]:
            async with aclosing(lines):
                async for line in lines:
                    yield msgspec.json.encode(line) + b"\n"

        if wanted.stream:
            return StreamingResponse(text(), media_type="application/x-ndjson", headers={"x-accel-buffering": "no"})
        async with aclosing(lines):
            async for line in lines:
                if "progress" in (last := line) and await request.is_disconnected():
                    raise ClientLeft
        if "error" in last:
            raise ApiError(last.get("status", 400), last["error"], code="replay_failed")
        return JSONResponse(last["result"])

    @router.post("/what-if")
    async def what_if(wanted: WhatIf, caller: CurrentCaller, request: Request) -> Response:
        """Replay the last days' requests with the settings as they are, and with these changes. Nothing is saved."""
        await controller.reread_overrides()
        fleet, models, clusters = controller.view(), {}, {}
        for name, overrides in wanted.models.items():
            if name in settings.clusters and name not in settings.names:
                raise ApiError(400, f"{name} is a cluster, and those are settings of a model.")
            model = catalog.find_base(name, caller)
            if not settings.placements(model.name):
                raise ApiError(400, f"Hotpool starts no replica of {model.name}, so its scaling changes nothing.")
            models[model.name] = checked(model, fleet.limits(model.name), overrides)
        for name, size in wanted.clusters.items():
            if name not in settings.clusters:
                if name in settings.names:
                    raise ApiError(400, f"{name} is a model, and those are settings of a cluster.")
                raise ApiError(404, f"There is no such cluster. {nearest(name[:100], settings.clusters)}".strip())
            clusters[name] = size.checked(settings.clusters[name], fleet.settings.clusters[name])
        if not any([*models.values(), *clusters.values()]):
            raise ApiError(400, "Change a setting first.", code="no_change")
        return await answer(request, wanted, Change(models, clusters))

    @router.post("/proposals")
    async def proposals(wanted: Replay, request: Request) -> Response:
        """Try the changes that seem to save most, each alone, and give the best of those that do. Nothing is saved."""
        return await answer(request, wanted, None)

    return router
