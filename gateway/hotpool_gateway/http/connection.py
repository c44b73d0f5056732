"""A client's connection, as a request may use it past ASGI: to learn that the client has left, and to write at once.

ASGI needs a task to notice a departure, and uvicorn checks each header apart and writes a head and a body apart.
Together that would be a fifth of a request's cost.
"""

from collections.abc import Callable, Mapping

from uvicorn.protocols.http.httptools_impl import STATUS_LINE, RequestResponseCycle

# Keys of a scope's `state`.
CONNECTION = "connection"
WRAPPED = "wrapped"  # something has wrapped `send`, so nothing may be written past it


class ClientConnection:
    """Its writes return False, having written nothing, where ASGI's own `send` is needed."""

    __slots__ = ("cycle", "lost", "on_lost")

    def __init__(self) -> None:
        self.cycle: RequestResponseCycle | None = None  # of the request that is being answered
        self.lost = False
        self.on_lost: Callable[[], None] | None = None

    def watch(self, on_lost: Callable[[], None]) -> None:
        """Call it when the body has been read. Set `on_lost` to None to stop watching."""
        self.on_lost = on_lost
        if self.cycle and self.cycle.flow.read_paused:  # as after a large body, and then no loss would show
            self.cycle.flow.resume_reading()

    def drop(self) -> None:
        """With what its client has left unread."""
        if self.cycle:
            self.cycle.transport.abort()

    def note_lost(self) -> None:
        if self.cycle:
            self.cycle.disconnected = True  # uvicorn tells only the newest of pipelined requests
        self.cycle, self.lost = None, True
        if self.on_lost:
            self.on_lost()

    def write_whole(self, status: int, headers: Mapping[str, str], body: bytes) -> bool:
        cycle = self.cycle
        if not cycle or cycle.disconnected or cycle.flow.write_paused or not cycle.keep_alive:
            return False
        if not "".join(headers.values()).isprintable():
            return False
        common = b"".join(map(b"%b: %b\r\n".__mod__, cycle.default_headers))
        own = "\r\n".join(map(": ".join, headers.items())).encode()
        cycle.transport.write(b"%b%b%b\r\n\r\n%b" % (STATUS_LINE[status], common, own, body))
        cycle.response_started = cycle.response_complete = True
        cycle.on_response()
        return True

    def write_chunk(self, body: bytes) -> bool:
        """More of a reply that has begun."""
        cycle = self.cycle
        if not cycle or cycle.disconnected or cycle.flow.write_paused or not (cycle.chunked_encoding and body):
            return False
        cycle.transport.write(b"%x\r\n%b\r\n" % (len(body), body))
        return True
