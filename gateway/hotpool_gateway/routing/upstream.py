"""The seam between the request path and a way of reaching a replica."""

from collections.abc import Mapping
from enum import IntEnum
from typing import Protocol

from msgspec import Struct


class Urgency(IntEnum):
    """A request's class. Lower goes first."""

    INTERACTIVE = 0
    BATCH = 1
    SPECULATIVE = 2


class UpstreamFailed(Exception):
    """The replica could not be reached, or broke off its answer."""


class UpstreamUnreached(UpstreamFailed):
    """The model never saw the request, which therefore cannot be to blame."""


class UpstreamBusy(Exception):
    """The replica had no slot, and its engine never saw the request."""


class UpstreamRequest(Struct, gc=False):
    path: str
    headers: dict[str, str]
    body: bytes
    person: str
    urgency: Urgency


class Exchange(Protocol):
    """An answer that has begun. Whoever gets one must close it."""

    @property
    def status(self) -> int: ...

    @property
    def headers(self) -> Mapping[str, str]: ...

    @property
    def finished(self) -> bool:
        """Whether the whole body has been read."""

    async def read(self) -> bytes:
        """The next piece of the body; empty at its end. Raises `UpstreamFailed`."""

    def close(self) -> None:
        """Stops the generation, if it is not finished."""


class Upstream(Protocol):
    async def send(self, request: UpstreamRequest) -> Exchange:
        """Raises `UpstreamFailed` or `UpstreamBusy`. Cancelling it stops the generation."""
