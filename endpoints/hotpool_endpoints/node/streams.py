"""Serves the requests that arrive over one link."""

import asyncio
import logging
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Protocol

from hotpool_core.exchange import Exchange, UpstreamFailed
from hotpool_core.link import frames
from hotpool_core.link.channel import BodySender, piece_of
from hotpool_endpoints.engine_client import EngineClient
from hotpool_endpoints.vllm_hooks import SLOW_REPLY
from hotpool_endpoints.vllm_plugin import GUESSES

log = logging.getLogger(__name__)

_RETRIES_WITHIN = 0.25
_CREDIT_STEP = frames.WINDOW // 2


class Slots:
    """The replica's capacity. The node grants it, so that any number of gateway processes can share it."""

    def __init__(self) -> None:
        self.limit = 0
        self.taken = 0
        self.all_free = asyncio.Event()
        self.all_free.set()
        # How to ask for each batch line's or guess's slot back, by its link and stream; oldest first.
        self.yielding: dict[tuple[object, int], Callable[[], None]] = {}
        self._refused: dict[object, float] = {}  # when each link last was, in the order of their first refusals

    def take(self, link: object = None, *, urgent: bool = False) -> bool:
        """An urgent request may take a slot from another link. On its own link, its gateway sees to that."""
        owed = self._owed_before(link) if self._refused else 0
        if urgent and 0 < self.limit <= self.taken + owed:
            others = (give_way for (other, _), give_way in reversed(self.yielding.items()) if other is not link)
            if give_way := next(others, None):
                give_way()
        if self.taken + owed >= self.limit:
            if urgent:
                self._refused[link] = time.monotonic()
            return False
        self._refused.pop(link, None)
        self.taken += 1
        self.all_free.clear()
        return True

    def _owed_before(self, link: object) -> int:
        """Links take turns on a full replica. Otherwise the one that frees a slot would always fill it again."""
        self._refused = {other: at for other, at in self._refused.items() if time.monotonic() - at < _RETRIES_WITHIN}
        return [*self._refused, link].index(link)

    def give_back(self) -> None:
        self.taken -= 1
        if not self.taken:
            self.all_free.set()


class Served(Protocol):
    """A replica, as its requests see it."""

    slots: Slots

    def client(self) -> EngineClient: ...


@dataclass(slots=True)
class _Stream:
    request: frames.Request
    replica: Served
    pieces: list[bytes] = field(default_factory=list)
    unacknowledged: int = 0
    task: asyncio.Task[None] | None = None
    sender: BodySender | None = None


class Streams:
    def __init__(self, put: Callable[[frames.Frame], None], replicas: Mapping[str, Served]) -> None:
        self._put = put
        self._replicas = replicas
        self._open: dict[int, _Stream] = {}

    def __len__(self) -> int:
        return len(self._open)

    def running_on(self, replica: str) -> int:
        return sum(stream.request.replica == replica for stream in self._open.values())

    def handle(self, frame: frames.ToNode) -> None:
        match frame:
            case frames.Request() if (replica := self._replicas.get(frame.replica)) and self._admit(
                frame, replica.slots
            ):
                stream = self._open[frame.stream] = _Stream(frame, replica)
                self._receive(stream, frame.body, frame.more)
            case frames.Request():
                self._put(frames.Busy(frame.stream))
            case frames.Data() if frame.stream in self._open:
                self._receive(self._open[frame.stream], frame.body, frame.more)
            case frames.Credit() if frame.stream in self._open:
                if sender := self._open[frame.stream].sender:
                    sender.grant(frame.size)
            case frames.Cancel():
                self._cancel(frame.stream)

    def cancel_all(self) -> None:
        for number in list(self._open):
            self._cancel(number)

    def _admit(self, request: frames.Request, slots: Slots) -> bool:
        if request.path == GUESSES:  # they need no slot, only an engine that is at work
            return bool(slots.limit or slots.taken)
        taken = slots.take(self, urgent=not request.urgency)
        if taken and request.urgency:
            slots.yielding[self, request.stream] = partial(self._give_way, request.stream)
        return taken

    def _give_way(self, number: int) -> None:
        self._cancel(number)
        self._put(frames.Busy(number))

    def _receive(self, stream: _Stream, piece: bytes, more: bool) -> None:
        stream.pieces.append(piece)
        stream.unacknowledged += len(piece)
        if not more:
            stream.task = asyncio.create_task(self._serve(stream))
        elif stream.unacknowledged >= _CREDIT_STEP:
            self._put(frames.Credit(stream.request.stream, stream.unacknowledged))
            stream.unacknowledged = 0

    def _cancel(self, number: int) -> None:
        # The slot comes back at once, not when the task has ended: the very next frame may be a request for it.
        if (stream := self._close(number)) and stream.task:
            stream.task.cancel()
            stream.task = None  # its traceback will refer to the stream, and that cycle would keep the request's body

    def _close(self, number: int) -> _Stream | None:
        if (stream := self._open.pop(number, None)) and stream.request.path != GUESSES:
            stream.replica.slots.yielding.pop((self, number), None)
            stream.replica.slots.give_back()
        return stream

    async def _serve(self, stream: _Stream) -> None:
        request = stream.request
        try:
            engine = stream.replica.client()
            reply = await engine.post(request.path, request.headers, b"".join(stream.pieces), request.method)
            stream.pieces.clear()
            try:
                await self._send_reply(stream, reply)
            finally:
                reply.close()
        except UpstreamFailed as error:
            self._put(frames.Failure(request.stream, str(error)))
        except Exception:  # whatever it was, the gateway must not wait for ever
            log.exception("a request failed in the node agent")
            self._put(frames.Failure(request.stream, "the node agent failed"))
        finally:
            self._close(request.stream)

    async def _send_reply(self, stream: _Stream, reply: Exchange) -> None:
        number = stream.request.stream
        if reply.headers.get("content-type") != SLOW_REPLY:  # an answer that has begun cannot be taken back
            stream.replica.slots.yielding.pop((self, number), None)
        body = await reply.read() if reply.arrived else b""
        first = piece_of(body, 0)
        more = len(body) > len(first) or not reply.finished
        self._put(frames.Response(number, reply.status, reply.headers, first, more))
        if not more:
            return
        sender = stream.sender = BodySender(self._put, number, already_sent=len(first))
        body = body[len(first) :] or await reply.read()
        while not reply.finished:
            if (rest := sender.offer(body, more=True)) is not None:
                await sender.send(body, more=True, start=rest)
            body = await reply.read()
        await sender.send(body, more=False)
