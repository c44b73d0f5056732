"""A request's id, and the requests that are in flight."""

import asyncio
import random
from typing import Any

from hotpool_core.errors import ApiError

CLIENT_LEFT = 499  # nginx's status for it


def new_request_id() -> str:
    """Always our own: an id that a client chose could pose as another's, in the logs and in the engine."""
    return "req_" + random.getrandbits(96).to_bytes(12).hex()


def internal_error(request_id: str) -> ApiError:
    return ApiError(500, f"The gateway failed. Its log has the cause, under {request_id}.", code="internal_error")


class InFlight(set[asyncio.Task[Any]]):
    async def idle(self) -> None:
        """Wait for a moment when no request is in flight."""
        while self:
            await asyncio.wait(self)

    async def abort_all(self) -> None:
        """End the requests in flight, each with an error that its client can see."""
        for task in self:
            task.cancel()
        if self:
            await asyncio.wait(self, timeout=2)
