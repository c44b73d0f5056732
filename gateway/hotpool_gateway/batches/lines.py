"""A validated batch's requests, and the text of their results."""

import asyncio
from collections.abc import AsyncGenerator, Iterator
from contextlib import suppress
from itertools import chain, islice, repeat
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
from msgspec import Raw

from hotpool_core.batch_format import BadLine, parse_request, result_id
from hotpool_core.textfiles import BadFile, read_lines

_PAGE_BYTES, _PAGE_LINES = 256 << 10, 1000


class Line(NamedTuple):
    number: int  # from 0, not counting blank ones
    model: bytes
    custom_id: bytes  # as JSON
    body: bytes

    def result(self, batch: str, response: dict[str, Any] | None, error: dict[str, Any] | None) -> bytes:
        fields = {
            "id": result_id(batch, self.number),
            "custom_id": Raw(self.custom_id),
            "response": response,
            "error": error,
        }
        return msgspec.json.encode(fields) + b"\n"


async def pages(folder: Path) -> AsyncGenerator[list[Line], None]:
    """Of a file that is cut short, the lines that are whole."""
    with (folder / "lines").open("rb") as file:
        first = 0
        while texts := [text for text in await asyncio.to_thread(file.readlines, _PAGE_BYTES) if text.endswith(b"\n")]:
            yield [Line(number, *text.split(b"\t", 2)) for number, text in enumerate(texts, first)]
            first += len(texts)


async def remembered_pages(upload: Path, total: int) -> AsyncGenerator[list[Line], None]:
    """In place of lines that are lost. Each has only its id, and that is empty if the uploaded file is gone too."""
    ids = chain(_ids_in(upload), repeat(""))
    lines = (Line(number, b"", msgspec.json.encode(next(ids)), b"") for number in range(total))
    while page := await asyncio.to_thread(list, islice(lines, _PAGE_LINES)):
        yield page


def _ids_in(upload: Path) -> Iterator[str]:
    with suppress(FileNotFoundError, BadFile, BadLine):
        for text in filter(str.strip, read_lines(upload)):
            yield parse_request(text).custom_id
