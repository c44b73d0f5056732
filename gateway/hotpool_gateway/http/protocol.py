"""uvicorn's HTTP protocol, with what it lacks: limits on what anyone may send or leave unread."""

import math
import time
from itertools import chain
from typing import Any

import httptools
import msgspec
from uvicorn.protocols.http.httptools_impl import STATUS_LINE, HttpToolsProtocol, RequestResponseCycle

from hotpool_core.errors import ApiError
from hotpool_core.tasks import spawn
from hotpool_gateway.http import bodies
from hotpool_gateway.http.connection import CONNECTION, ClientConnection
from hotpool_gateway.http.pacing import Pacer, give_way

# Seconds for each of: a TLS handshake, a first byte, a head, and the rest of a body that is not wanted.
PATIENCE = 20
KEEP_ALIVE = 75  # longer than balancers keep idle connections, so that they close first
UNREAD = 60  # for a client to take more of a reply

_LONGEST_URL = 16 << 10
_MOST_HEADERS, _HEADER_BYTES = 200, 64 << 10
_LONGEST_HEAD = _LONGEST_URL + _HEADER_BYTES + 4096  # with the punctuation
_MOST_PIPELINED = 16
_LINGER = 1  # closing with bytes unread resets the connection, which can destroy a refusal on its way


