"""One request's way out of the engine, on which its journal is added to it."""

import json
import time
from collections.abc import Awaitable, Callable
from typing import Any

from . import DIVERGED, SLOW_REPLY
from .journal import Diverged, Journal

Message = dict[str, Any]
Send = Callable[[Message], Awaitable[None]]

# Until its first report, a plain request costs less to repeat than to keep.
_FIRST_REPORT, _REPORT_EVERY = 5.0, 1.0


class Answer:
    def __init__(self, journal: Journal, send: Send, engine_died: Callable[[], bool]) -> None:
        self.journal = journal
        self.generations = 0
        self.refusal: str | None = None  # kept here, since vLLM would turn the exception into an error of its own
        self._send = send
        self._engine_died = engine_died
        self._report_at = time.monotonic() + (0 if journal.earlier_steps else _FIRST_REPORT)
        self._content_type = ""  # once the response has begun
        self._status = 0
        self._reply = b""

    async def send(self, message: Message) -> None:
        """For vLLM, in place of the server's. Raises `Diverged`."""
        if self.refusal:
            raise Diverged(self.refusal)
        if message["type"] == "http.response.start":
            # A dead engine is the replica's fault, so the gateway may try another.
            self._status = 503 if message["status"] == 500 and self._engine_died() else message["status"]
            if not self._content_type:
                self._content_type = dict(message["headers"]).get(b"content-type", b"").decode()
                await self._send(message | {"status": self._status})
        elif self._content_type == SLOW_REPLY:
            self._reply += message.get("body", b"")
            if not message.get("more_body"):
                await self._write(b"event: %d\n%b" % (self._status, _data(self._reply)), more=False)
        elif self._content_type.startswith("text/event-stream"):
            try:
                await self._send(message | {"body": self.journal.outward(message.get("body", b""))})
            except Diverged as error:
                self.refusal = str(error)
                raise
        else:
            await self._send(message)

    async def report(self) -> None:
        """Tells how far a plain reply has come, if it is time to."""
        if self.journal.has_news and time.monotonic() >= self._report_at:
            self._report_at = time.monotonic() + _REPORT_EVERY
            await self._begin()
            await self._write(b"id: %b\n%b" % (self.journal.mark(), _data(b"{}")))

    async def refuse(self) -> None:
        error = json.dumps({"error": {"message": self.refusal, "code": DIVERGED}}).encode()
        if self._content_type:
            await self._write(_data(error), more=False)
        else:
            await self._begin(DIVERGED, "application/json")
            await self._write(error, more=False)

    async def _begin(self, status: int = 200, content_type: str = SLOW_REPLY) -> None:
        if not self._content_type:
            self._content_type = content_type
            headers = [(b"content-type", content_type.encode())]
            await self._send({"type": "http.response.start", "status": status, "headers": headers})

    async def _write(self, body: bytes, *, more: bool = True) -> None:
        await self._send({"type": "http.response.body", "body": body, "more_body": more})


def _data(text: bytes) -> bytes:
    return b"data: %b\n\n" % text.replace(b"\n", b"\ndata: ")
