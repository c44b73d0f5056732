"""What every request has: an id, a place among those in flight, and a line in the log."""

import asyncio
import logging
import random
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from typing import Any, BinaryIO

import msgspec

from hotpool_core.errors import ApiError

log = logging.getLogger(__name__)

_MAX_BUFFER = 8 << 20
_FLUSH_INTERVAL = 0.1
CLIENT_LEFT = 499  # nginx's status for it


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
    """One JSON line for each request. It never holds a prompt, an answer, a secret or a query string.

    It bypasses `logging`, which would cost a fifth of a request's CPU time and block on a full pipe.
    """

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


def new_request_id() -> str:
    """Always our own: an id that a client chose could pose as another's, in the logs and in the engine."""
    return "req_" + random.getrandbits(96).to_bytes(12).hex()


def internal_error(request_id: str) -> ApiError:
    return ApiError(500, f"The gateway failed. Its log has the cause, under {request_id}.", code="internal_error")


class InFlight(set[asyncio.Task[Any]]):
    async def idle(self) -> None:
        """Wait for a moment when no request is in flight."""
        while self:
            await asyncio.wait(self)

    async def abort_all(self) -> None:
        """End the requests in flight, each with an error that its client can see."""
        for task in self:
            task.cancel()
        if self:
            await asyncio.wait(self, timeout=2)
