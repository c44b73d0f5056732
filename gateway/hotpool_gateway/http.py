"""What every HTTP route shares: request ids, and reading a body within the limit."""

import random
from collections.abc import Mapping

from starlette.types import Receive

from hotpool_core.errors import ApiError

Headers = Mapping[bytes, bytes]


class ClientLeft(Exception):
    pass


def new_request_id() -> str:
    """Always our own: an id that a client chose could pose as another's, in the logs and in the engine."""
    return f"req_{random.getrandbits(96):024x}"


async def read_body(headers: Headers, receive: Receive, limit: int) -> bytes:
    pieces: list[bytes] = []
    size = 0
    declared = int(headers.get(b"content-length", 0))
    while max(size, declared) <= limit:
        message = await receive()
        if message["type"] == "http.disconnect":
            raise ClientLeft
        pieces.append(message["body"])
        size += len(message["body"])
        if not message.get("more_body") and size <= limit:
            return b"".join(pieces)
    raise ApiError(413, f"The request is larger than the limit of {limit:,} bytes.", code="request_too_large")


def internal_error(request_id: str) -> ApiError:
    return ApiError(500, f"The gateway failed. Its log has the cause, under {request_id}.", code="internal_error")
