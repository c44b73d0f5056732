"""Streams a multipart upload to disk."""

import asyncio
from collections.abc import AsyncIterator
from dataclasses import dataclass, field
from typing import Protocol

from python_multipart.exceptions import FormParserError
from python_multipart.multipart import MultipartParser, parse_options_header

from hotpool_core.errors import ApiError

_WRITE_AT = 1 << 20
_LONGEST_TEXT = 16_384  # all headers and fields but the file, together


class Sink(Protocol):
    size: int

    def write(self, data: bytearray, /) -> None: ...


@dataclass
class Form:
    filename: str | None = None
    fields: list[tuple[str, bytearray]] = field(default_factory=list)

    def text(self, name: str) -> str | None:
        return next((value.decode(errors="replace").strip() for key, value in self.fields if key == name), None)


async def receive_form(
    content_type: str, body: AsyncIterator[bytes], file: Sink, most: int, too_large: ApiError, how: str
) -> Form:
    """The part named `file` goes to `file`, and may have `most` bytes. `how` tells what to send."""
    kind, options = parse_options_header(content_type)
    if kind != b"multipart/form-data" or not options.get(b"boundary"):
        raise ApiError(400, how, code="invalid_upload")
    reader, received = _Reader(), 0
    try:
        parser = MultipartParser(
            options[b"boundary"],
            {
                "on_header_field": reader.header_name,
                "on_header_value": reader.header_value,
                "on_header_end": reader.header_end,
                "on_part_data": reader.data,
                "on_part_end": reader.part_end,
                "on_end": reader.end,
            },
        )
        async for piece in body:
            parser.write(piece)
            received += len(piece)
            if file.size + len(reader.unwritten) > most:
                raise too_large
            if received - file.size - len(reader.unwritten) > _LONGEST_TEXT:
                raise ApiError(400, f"Too much was sent beside the file. {how}", code="invalid_upload")
            if len(reader.unwritten) >= _WRITE_AT or reader.ended:
                await asyncio.to_thread(file.write, reader.unwritten)
                reader.unwritten = bytearray()
    except FormParserError as error:
        raise ApiError(400, f"The form is malformed: {error}. {how}", code="invalid_upload") from None
    if not reader.ended:
        raise ApiError(400, "The upload was cut short, so nothing was stored. Send it again.", code="invalid_upload")
    if reader.form.filename is None:
        raise ApiError(400, f"`file` is missing. {how}", param="file", code="invalid_upload")
    return reader.form


class _Reader:
    def __init__(self) -> None:
        self.form = Form()
        self.unwritten = bytearray()
        self.ended = False
        self._name = self._value = b""
        self._part: str | None = None

    def header_name(self, data: bytes, start: int, end: int) -> None:
        self._name += data[start:end]

    def header_value(self, data: bytes, start: int, end: int) -> None:
        self._value += data[start:end]

    def header_end(self) -> None:
        if self._name.lower() == b"content-disposition":
            options = parse_options_header(self._value)[1]
            self._part = options.get(b"name", b"").decode(errors="replace")
            if self._part == "file":
                if self.form.filename is not None:
                    raise ApiError(400, "Send one file at a time.", param="file", code="invalid_upload")
                name = options.get(b"filename", b"").decode(errors="replace")
                self.form.filename = "".join(filter(str.isprintable, name))[:255] or "upload"
            else:
                self.form.fields.append((self._part, bytearray()))
        self._name = self._value = b""

    def data(self, data: bytes, start: int, end: int) -> None:
        if self._part == "file":
            self.unwritten += data[start:end]
        elif self._part is not None:
            self.form.fields[-1][1].extend(data[start:end])

    def part_end(self) -> None:
        self._part = None

    def end(self) -> None:
        self.ended = True
