"""`/v1/batches`, and the admins' listing of everyone's. Their contents stay their owners'."""

import math
import time
from typing import Annotated, Any, Literal, NoReturn

import msgspec
from fastapi import APIRouter, Request
from pydantic import BaseModel, Field, model_validator

from hotpool_core.batch_format import ENDPOINTS
from hotpool_core.errors import ApiError
from hotpool_core.settings.schema import Batches as Limits
from hotpool_core.settings.values import parse_duration
from hotpool_gateway.batches.context import BatchContext
from hotpool_gateway.batches.disk import reporting_a_full_disk
from hotpool_gateway.batches.file_tasks.roots import roots_of
from hotpool_gateway.batches.file_tasks.routes import file_tasks_router
from hotpool_gateway.batches.files import no_such_file, over_quota
from hotpool_gateway.batches.files_routes import files_router
from hotpool_gateway.batches.store import DISK_FULL, Batches, Row
from hotpool_gateway.batches.tables import BATCH, UNFINISHED, batches, batches_open_to, new_id
from hotpool_gateway.batches.views import batch_view, page
from hotpool_gateway.http.listings import After, Limit
from hotpool_gateway.identity import audit
from hotpool_gateway.identity.caller import Caller, CurrentCaller
from hotpool_gateway.inference.argonne_routes import PREFIX

_RETRY_WITHIN = 1800
_NOT_FIRSTS = (
    "Hotpool takes no `input_file`. For a file on a cluster, run `hotpool batch run CLUSTER:PATH -o CLUSTER:OUT`. "
    "Or upload the file to /v1/files, and give `input_file_id`."
)


class Expiry(BaseModel):
    anchor: Literal["created_at"] = "created_at"
    seconds: int = Field(gt=0)


class BatchRequest(BaseModel):
    input_file_id: str
    endpoint: str
    completion_window: str = Field(default="24h", max_length=20, description="Such as `24h` or `7d`.")
    metadata: dict[Annotated[str, Field(max_length=64)], Annotated[str, Field(max_length=512)]] | None = Field(
        default=None, max_length=16
    )
    output_expires_after: Expiry | None = None

    @model_validator(mode="before")
    @classmethod
    def _not_firsts(cls, given: Any) -> Any:
        if isinstance(given, dict) and "input_file" in given:
            raise ApiError(400, _NOT_FIRSTS, param="input_file", code="invalid_value")
        return given


class BatchLimits(BaseModel):
    max_file_size: int
    max_lines: int
    max_line_size: int
    quota_left: int
    data_roots: dict[str, str] = Field(description="Your folder on each cluster where batches can read and write.")


def batch_routers(context: BatchContext) -> list[APIRouter]:
    return [files_router(context), _own_router(context), file_tasks_router(context), _admin_router(context.batches)]


def _own_router(context: BatchContext) -> APIRouter:
    files, store, absent, limits = context.files, context.batches, context.absent, context.settings.batches
    router = APIRouter(tags=["batches"])

    async def made_by_an_earlier_try(wanted: BatchRequest, caller: Caller, request: Request) -> Row | None:
        """The SDK sends no idempotency key, but it does say when it is retrying."""
        if request.headers.get("x-stainless-retry-count", "0") == "0":
            return None
        same = [batches.c[name] == getattr(wanted, name) for name in ("input_file_id", "endpoint", "completion_window")]
        rows = await store.find(batches_open_to(caller), batches.c.created_at > time.time() - _RETRY_WITHIN, *same)
        return next((row for row in rows if row.labels == wanted.metadata and row.ending is None), None)

    @router.post("/v1/batches")
    async def create_batch(wanted: BatchRequest, caller: CurrentCaller, request: Request) -> dict[str, Any]:
        window, keep = _checked(wanted, limits)
        file = await files.find(caller, wanted.input_file_id)
        if file is None:
            raise no_such_file(wanted.input_file_id, "input_file_id")
        if file.purpose != "batch":
            raise ApiError(
                400, "That file holds no requests. Upload requests, with the purpose `batch`.", param="input_file_id"
            )
        if earlier := await made_by_an_earlier_try(wanted, caller, request):
            return batch_view(earlier)
        if await files.room_left(caller.person, limits.quota) < file.bytes:
            raise over_quota(limits.quota)
        batch, now = new_id(BATCH), int(time.time())
        await absent.enrol(caller, request, until=now + window)
        try:
            with reporting_a_full_disk():
                await store.create(
                    batch,
                    files.path(file.id),
                    limits.max_active,
                    **{name: getattr(caller, name) for name in ("person", "name", "key_id")},
                    **wanted.model_dump(include={"input_file_id", "endpoint", "completion_window"}),
                    labels=wanted.metadata,
                    input_bytes=file.bytes,
                    keep_output=keep,
                    created_at=now,
                    expires_at=now + window,
                )
        except FileNotFoundError:  # it was deleted just now
            raise no_such_file(file.id, "input_file_id") from None
        return batch_view(await store.get(batch))

    @router.get("/v1/batches")
    async def list_batches(caller: CurrentCaller, after: After = None, limit: Limit = 20) -> dict[str, Any]:
        rows = await store.find(batches_open_to(caller), *([batches.c.id < after] if after else []), limit=limit + 1)
        return page([batch_view(row) for row in rows], limit)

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

    @router.post(f"{PREFIX}/v1/batches", include_in_schema=False, response_model=None)
    async def first_batches() -> NoReturn:
        raise ApiError(400, _NOT_FIRSTS, param="input_file", code="invalid_value")

    return router


def _checked(wanted: BatchRequest, limits: Limits) -> tuple[int, int]:
    """The seconds of its window, and those for which its results are kept."""
    if wanted.endpoint not in ENDPOINTS:
        raise ApiError(
            400, f"`endpoint` must be one of {', '.join(ENDPOINTS)}.", param="endpoint", code="invalid_value"
        )
    try:
        window = math.ceil(parse_duration(wanted.completion_window))
    except ValueError:
        window = 0
    if not 0 < window <= limits.max_window:
        message = (
            f"`completion_window` must be a time such as 24h or 7d, of at most {limits.max_window / 86400:g} days."
        )
        raise ApiError(400, message, param="completion_window", code="invalid_value")
    keep = wanted.output_expires_after.seconds if wanted.output_expires_after else int(limits.keep)
    if keep > limits.keep:
        raise ApiError(400, f"Results are kept for at most {limits.keep:.0f} seconds.", param="output_expires_after")
    return window, keep


def _admin_router(store: Batches) -> APIRouter:
    router = APIRouter(prefix="/admin/v1/batches", tags=["admin"])

    @router.get("")
    async def list_all_batches(after: After = None, limit: Limit = 100, unfinished: bool = False) -> dict[str, Any]:
        conditions = [batches.c.id < after] if after else []
        conditions += [batches.c.status.in_(UNFINISHED)] if unfinished else []
        return page([_view(row) for row in await store.find(*conditions, limit=limit + 1)], limit)

    @router.post("/{batch_id}/cancel")
    async def cancel_any_batch(batch_id: str, caller: CurrentCaller) -> dict[str, Any]:
        row = await store.get(batch_id)
        return _view(await store.cancel(row.id, audit.entry(caller, "batch.cancel", row.id, owner=row.name)))

    return router


def _view(row: Row) -> dict[str, Any]:
    full = {"object": "list", "data": [DISK_FULL]} if DISK_FULL in (row.errors or ()) else None  # others quote its file
    return batch_view(row) | {"person": row.person, "name": row.name, "metadata": None, "errors": full}
