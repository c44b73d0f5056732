"""A validated batch's requests, and the text of their results."""

import asyncio
from collections.abc import AsyncGenerator
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
from msgspec import Raw

from hotpool_core.batch_format import result_id

_PAGE_BYTES = 256 << 10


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
    with (folder / "lines").open("rb") as file:
        first = 0
        while texts := await asyncio.to_thread(file.readlines, _PAGE_BYTES):
            yield [Line(number, *text.split(b"\t", 2)) for number, text in enumerate(texts, first)]
            first += len(texts)