class BoundedProtocol(HttpToolsProtocol):
    """A request sets no timer, but only notes what is due when. The server calls `end_if_overdue` each second."""

    def __init__(self, pacer: Pacer, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._pacer = pacer
        self.url, self.headers = b"", []
        self._connection = ClientConnection()
        self.app_state = {CONNECTION: self._connection}
        self._answered_at = time.monotonic()
        self._due = self._answered_at + PATIENCE
        self._unread_since = math.inf
        self._plain_head = b""  # of a request that has asked for another protocol, to be parsed again without that
        self._unfinished = False  # a request has begun to arrive, and not ended
        self._refused = False
        self._beside_body = 0  # the bytes of a head, of trailers or of a chunk's extension, so far

    @property
    def idle_since(self) -> float:
        return math.inf if self.cycle and not self.cycle.response_complete else self._answered_at

    def end_if_overdue(self, now: float) -> None:
        if self.transport.is_closing():  # which waits for the client to take the rest
            self._unread_since = min(self._unread_since, now)
        if now - self._unread_since > UNREAD and not self._connection.on_lost:  # a stream has its own patience
            self.transport.abort()
        elif now < self._due or self._is_pipelined:
            return
        elif self._unfinished and not self._refused:
            self._refuse(bodies.too_slow())
        else:
            self.transport.close()

    def pause_writing(self) -> None:
        super().pause_writing()
        self._unread_since = time.monotonic()

    def resume_writing(self) -> None:
        super().resume_writing()
        self._unread_since = math.inf

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self._connection.note_lost()

    def data_received(self, data: bytes) -> None:
        if self._refused:
            self.flow.pause_reading()
            return
        self._beside_body += len(data)
        self._parse(data)
        if self._beside_body and not self._refused and (excess := self._excess(self._beside_body)):
            self._refuse(excess)

    def on_message_begin(self) -> None:
        super().on_message_begin()
        self._unfinished, self._due = True, time.monotonic() + PATIENCE

    def on_headers_complete(self) -> None:
        if excess := self._excess():
            self._refuse(excess)
            raise excess  # which stops the parser
        # Whoever reads the body times its later pieces. Doing so for the first would cost every request a timer.
        self._beside_body, self._due = 0, time.monotonic() + bodies.LONGEST_PAUSE
        if self.parser.should_upgrade() and not self._should_upgrade():
            lines = [b"%b %b HTTP/1.1" % (self.parser.get_method(), self.url)]
            lines += [b"%b: %b" % header for header in self.headers if header[0] != b"upgrade"]
            self._plain_head = b"\r\n".join([*lines, b"", b""])
        else:
            super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._beside_body = 0
        if not self.cycle.response_complete:
            self._due = math.inf
            # Most bodies come in one piece, which a bytearray would copy twice. Added to b"", it stays itself.
            if not self.cycle.body:
                self.cycle.body = b""  # type: ignore[assignment]
            elif isinstance(self.cycle.body, bytes):
                self.cycle.body = bytearray(self.cycle.body)
            super().on_body(body)
        elif not self.flow.read_paused:  # or the loop would read megabytes of a refused body in each round
            self.flow.pause_reading()
            self._skipping = spawn(self._read_on())

    def on_message_complete(self) -> None:
        if self._plain_head:
            return
        super().on_message_complete()
        self._beside_body, self._unfinished = 0, False
        self._due = time.monotonic() + KEEP_ALIVE if self.cycle and self.cycle.response_complete else math.inf

    def on_response_complete(self) -> None:
        if self.pipeline:
            if self._due < math.inf:  # the next request's body was not read while it waited
                self._due = time.monotonic() + bodies.LONGEST_PAUSE
            super().on_response_complete()
        elif not self.transport.is_closing():  # in place of uvicorn's timer, which any byte would cancel for good
            self._answered_at = time.monotonic()
            self._due = self._answered_at + (PATIENCE if self._unfinished else KEEP_ALIVE)
            self.flow.resume_reading()

    def send_400_response(self, msg: str) -> None:
        if not self._refused:
            super().send_400_response(msg)

    async def _read_on(self) -> None:
        await give_way()
        if not (self._refused or self.pipeline or self.transport.is_closing()):
            self.flow.resume_reading()

    def _parse(self, data: bytes) -> None:
        """Java and `curl --http2` offer HTTP/2. The parser then skips the body, although we decline."""
        try:
            self.parser.feed_data(data)
        except httptools.HttpParserError:
            self.send_400_response("This is not a valid HTTP/1.1 request.")
        except httptools.HttpParserUpgrade as upgrade:
            if not self._plain_head:
                self.handle_websocket_upgrade()
            elif self.parser.get_method() == b"CONNECT":
                self.send_400_response("This is not a proxy.")
            else:
                head, self._plain_head = self._plain_head, b""
                self.parser = httptools.HttpRequestParser(self)
                self.parser.set_dangerous_leniencies(lenient_data_after_close=True)  # as uvicorn does
                self._parse(head + data[upgrade.args[0] :])

    def _start_asgi_task(self, cycle: RequestResponseCycle, app: Any) -> None:
        self._connection.cycle = cycle
        self._pacer.begin(super()._start_asgi_task, cycle, app)

    @property
    def _is_pipelined(self) -> bool:
        """Whether the newest request is behind one whose reply has not ended."""
        return bool(
            self.pipeline or (self.cycle and self.cycle.scope is not self.scope and not self.cycle.response_complete)
        )

    def _excess(self, received: int = 0) -> ApiError | None:
        if len(self.url) > _LONGEST_URL:
            return ApiError(414, f"A URL may have at most {_LONGEST_URL:,} bytes.", code="url_too_long")
        size = sum(map(len, chain.from_iterable(self.headers)))
        if size > _HEADER_BYTES or len(self.headers) > _MOST_HEADERS or received > _LONGEST_HEAD:
            message = f"A request may have at most {_MOST_HEADERS} headers, of {_HEADER_BYTES:,} bytes together."
            return ApiError(431, message, code="headers_too_large")
        if len(self.pipeline) > _MOST_PIPELINED:
            return ApiError(429, f"At most {_MOST_PIPELINED} requests may be sent ahead of their replies.")
        return None

    def _refuse(self, error: ApiError) -> None:
        self._refused = True
        if self._is_pipelined:  # a reply now would be taken for an earlier request's
            self.transport.abort()
            return
        own = self.cycle if self.cycle and self.cycle.scope is self.scope else None
        if own:
            own.disconnected = True
            own.message_event.set()
        if self.transport.is_closing():
            return
        if not (own and own.response_started):
            body = msgspec.json.encode(error.openai())
            head = b"content-type: application/json\r\ncontent-length: %d\r\nconnection: close" % len(body)
            self.transport.write(b"%b%b\r\n\r\n%b" % (STATUS_LINE[error.status], head, body))
        self.flow.pause_reading()
        self._due = time.monotonic() + _LINGER
