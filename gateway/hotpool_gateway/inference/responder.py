"""The client's side of one inference request: writing the reply, keeping a stream alive, noticing a departure."""

import asyncio
import math
import time
from contextlib import suppress
from typing import Any

import msgspec
from starlette.types import Scope, Send

from hotpool_core.errors import ApiError
from hotpool_core.tasks import spawn, wait_for
from hotpool_gateway.accounting.usage.tables import UsageRecord
from hotpool_gateway.http import sse
from hotpool_gateway.http.bodies import ClientLeft
from hotpool_gateway.http.connection import CONNECTION, WRAPPED, ClientConnection
from hotpool_gateway.http.pacing import give_way
from hotpool_gateway.http.requests import LogLine
from hotpool_gateway.inference.call import Listener, Outcome, Reply
from hotpool_gateway.inference.formats.dialects import Dialect
from hotpool_gateway.routing.listing import Listing
from hotpool_gateway.routing.replica import Replica

PIECE = 256 << 10  # a longer reply is written in pieces, each when the client has taken the last
_STALLED_HEARTBEATS = 20
STREAM_HEADERS = {"content-type": "text/event-stream", "cache-control": "no-cache", "x-accel-buffering": "no"}


class Responder(Listener):
    """Inside its `with` block, the task is cancelled when the client leaves; the block then ends quietly.

    An agent's response is several calls, of which it hears in turn.
    """

    def __init__(self, scope: Scope, send: Send, request_id: str, task: asyncio.Task[Any]) -> None:
        self.client_left = False
        self.model = ""
        self.replica: Replica | None = None
        self._listing: Listing | None = None
        self._connection: ClientConnection = scope["state"][CONNECTION]
        self._direct = WRAPPED not in scope["state"]
        self._send = send
        self._task = task
        self._request_id = request_id
        self._headers = {"x-request-id": request_id}
        self._input_tokens = self._output_tokens = self._events = 0
        self._heartbeats: asyncio.Task[None] | None = None
        self._begun = self._streaming = self._writing = self._wrote_lately = False

    def __enter__(self) -> None:
        if self._connection.lost:
            raise ClientLeft
        self._connection.watch(self._cancel)

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> bool:
        self._connection.on_lost = None
        if self._heartbeats:
            self._heartbeats.cancel()
            self._heartbeats = None  # whose traceback will refer to this, and leave both to the garbage collector
        return self.client_left and not self._task.uncancel() and kind is asyncio.CancelledError

    def keep_alive(self, heartbeat: float, begin_within: float | None) -> None:
        """For a stream. By `begin_within` it begins, with heartbeats, even if no engine has accepted the request."""
        silent_until = time.monotonic() + (begin_within or math.inf)
        self._heartbeats = spawn(self._beat(min(heartbeat, begin_within or heartbeat), silent_until))

    def also_name_the_request(self, header: str) -> None:
        self._headers[header] = self._request_id

    def forbid_retry(self, aftermath: str) -> None:
        self._headers["x-should-retry"], self.aftermath = "false", aftermath

    # As a call's listener.

    def admitted(self, model: Listing, headers: dict[str, str]) -> None:
        self._listing = model
        self._headers |= headers
        self._headers |= model.headers

    def placed(self, replica: Replica) -> None:
        self.replica = replica

    def requeued(self) -> None:
        self.replica = None

    def expect_stream(self) -> None:
        self._streaming = True

    def send_at_once(self, events: list[sse.Event]) -> bool:
        body = events[0].encode() if len(events) == 1 else b"".join(map(sse.Event.encode, events))
        if not (self._direct and self._connection.write_chunk(body)):
            return False
        self._events += len(events)
        self._writing, self._wrote_lately = False, True
        return True

    async def send(self, events: list[sse.Event]) -> None:
        self._events += len(events)
        await self._write(b"".join(map(sse.Event.encode, events)))

    def ended(self, outcome: Outcome, charged: UsageRecord) -> None:
        self.replica, self.model = outcome.replica, charged.model
        self._input_tokens += charged.input_tokens
        self._output_tokens += charged.output_tokens

    # The request's end.

    async def finish(self, reply: Reply) -> None:
        if reply.streamed:
            await self._write(reply.body, more=False)
        elif self._begun:
            raise ApiError(502, "The engine answered a stream with a plain reply.", code="upstream_error")
        else:
            headers = self._begin()
            headers["content-type"], headers["content-length"] = reply.content_type, f"{len(reply.body)}"
            at_once = self._direct and len(reply.body) <= PIECE
            if not (at_once and self._connection.write_whole(reply.status, headers, reply.body)):
                await self._write_whole(reply.status, headers, reply.body)

    async def fail(self, dialect: Dialect, error: ApiError) -> None:
        if self.aftermath:
            error.message += f" {self.aftermath}"
        if "content-length" in self._headers:  # half a plain reply cannot be followed by anything
            self._connection.drop()
        elif self._begun:
            await self._write(dialect.error_event(error, after=self._events).encode(), more=False)
        else:
            body = msgspec.json.encode(dialect.error_body(error))
            own = {"content-type": "application/json", "content-length": f"{len(body)}"}
            await self._write_whole(error.status, self._begin() | error.headers | own, body)

    def log_line(self, scope: Scope, status: int, person: str | None, started: float) -> LogLine:
        counted = self._input_tokens or self._output_tokens
        return LogLine(
            level="info",
            message="request",
            request_id=self._request_id,
            method=scope["method"],
            path=scope["path"][:200],
            status=status,
            duration_ms=int((time.monotonic() - started) * 10_000) / 10,
            person=person,
            model=self.model or None,
            replica=self.replica.id if self.replica else None,
            input_tokens=self._input_tokens if counted else None,
            output_tokens=self._output_tokens if counted else None,
        )

    def _begin(self) -> dict[str, str]:
        """Returns the headers that every reply has."""
        self._begun, headers = True, self._headers
        if self.replica:
            headers["x-hotpool-cluster"], headers["x-hotpool-replica"] = self.replica.cluster, self.replica.id
            if self._listing and (provenance := self._listing.provenance_on(self.replica)):
                headers["x-hotpool-provenance"] = provenance["id"]
        return headers

    async def _write_whole(self, status: int, headers: dict[str, str], body: bytes) -> None:
        await self._start(status, headers)
        await self._end_with(body)

    async def _end_with(self, body: bytes) -> None:
        start = 0
        while len(body) - start > PIECE and not self._connection.lost:
            await self._send({"type": "http.response.body", "body": body[start : start + PIECE], "more_body": True})
            await give_way()
            start += PIECE
        await self._send({"type": "http.response.body", "body": body[start : start + PIECE]})

    async def _write(self, body: bytes, *, more: bool = True) -> None:
        self._writing = True
        if not self._begun:
            await self._start(200, self._begin() | STREAM_HEADERS)
        if more:  # in one write, so that no heartbeat can come in the middle of an event
            await self._send({"type": "http.response.body", "body": body, "more_body": True})
        else:
            await self._end_with(body)
        self._writing, self._wrote_lately = False, True

    async def _start(self, status: int, headers: dict[str, str]) -> None:
        encoded = [(name.encode(), value.encode()) for name, value in headers.items()]
        await self._send({"type": "http.response.start", "status": status, "headers": encoded})

    async def _beat(self, heartbeat: float, silent_until: float) -> None:
        stalled = 0.0
        while stalled < _STALLED_HEARTBEATS:  # a client that reads nothing would keep its slot for ever
            await asyncio.sleep(heartbeat / 2)  # so that no silence is longer than one interval
            if self._wrote_lately:
                self._wrote_lately, stalled = False, 0
            elif self._writing:
                stalled += 0.5
            elif self._streaming or time.monotonic() + heartbeat / 2 > silent_until:
                with suppress(TimeoutError):  # it is then still writing
                    await wait_for(self._write(sse.HEARTBEAT), heartbeat)
        self._cancel()
        self._connection.drop()

    def _cancel(self) -> None:
        if not self.client_left:
            self.client_left = True
            self._task.cancel()
