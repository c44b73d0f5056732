"""`/v1/messages/batches`."""

import asyncio
import time
from contextlib import aclosing, suppress
from pathlib import Path
from typing import Annotated, Any

from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import StreamingResponse

from hotpool_core.errors import ApiError
from hotpool_gateway.batches.apart import in_a_process
from hotpool_gateway.batches.context import BatchContext
from hotpool_gateway.batches.creation import MESSAGES, BatchRequest, create, made_by_an_earlier_try
from hotpool_gateway.batches.disk import AtomicFile, reporting_a_full_disk
from hotpool_gateway.batches.files import File, over_quota
from hotpool_gateway.batches.message_batches import conversion
from hotpool_gateway.batches.message_batches.views import COUNT, PREFIX, ROUTE, results_in, results_of_none, view
from hotpool_gateway.batches.output import file_id
from hotpool_gateway.batches.store import Row
from hotpool_gateway.batches.tables import BATCH, FILE, batches, batches_open_to, new_id
from hotpool_gateway.http.bodies import pieces_of
from hotpool_gateway.http.listings import Limit
from hotpool_gateway.http.sdks import anthropic_page
from hotpool_gateway.identity.caller import Caller, CurrentCaller
from hotpool_gateway.inference.formats.dialects import DIALECTS

Cursor = Annotated[str | None, Query(pattern=r"^[\w-]{0,100}$")]

_REQUESTS = {"type": "array", "items": {"type": "object", "required": ["custom_id", "params"]}}
_BODY = {"type": "object", "required": ["requests"], "properties": {"requests": _REQUESTS}}


def message_batches_router(context: BatchContext) -> APIRouter:
    files, store = context.files, context.batches
    router = APIRouter(prefix=ROUTE, tags=["batches"])

    def shown(row: Row, request: Request) -> dict[str, Any]:
        return view(row, context.settings.public_url or str(request.base_url).rstrip("/"))

    async def find(batch_id: str, caller: Caller, *, ended: bool = False) -> Row:
        row = await store.get(_ours(batch_id), batches_open_to(caller), batches.c.endpoint == MESSAGES)
        if ended and not row.ended_at:
            raise ApiError(400, "This batch has not ended. Wait for it, or cancel it.")
        return row

    @router.post("", openapi_extra={"requestBody": {"content": {"application/json": {"schema": _BODY}}}})
    async def create_message_batch(caller: CurrentCaller, request: Request) -> dict[str, Any]:
        path = files.path(new_id(FILE))
        try:
            with context.uploading(caller.person), reporting_a_full_disk():
                converted = await _receive(context, request, caller, path)
            return shown(await _start(context, request, caller, path, converted), request)
        except ApiError:
            await files.delete(path.name)
            raise

    @router.get("")
    async def list_message_batches(
        caller: CurrentCaller, request: Request, after_id: Cursor = None, before_id: Cursor = None, limit: Limit = 20
    ) -> dict[str, Any]:
        beyond = (
            [batches.c.id > _ours(before_id)] if before_id else [batches.c.id < _ours(after_id)] if after_id else []
        )
        own = batches_open_to(caller), batches.c.endpoint == MESSAGES
        rows = await store.find(*own, *beyond, limit=limit + 1, oldest_first=bool(before_id))
        return anthropic_page([shown(row, request) for row in rows], limit, backwards=bool(before_id))

    @router.get("/{batch_id}")
    async def retrieve_message_batch(batch_id: str, caller: CurrentCaller, request: Request) -> dict[str, Any]:
        return shown(await find(batch_id, caller), request)

    @router.post("/{batch_id}/cancel")
    async def cancel_message_batch(batch_id: str, caller: CurrentCaller, request: Request) -> dict[str, Any]:
        return shown(await store.cancel((await find(batch_id, caller)).id), request)

    @router.get("/{batch_id}/results")
    async def message_batch_results(batch_id: str, caller: CurrentCaller) -> Response:
        row = await find(batch_id, caller, ended=True)
        made = [file_id(row.id, ok=ok) for ok, count in ((True, row.completed), (False, row.failed)) if count]
        if len(await files.among(caller.person, needed := made or [row.input_file_id])) < len(needed):
            raise ApiError(404, "This batch's results have expired, or were deleted.")
        lines = results_in(list(map(files.path, made))) if made else results_of_none(row, files.path(needed[0]))
        return StreamingResponse(lines, media_type="application/x-jsonl")

    @router.delete("/{batch_id}")
    async def delete_message_batch(batch_id: str, caller: CurrentCaller) -> dict[str, Any]:
        row = await find(batch_id, caller, ended=True)
        for each in (row.input_file_id, file_id(row.id, ok=True), file_id(row.id, ok=False)):
            await files.delete(each)
        await store.delete(row)
        return {"id": batch_id, "message_batch_id": batch_id, "type": "message_batch_deleted"}

    return router


def _ours(batch_id: str) -> str:
    return BATCH + batch_id.removeprefix(PREFIX)


async def _receive(context: BatchContext, request: Request, caller: Caller, target: Path) -> conversion.Converted:
    limits, source = context.settings.batches, target.with_name(new_id(FILE))
    room, most = (
        await context.files.room_left(caller.person, limits.quota),
        min(limits.max_file_size, conversion.LARGEST),
    )
    try:
        with AtomicFile(source) as body:
            async with aclosing(pieces_of(dict(request.scope["headers"]), request.receive)) as pieces:
                async for piece in pieces:
                    if body.size + len(piece) > min(room, most):
                        raise (
                            over_quota(limits.quota)
                            if room < most
                            else ApiError(413, f"The body is over {most:,} bytes.")
                        )
                    await asyncio.to_thread(body.write, piece)
            body.write(b"\n")  # an empty file cannot be mapped
            await asyncio.to_thread(body.finish)
        order = conversion.Order(str(source), str(target), limits.max_lines, context.settings.max_body)
        async with context.allowance_of(caller.person).validating, context.validating:
            return await in_a_process(conversion.__name__, order, conversion.Converted)
    finally:
        with suppress(OSError):
            await asyncio.to_thread(source.unlink)


async def _start(
    context: BatchContext, request: Request, caller: Caller, path: Path, converted: conversion.Converted
) -> Row:
    if converted.problem:
        raise ApiError(400, converted.problem)
    for name in sorted(converted.models):
        if refusal := context.refusal(name, DIALECTS[MESSAGES], caller):
            raise refusal
    labels, limits = {COUNT: str(converted.count), "hotpool_digest": converted.digest}, context.settings.batches
    if earlier := await made_by_an_earlier_try(context, request, labels, batches_open_to(caller)):
        await context.files.delete(path.name)
        return earlier
    now, size = int(time.time()), (await asyncio.to_thread(path.stat)).st_size
    file = File(
        id=path.name,
        filename="messages.jsonl",
        purpose="batch",
        bytes=size,
        created_at=now,
        expires_at=now + int(limits.keep),
    )
    await context.files.add(caller, file, limits.quota)
    window = f"{limits.max_window:g}s" if limits.max_window < 86400 else "24h"
    wanted = BatchRequest(input_file_id=file.id, endpoint=MESSAGES, completion_window=window, metadata=labels)
    return await create(context, wanted, caller, request)
