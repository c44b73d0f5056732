"""One end of a link, apart from its socket: frames in and out, heartbeats, and each stream's byte credit."""

import asyncio
from collections.abc import Awaitable, Callable, Sized
from typing import Generic, TypeVar, cast

import msgspec

from hotpool_core.link.frames import BATCH, PIECE, WINDOW, Data, Frame, Heartbeat, ToGateway, ToNode
from hotpool_core.tasks import first_of

Incoming = TypeVar("Incoming")

TO_NODE: msgspec.msgpack.Decoder[list[ToNode]] = msgspec.msgpack.Decoder(list[ToNode])
TO_GATEWAY: msgspec.msgpack.Decoder[list[ToGateway]] = msgspec.msgpack.Decoder(list[ToGateway])
MISSED_HEARTBEATS = 3
# A message costs both ends more than its frames do. In a crowd of streams, frames wait a moment for company.
_CROWD = 16
_CROWD_LASTS = 0.1  # streams come in waves, and between two of them a busy link may have few
_LINGER_PER_STREAM, _SHORTEST_LINGER, _LONGEST_LINGER = 20e-6, 0.001, 0.004


class LinkLost(Exception):
    """The other end closed, fell silent or broke the protocol."""


class Channel(Generic[Incoming]):
    """`send` and `receive` move one WebSocket message, and raise `LinkLost` once the socket is closed."""

    def __init__(
        self,
        send: Callable[[bytes], Awaitable[None]],
        receive: Callable[[], Awaitable[bytes]],
        decoder: msgspec.msgpack.Decoder[list[Incoming]],
    ) -> None:
        self._send = send
        self._receive = receive
        self._decoder = decoder
        self._outbox: list[Frame] = []
        self._filled: asyncio.Future[None] | None = None  # an `Event` makes a system call for each wait
        self._missed = 0
        self.heartbeat = 10.0
        self.open_streams: Sized = ()

    def put(self, frame: Frame) -> None:
        """Never waits: byte credit bounds what each stream can have in the outbox."""
        self._outbox.append(frame)
        if self._filled is not None and not self._filled.done():
            self._filled.set_result(None)

    async def receive(self) -> list[Incoming]:
        try:
            return self._decoder.decode(await self._receive())
        except msgspec.DecodeError as error:
            raise LinkLost(f"the other end sent a bad frame: {error}") from error

    async def run(self, handle: Callable[[Incoming], None]) -> None:
        """Carry frames both ways until `LinkLost`. `handle` cannot wait, so no stream can hold up another."""
        await first_of(self._read(handle), self._write(), self._pulse(), expected=LinkLost)

    async def _read(self, handle: Callable[[Incoming], None]) -> None:
        while True:
            for frame in await self.receive():
                handle(frame)
            self._missed = 0

    async def _write(self) -> None:
        # All that was put during one turn of the loop leaves in one message, and so in one system call.
        encode, loop = msgspec.msgpack.Encoder().encode, asyncio.get_running_loop()
        crowded_until = 0.0
        while True:
            if not self._outbox:
                self._filled = loop.create_future()
                await self._filled
            if (crowd := len(self.open_streams)) >= _CROWD:
                crowded_until = loop.time() + _CROWD_LASTS
            if loop.time() < crowded_until:
                await asyncio.sleep(min(max(_SHORTEST_LINGER, crowd * _LINGER_PER_STREAM), _LONGEST_LINGER))
            frames, self._outbox = self._outbox, []
            for start in range(0, len(frames), BATCH):
                await self._send(encode(frames[start : start + BATCH]))

    async def _pulse(self) -> None:
        # Counting beats, not seconds, means that a process which was itself paused does not blame the other end.
        while self._missed <= MISSED_HEARTBEATS:
            self._missed += 1
            self.put(Heartbeat())
            await asyncio.sleep(self.heartbeat)
        raise LinkLost(f"nothing was heard for {MISSED_HEARTBEATS * self.heartbeat:g} s")


def piece_of(body: bytes, start: int) -> bytes:
    """What goes in one frame. Of a long body it is a view, which is encoded just as a copy would be."""
    return body[start:] if len(body) <= PIECE else cast(bytes, memoryview(body)[start : start + PIECE])


class BodySender:
    """Sends one stream's body in pieces, no faster than the other end consumes it."""

    __slots__ = ("_credit", "_granted", "_put", "_stream")

    def __init__(self, put: Callable[[Frame], None], stream: int, *, already_sent: int) -> None:
        self._put = put
        self._stream = stream
        self._credit = WINDOW - already_sent
        self._granted: asyncio.Future[None] | None = None

    def grant(self, size: int) -> None:
        self._credit += size
        if self._granted is not None and not self._granted.done():
            self._granted.set_result(None)

    def offer(self, body: bytes, *, more: bool, start: int = 0) -> int | None:
        """Sends what the credit allows. Returns where the rest starts, if there is any."""
        while self._credit >= len(piece := piece_of(body, start)):
            self._credit -= len(piece)
            start += PIECE
            self._put(Data(self._stream, piece, more or start < len(body)))
            if start >= len(body):
                return None
        return start

    async def send(self, body: bytes, *, more: bool, start: int = 0) -> None:
        while (rest := self.offer(body, more=more, start=start)) is not None:
            start, self._granted = rest, asyncio.get_running_loop().create_future()
            await self._granted
