"""A batch and its results as Anthropic's API shows them."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import aclosing
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Raw, Struct

from hotpool_core.errors import ApiError
from hotpool_gateway.batches.lines import remembered_pages
from hotpool_gateway.batches.store import Row
from hotpool_gateway.batches.tables import BATCH, Status

PREFIX, ROUTE = "msgbatch_", "/v1/messages/batches"
COUNT = "hotpool_requests"  # the label that has their number before they are validated

_NEVER_RAN: dict[str, str] = {Status.CANCELLED: "canceled", Status.EXPIRED: "expired"}
_PAGE_BYTES = 256 << 10


class _Response(Struct):
    status_code: int
    request_id: str
    body: Raw
    provenance: str | None = None


class _Error(Struct):
    code: str
    message: str


class _Result(Struct):
    custom_id: str
    response: _Response | None
    error: _Error | None


def view(row: Row, url: str) -> dict[str, Any]:
    """All requests count as processing until the batch has ended."""
    name, total = PREFIX + row.id.removeprefix(BATCH), _total(row)
    counts = dict.fromkeys(("processing", "succeeded", "errored", "canceled", "expired"), 0)
    if row.ended_at:
        never_ran = row.never_ran if row.total else total
        counts |= {"succeeded": row.completed, "errored": total - row.completed - never_ran}
        counts[_NEVER_RAN.get(row.status, "errored")] += never_ran
    return {
        "id": name,
        "type": "message_batch",
        "processing_status": "ended" if row.ended_at else "canceling" if row.cancelling_at else "in_progress",
        "request_counts": counts | ({} if row.ended_at else {"processing": total}),
        **{field: _moment(getattr(row, field)) for field in ("created_at", "expires_at", "ended_at")},
        "cancel_initiated_at": _moment(row.cancelling_at),
        "archived_at": None,
        "results_url": f"{url}{ROUTE}/{name}/results" if row.ended_at else None,
    }


async def results_in(files: Sequence[Path]) -> AsyncIterator[bytes]:
    for path in files:
        with path.open("rb") as file:
            while lines := await asyncio.to_thread(partial(file.readlines, _PAGE_BYTES)):
                yield b"".join(_translated(msgspec.json.decode(line, type=_Result)) for line in lines)


async def results_of_none(row: Row, upload: Path) -> AsyncIterator[bytes]:
    """Of a batch that ended before its first request could run."""
    why = " ".join(error["message"] for error in (row.errors or ())[:3])
    result = {"type": kind} if (kind := _NEVER_RAN.get(row.status)) else _errored(400, why, None)
    async with aclosing(remembered_pages(upload, _total(row))) as pages:
        async for lines in pages:
            yield b"".join(
                msgspec.json.encode({"custom_id": Raw(line.custom_id), "result": result}) + b"\n" for line in lines
            )


def _translated(line: _Result) -> bytes:
    response, error = line.response, line.error
    result: dict[str, Any]
    if response and not error:
        result = {"type": "succeeded", "message": response.body, "provenance": response.provenance}
    elif error and (kind := _NEVER_RAN.get(error.code.removeprefix("batch_"))):
        result = {"type": kind}
    else:
        assert error
        result = _errored(
            response.status_code if response else 500, error.message, response.request_id if response else None
        )
    return msgspec.json.encode({"custom_id": line.custom_id, "result": result}) + b"\n"


def _errored(status: int, message: str, request_id: str | None) -> dict[str, Any]:
    return {"type": "errored", "error": ApiError(status, message).anthropic() | {"request_id": request_id}}


def _total(row: Row) -> int:
    stated = (row.labels or {}).get(COUNT, "")
    return int(row.total or (stated if stated.isdecimal() and len(stated) < 7 else 0))


def _moment(epoch: float | None) -> str | None:
    return datetime.fromtimestamp(epoch, UTC).isoformat().replace("+00:00", "Z") if epoch else None
