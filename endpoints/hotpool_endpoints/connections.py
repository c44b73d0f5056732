"""Kept-alive HTTP/1.1 connections to one server, parsed by llhttp.

It is written by hand because aiohttp's client would triple a node's cost.
"""

import asyncio
import base64
import socket as sockets
import ssl
import time
import zlib
from collections import deque
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import lru_cache, partial
from pathlib import Path
from typing import cast
from urllib.parse import quote, unquote_to_bytes, urlsplit

import httptools
from aiohappyeyeballs import start_connection

from hotpool_core.exchange import Exchange, UpstreamFailed

_CONNECT_WITHIN = 10
_ACCEPTED_WITHIN, _TRY_EVERY = 60, 0.005  # by a server whose backlog is full
_KEEP_ALIVE = 4  # under vLLM's 5 s, so that we are usually the side that closes an idle connection
_NEXT_ADDRESS_AFTER = 0.25
_MOST_UNREAD = 256 << 10
_MOST_UNREAD_WITH_TLS = 16 << 20  # if the server closes while reading is paused, uvloop drops what it has not decrypted
_LONGEST_HEAD = 1 << 20
_PASSED_HEADERS = {b"content-type": "content-type", b"retry-after": "retry-after"}
_quoted = lru_cache(maxsize=256)(partial(quote, safe="/%:@!$&'()*+,;=?"))


class Connection(asyncio.Protocol):
    """It carries one exchange at a time."""

    __slots__ = (
        *("_exchange", "_framed", "_head_size", "_inflate", "_most_unread", "_parser", "_transport"),
        *("idle_since", "loop", "paused", "reusable"),
    )

    def __init__(self, most_unread: int) -> None:
        self.reusable = False
        self.idle_since = 0.0
        self.loop = asyncio.get_running_loop()
        self._exchange: Exchange | None = None  # until its answer has arrived
        self._most_unread = most_unread
        self._parser = httptools.HttpResponseParser(self)
        self.paused = False

    def ask(self, exchange: Exchange, head: bytes, body: bytes) -> None:
        self._exchange, self._head_size, self._framed, self.reusable = exchange, 0, False, False
        self._inflate: Callable[[bytes], bytes] | None = None
        if self._transport.is_closing():
            self.close()
        else:
            self._transport.writelines((head, body))

    def resume(self) -> None:
        """Call it when the exchange has been read from."""
        if self.paused and not self._transport.is_closing():
            self.paused = False
            self._transport.resume_reading()

    def close(self) -> None:
        self._give_up()
        self._transport.abort()

    def _give_up(self) -> None:
        exchange, self._exchange, self.reusable = self._exchange, None, False
        if exchange:
            what = "broke off its answer" if exchange.status else "did not answer (the connection was lost)"
            exchange.fail(UpstreamFailed, f"the engine {what}")

    # The transport calls these.

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        try:
            self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade):
            self.close()
        if not (exchange := self._exchange):
            return
        if not exchange.status:
            self._head_size += len(data)
            if self._head_size > _LONGEST_HEAD:
                self.close()
        elif exchange.unread > self._most_unread and not (self.paused or self._transport.is_closing()):
            self.paused = True
            self._transport.pause_reading()

    def eof_received(self) -> None:
        self.reusable = False

    def connection_lost(self, error: Exception | None) -> None:
        if self._exchange and self._exchange.status and not (self._framed or error):  # such a body ends by closing
            self._exchange.feed(b"", last=True)
        self._give_up()
        del self._parser  # which refers to this, and would leave both to the garbage collector

    # The parser calls these.

    def on_message_begin(self) -> None:
        if not self._exchange:
            raise ConnectionError("the server answered what nobody asked")

    def on_header(self, name: bytes, value: bytes) -> None:
        assert self._exchange
        if (name := name.lower()) in _PASSED_HEADERS and value:
            self._exchange.headers[_PASSED_HEADERS[name]] = value.decode("latin-1")
        elif name in (b"content-length", b"transfer-encoding"):
            self._framed = True
        elif name == b"content-encoding" and value in (b"gzip", b"deflate"):  # although we never ask for that
            self._inflate = zlib.decompressobj(zlib.MAX_WBITS | 32).decompress

    def on_headers_complete(self) -> None:
        assert self._exchange
        if (status := self._parser.get_status_code()) >= 200:  # lower ones only announce the reply
            self._exchange.status = status
            self._exchange.feed(b"")

    def on_body(self, piece: bytes) -> None:
        assert self._exchange
        self._exchange.feed(self._inflate(piece) if self._inflate else piece)

    def on_message_complete(self) -> None:
        if self._exchange and self._exchange.status:
            self._exchange.feed(b"", last=True)
            self._exchange = None
            self.reusable = self._parser.should_keep_alive() and not self._transport.get_write_buffer_size()


