"""`/v1/file-tasks`."""

import time
from typing import Annotated, Any, Self

import sqlalchemy as sa
from fastapi import APIRouter, Request
from pydantic import BaseModel, ConfigDict, Field, model_validator

from hotpool_core.calendar import DAY
from hotpool_core.errors import ApiError
from hotpool_core.file_tasks import Action, Stage
from hotpool_core.settings.values import Name
from hotpool_gateway.batches.context import BatchContext
from hotpool_gateway.batches.file_tasks.roots import require_open
from hotpool_gateway.batches.file_tasks.store import RUNNING, UNFINISHED, tasks
from hotpool_gateway.batches.store import Row
from hotpool_gateway.batches.tables import batches, batches_open_to
from hotpool_gateway.http.listings import After, Limit
from hotpool_gateway.http.sdks import openai_page
from hotpool_gateway.identity.caller import Caller, CurrentCaller

ClusterPath = Annotated[str, Field(pattern=r"^[^\x00-\x1f]+$", max_length=1024)]

_NEEDS = {"read": ["paths"], "check": ["output"], "write": ["batches", "output"], "retry": ["batches"]}


class FileTaskRequest(BaseModel):
    model_config = ConfigDict(extra="forbid")

    cluster: Name
    action: Action
    paths: list[ClusterPath] = Field(default=[], max_length=100, description="To read.")
    output: ClusterPath | None = Field(default=None, description="To write, or to check that it can be written.")
    batches: list[Annotated[str, Field(pattern=r"^\w{1,64}$")]] = Field(default=[], max_length=1000)
    options: dict[str, Any] = Field(default={}, description="As those of `hotpool batch run`, such as `template`.")

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if missing := [name for name in _NEEDS[self.action] if not getattr(self, name)]:
            raise ApiError(400, f"To {self.action}, give `{missing[0]}`.", param=missing[0], code="invalid_value")
        return self


async def order(context: BatchContext, wanted: FileTaskRequest, caller: Caller, request: Request) -> str:
    require_open(wanted.cluster, caller, context.settings)
    found = await context.batches.find(batches.c.id.in_(wanted.batches), batches_open_to(caller))
    if missing := set(wanted.batches) - {row.id for row in found}:
        raise ApiError(404, f"You have no batch `{min(missing)}`.", param="batches", code="batch_not_found")
    await context.absent.enrol(caller, request, until=max([time.time(), *(row.expires_at for row in found)]) + 7 * DAY)
    return await context.file_tasks.create(
        caller,
        cluster=wanted.cluster,
        action=wanted.action,
        path=wanted.paths[0] if wanted.action == "read" else wanted.output or "",
        batches=sorted(set(wanted.batches)),
        request=wanted.model_dump(include={"paths", "output", "options"}),
    )


def file_tasks_router(context: BatchContext) -> APIRouter:
    store = context.file_tasks
    router = APIRouter(prefix="/v1/file-tasks", tags=["batches"])

    @router.post("")
    async def create_file_task(wanted: FileTaskRequest, caller: CurrentCaller, request: Request) -> dict[str, Any]:
        """Turn files on a cluster into batch files, or write batches' results there when they have ended."""
        return _whole_view(await store.get(await order(context, wanted, caller, request)))

    @router.get("")
    async def list_file_tasks(caller: CurrentCaller, after: After = None, limit: Limit = 20) -> dict[str, Any]:
        rows = await store.find(_open_to(caller), *([tasks.c.id < after] if after else []), limit=limit + 1)
        return openai_page(list(map(_view, rows)), limit)

    @router.get("/{task_id}")
    async def retrieve_file_task(task_id: str, caller: CurrentCaller) -> dict[str, Any]:
        return _whole_view(await store.get(task_id, _open_to(caller)))

    @router.post("/{task_id}/cancel")
    async def cancel_file_task(task_id: str, caller: CurrentCaller) -> dict[str, Any]:
        while (row := await store.get(task_id, _open_to(caller))).stage in UNFINISHED:
            await store.change(row, UNFINISHED, stage=Stage.CANCELLED)
        return _whole_view(row)

    return router


def _open_to(caller: Caller) -> sa.ColumnElement[bool]:
    return sa.false() if caller.confined_key else tasks.c.person == caller.person


def _view(row: Row) -> dict[str, Any]:
    return {
        "object": "file_task",
        **{name: getattr(row, name) for name in ("id", "cluster", "action", "path", "created_at")},
        "status": "in_progress" if row.stage in RUNNING else row.stage,
        "progress": row.progress or row.stage,
    }


def _whole_view(row: Row) -> dict[str, Any]:
    outcome = row.outcome if row.ended_at and row.outcome else {}
    return _view(row) | {"files": row.files or [], "result": outcome.get("result"), "error": outcome.get("error")}
