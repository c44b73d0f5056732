"""One node's link, from its welcome to its end."""

import asyncio
import logging
from collections.abc import Awaitable, Callable

from msgspec.structs import replace

from hotpool_core.link import frames
from hotpool_core.link.channel import Channel, LinkLost
from hotpool_core.replicas import Assignment, State
from hotpool_core.tasks import first_of, wait_for
from hotpool_gateway.links.streams import LinkUpstream
from hotpool_gateway.routing.replica import Replica
from hotpool_gateway.routing.replica_set import ReplicaSet
from hotpool_gateway.storage.database import DatabaseUnavailable

log = logging.getLogger(__name__)


class NodeLink:
    def __init__(
        self,
        channel: Channel[frames.ToGateway],
        assignment: Assignment,
        replica_set: ReplicaSet,
        store: Callable[[frames.Status], Awaitable[None]],
        *,
        managed: bool,
    ) -> None:
        self._channel = channel
        self._assignment = assignment
        self._replica_set = replica_set
        self._store = store
        self._upstream = LinkUpstream(channel.put)
        channel.open_streams = self._upstream.open
        self._reported = frames.Status(State.LOADING)
        self._state_changed = asyncio.Event()
        self._draining = False
        self._closing: asyncio.Future[str | None] = asyncio.get_running_loop().create_future()
        self.replica = Replica(assignment.replica, assignment.cluster, self._upstream, managed)

    async def run(self) -> str | None:
        """Carry requests until the link ends. Returns the reason if the node is to be disowned."""
        self._replica_set.add(self.replica)
        try:
            return await first_of(wait_for(self._closing, None), self._store_states(), self._carry())
        finally:
            self._replica_set.remove(self.replica)
            self._upstream.fail_all()

    def welcome(self, heartbeat: float, process: str, processes: list[str]) -> None:
        self._channel.heartbeat = heartbeat
        self._channel.put(frames.Welcome(self._assignment, heartbeat, process, processes))

    def introduce(self, processes: list[str]) -> None:
        self._channel.put(frames.Heartbeat(processes))

    def drain(self) -> None:
        self._draining = True
        self._channel.put(frames.Drain())
        self._publish()

    def close(self, *, disown: str | None = None) -> None:
        if not self._closing.done():
            self._closing.set_result(disown)

    async def _carry(self) -> None:
        try:
            await self._channel.run(self._handle)
        except LinkLost as lost:
            log.info("a link ended: %s", lost, extra={"replica": self.replica.id})

    def _handle(self, frame: frames.ToGateway) -> None:
        if isinstance(frame, frames.Status):
            self._reported = frame
            self._publish()
            self._state_changed.set()
        elif not isinstance(frame, frames.Heartbeat):
            self._upstream.handle(frame)

    def _publish(self) -> None:
        status = self._reported
        if self._draining and not status.state.ended:
            status = replace(status, state=State.DRAINING)
        self._replica_set.update(self.replica, status)

    async def _store_states(self) -> str:
        """Routing follows the node's reports at once; the record catches up when the database lets it."""
        stored = State.QUEUED
        while not stored.ended:
            await self._state_changed.wait()
            status = self._reported
            if status.state is stored:
                self._state_changed.clear()
                continue
            try:
                await self._store(status)
                stored = status.state
            except DatabaseUnavailable:
                await asyncio.sleep(1)
        return f"its replica has {stored}"
