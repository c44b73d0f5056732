"""Lists, written a page at a time, so that a long one holds neither the event loop nor much memory."""

import csv
import io
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from typing import Annotated, Any, TypeVar

import msgspec
from fastapi import Query, Response
from fastapi.responses import StreamingResponse
from pydantic import BaseModel, Field

from hotpool_gateway.http.pacing import give_way

Item = TypeVar("Item")
Rows = Sequence[Mapping[str, Any]]
After = Annotated[str | None, Query(pattern=r"^[\w-]{0,100}$", description="The `last_id` of the page before.")]
Limit = Annotated[int, Query(ge=1, le=1000)]

_AT_ONCE = 200


class Page(BaseModel):
    has_more: bool = False
    last_id: str | None = Field(default=None, description="Give it as `after`, for the next page.")


async def in_pages(items: Sequence[Item], size: int = _AT_ONCE) -> AsyncIterator[Sequence[Item]]:
    """The loop serves everyone else between them."""
    for start in range(0, len(items), size):
        if start:
            await give_way()
        yield items[start : start + size]


async def converted(convert: Callable[[Item], Any], items: Sequence[Item], size: int = _AT_ONCE) -> list[Any]:
    return [convert(item) async for page in in_pages(items, size) for item in page]


def json_listing(pages: AsyncIterator[Rows], **others: Any) -> Response:
    """An object with `data`."""

    async def text() -> AsyncIterator[bytes]:
        opening, comma = b'{"data":[', b""
        async for rows in pages:
            yield opening + comma + msgspec.json.encode(rows)[1:-1]
            opening, comma = b"", b","
        yield opening + (b"]," if others else b"]") + msgspec.json.encode(others)[1:]

    return StreamingResponse(text(), media_type="application/json")


def csv_listing(
    pages: AsyncIterator[Rows], cell: Callable[[str, Any], Any], filename: str, if_empty: Sequence[str] = ()
) -> Response:
    """`if_empty` is the header of a listing without rows."""

    async def text() -> AsyncIterator[str]:
        is_first = True
        async for rows in pages:
            writer = csv.writer(lines := io.StringIO())
            writer.writerows(rows[:1] if is_first else ())
            writer.writerows(map(cell, row, row.values()) for row in rows)
            yield lines.getvalue()
            is_first = False
        if is_first and if_empty:
            yield ",".join(if_empty) + "\r\n"

    headers = {"content-disposition": f'attachment; filename="{filename}"'}
    return StreamingResponse(text(), media_type="text/csv", headers=headers)
