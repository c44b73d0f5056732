"""An engine's answer as it arrives. It reads the same over HTTP and over a link, in the gateway and in a node."""

import asyncio
import io
from collections.abc import Awaitable, Callable

_LARGEST_ANSWER = 256 << 20


class UpstreamFailed(Exception):
    """The engine could not be reached, or broke off its answer."""


class UpstreamUnreached(UpstreamFailed):
    """The engine never saw the request, which therefore cannot be to blame."""


class UpstreamBusy(Exception):
    """The replica had no slot, and its engine never saw the request."""


class AnswerTooLarge(Exception):
    """It cannot be held whole."""


class Exchange:
    """Whatever carries the answer feeds this. Whoever asked reads it, and must close it."""

    __slots__ = (
        "_failure",
        "_loop",
        "_pieces",
        "_take",
        "_taken_at",
        "_wakeup",
        "arrived",
        "headers",
        "status",
        "unread",
    )

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.status = 0
        self.headers: dict[str, str] = {}
        self.arrived = False  # the whole body is here, so `read` will not wait
        self.unread = 0  # bytes
        self._loop = loop
        self._pieces: list[bytes] = []
        self._failure: tuple[type[Exception], str] | None = None  # an exception, once raised, would make a cycle
        self._wakeup: asyncio.Future[None] | None = None
        self._take: Callable[[bytes], bool] | None = None
        self._taken_at = 0.0

    @property
    def finished(self) -> bool:
        """Whether the whole body has been read."""
        return self.arrived and not self._pieces

    async def read(self) -> bytes:
        """The next piece of the body; empty at its end. Raises `UpstreamFailed`."""
        while not (self._pieces or self.arrived):
            await self.news()
        piece, self._pieces, self.unread = b"".join(self._pieces), [], 0
        self._consumed(len(piece))
        return piece

    async def hand_over(self, take: Callable[[bytes], bool]) -> None:
        """Like `take(await read())`. But while `take` returns True, it may get more pieces, straight from `feed`.

        Waking a task for each token would be a seventh of its cost.
        """
        if take(await self.read()) and not self.arrived:
            self._take = take
            try:
                await self.news()
            finally:
                self._take = None

    async def read_all(self, count: Callable[[int], Awaitable[None]] | None = None) -> bytes:
        """`count` is given each piece's size, and may raise."""
        whole = io.BytesIO()  # which, unlike joining the pieces, makes no second copy
        while not self.finished:
            size = whole.write(await self.read())
            if whole.tell() > _LARGEST_ANSWER:
                raise AnswerTooLarge(f"The answer is over {_LARGEST_ANSWER >> 20} MB.")
            if count:
                await count(size)
        return whole.getvalue()

    def close(self) -> None:
        """Stops the generation, if it is not finished. Call it once."""
        raise NotImplementedError

    # For the carrier.

    def news(self) -> asyncio.Future[None]:
        """Done at the next `feed` or `fail`. Raises the failure, if there has been one."""
        if self._failure:
            raise self._failure[0](self._failure[1])
        self._wakeup = self._loop.create_future()
        return self._wakeup

    def feed(self, piece: bytes, *, last: bool = False) -> None:
        self.arrived, wakeup = last, self._wakeup
        if wakeup is None or wakeup.done():
            wakeup = self._take = None
        # Pieces that come in one round of the loop are left to the reader's task, which joins them.
        if wakeup and piece and self._take and self._taken_at != (now := self._loop.time()):
            self._taken_at = now
            self._consumed(len(piece))
            try:
                if self._take(piece) and not last:
                    return
            except Exception as error:  # the reader's, not the carrier's
                wakeup.set_exception(error)
        elif piece:
            self._pieces.append(piece)
            self.unread += len(piece)
        if wakeup and not wakeup.done():
            wakeup.set_result(None)
        self._wakeup = wakeup = None

    def fail(self, kind: type[Exception], reason: str) -> None:
        """What has been fed can still be read."""
        if not (self.arrived or self._failure):
            self._failure = kind, reason
            self.feed(b"")

    def _consumed(self, size: int) -> None:
        """The reader has taken so many bytes, and the carrier may bring more."""
