"""Rows of usage, as JSON or as CSV."""

from collections.abc import AsyncIterator, Sequence
from datetime import UTC, datetime
from typing import Any, Literal

from fastapi import Response

from hotpool_core.textfiles import as_text_cell
from hotpool_gateway.http.listings import Rows, csv_listing, json_listing

Format = Literal["json", "csv"]


def listing(
    pages: AsyncIterator[Rows],
    format: Format,
    filename: str = "usage.csv",
    columns: Sequence[str] = (),
    /,
    **beside: Any,
) -> Response:
    """Only JSON has what is `beside` the rows."""
    return json_listing(pages, **beside) if format == "json" else csv_listing(pages, _cell, filename, columns)


def _cell(column: str, value: Any) -> Any:
    if column in ("time", "hour", "day"):
        return datetime.fromtimestamp(value, UTC).isoformat(timespec="seconds")
    return as_text_cell(value) if isinstance(value, str) else value
