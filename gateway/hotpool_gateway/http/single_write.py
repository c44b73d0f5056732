"""Short cuts through uvicorn: a whole reply or a stream's chunk is sent at once, and a body is copied less.

uvicorn checks each header apart, and writes a head and a body apart. Together that is a tenth of a request's cost.
"""

import weakref
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from starlette.types import Scope
from uvicorn.protocols.http.httptools_impl import STATUS_LINE, HttpToolsProtocol, RequestResponseCycle

_KEY = "hotpool.single_write"

# Takes a status, headers and a body. It returns False, having written nothing, where ASGI's own `send` is needed.
SingleWrite = Callable[[int, Mapping[str, str], bytes], bool]
ChunkWrite = Callable[[bytes], bool]  # the same, for more of a reply that has begun


class SingleWriteProtocol(HttpToolsProtocol):
    def _start_asgi_task(self, cycle: RequestResponseCycle, app: Any) -> None:
        # Held weakly: a cycle of references would keep each request until the garbage collector's next round.
        cycle.scope["state"][_KEY] = weakref.ref(cycle)
        super()._start_asgi_task(cycle, app)

    def on_body(self, body: bytes) -> None:
        # Most bodies come in one piece, which a bytearray would copy in and out again. Added to b"", it stays itself.
        if not self.cycle.body:
            self.cycle.body = b""  # type: ignore[assignment]
        elif isinstance(self.cycle.body, bytes):
            self.cycle.body = bytearray(self.cycle.body)
        super().on_body(body)


def single_write(scope: Scope) -> SingleWrite | None:
    """None under another server."""
    cycle = scope.get("state", {}).get(_KEY)
    return partial(_write, cycle()) if cycle else None


def chunk_write(scope: Scope) -> ChunkWrite | None:
    cycle = scope.get("state", {}).get(_KEY)
    return partial(_write_chunk, cycle()) if cycle else None


def _write_chunk(cycle: RequestResponseCycle, body: bytes) -> bool:
    if cycle.disconnected or cycle.flow.write_paused or not (cycle.chunked_encoding and body):
        return False
    cycle.transport.write(b"%x\r\n%b\r\n" % (len(body), body))
    return True


def _write(cycle: RequestResponseCycle, status: int, headers: Mapping[str, str], body: bytes) -> bool:
    if cycle.disconnected or cycle.flow.write_paused or not cycle.keep_alive:
        return False
    if not "".join(headers.values()).isprintable():
        return False
    common = b"".join([b"%b: %b\r\n" % header for header in cycle.default_headers])
    own = "\r\n".join(map(": ".join, headers.items())).encode()
    cycle.transport.write(b"%b%b%b\r\n\r\n%b" % (STATUS_LINE[status], common, own, body))
    cycle.response_started = cycle.response_complete = True
    cycle.message_event.set()
    cycle.on_response()
    return True
