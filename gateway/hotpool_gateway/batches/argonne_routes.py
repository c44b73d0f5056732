"""FIRST's batches: a file on a cluster is read, run as a batch, and its results are written beside it."""

import asyncio
import secrets
import time
from datetime import UTC, datetime
from pathlib import PurePosixPath
from typing import Annotated, Any

from fastapi import APIRouter, Request
from pydantic import BaseModel, Discriminator, Field, Tag

from hotpool_core.errors import ApiError
from hotpool_core.file_tasks import Stage
from hotpool_gateway.batches.context import BatchContext
from hotpool_gateway.batches.creation import BatchRequest, create
from hotpool_gateway.batches.file_tasks.roots import require_open
from hotpool_gateway.batches.file_tasks.routes import FileTaskRequest, order
from hotpool_gateway.batches.file_tasks.store import UNFINISHED, tasks
from hotpool_gateway.batches.store import Row
from hotpool_gateway.batches.tables import Status, batches_open_to
from hotpool_gateway.batches.views import batch_view
from hotpool_gateway.identity.caller import Caller, CurrentCaller
from hotpool_gateway.inference.argonne_routes import FRAMEWORK

_Path = Annotated[str, Field(pattern=r"^[^\x00-\x1f]+$", max_length=240)]  # so that it fits in a batch's metadata
_READ_WITHIN, _LOOK_EVERY = 540, 0.25
_LISTED = 1000


class FirstBatch(BaseModel):
    model: str = Field(max_length=200)
    input_file: _Path
    output_folder_path: _Path | None = None


# OpenAI's SDK may have FIRST's base URL too.
_EitherBatch = Annotated[
    Annotated[FirstBatch, Tag("first")] | Annotated[BatchRequest, Tag("openai")],
    Discriminator(lambda given: "openai" if isinstance(given, dict) and "input_file_id" in given else "first"),
]


def argonne_batches_router(context: BatchContext) -> APIRouter:
    router = APIRouter(prefix="/resource_server", tags=["FIRST"])

    async def with_writes(caller: Caller, rows: list[Row]) -> list[tuple[Row, Row | None]]:
        """Each with the task that writes its results."""
        own = await context.file_tasks.find(tasks.c.person == caller.person, tasks.c.action == "write") if rows else []
        writes = {batch: task for task in reversed(own) for batch in task.batches}
        return [(row, writes.get(row.id)) for row in rows]

    async def find(batch_id: str, caller: Caller) -> tuple[Row, Row | None]:
        return (await with_writes(caller, [await context.batches.get(batch_id, batches_open_to(caller))]))[0]

    @router.post("/{cluster}/{framework}/v1/batches")
    async def first_create_batch(
        cluster: str, framework: str, wanted: _EitherBatch, caller: CurrentCaller, request: Request
    ) -> dict[str, Any]:
        """It answers when the file has been read."""
        if isinstance(wanted, BatchRequest):
            return batch_view(await create(context, wanted, caller, request))
        return _view(await _start(context, cluster, wanted, caller, request), None)

    @router.get("/v1/batches")
    async def first_list_batches(caller: CurrentCaller, status: str | None = None) -> list[dict[str, Any]]:
        rows = await context.batches.find(batches_open_to(caller), limit=_LISTED)
        views = (_view(row, write) for row, write in await with_writes(caller, rows))
        return [view for view in views if status in (None, view["status"])]

    @router.get("/v1/batches/{batch_id}")
    async def first_batch_status(batch_id: str, caller: CurrentCaller) -> str:
        return _status(*await find(batch_id, caller))

    @router.get("/v1/batches/{batch_id}/result")
    async def first_batch_result(batch_id: str, caller: CurrentCaller) -> dict[str, Any]:
        row, write = await find(batch_id, caller)
        if (status := _status(row, write)) != "completed":
            causes = [error["message"] for error in (row.errors or ())[:10]]
            causes += [write.progress] if write and write.stage == Stage.FAILED else []
            raise ApiError(400, " ".join([f"This batch is {status}.", *causes]), code="batch_not_completed")
        seconds, tokens = row.ended_at - row.in_progress_at, row.input_tokens + row.output_tokens
        metrics = {"response_time": seconds, "throughput_tokens_per_second": tokens / max(seconds, 1)}
        metrics |= {"total_tokens": tokens, "num_responses": row.completed, "lines_processed": row.total}
        return {"results_file": write.path if write else None, "progress_file": None, "metrics": metrics}

    return router


async def _start(context: BatchContext, cluster: str, wanted: FirstBatch, caller: Caller, request: Request) -> Row:
    require_open(cluster, caller, context.settings)
    model, source = context.catalog.name_of(wanted.model, caller), PurePosixPath(wanted.input_file)
    name = f"{source.stem}_{secrets.token_hex(4)}.results.jsonl"
    output = str(PurePosixPath(wanted.output_folder_path or source.parent) / name)
    reading = FileTaskRequest(
        cluster=cluster, action="read", paths=[str(source)], output=output, options={"model": model}
    )
    read = await _outcome(context, await order(context, reading, caller, request))
    requests, beside = (
        [file["id"] for file in read.files if file["purpose"] == each] for each in ("batch", "user_data")
    )
    if len(requests) != 1:
        raise ApiError(400, "The file is too large for one batch. Use `hotpool batch run`, which splits it.")
    labels = {"cluster": cluster, "input_file": wanted.input_file} | ({"hotpool_rows": beside[0]} if beside else {})
    batch = BatchRequest(input_file_id=requests[0], endpoint=read.outcome["result"]["endpoint"], metadata=labels)
    row = await create(context, batch, caller, request)
    await order(
        context, FileTaskRequest(cluster=cluster, action="write", batches=[row.id], output=output), caller, request
    )
    return row


async def _outcome(context: BatchContext, task: str) -> Row:
    deadline = time.monotonic() + _READ_WITHIN
    while (row := await context.file_tasks.get(task)).stage in UNFINISHED:
        if time.monotonic() > deadline:
            await context.file_tasks.fail(row, f"The cluster did not read the file in {_READ_WITHIN} s. Try again.")
        await asyncio.sleep(_LOOK_EVERY)
    if row.stage != Stage.COMPLETED:
        raise ApiError(400, (row.outcome or {}).get("error") or "Reading the file was cancelled.", param="input_file")
    return row


def _view(row: Row, write: Row | None) -> dict[str, Any]:
    labels = row.labels or {}
    return {
        "batch_id": row.id,
        "cluster": labels.get("cluster"),
        "created_at": str(datetime.fromtimestamp(row.created_at, UTC)),
        "framework": FRAMEWORK,
        "input_file": labels.get("input_file", row.input_file_id),
        "status": _status(row, write),
    }


def _status(row: Row, write: Row | None) -> str:
    if not row.ended_at or (write and write.stage in UNFINISHED):
        return "running" if row.completed or row.failed else "pending"
    return "completed" if row.status == Status.COMPLETED and (not write or write.stage == Stage.COMPLETED) else "failed"
