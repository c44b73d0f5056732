"""A replica reached over the link that its node dialled."""

import asyncio
import itertools
from collections.abc import Callable, Mapping
from functools import cached_property

from hotpool_core.link import frames
from hotpool_core.link.channel import BodySender, piece_of
from hotpool_core.tasks import spawn
from hotpool_gateway.routing.upstream import UpstreamBusy, UpstreamFailed, UpstreamRequest, UpstreamUnreached

_CREDIT_STEP = frames.WINDOW // 4


class LinkUpstream:
    def __init__(self, put: Callable[[frames.Frame], None]) -> None:
        self._put = put
        self._numbers = itertools.count()
        self._open: dict[int, LinkExchange] = {}
        self._lost = False

    @cached_property
    def _loop(self) -> asyncio.AbstractEventLoop:
        """Kept, since before Python 3.12 each look-up is a system call."""
        return asyncio.get_running_loop()

    def __len__(self) -> int:
        return len(self._open)

    async def send(self, request: UpstreamRequest) -> "LinkExchange":
        if self._lost:
            raise UpstreamUnreached("the link to the node was lost")
        exchange = LinkExchange(self._put, next(self._numbers), self._open, self._loop)
        try:
            await exchange.begin(request)
        except BaseException:
            exchange.close()
            raise
        return exchange

    def handle(self, frame: frames.Response | frames.Data | frames.Credit | frames.Busy | frames.Failure) -> None:
        if exchange := self._open.get(frame.stream):
            exchange.handle(frame)

    def fail_all(self) -> None:
        self._lost = True
        for number in list(self._open):
            self.handle(frames.Failure(number, "the link to the node was lost"))


class LinkExchange:
    """One stream. It is listed in `open_streams` for as long as the node may send frames for it."""

    __slots__ = (
        *("_error", "_number", "_open", "_pieces", "_put", "_unacknowledged", "_upload", "_uploading", "_wakeup"),
        *("_loop", "headers", "status"),
    )

    def __init__(
        self,
        put: Callable[[frames.Frame], None],
        number: int,
        open_streams: "dict[int, LinkExchange]",
        loop: asyncio.AbstractEventLoop | None = None,
    ) -> None:
        self.status = 0
        self.headers: Mapping[str, str] = {}
        self._put = put
        self._loop = loop or asyncio.get_running_loop()
        self._number = number
        self._open = open_streams
        self._pieces: list[bytes] = []
        self._unacknowledged = 0
        self._error: frames.Busy | frames.Failure | None = None  # an exception, once raised, would make a cycle
        self._wakeup: asyncio.Future[None] | None = None
        self._upload: BodySender | None = None
        self._uploading: asyncio.Task[None] | None = None
        open_streams[number] = self

    async def begin(self, request: UpstreamRequest) -> None:
        first, more = piece_of(request.body, 0), len(request.body) > frames.PIECE
        self._put(
            frames.Request(self._number, request.path, request.headers, first, more, request.person, request.urgency)
        )
        if more:
            self._upload = BodySender(self._put, self._number, already_sent=len(first))
            if rest := self._upload.offer(request.body, more=False, start=len(first)):
                self._uploading = spawn(self._upload.send(request.body, more=False, start=rest))
        while not self.status:
            await self._next_frame()

    @property
    def finished(self) -> bool:
        return not self._pieces and self._error is None and self._number not in self._open

    async def read(self) -> bytes:
        while not self._pieces:
            if self._error is None and self._number not in self._open:
                return b""
            await self._next_frame()
        body = b"".join(self._pieces)
        self._pieces.clear()
        self._unacknowledged += len(body)
        if self._unacknowledged >= _CREDIT_STEP:
            self._put(frames.Credit(self._number, self._unacknowledged))
            self._unacknowledged = 0
        return body

    def close(self) -> None:
        if self._uploading:
            self._uploading.cancel()
        if self._open.pop(self._number, None):
            self._put(frames.Cancel(self._number))

    def handle(self, frame: frames.Response | frames.Data | frames.Credit | frames.Busy | frames.Failure) -> None:
        if isinstance(frame, frames.Data):
            self._receive(frame.body, frame.more)
        elif isinstance(frame, frames.Response):
            self.status, self.headers = frame.status, frame.headers
            self._receive(frame.body, frame.more)
        elif isinstance(frame, frames.Busy | frames.Failure):
            self._error = frame
            del self._open[self._number]
        elif self._upload:
            self._upload.grant(frame.size)
        if self._wakeup is not None and not self._wakeup.done():
            self._wakeup.set_result(None)

    def _receive(self, piece: bytes, more: bool) -> None:
        if piece:
            self._pieces.append(piece)
        if not more:
            del self._open[self._number]

    def _next_frame(self) -> asyncio.Future[None]:
        if self._error is not None:
            raise UpstreamBusy() if isinstance(self._error, frames.Busy) else UpstreamFailed(self._error.reason)
        self._wakeup = self._loop.create_future()
        return self._wakeup
