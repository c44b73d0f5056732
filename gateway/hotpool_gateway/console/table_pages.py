"""Batches for people who do not program: from an uploaded table to a batch, and from its results to a table."""

import asyncio
import re
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from pathlib import Path, PurePath
from typing import Annotated, Any, Literal

import httpx2
import msgspec
from fastapi import APIRouter, Request, Response
from fastapi import Path as InPath
from fastapi.responses import FileResponse
from starlette.types import Receive, Scope, Send

from hotpool_core.errors import ApiError
from hotpool_gateway.console.api_client import ApiClient, Json, SessionApi
from hotpool_gateway.console.converters import Converters
from hotpool_gateway.console.rendering import show
from hotpool_gateway.console.user_pages import models_for

router = APIRouter(prefix="/console/tables")

Id = Annotated[str, InPath(pattern=r"^[\w-]{1,100}$")]

LARGEST_TABLE, _LARGEST_RESULTS = 50 << 20, 512 << 20
SUFFIXES = (".csv", ".tsv", ".txt", ".xlsx", ".parquet", ".json", ".jsonl")
_ROWS = "hotpool_rows"  # the label by which a batch names the file with its table's own columns


class _Options(msgspec.Struct, omit_defaults=True, forbid_unknown_fields=True):
    model: str | None = None
    template: str | None = None
    system: str | None = None
    schema: dict[str, Any] | None = None
    max_tokens: Annotated[int, msgspec.Meta(gt=0)] | None = None
    sheet: str | None = None
    encoding: Literal["cp1252", "mac_roman", "cp1250", "cp1251", "cp932", "gb18030"] | None = None


@router.get("")
async def page(api: SessionApi) -> Response:
    listed, chosen = await models_for(api, "", "chat")
    return await show(api, "tables", models=listed, chosen=chosen, most=LARGEST_TABLE, suffixes=SUFFIXES)


@router.post("/{file_id}/{action}")
async def convert(api: SessionApi, file_id: Id, action: Literal["look", "sample", "run"]) -> Json:
    options, converters = await api.body(_Options), _converters(api.request)
    async with _table(api, file_id) as (folder, name):
        if action != "run":
            return await converters.run(action, folder, name, options=options)
        await api.get(f"/v1/models/{options.model}")
        plan = await converters.run("plan", folder, name, options=options, limits=await api.get("/v1/batch-limits"))
        async with AsyncExitStack() as undo:
            stored = {}
            for part, purpose in (("requests", "batch"), ("rows", "user_data")):
                stored[part] = await _upload(api, folder / plan[part], purpose)
                undo.push_async_callback(_delete, api, stored[part])
            wanted = {"input_file_id": stored["requests"], "endpoint": plan["endpoint"]}
            batch = await api.post("/v1/batches", wanted | {"metadata": plan["labels"] | {_ROWS: stored["rows"]}})
            undo.pop_all()
    await _delete(api, file_id)
    return batch


@router.get("/results/{batch_id}.{kind}")
async def results(api: SessionApi, batch_id: Id, kind: Literal["xlsx", "csv", "parquet"]) -> Response:
    batch, converters = await api.get(f"/v1/batches/{batch_id}"), _converters(api.request)
    labels, room = batch["metadata"] or {}, _LARGEST_RESULTS
    async with AsyncExitStack() as stack:
        folder = await stack.enter_async_context(converters.folder((await api.get("/v1/whoami"))["person"]))
        for file_id in filter(None, (batch.get("output_file_id"), batch.get("error_file_id"), labels.get(_ROWS))):
            if re.fullmatch(r"[\w-]{1,100}", file_id):
                room -= await api.download(f"/v1/files/{file_id}/content", folder / file_id, most=room)
        await converters.run("write", folder, f"results.{kind}", batch=batch)
        stem = PurePath(_plain(labels.get("file") or batch_id)).stem
        return _Download(folder / f"results.{kind}", f"{stem}-results.{kind}", stack.pop_all())


class _Download(FileResponse):
    """Its folder goes once it is sent, or its client has left."""

    def __init__(self, path: Path, name: str, cleanup: AsyncExitStack) -> None:
        super().__init__(path, filename=name)
        self._cleanup = cleanup

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async with self._cleanup:
            await super().__call__(scope, receive, send)


@asynccontextmanager
async def _table(api: ApiClient, file_id: str) -> AsyncIterator[tuple[Path, str]]:
    """Its folder and its name there."""
    name = _plain((await api.get(f"/v1/files/{file_id}"))["filename"])
    if not name.lower().endswith(SUFFIXES):
        raise ApiError(400, f"Save the table as one of {', '.join(SUFFIXES)}.", param="file")
    async with _converters(api.request).folder((await api.get("/v1/whoami"))["person"]) as folder:
        await api.download(f"/v1/files/{file_id}/content", folder / name, most=LARGEST_TABLE)
        yield folder, name


async def _upload(api: ApiClient, path: Path, purpose: str) -> str:
    with await asyncio.to_thread(path.open, "rb") as file:
        form = httpx2.Request("POST", "/v1/files", data={"purpose": purpose}, files={"file": (path.name, file)})
        return str((await api.send(form))["id"])


async def _delete(api: ApiClient, file_id: str) -> None:
    with suppress(ApiError):
        await api.send(httpx2.Request("DELETE", f"/v1/files/{file_id}"))


def _plain(name: str) -> str:
    """Fit for a file's name anywhere."""
    return re.sub(r"[^\w .()+-]", "_", name).lstrip(". -")[-60:]


def _converters(request: Request) -> Converters:
    converters: Converters = request.app.state.converters
    return converters
