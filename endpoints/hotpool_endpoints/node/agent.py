"""The node agent's top level: keep links to the gateway, and the job's replicas behind them."""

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
from hotpool_core.replicas import TOLD_TO_END, JoinFile, State
from hotpool_core.tasks import collect_garbage_less, first_of
from hotpool_endpoints.node.allocation import Allocation
from hotpool_endpoints.node.dialler import Dialler, Disowned
from hotpool_endpoints.node.job import LocalJob
from hotpool_endpoints.node.links import GatewayLinks
from hotpool_endpoints.node.relay import RelayListener
from hotpool_endpoints.node.replica import LocalReplica
from hotpool_endpoints.node.screening import screen_job
from hotpool_endpoints.node.streams import Streams

log = logging.getLogger(__name__)

_SHARED_LOAD_INTERVAL = 0.25
_LAST_WORDS = 5  # how long an ended job waits for the gateway to store why


class NodeAgent:
    def __init__(
        self, join: JoinFile, allocation: Allocation, screened: frames.JobStatus, on_joined: Callable[[], None]
    ) -> None:
        self._allocation = allocation
        self._on_joined = on_joined
        self._joined = self._told_to_end = False
        self._job = LocalJob(allocation, screened, on_change=self._report)
        self._links: dict[Channel[frames.ToNode], Streams] = {}
        self._stop: asyncio.Future[Disowned | None] = asyncio.get_running_loop().create_future()
        self._last_words = _LAST_WORDS + (HEARTBEAT if join.relay else 0)
        self._way = RelayListener(allocation, self._links.get, self._stop_now) if join.relay else Dialler(join)
        self._gateways = GatewayLinks(self._way, self._serve_link, join.give_up_after)

    async def run(self) -> None:
        """Returns after a drain. Any other end is a `HotpoolError`. Either way the engines are gone."""
        replicas = self._job.replicas
        try:
            async with self._way.prepared():
                chores = self._report_shared_load(), self._allocation.keep_folder()
                await first_of(self._run_job(), self._gateways.run(), *chores, self._stopped())
        except Disowned:
            # Disowning an ended job is how the gateway says that it has stored its last status.
            if not self._joined or not all(replica.status.state.ended for replica in replicas.values()):
                raise
        if "" in replicas and replicas[""].status.state is State.FAILED:
            raise HotpoolError(replicas[""].status.message.partition(" Its last lines")[0])

    def drain_or_stop(self) -> None:
        """The first call drains. Another, or one before there is anything to drain, stops at once."""
        if self._told_to_end or not self._joined:
            self._stop_now()
        self._told_to_end = True
        # In a job this signal is the workload manager's: a preemption, say. As a failure, it earns a backoff.
        if self._allocation.folder:
            self.drain(TOLD_TO_END, failure=TOLD_TO_END)
        else:
            self.drain()

    def drain(self, reason: str = "its job was told to drain", *, failure: str | None = None) -> None:
        self._job.drain(reason, failure=failure)
        for channel in self._links:
            channel.put(frames.Heartbeat(job=self._job.status))

    def _stop_now(self, disowned: Disowned | None = None) -> None:
        if not self._stop.done():
            self._stop.set_result(disowned)

    async def _stopped(self) -> None:
        if disowned := await self._stop:
            raise disowned

    async def _run_job(self) -> None:
        await self._job.run()
        await asyncio.sleep(self._last_words)

    async def _serve_link(
        self, channel: Channel[frames.ToNode], welcome: frames.Welcome, early: list[frames.ToNode]
    ) -> None:
        # No replica starts before a dial has worked, so a node that cannot reach the gateway loads no weights.
        log.info("linked to %s", self._way)
        if not self._joined:
            self._joined = True
            self._on_joined()
        if welcome.assignment and not self._job.status.fault:  # with a fault, it waits to be disowned
            self._job.obey(0, [frames.Order("", welcome.assignment)])
            self._job.close()
        streams = self._links[channel] = Streams(channel.put, self._job.replicas)
        channel.open_streams = streams

        def handle(frame: frames.ToNode) -> None:
            if isinstance(frame, frames.Request) and frame.path == frames.LOG:
                text = replica.log if (replica := self._job.replicas.get(frame.replica)) else ""
                channel.put(frames.Response(frame.stream, 200, {}, text.encode()[-frames.PIECE :], False))
            elif isinstance(frame, frames.Orders):
                self._job.obey(frame.revision, frame.replicas)
            elif isinstance(frame, frames.Drain):
                self.drain()
            elif isinstance(frame, frames.Heartbeat) and frame.processes:
                self._gateways.want(frame.processes)
            else:
                streams.handle(frame)

        try:
            channel.put(frames.Heartbeat(job=self._job.status))
            for each in self._job.replicas.values():
                self._report(each)
            for frame in early:
                handle(frame)
            await channel.run(handle)
        finally:
            self._links.pop(channel).cancel_all()

    async def _report_shared_load(self) -> None:
        """A gateway process sees only its own requests."""
        reported: dict[str, list[int]] = {}
        while True:
            await asyncio.sleep(_SHARED_LOAD_INTERVAL)
            # Over a relay each report would cost a Globus task.
            if (len(self._links) > 1 or any(map(any, reported.values()))) and not self._way.listens:
                before, reported = reported, {name: self._elsewhere(name) for name in self._job.replicas}
                for name, counts in reported.items():
                    if counts != before.get(name):
                        self._report(self._job.replicas[name])

    def _elsewhere(self, replica: str) -> list[int]:
        """For each link, the replica's requests that came over the others."""
        if len(self._links) == 1:
            return [0]
        counts = [streams.running_on(replica) for streams in self._links.values()]
        return [sum(counts) - own for own in counts]

    def _report(self, replica: LocalReplica) -> None:
        for channel, elsewhere in zip(self._links, self._elsewhere(replica.status.replica), strict=True):
            channel.put(replace(replica.status, elsewhere=elsewhere, time_left=replica.time_left))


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
        allocation = Allocation.from_environment(os.environ)
        if (screened := await screen_job(allocation)).fault:
            log.error("%s cannot be used: %s", screened.node, screened.fault)
        agent = NodeAgent(join, allocation, screened, on_joined=forget_token)
        loop = asyncio.get_running_loop()
        loop.add_signal_handler(signal.SIGUSR1, agent.drain)
        for number in (signal.SIGTERM, signal.SIGINT):
            loop.add_signal_handler(number, agent.drain_or_stop)
        collect_garbage_less()
        await agent.run()

    uvloop.run(main())
