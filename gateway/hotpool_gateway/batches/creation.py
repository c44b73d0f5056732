"""Makes a batch of a file that its person has uploaded. OpenAI's, Anthropic's and FIRST's routes all end here."""

import math
import time
from typing import Any, Literal

import sqlalchemy as sa
from fastapi import Request
from pydantic import BaseModel, Field, model_validator

from hotpool_core.batch_format import ENDPOINTS
from hotpool_core.errors import ApiError
from hotpool_core.settings.schema import Batches as Limits
from hotpool_core.settings.values import parse_duration
from hotpool_gateway.batches.context import BatchContext
from hotpool_gateway.batches.disk import reporting_a_full_disk
from hotpool_gateway.batches.files import no_such_file, over_quota
from hotpool_gateway.batches.store import Row
from hotpool_gateway.batches.tables import BATCH, batches, batches_open_to, new_id
from hotpool_gateway.http.sdks import Metadata
from hotpool_gateway.identity.caller import Caller

MESSAGES = "/v1/messages"

_RETRY_WITHIN = 1800
_NOT_FIRSTS = (
    "This route takes no `input_file`. For a file on a cluster, run `hotpool batch run CLUSTER:PATH -o CLUSTER:OUT`. "
    "Or upload the file to /v1/files, and give `input_file_id`."
)


class Expiry(BaseModel):
    anchor: Literal["created_at"] = "created_at"
    seconds: int = Field(gt=0)


class BatchRequest(BaseModel):
    input_file_id: str
    endpoint: str
    completion_window: str = Field(default="24h", max_length=20, description="Such as `24h` or `7d`.")
    metadata: Metadata | None = None
    output_expires_after: Expiry | None = None

    @model_validator(mode="before")
    @classmethod
    def _not_firsts(cls, given: Any) -> Any:
        if isinstance(given, dict) and "input_file" in given:
            raise ApiError(400, _NOT_FIRSTS, param="input_file", code="invalid_value")
        return given


async def create(context: BatchContext, wanted: BatchRequest, caller: Caller, request: Request) -> Row:
    files, limits = context.files, context.settings.batches
    window, keep = _checked(wanted, limits)
    context.inference.require_a_payer(caller)
    file = await files.find(caller, wanted.input_file_id)
    if file is None:
        raise no_such_file(wanted.input_file_id, "input_file_id")
    if file.purpose != "batch":
        raise ApiError(
            400, "That file holds no requests. Upload requests, with the purpose `batch`.", param="input_file_id"
        )
    same = [batches.c[name] == getattr(wanted, name) for name in ("input_file_id", "endpoint", "completion_window")]
    if earlier := await made_by_an_earlier_try(context, request, wanted.metadata, batches_open_to(caller), *same):
        return earlier
    if await files.room_left(caller.person, limits.quota) < file.bytes:
        raise over_quota(limits.quota)
    batch, now = new_id(BATCH), int(time.time())
    await context.absent.enrol(caller, request, until=now + window)
    try:
        with reporting_a_full_disk():
            await context.batches.create(
                batch,
                files.path(file.id),
                limits.max_active,
                **{name: getattr(caller, name) for name in ("person", "name", "key_id", "project")},
                **wanted.model_dump(include={"input_file_id", "endpoint", "completion_window"}),
                labels=wanted.metadata,
                input_bytes=file.bytes,
                keep_output=keep,
                created_at=now,
                expires_at=now + window,
            )
    except FileNotFoundError:  # it was deleted just now
        raise no_such_file(file.id, "input_file_id") from None
    return await context.batches.get(batch)


async def made_by_an_earlier_try(
    context: BatchContext, request: Request, labels: dict[str, str] | None, *same: sa.ColumnElement[bool]
) -> Row | None:
    """The SDKs send no idempotency key, but they do say when they are retrying."""
    if request.headers.get("x-stainless-retry-count", "0") == "0":
        return None
    rows = await context.batches.find(batches.c.created_at > time.time() - _RETRY_WITHIN, *same)
    return next((row for row in rows if row.labels == labels and row.ending is None), None)


def _checked(wanted: BatchRequest, limits: Limits) -> tuple[int, int]:
    """The seconds of its window, and those for which its results are kept."""
    if wanted.endpoint not in (*ENDPOINTS, MESSAGES):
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
