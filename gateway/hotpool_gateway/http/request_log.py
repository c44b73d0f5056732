"""One JSON line for each request. It never holds a prompt, an answer, a secret or a query string."""

import asyncio
import logging
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from typing import BinaryIO

import msgspec

log = logging.getLogger(__name__)

_MAX_BUFFER = 8 << 20
_FLUSH_INTERVAL = 0.1


class LogLine(msgspec.Struct, omit_defaults=True, gc=False, kw_only=True):
    time: datetime = msgspec.field(default_factory=partial(datetime.now, UTC))
    level: str
    message: str
    request_id: str
    method: str
    path: str
    status: int
    duration_ms: float
    person: str | None = None
    model: str | None = None
    replica: str | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None


class RequestLog:
    """It bypasses `logging`, which would cost a fifth of a request's CPU time and block on a full pipe."""

    def __init__(self, stream: BinaryIO) -> None:
        self._stream = stream
        self._encode_into = msgspec.json.Encoder().encode_into
        self._buffer = bytearray()
        self._dropped = 0

    def add(self, entry: LogLine) -> None:
        if len(self._buffer) > _MAX_BUFFER:
            self._dropped += 1
        else:
            self._encode_into(entry, self._buffer, -1)
            self._buffer += b"\n"

    async def run(self) -> None:
        try:
            while True:
                await asyncio.sleep(_FLUSH_INTERVAL)
                if self._buffer:
                    lines, self._buffer = self._buffer, bytearray()
                    await asyncio.to_thread(self._write, lines)
                if self._dropped:
                    log.warning("the log is read too slowly: %d request lines were dropped", self._dropped)
                    self._dropped = 0
        finally:
            self._write(self._buffer)

    def _write(self, lines: bytearray) -> None:
        with suppress(OSError):  # a full disk must not stop the service
            self._stream.write(lines)
            self._stream.flush()
