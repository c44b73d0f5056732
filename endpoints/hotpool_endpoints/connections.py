"""Kept-alive HTTP/1.1 connections to one server, parsed by llhttp. aiohttp's client would triple a node's cost."""

import asyncio
import base64
import ssl
import time
import zlib
from collections import deque
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from socket import SOCK_STREAM
from typing import Self, cast
from urllib.parse import quote, unquote_to_bytes, urlsplit

import httptools
from aiohappyeyeballs import start_connection

_CONNECT_WITHIN = 10
_KEEP_ALIVE = 4  # under vLLM's 5 s, so that we are usually the side that closes an idle connection
_NEXT_ADDRESS_AFTER = 0.25
_MOST_UNREAD = 256 << 10
_MOST_UNREAD_WITH_TLS = 16 << 20  # if the server closes while reading is paused, uvloop drops what it has not decrypted
_LONGEST_HEAD = 1 << 20
_KEPT_IN_PATHS = "/%:@!$&'()*+,;=?"


class Connection(asyncio.Protocol):
    """It carries one exchange at a time, and is read like aiohttp's response.

    `ask` and `readany` raise `ConnectionError` once the exchange cannot be completed.
    """

    __slots__ = (
        *("_give_back", "_head_size", "_inflate", "_loop", "_lost", "_most_unread", "_parser", "_pieces"),
        *("_transport", "_unread", "_wakeup", "arrived", "headers", "idle_since", "reusable", "status"),
    )

    def __init__(self, give_back: "Callable[[Connection], None]", most_unread: int) -> None:
        self.status = 0
        self.headers: dict[str, str] = {}
        self.arrived = True  # whether the whole body is here, so that `readany` will not wait
        self.reusable = False
        self.idle_since = 0.0
        self._give_back = give_back
        self._most_unread = most_unread
        self._loop = asyncio.get_running_loop()
        self._inflate: Callable[[bytes], bytes] | None = None
        self._parser = httptools.HttpResponseParser(self)
        self._pieces: list[bytes] = []
        self._head_size = self._unread = 0
        self._lost = False
        self._wakeup: asyncio.Future[None] | None = None

    async def ask(self, head: bytes, body: bytes) -> None:
        """Returns when the reply's status and headers are here."""
        self.status = self._head_size = 0
        self.headers, self.arrived, self.reusable = {}, False, False
        if not self._transport.is_closing():
            self._transport.writelines((head, body))
        while not self.status:
            await self._news()

    @property
    def content(self) -> Self:
        return self

    def is_eof(self) -> bool:
        return self.arrived

    def at_eof(self) -> bool:
        return self.arrived and not self._pieces

    async def readany(self) -> bytes:
        """The next piece of the body; empty at its end."""
        while not (self._pieces or self.arrived):
            await self._news()
        if self._unread > self._most_unread and not self._transport.is_closing():
            self._transport.resume_reading()
        piece, self._pieces, self._unread = b"".join(self._pieces), [], 0
        return piece

    def release(self) -> None:
        self._give_back(self)

    def close(self) -> None:
        self._lost, self.reusable = True, False
        self._transport.abort()

    def _news(self) -> asyncio.Future[None]:
        if self._lost:
            raise ConnectionError("the connection was lost")
        self._wakeup = self._loop.create_future()
        return self._wakeup

    def _wake(self) -> None:
        if self._wakeup is not None and not self._wakeup.done():
            self._wakeup.set_result(None)

    # The transport calls these.

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        try:
            self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade):
            self.close()
        if not self.status:
            self._head_size += len(data)
            if self._head_size > _LONGEST_HEAD:
                self.close()
        elif self._unread > self._most_unread and not self._transport.is_closing():
            self._transport.pause_reading()
        self._wake()

    def eof_received(self) -> None:
        self.reusable = False

    def connection_lost(self, error: Exception | None) -> None:
        ends_by_closing = self.status and self.headers.keys().isdisjoint(("content-length", "transfer-encoding"))
        if ends_by_closing and not (error or self._lost):
            self.arrived = True
        self._lost, self.reusable = True, False
        del self._parser  # which refers to this, and would leave both to the garbage collector
        self._wake()

    # The parser calls these.

    def on_message_begin(self) -> None:
        if self.arrived:
            raise ConnectionError("the server answered what nobody asked")

    def on_header(self, name: bytes, value: bytes) -> None:
        self.headers[name.decode("latin-1").lower()] = value.decode("latin-1")

    def on_headers_complete(self) -> None:
        if (status := self._parser.get_status_code()) >= 200:  # lower ones only announce the reply
            self.status = status
            packed = self.headers.get("content-encoding") in ("gzip", "deflate")  # although we never ask for that
            self._inflate = zlib.decompressobj(zlib.MAX_WBITS | 32).decompress if packed else None

    def on_body(self, piece: bytes) -> None:
        if piece := self._inflate(piece) if self._inflate else piece:
            self._pieces.append(piece)
            self._unread += len(piece)

    def on_message_complete(self) -> None:
        if self.status:
            self.arrived = True
            self.reusable = self._parser.should_keep_alive() and not self._transport.get_write_buffer_size()