class Connections:
    """There is no limit on their number, no proxy, and no following of redirects."""

    def __init__(self, root: str, socket: Path | None, headers: Mapping[str, str]) -> None:
        url = self._url = urlsplit(root)
        self._socket = socket
        self._connecting = asyncio.Lock()
        self._tls = ssl.create_default_context() if url.scheme == "https" else None
        host = url.netloc.rpartition("@")[2]
        own = {"host": host if host.isascii() else host.encode("idna").decode()}
        if url.username is not None:
            pair = unquote_to_bytes(f"{url.username}:{url.password or ''}")
            own["authorization"] = f"Basic {base64.b64encode(pair).decode()}"
        self._prefix = _quoted(url.path)
        self._headers = own | dict(headers)
        self._idle: deque[Connection] = deque()  # oldest first
        self._sweep: asyncio.TimerHandle | None = None

    def head(self, method: str, path: str, headers: Mapping[str, str], length: int) -> bytes:
        query = self._url.query and f"{'&' if '?' in path else '?'}{self._url.query}"
        lines = [f"{method} {self._prefix}{_quoted(path + query)} HTTP/1.1", f"content-length: {length}"]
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
        protocol = partial(Connection, _MOST_UNREAD_WITH_TLS if tls else _MOST_UNREAD)
        if self._socket:
            async with asyncio.timeout(_ACCEPTED_WITHIN), self._connecting:
                return (await loop.create_unix_connection(protocol, sock=await _connected_to(self._socket)))[1]
        async with asyncio.timeout(_CONNECT_WITHIN):
            try:
                addresses = await loop.getaddrinfo(
                    host, self._url.port or (443 if tls else 80), type=sockets.SOCK_STREAM
                )
            except UnicodeError:
                raise OSError(f"{host} is not a host name") from None
            sock = await start_connection(addresses, happy_eyeballs_delay=_NEXT_ADDRESS_AFTER)
            _, connection = await loop.create_connection(
                protocol, sock=sock, ssl=tls, server_hostname=host if tls else None
            )
            return connection

    def give_back(self, connection: Connection) -> None:
        """One with an unfinished reply is closed."""
        if not connection.reusable:
            connection.close()
            return
        connection.resume()
        connection.idle_since = time.monotonic()
        self._idle.append(connection)
        self._sweep = self._sweep or connection.loop.call_later(_KEEP_ALIVE, self._close_the_old)

    def close(self) -> None:
        while self._idle:
            self._idle.pop().close()

    def _close_the_old(self) -> None:
        self._sweep, now = None, time.monotonic()
        while self._idle and (left := self._idle[0].idle_since + _KEEP_ALIVE - now) < 0.1:
            self._idle.popleft().close()
        if self._idle:
            self._sweep = asyncio.get_running_loop().call_later(left, self._close_the_old)


async def _connected_to(path: Path) -> sockets.socket:
    """Unlike TCP, a Unix socket whose backlog is full refuses at once, and gives no sign when there is room."""
    sock = sockets.socket(sockets.AF_UNIX)
    try:
        sock.setblocking(False)
        while True:
            with suppress(BlockingIOError):
                sock.connect(str(path))
                return sock
            await asyncio.sleep(_TRY_EVERY)
    except BaseException:
        sock.close()
        raise
