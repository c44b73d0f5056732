"""Requests to a job's replicas, each as a numbered stream of frames on the link that its node dialled."""

import asyncio
import itertools
from collections.abc import Callable

from hotpool_core.exchange import Exchange, UpstreamBusy, UpstreamFailed, UpstreamUnreached
from hotpool_core.link import frames
from hotpool_core.link.channel import BodySender, piece_of
from hotpool_core.tasks import spawn
from hotpool_gateway.routing.replica import Upstream, UpstreamRequest

_CREDIT_STEP = frames.WINDOW // 4
_LOST = "the link to the node was lost"


class LinkUpstream:
    def __init__(self, put: Callable[[frames.Frame], None]) -> None:
        self.put = put
        self.loop = asyncio.get_running_loop()  # kept, since before Python 3.12 each look-up is a system call
        self.open: dict[int, _LinkExchange] = {}  # the streams for which the node may still send frames
        self._numbers = itertools.count()
        self._lost = False

    def to(self, replica: str) -> Upstream:
        """The way to one replica in a pool's job."""
        return _ToOneReplica(self, replica)

    async def send(self, request: UpstreamRequest, replica: str = "") -> Exchange:
        if self._lost:
            raise UpstreamUnreached(_LOST)
        number, body = next(self._numbers), request.body
        exchange = self.open[number] = _LinkExchange(self, number)
        try:
            first, more = piece_of(body, 0), len(body) > frames.PIECE
            self.put(
                frames.Request(
                    number,
                    request.path,
                    request.headers,
                    first,
                    more,
                    request.person,
                    request.urgency,
                    replica,
                    request.method,
                )
            )
            if more:
                exchange.upload(body, start=len(first))
            while not exchange.status:
                await exchange.news()
        except BaseException:
            exchange.close()
            raise
        return exchange

    def handle(self, frame: frames.Response | frames.Data | frames.Credit | frames.Busy | frames.Failure) -> None:
        if not (exchange := self.open.get(frame.stream)):
            return
        if isinstance(frame, frames.Data):
            exchange.feed(frame.body, last=not frame.more)
        elif isinstance(frame, frames.Response):
            exchange.status, exchange.headers = frame.status, frame.headers
            exchange.feed(frame.body, last=not frame.more)
        elif isinstance(frame, frames.Credit):
            if exchange.sender:
                exchange.sender.grant(frame.size)
        elif isinstance(frame, frames.Busy):
            self.open.pop(frame.stream).fail(UpstreamBusy, "")
        else:
            self.open.pop(frame.stream).fail(UpstreamFailed, frame.reason)
        if exchange.arrived:
            del self.open[frame.stream]

    def fail_all(self) -> None:
        self._lost = True
        for number in list(self.open):
            self.open.pop(number).fail(UpstreamFailed, _LOST)


class _ToOneReplica:
    def __init__(self, link: LinkUpstream, replica: str) -> None:
        self._link, self._replica = link, replica

    async def send(self, request: UpstreamRequest) -> Exchange:
        return await self._link.send(request, self._replica)


class _LinkExchange(Exchange):
    __slots__ = ("_link", "_number", "_unacknowledged", "_uploading", "sender")

    def __init__(self, link: LinkUpstream, number: int) -> None:
        super().__init__(link.loop)
        self.sender: BodySender | None = None
        self._link = link
        self._number = number
        self._unacknowledged = 0
        self._uploading: asyncio.Task[None] | None = None

    def upload(self, body: bytes, *, start: int) -> None:
        """The rest of a request that does not fit in its first frame."""
        self.sender = BodySender(self._link.put, self._number, already_sent=start)
        if rest := self.sender.offer(body, more=False, start=start):
            self._uploading = spawn(self.sender.send(body, more=False, start=rest))

    def close(self) -> None:
        if self._uploading:
            self._uploading.cancel()
        if self._link.open.pop(self._number, None):
            self._link.put(frames.Cancel(self._number))

    def _consumed(self, size: int) -> None:
        self._unacknowledged += size
        if self._unacknowledged >= _CREDIT_STEP:
            self._link.put(frames.Credit(self._number, self._unacknowledged))
            self._unacknowledged = 0