class Connections:
    """There is no limit on their number, no proxy, and no following of redirects."""

    def __init__(self, root: str, socket: Path | None, headers: Mapping[str, str]) -> None:
        url = self._url = urlsplit(root)
        self._socket = socket
        self._tls = ssl.create_default_context() if url.scheme == "https" else None
        host = url.netloc.rpartition("@")[2]
        own = {"host": host if host.isascii() else host.encode("idna").decode()}
        if url.username is not None:
            pair = unquote_to_bytes(f"{url.username}:{url.password or ''}")
            own["authorization"] = f"Basic {base64.b64encode(pair).decode()}"
        self._prefix = quote(url.path, _KEPT_IN_PATHS)
        self._headers = own | dict(headers)
        self._idle: deque[Connection] = deque()  # oldest first
        self._sweep: asyncio.TimerHandle | None = None

    def head(self, method: str, path: str, headers: Mapping[str, str], length: int) -> bytes:
        lines = [f"{method} {self._prefix}{quote(path, _KEPT_IN_PATHS)} HTTP/1.1", f"content-length: {length}"]
        lines += [f"{name}: {value}" for name, value in {**self._headers, **headers}.items()]
        head = "\r\n".join(lines)
        if not head.count("\r") == head.count("\n") == len(lines) - 1:
            raise ValueError("a header holds a line break")
        return f"{head}\r\n\r\n".encode()

    def idle(self) -> Connection | None:
        while self._idle:
            if (connection := self._idle.pop()).reusable:
                return connection
        return None

    async def new(self) -> Connection:
        """Raises `OSError`."""
        loop, tls, host = asyncio.get_running_loop(), self._tls, self._url.hostname or ""
        protocol = partial(Connection, self.give_back, _MOST_UNREAD_WITH_TLS if tls else _MOST_UNREAD)
        async with asyncio.timeout(_CONNECT_WITHIN):
            if self._socket:
                return (await loop.create_unix_connection(protocol, str(self._socket)))[1]
            try:
                addresses = await loop.getaddrinfo(host, self._url.port or (443 if tls else 80), type=SOCK_STREAM)
            except UnicodeError:
                raise OSError(f"{host} is not a host name") from None
            sock = await start_connection(addresses, happy_eyeballs_delay=_NEXT_ADDRESS_AFTER)
            return (await loop.create_connection(protocol, sock=sock, ssl=tls, server_hostname=host if tls else None))[
                1
            ]

    def give_back(self, connection: Connection) -> None:
        """One with an unfinished reply is closed."""
        if not (connection.reusable and connection.at_eof()):
            connection.close()
            return
        connection.idle_since = time.monotonic()
        self._idle.append(connection)
        self._sweep = self._sweep or asyncio.get_running_loop().call_later(_KEEP_ALIVE, self._close_the_old)

    def close(self) -> None:
        while self._idle:
            self._idle.pop().close()

    def _close_the_old(self) -> None:
        self._sweep, now = None, time.monotonic()
        while self._idle and (left := self._idle[0].idle_since + _KEEP_ALIVE - now) < 0.1:
            self._idle.popleft().close()
        if self._idle:
            self._sweep = asyncio.get_running_loop().call_later(left, self._close_the_old)
