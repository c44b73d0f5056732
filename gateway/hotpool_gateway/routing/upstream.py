"""The seam between the request path and a way of reaching a replica."""

from enum import IntEnum
from typing import Protocol

from msgspec import Struct

from hotpool_core.exchange import Exchange


class Urgency(IntEnum):
    """A request's class. Lower goes first."""

    INTERACTIVE = 0
    BATCH = 1
    SPECULATIVE = 2


class UpstreamRequest(Struct, gc=False):
    path: str
    headers: dict[str, str]
    body: bytes
    person: str
    urgency: Urgency


class Upstream(Protocol):
    async def send(self, request: UpstreamRequest) -> Exchange:
        """Returns when the answer has begun. Raises `UpstreamFailed` or `UpstreamBusy`. Cancelling stops the engine."""
