"""Bodies that are not JSON: a recording, or whatever a model's own route takes. A large one waits on disk."""

import asyncio
import mmap
import re
import secrets
import tempfile
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager
from typing import Any, Self, cast

from hotpool_core.errors import ApiError, unavailable
from hotpool_gateway.http.bodies import LARGE
from hotpool_gateway.http.forms import receive_form
from hotpool_gateway.inference.formats.body import Body, is_owned, missing_model

_HOW = "Send a multipart form with `file` and `model`, as `client.audio.transcriptions.create` does."
_ROOM = 2048  # before a recording for its headers, and after the form for the model's name
_FIELD_NAME = re.compile(r"[\w.\[\]-]{1,100}", re.ASCII)


class Upload(Body):
    """It has no fields, and reaches the engine as it came."""

    __slots__ = ("_data", "content_type")

    def __init__(self, model: str, content_type: str, data: memoryview) -> None:
        super().__init__(b"{}", model)
        self.content_type, self._data = content_type, data

    @classmethod
    async def receive(cls, model: str, content_type: str, pieces: AsyncIterator[bytes], most: int) -> Self:
        with _spooling() as spool:
            async for piece in pieces:
                if spool.size + len(piece) > most:
                    raise too_large(most)
                await asyncio.to_thread(spool.write, piece)
            return cls(model, content_type, spool.view())

    def for_engine(self, owned: dict[str, Any]) -> bytes:
        return cast(bytes, self._data)


class Recording(Upload):
    """Its form is written anew, so that the engine sees just the fields that the gateway saw."""

    __slots__ = ()

    @classmethod
    async def receive(cls, model: str, content_type: str, pieces: AsyncIterator[bytes], most: int) -> Self:
        """With no `model`, the form names it."""
        boundary = secrets.token_hex(16)
        with _spooling() as spool:
            spool.write(bytes(_ROOM))
            form = await receive_form(content_type, pieces, spool, most + _ROOM, too_large(most), _HOW)
            for name, value in form.fields:
                if not _FIELD_NAME.fullmatch(name):
                    raise ApiError(400, f"The form has a field with a strange name. {_HOW}", code="invalid_upload")
                if name != "model" and not is_owned(name):
                    spool.write(_head(boundary, f'name="{name}"') + value)
            spool.write(bytes(_ROOM))
            data = spool.view()
        if not (model := model or form.text("model") or ""):
            raise missing_model()
        filename = re.sub(r"[^\w.-]", "_", form.filename or "", flags=re.ASCII)
        head = _head(boundary, f'name="file"; filename="{filename}"').lstrip()
        data[_ROOM - len(head) : _ROOM] = head
        recording = cls(model, f"multipart/form-data; boundary={boundary}", data[_ROOM - len(head) :])
        recording.stream = (form.text("stream") or "").lower() in ("true", "1", "yes", "on")
        return recording

    def for_engine(self, owned: dict[str, Any]) -> bytes:
        boundary, start = self.content_type.rpartition("=")[2], len(self._data) - _ROOM
        end = _head(boundary, 'name="model"') + f"{owned['model']}\r\n--{boundary}--\r\n".encode()
        self._data[start : start + len(end)] = end
        return cast(bytes, self._data[: start + len(end)])


def too_large(most: int) -> ApiError:
    return ApiError(413, f"The upload is over the limit of {most:,} bytes.", code="request_too_large")


def _head(boundary: str, disposition: str) -> bytes:
    return f"\r\n--{boundary}\r\nContent-Disposition: form-data; {disposition}\r\n\r\n".encode()


class _Spool:
    def __init__(self, file: "tempfile.SpooledTemporaryFile[bytes]") -> None:
        self.size, self._file = 0, file

    def write(self, data: bytes | bytearray) -> None:
        self.size += self._file.write(data)

    def view(self) -> memoryview:
        """It outlasts the file."""
        self._file.seek(0)
        return memoryview(mmap.mmap(self._file.fileno(), 0) if self.size > LARGE else bytearray(self._file.read()))


@contextmanager
def _spooling() -> Iterator[_Spool]:
    try:
        with tempfile.SpooledTemporaryFile(LARGE) as file:
            yield _Spool(file)
    except OSError as error:
        raise unavailable(f"The gateway cannot hold the upload: {error.strerror}.", code="gateway_full") from None
