"""Streams a multipart upload to disk."""

import asyncio
from collections.abc import AsyncIterator
from dataclasses import dataclass, field

from python_multipart.exceptions import FormParserError
from python_multipart.multipart import MultipartParser, parse_options_header

from hotpool_core.errors import ApiError
from hotpool_gateway.batches.disk import AtomicFile

_WRITE_AT = 1 << 20
_LONGEST_TEXT = 16_384  # all headers and fields but the file, together
_HOW = "Send a multipart form with `file` and `purpose`, as `client.files.create` does."


@dataclass
class Form:
    filename: str | None = None
    fields: dict[str, bytearray] = field(default_factory=dict)

    def text(self, name: str) -> str | None:
        return self.fields[name].decode(errors="replace").strip() if name in self.fields else None


async def receive_form(
    content_type: str, body: AsyncIterator[bytes], file: AtomicFile, most: int, too_large: ApiError
) -> Form:
    """The part named `file` goes to `file`, and may have `most` bytes."""
    kind, options = parse_options_header(content_type)
    if kind != b"multipart/form-data" or not options.get(b"boundary"):
        raise ApiError(400, _HOW, code="invalid_upload")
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
                raise ApiError(400, f"Too much was sent beside the file. {_HOW}", code="invalid_upload")
            if len(reader.unwritten) >= _WRITE_AT or reader.ended:
                await asyncio.to_thread(file.write, reader.unwritten)
                reader.unwritten = bytearray()
    except FormParserError as error:
        raise ApiError(400, f"The form is malformed: {error}. {_HOW}", code="invalid_upload") from None
    if not reader.ended:
        raise ApiError(400, "The upload was cut short, so nothing was stored. Send it again.", code="invalid_upload")
    if reader.form.filename is None:
        raise ApiError(400, f"`file` is missing. {_HOW}", param="file", code="invalid_upload")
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
        self._name = self._value = b""

    def data(self, data: bytes, start: int, end: int) -> None:
        target = self.unwritten if self._part == "file" else self.form.fields.setdefault(self._part or "", bytearray())
        target += data[start:end]

    def part_end(self) -> None:
        self._part = None

    def end(self) -> None:
        self.ended = True
