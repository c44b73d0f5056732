"""Reading a request's body, within limits of size and time."""

import asyncio
from collections.abc import AsyncIterator, Mapping

from starlette.types import Message, Receive

from hotpool_core.errors import ApiError, unavailable

Headers = Mapping[bytes, bytes]

LONGEST_PAUSE = 60


class ClientLeft(Exception):
    pass


class Bodies:
    """Reads request bodies, within a limit for each and one for all that are held at once."""

    def __init__(self, *, each: int, together: int) -> None:
        self._each = each
        self._room = max(each, together)

    async def read(self, headers: Headers, receive: Receive) -> bytes:
        """Pass the body to `release` when it is no longer needed."""
        if int(headers.get(b"content-length", 0)) > self._each:
            raise self._too_large()
        pieces: list[bytes] = []
        size = 0
        try:
            message = await receive()
            while message["type"] != "http.disconnect":
                pieces.append(message["body"])
                size += len(message["body"])
                self._room -= len(message["body"])
                if size > self._each:
                    raise self._too_large()
                if self._room < 0:
                    raise unavailable("The gateway holds too many large requests. Try again.", code="gateway_full")
                if not message.get("more_body"):
                    return b"".join(pieces)
                message = await _next_piece(receive)
            raise ClientLeft
        except BaseException:
            self._room += size
            raise

    def release(self, body: bytes) -> None:
        self._room += len(body)

    def _too_large(self) -> ApiError:
        return ApiError(413, f"The request is over the limit of {self._each:,} bytes.", code="request_too_large")


async def pieces_of(receive: Receive) -> AsyncIterator[bytes]:
    """A body that is too large to hold."""
    while (message := await _next_piece(receive))["type"] != "http.disconnect":
        yield message["body"]
        if not message.get("more_body"):
            return
    raise ClientLeft


async def _next_piece(receive: Receive) -> Message:
    try:
        async with asyncio.timeout(LONGEST_PAUSE):
            return await receive()
    except TimeoutError:
        raise ApiError(408, f"The request's body stopped for {LONGEST_PAUSE} s.", code="request_timeout") from None


def too_slow() -> ApiError:
    return ApiError(408, "The request did not arrive in time. Send it again.", code="request_timeout")
