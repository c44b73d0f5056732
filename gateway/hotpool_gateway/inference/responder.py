"""The client's side of one inference request: writing the reply, keeping a stream alive, noticing a departure."""

import asyncio
import math
import time
from typing import Any

import msgspec
from starlette.types import Receive, Send

from hotpool_core import sse
from hotpool_core.errors import ApiError
from hotpool_core.tasks import spawn
from hotpool_gateway.http.single_write import ChunkWrite, SingleWrite
from hotpool_gateway.inference.call import Outcome, Reply
from hotpool_gateway.inference.dialects import Dialect

# Watching costs a task, as much as a fifth of a quick request. Those are over before anyone could leave.
_WATCH_AFTER = 0.05
_STALLED_HEARTBEATS = 20
_STREAM_HEADERS = {"content-type": "text/event-stream", "cache-control": "no-cache", "x-accel-buffering": "no"}


class Responder:
    """Inside its `with` block, the task is cancelled when the client leaves; the block then ends quietly."""

    def __init__(
        self,
        receive: Receive,
        send: Send,
        request_id: str,
        outcome: Outcome,
        heartbeat: float,
        single_write: SingleWrite | None = None,
        task: asyncio.Task[Any] | None = None,
    ) -> None:
        self.begun = False
        self.client_left = False
        self.chunk_write: ChunkWrite | None = None
        self._receive = receive
        self._send = send
        self._single_write = single_write
        self._task = task
        self._request_id = request_id
        self._outcome = outcome
        self._heartbeat = heartbeat
        self._streaming = False
        self._silent_until = math.inf
        self._writing = False
        self._wrote_lately = False

    def __enter__(self) -> None:
        self._task = self._task or asyncio.current_task()
        assert self._task
        self._watcher: asyncio.TimerHandle | asyncio.Task[None] = self._task.get_loop().call_later(
            _WATCH_AFTER, self._start_watching
        )

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> bool:
        self._watcher.cancel()
        del self._watcher  # whose traceback will refer to this, and leave both to the garbage collector
        return (
            self.client_left and self._task is not None and not self._task.uncancel() and kind is asyncio.CancelledError
        )

    def begin_within(self, seconds: float) -> None:
        """Begin a stream by then, with heartbeats, even if no engine has accepted the request."""
        self._silent_until = time.monotonic() + seconds
        self._heartbeat = min(self._heartbeat, seconds)

    def placed(self) -> None:
        pass

    def expect_stream(self) -> None:
        self._streaming = True

    async def send(self, events: list[sse.Event]) -> None:
        body = events[0].encode() if len(events) == 1 else b"".join(map(sse.Event.encode, events))
        if self.chunk_write and self.chunk_write(body):
            self._writing, self._wrote_lately = False, True
        else:
            await self._write(body)

    async def finish(self, reply: Reply) -> None:
        if reply.streamed:
            await self._write(reply.body, more=False)
        elif self.begun:
            raise ApiError(502, "The engine answered a stream with a plain reply.", code="upstream_error")
        else:
            await self._whole(200, {"content-type": reply.content_type}, reply.body)

    async def fail(self, dialect: Dialect, error: ApiError) -> None:
        if self._outcome.aftermath:
            error = error.copy()
            error.message += f" {self._outcome.aftermath}"
        if self.begun:
            await self._write(dialect.error_event(error, after=self._outcome.events).encode(), more=False)
        else:
            headers = {"content-type": "application/json", **error.headers}
            await self._whole(error.status, headers, msgspec.json.encode(dialect.error_body(error)))

    async def _whole(self, status: int, headers: dict[str, str], body: bytes) -> None:
        headers["content-length"] = str(len(body))
        headers = self._begin(headers)
        if not (self._single_write and self._single_write(status, headers, body)):
            await self._start(status, headers)
            await self._send({"type": "http.response.body", "body": body})

    async def _write(self, body: bytes, *, more: bool = True) -> None:
        self._writing = True
        if not self.begun:
            await self._start(200, self._begin(_STREAM_HEADERS))
        await self._send({"type": "http.response.body", "body": body, "more_body": more})
        self._writing = False
        self._wrote_lately = True

    def _begin(self, headers: dict[str, str]) -> dict[str, str]:
        """Adds those that every reply has."""
        self.begun = True
        headers = {**self._outcome.headers, **headers, "x-request-id": self._request_id}
        if replica := self._outcome.replica:
            headers["x-hotpool-cluster"], headers["x-hotpool-replica"] = replica.cluster, replica.id
        return headers

    async def _start(self, status: int, headers: dict[str, str]) -> None:
        encoded = [(name.encode(), value.encode()) for name, value in headers.items()]
        await self._send({"type": "http.response.start", "status": status, "headers": encoded})

    def _start_watching(self) -> None:
        self._watcher = spawn(self._watch())

    async def _watch(self) -> None:
        # It looks twice in each interval, so that no silence is longer than one.
        stalled = 0.0
        while stalled < _STALLED_HEARTBEATS and not await self._leaves_within(self._heartbeat / 2):
            if self._wrote_lately:
                self._wrote_lately, stalled = False, 0
            elif self._writing:  # a client that reads nothing would keep its slot for ever
                stalled += 0.5
            elif self._streaming or time.monotonic() + self._heartbeat / 2 > self._silent_until:
                await self._send_heartbeat()
        self.client_left = True
        if self._task is not None:
            self._task.cancel()

    async def _leaves_within(self, seconds: float) -> bool:
        try:
            async with asyncio.timeout(seconds):
                return bool((await self._receive())["type"] == "http.disconnect")
        except TimeoutError:
            return False

    async def _send_heartbeat(self) -> None:
        try:
            async with asyncio.timeout(self._heartbeat):
                await self._write(sse.HEARTBEAT)
        except TimeoutError:
            self._writing = True
