"""Batches for people who do not program: from an uploaded table to a batch, and from its results to a table."""

import asyncio
import re
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from pathlib import Path, PurePath
from typing import Annotated, Any, Literal
from urllib.parse import quote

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

_ID = r"^[\w-]{1,100}$"
Id = Annotated[str, InPath(pattern=_ID)]

LARGEST_TABLE, _LARGEST_RESULTS = 50 << 20, 512 << 20
SUFFIXES = (".csv", ".tsv", ".txt", ".xlsx", ".parquet", ".json", ".jsonl")
_MOST_TRIES = 20
# The labels by which a batch names the file with its table's own columns, and the batch whose failed rows it has.
_ROWS, _RETRIES = "hotpool_rows", "hotpool_retries"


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
        batch = await _start(api, folder, plan, plan["labels"])
    await _delete(api, file_id)
    return batch


@router.post("/results/{batch_id}/retry")
async def retry(api: SessionApi, batch_id: Id) -> Json:
    tries = await _tries(api, batch_id)
    if (last := tries[-1])["status"] not in ("completed", "expired", "cancelled"):
        raise ApiError(400, "Only a batch that has run, and has ended, can be retried.")
    async with _folder(api) as folder:  # a person has one at a time, so two presses cannot both pass the next check
        if await _was_retried(api, batch_id):
            raise ApiError(409, "It has been retried already. Use its newest retry, whose table has all the rows.")
        if len(tries) == _MOST_TRIES:
            raise _too_many_tries()
        await _download_results(api, tries, folder, last["input_file_id"])
        limits = await api.get("/v1/batch-limits")
        window = (await api.get(f"/v1/models/{last['model']}")).get("context_length") if "model" in last else None
        plan = await _converters(api.request).run("retry", folder, "", batches=tries, limits=limits, window=window)
        return await _start(api, folder, plan, (last["metadata"] or {}) | {_RETRIES: batch_id})


@router.get("/results/{batch_id}.{kind}")
async def results(api: SessionApi, batch_id: Id, kind: Literal["xlsx", "csv", "parquet"]) -> Response:
    tries = await _tries(api, batch_id)
    async with AsyncExitStack() as stack:
        folder = await stack.enter_async_context(_folder(api))
        await _download_results(api, tries, folder)
        await _converters(api.request).run("write", folder, f"results.{kind}", batches=tries)
        stem = PurePath(_plain(_label(tries[0], "file") or batch_id)).stem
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
    async with _folder(api) as folder:
        await api.download(f"/v1/files/{file_id}/content", folder / name, most=LARGEST_TABLE)
        yield folder, name


@asynccontextmanager
async def _folder(api: ApiClient) -> AsyncIterator[Path]:
    async with _converters(api.request).folder((await api.get("/v1/whoami"))["person"]) as folder:
        yield folder


async def _tries(api: ApiClient, batch_id: str) -> list[Json]:
    """A batch with those that it retries, the oldest first."""
    tries = [await api.get(f"/v1/batches/{batch_id}")]
    while earlier := _label(tries[0], _RETRIES):
        if len(tries) == _MOST_TRIES:
            raise _too_many_tries()
        tries.insert(0, await api.get(f"/v1/batches/{quote(earlier, safe='')}"))
    if any(_label(each, "hotpool_part") for each in tries):
        raise ApiError(400, "This table is in several batches. Use `hotpool batch download` or `hotpool batch retry`.")
    return tries


async def _download_results(api: ApiClient, tries: list[Json], folder: Path, *more_files: str) -> None:
    files, room = [each.get(kind) for each in tries for kind in ("output_file_id", "error_file_id")], _LARGEST_RESULTS
    for file_id in filter(None, (*files, _label(tries[-1], _ROWS), *more_files)):
        if re.fullmatch(_ID, file_id):
            room -= await api.download(f"/v1/files/{file_id}/content", folder / file_id, most=room)


async def _was_retried(api: ApiClient, batch_id: str) -> bool:
    """A retry that ended before it began does not count."""
    page: Json = {"has_more": True, "last_id": None}
    while page["has_more"]:
        page = await api.get("/v1/batches", limit=100, after=page["last_id"])
        for newer in page["data"]:
            if newer["id"] == batch_id:
                return False
            if _label(newer, _RETRIES) == batch_id and (
                newer["request_counts"]["total"] or newer["status"] == "validating"
            ):
                return True
    return False


def _label(batch: Json, name: str) -> str:
    return str((batch["metadata"] or {}).get(name, ""))


def _too_many_tries() -> ApiError:
    return ApiError(400, f"The console takes at most {_MOST_TRIES} tries of a table. Use the command `hotpool batch`.")


async def _start(api: ApiClient, folder: Path, plan: Json, labels: Json) -> Json:
    """If it cannot, no file is left."""
    async with AsyncExitStack() as undo:

        async def stored(part: str, purpose: str) -> str:
            undo.push_async_callback(_delete, api, file_id := await _upload(api, folder / plan[part], purpose))
            return file_id

        wanted = {"input_file_id": await stored("requests", "batch"), "endpoint": plan["endpoint"]}
        if plan["rows"]:
            labels = labels | {_ROWS: await stored("rows", "user_data")}
        batch = await api.post("/v1/batches", wanted | {"metadata": labels})
        undo.pop_all()
    return batch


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
