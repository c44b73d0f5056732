"""`/v1/files`."""

import asyncio
import time
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import FileResponse, StreamingResponse

from hotpool_core.errors import ApiError
from hotpool_gateway.batches.context import BatchContext
from hotpool_gateway.batches.disk import AtomicFile, reporting_a_full_disk
from hotpool_gateway.batches.files import File, no_such_file, over_quota
from hotpool_gateway.batches.output import batch_of, describe
from hotpool_gateway.batches.output import file_id as id_of_output
from hotpool_gateway.batches.store import Row
from hotpool_gateway.batches.tables import FILE, SPOOLED, Status, batches, batches_open_to, new_id
from hotpool_gateway.http.bodies import pieces_of
from hotpool_gateway.http.forms import Form, receive_form
from hotpool_gateway.http.listings import After, in_pages, json_listing
from hotpool_gateway.http.sdks import openai_page
from hotpool_gateway.identity.caller import Caller, CurrentCaller

_BYTES_TO_LIST = 500  # one file, until the client has read that far
_HOW = "Send a multipart form with `file` and `purpose`, as `client.files.create` does."
_BINARY = "application/octet-stream"
_FORM = {
    "type": "object",
    "required": ["file", "purpose"],
    "properties": {
        "file": {"type": "string", "format": "binary"},
        "purpose": {"type": "string", "enum": ["batch", "user_data"]},
    },
}


def files_router(context: BatchContext) -> APIRouter:
    files, store, output, limits = context.files, context.batches, context.output, context.settings.batches
    router = APIRouter(prefix="/v1/files", tags=["batches"])

    async def receive(request: Request, caller: Caller) -> File:
        file_id, room = new_id(FILE), await files.room_left(caller.person, limits.quota)
        message = f"A file may have at most {limits.max_file_size:,} bytes. `hotpool batch run` splits a larger one."
        too_large = (
            over_quota(limits.quota) if room < limits.max_file_size else ApiError(413, message, code="file_too_large")
        )
        with reporting_a_full_disk(), AtomicFile(files.path(file_id)) as upload:
            kind, most = request.headers.get("content-type", ""), min(room, limits.max_file_size)
            form = await receive_form(
                kind, pieces_of(dict(request.scope["headers"]), request.receive), upload, most, too_large, _HOW
            )
            file = _described(file_id, form, upload.size, limits.keep)
            await asyncio.to_thread(upload.finish)
        await files.add(caller, file, limits.quota)
        return file

    async def find(file_id: str, caller: Caller) -> File | tuple[Row, bool]:
        """A stored file; or the unfinished batch whose results it will hold, and whether those are the good ones."""
        batch, ok = batch_of(file_id)
        if file_id.isprintable() and file_id == id_of_output(batch, ok=ok):
            for row in await store.find(batches.c.id == batch, batches_open_to(caller), SPOOLED):
                return row, ok
        if file := await files.find(caller, file_id):
            return file
        raise no_such_file(file_id)

    @router.post("", openapi_extra={"requestBody": {"content": {"multipart/form-data": {"schema": _FORM}}}})
    async def upload_file(request: Request, caller: CurrentCaller) -> File:
        with context.uploading(caller.person):
            return await receive(request, caller)

    @router.get("")
    async def list_files(
        request: Request,
        caller: CurrentCaller,
        after: After = None,
        purpose: Annotated[str | None, Query(pattern=r"^[\w-]{0,100}$")] = None,
        limit: Annotated[int, Query(ge=1, le=10_000)] = 10_000,
        order: Literal["asc", "desc"] = "desc",
    ) -> Response:
        found = await files.page(caller, purpose, after, limit + 1, ascending=order == "asc")
        request.state.holding.take(len(found) * _BYTES_TO_LIST)
        listing = openai_page(found, limit)
        return json_listing(in_pages(listing.pop("data")), **listing)

    @router.get("/{file_id}", response_model_exclude_none=True)
    async def retrieve_file(file_id: str, caller: CurrentCaller) -> File:
        if isinstance(found := await find(file_id, caller), File):
            return found
        row, ok = found
        return describe(row, await output.size_so_far(row.id, ok=ok), ok=ok, finished=False)

    @router.get("/{file_id}/content")
    async def file_content(file_id: str, caller: CurrentCaller) -> Response:
        """While a batch runs, its output and error files give the results so far."""
        if isinstance(found := await find(file_id, caller), File):
            return FileResponse(files.path(found.id), media_type=_BINARY, filename=found.filename)
        return StreamingResponse(output.so_far(found[0].id, ok=found[1]), media_type=_BINARY)

    @router.delete("/{file_id}")
    async def delete_file(file_id: str, caller: CurrentCaller) -> dict[str, Any]:
        if isinstance(found := await find(file_id, caller), File):
            await files.delete(file_id)
        else:
            batch, ok = found
            if not (batch.status == Status.CANCELLED and ok):
                raise ApiError(400, "A batch is still writing this file. Cancel the batch first.", code="file_in_use")
            await store.give_up_results(batch.id)
        return {"id": file_id, "object": "file", "deleted": True}

    return router


def _described(file_id: str, form: Form, size: int, keep: float) -> File:
    if (purpose := form.text("purpose")) not in ("batch", "user_data"):
        raise ApiError(400, "`purpose` must be `batch`, or `user_data` for a file beside a batch.", param="purpose")
    seconds = form.text("expires_after[seconds]") or str(int(keep))
    if not (seconds.isascii() and seconds.isdecimal() and len(seconds) < 12 and 0 < int(seconds) <= keep):
        raise ApiError(400, f"`expires_after.seconds` must be from 1 to {keep:.0f}.", param="expires_after")
    now = int(time.time())
    return File(
        id=file_id,
        filename=form.filename or "",
        purpose="batch" if purpose == "batch" else "user_data",
        bytes=size,
        created_at=now,
        expires_at=now + int(seconds),
    )
