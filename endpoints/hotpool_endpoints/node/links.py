"""Keeps a link to each gateway process. They share one URL, so the node dials until it has reached them all."""

import asyncio
import logging
import random
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress

from hotpool_core.errors import HotpoolError
from hotpool_core.link import frames
from hotpool_core.link.channel import Channel, LinkLost
from hotpool_core.tasks import first_of, wait_for
from hotpool_endpoints.node.dialler import AlreadyLinked, Dialler
from hotpool_endpoints.node.relay import RelayListener

log = logging.getLogger(__name__)

Serve = Callable[[Channel[frames.ToNode], frames.Welcome, list[frames.ToNode]], Awaitable[None]]

_FIRST_REDIAL, _LONGEST_REDIAL = 0.1, 5.0
_QUICK_REDIALS = 20  # for each process; after so many that reached known ones, the missing one is probably dead
_WELCOME_WITHIN = 15


class GatewayLinks:
    def __init__(self, way: Dialler | RelayListener, serve: Serve, give_up_after: float) -> None:
        self._way = way
        self._serve = serve
        self._give_up_after = give_up_after
        self._wanted: set[str] = set()
        self._linked: list[str] = []
        self._tasks: set[asyncio.Task[None]] = set()
        self._failure: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._news = asyncio.Event()
        self._pause, self._misses = _FIRST_REDIAL, 0
        self._last_heard, self._last_problem = time.monotonic(), ""

    async def run(self) -> None:
        """Ends only with `Disowned`, or another `HotpoolError`."""
        try:
            await first_of(wait_for(self._failure, None), self._dial_while_any_is_missing())
        finally:
            for task in self._tasks:
                task.cancel()
            await asyncio.gather(*self._tasks, return_exceptions=True)

    def want(self, processes: list[str]) -> None:
        if set(processes) - self._wanted:
            self._hurry()
        self._wanted = set(processes)

    async def _dial_while_any_is_missing(self) -> None:
        while True:
            self._news.clear()
            if self._linked and self._wanted.issubset(self._linked) and not self._way.listens:
                with suppress(TimeoutError):
                    await wait_for(self._news.wait(), max(self._pause, 1))
                continue
            dialled = asyncio.Event()
            self._tasks.add(task := asyncio.create_task(self._hold_a_link(dialled)))
            task.add_done_callback(self._tasks.discard)
            await dialled.wait()
            if not self._linked and time.monotonic() - self._last_heard > self._give_up_after:
                raise HotpoolError(
                    f"No gateway answered at {self._way} for {self._give_up_after:g} s: {self._last_problem}. "
                    "Check `public_url`, and the cluster's `proxy` and `ca_file`."
                )
            if not self._way.listens:
                await asyncio.sleep(_FIRST_REDIAL * random.uniform(0.2, 1))
                with suppress(TimeoutError):
                    await wait_for(self._news.wait(), (self._pause - _FIRST_REDIAL) * random.uniform(0.5, 1))

    async def _hold_a_link(self, dialled: asyncio.Event) -> None:
        try:
            async with self._way.connect(self._linked) as channel:
                welcome, early = await _welcome(channel)
                self._way.welcomed()
                dialled.set()
                await self._carry(channel, welcome, early)
        except AlreadyLinked:
            self._misses += 1
            if self._misses > _QUICK_REDIALS * len(self._wanted):
                self._slow_down()
        except LinkLost as lost:
            if str(lost) != self._last_problem and not (self._way.listens and self._linked):
                log.warning("no link to %s: %s", self._way, lost)
            self._last_problem = str(lost)
            self._slow_down()
        except Exception as error:
            if not self._failure.done():
                self._failure.set_exception(error)
        finally:
            dialled.set()

    async def _carry(
        self, channel: Channel[frames.ToNode], welcome: frames.Welcome, early: list[frames.ToNode]
    ) -> None:
        linked_at, self._last_problem = time.monotonic(), ""
        self._linked.append(welcome.process)
        self.want(welcome.processes)
        try:
            await self._serve(channel, welcome, early)
        finally:
            self._linked.remove(welcome.process)
            self._last_heard = time.monotonic()
            if self._last_heard - linked_at > 1:  # a link that breaks at once earns no quick redial
                self._hurry()

    def _hurry(self) -> None:
        self._pause, self._misses = _FIRST_REDIAL, 0
        self._news.set()

    def _slow_down(self) -> None:
        self._pause = min(2 * self._pause, _LONGEST_REDIAL)


async def _welcome(channel: Channel[frames.ToNode]) -> tuple[frames.Welcome, list[frames.ToNode]]:
    """The gateway's first frame, and those that came with it."""
    try:
        welcome, *rest = await wait_for(channel.receive(), _WELCOME_WITHIN)
    except TimeoutError:
        raise LinkLost("the gateway sent no welcome") from None
    if not isinstance(welcome, frames.Welcome):
        raise LinkLost("the gateway's first frame was not a welcome")
    channel.heartbeat = welcome.heartbeat
    return welcome, rest
