"""Reading a request's body, within limits of size and time."""

import asyncio
import io
from collections.abc import AsyncGenerator, Mapping
from contextlib import aclosing

from starlette.types import Message, Receive

from hotpool_core.errors import ApiError
from hotpool_gateway.http.compression import unpacked
from hotpool_gateway.http.holdings import Holding

Headers = Mapping[bytes, bytes]

# A body must bring so many bytes, or end, within each period of so many seconds.
LEAST_PROGRESS, LONGEST_PAUSE = 16 << 10, 60
LARGE = 1 << 20  # each pass over so many bytes takes about a millisecond


class ClientLeft(Exception):
    pass


async def read_body(headers: Headers, receive: Receive, holding: Holding) -> bytes:
    """It stays counted in the holding."""
    most, counted = holding.everyones.largest_body, int(headers.get(b"content-length", 0))
    if counted > most:
        raise _too_large(most)
    holding.take(counted)
    first = await receive()
    if counted and b"content-encoding" not in headers and len(body := first.get("body", b"")) == counted:
        return body  # type: ignore[no-any-return]
    whole = io.BytesIO()  # which, unlike joining the pieces, makes no second copy
    async with aclosing(pieces_of(headers, receive, first)) as arriving:
        async for piece in arriving:
            whole.write(piece)
            if (size := whole.tell()) > most:
                raise _too_large(most)
            if size > counted:
                holding.take(size - counted)
                counted = size
            if size > LARGE:
                await holding.turn()
    return whole.getvalue()


def pieces_of(headers: Headers, receive: Receive, first: Message | None = None) -> AsyncGenerator[bytes, None]:
    """A body as it arrives, and unpacked."""
    encoding = headers.get(b"content-encoding", b"").decode("latin-1").lower()
    return _arriving(receive, first) if encoding in ("", "identity") else unpacked(encoding, _arriving(receive, first))


async def _arriving(receive: Receive, message: Message | None) -> AsyncGenerator[bytes, None]:
    clock, waited, progress = asyncio.get_running_loop().time, 0.0, 0
    while True:
        began = clock()
        try:
            async with asyncio.timeout(LONGEST_PAUSE - waited):
                message = message or await receive()
        except TimeoutError:
            raise too_slow() from None
        if message["type"] == "http.disconnect":
            raise ClientLeft
        progress += len(message["body"])
        waited, progress = (waited + clock() - began, progress) if progress < LEAST_PROGRESS else (0, 0)
        yield message["body"]
        if not message.get("more_body"):
            return
        message = None


def too_slow() -> ApiError:
    return ApiError(408, "The request did not arrive in time. Send it again.", code="request_timeout")


def _too_large(most: int) -> ApiError:
    return ApiError(413, f"The request is over the limit of {most:,} bytes.", code="request_too_large")
