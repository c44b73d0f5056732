"""The relay carries a link's messages as a byte stream, a slice each way in every Globus Compute task.

So streaming, cancellation and credit work as on a WebSocket, only late. An exchange that fails ends its session, as a
closed socket would; nothing is sent twice.
"""

import asyncio
from typing import TypeVar

import msgspec

from hotpool_core.link.channel import Channel

Incoming = TypeVar("Incoming")

SLICE = 2 << 20  # Globus takes 10 MB in a submission or a result, and base64 adds a third
HEARTBEAT = 30.0
_LENGTH = 4


class RelayMessage(msgspec.Struct):
    """From the gateway. One without data only asks whether the node is there."""

    session: str
    data: bytes = b""
    disowned: str | None = None
    process: str = ""  # each gateway process has a session of its own
    alone: bool = False  # it can have no peers, so any other session is of a process that has ended


class Answer(msgspec.Struct):
    data: bytes = b""
    more: bool = False  # ask again at once
    problem: str | None = None


class RelayPipe:
    """One end of a session."""

    def __init__(self) -> None:
        self.has_outgoing = asyncio.Event()
        self._outgoing = bytearray()
        self._incoming = bytearray()
        self._arrived = asyncio.Event()
        self._error: Exception | None = None

    def channel(self, decoder: msgspec.msgpack.Decoder[list[Incoming]]) -> Channel[Incoming]:
        return Channel(self._send, self._receive, decoder)

    def take(self) -> bytes:
        data = bytes(self._outgoing[:SLICE])
        del self._outgoing[:SLICE]
        if not self._outgoing:
            self.has_outgoing.clear()
        return data

    def give(self, data: bytes) -> None:
        self._incoming += data
        self._arrived.set()

    def close(self, error: Exception) -> None:
        self._error = self._error or error
        self._arrived.set()

    @property
    def closed(self) -> bool:
        return self._error is not None

    async def _send(self, message: bytes) -> None:
        self._outgoing += len(message).to_bytes(_LENGTH) + message
        self.has_outgoing.set()

    async def _receive(self) -> bytes:
        while len(self._incoming) < (end := _LENGTH + int.from_bytes(self._incoming[:_LENGTH])):
            if self._error is not None:
                raise self._error
            self._arrived.clear()
            await self._arrived.wait()
        message = bytes(self._incoming[_LENGTH:end])
        del self._incoming[:end]
        return message
