"""The node agent's top level: keep links to the gateway, and a replica behind them."""

import asyncio
import logging
import os
import signal
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import msgspec
import uvloop
from msgspec.structs import replace

from hotpool_core.errors import HotpoolError
from hotpool_core.link import frames
from hotpool_core.link.channel import Channel
from hotpool_core.link.relay import HEARTBEAT
from hotpool_core.replicas import Assignment, JoinFile, State
from hotpool_core.tasks import collect_garbage_less, first_of
from hotpool_endpoints.node.allocation import Allocation
from hotpool_endpoints.node.dialler import Dialler, Disowned
from hotpool_endpoints.node.links import GatewayLinks
from hotpool_endpoints.node.relay import RelayListener
from hotpool_endpoints.node.replica import LocalReplica
from hotpool_endpoints.node.streams import Streams

log = logging.getLogger(__name__)

_SHARED_LOAD_INTERVAL = 0.25
_LAST_WORDS = 5  # how long an ended replica waits for the gateway to store why


class NodeAgent:
    def __init__(self, join: JoinFile, allocation: Allocation, on_joined: Callable[[], None]) -> None:
        loop = asyncio.get_running_loop()
        self._allocation = allocation
        self._on_joined = on_joined
        self._told_to_end = False
        self._replica = LocalReplica(allocation, on_change=self._report)
        self._links: dict[Channel[frames.ToNode], Streams] = {}
        self._assignment: asyncio.Future[Assignment] = loop.create_future()
        self._stop: asyncio.Future[Disowned | None] = loop.create_future()
        self._last_words = _LAST_WORDS + (HEARTBEAT if join.relay else 0)
        self._way = RelayListener(allocation, self._links.get, self._stop_now) if join.relay else Dialler(join)
        self._gateways = GatewayLinks(self._way, self._serve_link, join.give_up_after)

    async def run(self) -> None:
        """Returns after a drain. Any other end is a `HotpoolError`. Either way the engine is gone."""
        try:
            async with self._way.prepared():
                chores = self._report_shared_load(), self._allocation.keep_folder()
                await first_of(self._run_replica(), self._gateways.run(), *chores, self._stopped())
        except Disowned:
            # Disowning an ended replica is how the gateway says that it has stored its last status.
            if not self._replica.status.state.ended:
                raise
        if self._replica.status.state is State.FAILED:
            raise HotpoolError(self._replica.status.message.partition(" Its last lines")[0])

    def drain_or_stop(self) -> None:
        """The first call drains. Another, or one before there is anything to drain, stops at once."""
        if self._told_to_end or not self._assignment.done():
            self._stop_now()
        self._told_to_end = True
        # In a job this signal is the workload manager's: a preemption, say. As a failure, it earns a backoff.
        self._replica.drain(failure="Its job was told to end." if self._allocation.folder else None)

    def drain(self) -> None:
        self._replica.drain()

    def _stop_now(self, disowned: Disowned | None = None) -> None:
        if not self._stop.done():
            self._stop.set_result(disowned)

    async def _stopped(self) -> None:
        if disowned := await self._stop:
            raise disowned

    async def _run_replica(self) -> None:
        # Dialling comes first, so that a node which cannot reach the gateway wastes no time loading weights.
        await self._replica.run(await asyncio.shield(self._assignment))
        await asyncio.sleep(self._last_words)

    async def _serve_link(
        self, channel: Channel[frames.ToNode], welcome: frames.Welcome, early: list[frames.ToNode]
    ) -> None:
        log.info("linked to %s", self._way, extra={"replica": welcome.assignment.replica})
        if not self._assignment.done():
            self._assignment.set_result(welcome.assignment)
            self._on_joined()
        streams = self._links[channel] = Streams(channel.put, self._replica.client, self._replica.slots)
        channel.open_streams = streams

        def handle(frame: frames.ToNode) -> None:
            if isinstance(frame, frames.Drain):
                self._replica.drain()
            elif isinstance(frame, frames.Heartbeat) and frame.processes:
                self._gateways.want(frame.processes)
            elif isinstance(frame, frames.Request) and frame.path == frames.LOG:
                channel.put(frames.Response(frame.stream, 200, {}, self._replica.log.encode()[-frames.PIECE :], False))
            else:
                streams.handle(frame)

        try:
            self._report()
            for frame in early:
                handle(frame)
            await channel.run(handle)
        finally:
            self._links.pop(channel).cancel_all()

    async def _report_shared_load(self) -> None:
        """A gateway process sees only its own requests."""
        reported: list[int] = []
        while True:
            await asyncio.sleep(_SHARED_LOAD_INTERVAL)
            # Over a relay each report would cost a Globus task.
            elsewhere = list(map(self._elsewhere, self._links.values()))
            if reported != (reported := elsewhere) and not self._way.listens:
                self._report()

    def _elsewhere(self, streams: Streams) -> int:
        return sum(len(other) for other in self._links.values() if other is not streams)

    def _report(self) -> None:
        for channel, streams in self._links.items():
            elsewhere = self._elsewhere(streams)
            channel.put(replace(self._replica.status, elsewhere=elsewhere, time_left=self._replica.time_left))


def read_join_file(path: Path) -> JoinFile:
    try:
        return msgspec.json.decode(path.read_bytes(), type=JoinFile)
    except OSError as error:
        raise HotpoolError(f"Cannot read {path}: {error.strerror}. Make one with `hotpool nodes invite`.") from None
    except msgspec.DecodeError as error:
        raise HotpoolError(f"{path} is not a join file ({error}). Make one with `hotpool nodes invite`.") from None


def run(join: JoinFile, join_file: Path | None = None) -> None:
    """Run the node agent as this process's main program. The join file is deleted once its token is spent."""

    def forget_token() -> None:
        if join_file:
            with suppress(OSError):
                join_file.unlink()

    async def main() -> None:
        agent = NodeAgent(join, Allocation.from_environment(os.environ), on_joined=forget_token)
        loop = asyncio.get_running_loop()
        loop.add_signal_handler(signal.SIGUSR1, agent.drain)
        for number in (signal.SIGTERM, signal.SIGINT):
            loop.add_signal_handler(number, agent.drain_or_stop)
        collect_garbage_less()
        await agent.run()

    uvloop.run(main())
