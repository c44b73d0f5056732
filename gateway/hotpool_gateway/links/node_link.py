"""One node's link, from its welcome to its end: its orders go out, and its replicas' statuses come in."""

import asyncio
import logging
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import NoReturn, Protocol

from msgspec.structs import replace

from hotpool_core.link import frames
from hotpool_core.link.channel import Channel, LinkLost
from hotpool_core.replicas import Assignment, State
from hotpool_core.tasks import first_of, wait_for
from hotpool_gateway.links.streams import LinkUpstream
from hotpool_gateway.routing.replica import Replica
from hotpool_gateway.routing.replica_set import ReplicaSet
from hotpool_gateway.storage.database import DatabaseUnavailable
from hotpool_scheduler.records import JobRecord, ReplicaRecord

log = logging.getLogger(__name__)


class Records(Protocol):
    """What a link needs of the controller."""

    @property
    def replica_sets(self) -> Mapping[str, ReplicaSet]: ...

    async def assignment(self, replica: ReplicaRecord) -> Assignment | None: ...

    async def store_status(self, replica: str, status: frames.Status) -> None: ...

    async def store_job_status(self, job: str, status: frames.JobStatus) -> None: ...

    async def tell_node(self, job: str) -> None: ...


class NodeLink:
    """Its mappings are by a replica's id. On the wire that is empty, unless the job is a pool's."""

    def __init__(
        self, channel: Channel[frames.ToGateway], job: JobRecord, replicas: Sequence[ReplicaRecord], records: Records
    ) -> None:
        self.job = job
        self.replicas: dict[str, Replica] = {}
        self._channel = channel
        self._records = records
        self._upstream = LinkUpstream(channel.put)
        channel.open_streams = self._upstream.open
        self._wanted = {replica.id: replica for replica in replicas if replica.ended_at is None}
        self._sets: dict[str, ReplicaSet] = {}
        self._reported: dict[str, frames.Status] = {}
        self._stored: dict[str, State] = {}
        self._job_status: frames.JobStatus | None = None  # until it is stored
        self._to_store, self._to_order = asyncio.Event(), asyncio.Event()
        self._closing: asyncio.Future[str | None] = asyncio.get_running_loop().create_future()

    @property
    def is_settled(self) -> bool:
        """Whether each replica is as it is wanted, so that the node has nothing to tell."""
        reported = {name: status.state for name, status in self._reported.items() if status.state is not State.DRAINING}
        return all(reported.get(name) is _wanted_state(record) for name, record in self._wanted.items())

    async def run(self) -> str | None:
        """Carry requests until the link ends. Returns the reason if the node is to be disowned."""
        self._follow_records()
        try:
            disown = await first_of(wait_for(self._closing, None), self._carry(), self._store(), self._order())
        finally:
            for name in list(self.replicas):
                self._detach(name)
            self._upstream.fail_all()
        if disown is None:  # a node does not wait long for its last report to be stored
            with suppress(DatabaseUnavailable):
                await self._store_reports(only_ends=True)
        return disown

    def welcome(self, assignment: Assignment | None, heartbeat: float, process: str, processes: list[str]) -> None:
        self._channel.heartbeat = heartbeat
        self._channel.put(frames.Welcome(assignment, heartbeat, process, processes))

    def introduce(self, processes: list[str]) -> None:
        self._channel.put(frames.Heartbeat(processes))

    def tell(self, job: JobRecord, replicas: Sequence[ReplicaRecord]) -> None:
        """The records rule."""
        if job.ended_at is not None:
            self.close(disown=why_disowned(job))
        elif job.revision > self.job.revision or (job.revision == self.job.revision and self._knows_more_models()):
            self.job, self._wanted = job, {replica.id: replica for replica in replicas}
            self._follow_records()

    def close(self, *, disown: str | None = None) -> None:
        if not self._closing.done():
            self._closing.set_result(disown)

    def _follow_records(self) -> None:
        for name in list(self.replicas):
            if (
                name not in self._wanted
                or self._records.replica_sets.get(self._wanted[name].model) is not self._sets[name]
            ):
                self._detach(name)
        for name, record in self._wanted.items():
            if name not in self.replicas and record.model in self._records.replica_sets:
                upstream = self._upstream.to(name) if self.job.pooled else self._upstream
                self.replicas[name] = Replica(name, self.job.cluster, upstream, self.job.managed)
                self._sets[name] = self._records.replica_sets[record.model]
                self._sets[name].add(self.replicas[name])
            self._publish(name)
        self._to_order.set()
        self._to_store.set()

    def _knows_more_models(self) -> bool:
        """This process may have reloaded its settings later than the leader."""
        known = self._records.replica_sets
        return any(known.get(record.model) not in (None, self._sets.get(name)) for name, record in self._wanted.items())

    def _detach(self, name: str) -> None:
        self._sets.pop(name).remove(self.replicas.pop(name))
        if name not in self._wanted:
            self._reported.pop(name, None)

    async def _carry(self) -> None:
        try:
            await self._channel.run(self._handle)
        except LinkLost as lost:
            log.info("a link ended: %s", lost, extra={"job": self.job.id})

    def _handle(self, frame: frames.ToGateway) -> None:
        if isinstance(frame, frames.Status):
            self._reported[name := frame.replica or self.job.id] = frame
            self._publish(name)
            self._to_store.set()
        elif not isinstance(frame, frames.Heartbeat):
            self._upstream.handle(frame)
        elif frame.job:
            self._job_status = frame.job
            self._to_store.set()

    def _publish(self, name: str) -> None:
        if name in self.replicas:
            status = self._reported.get(name) or frames.Status(State.QUEUED if self.job.pooled else State.LOADING)
            if self._wanted[name].state is State.DRAINING and not status.state.ended:
                status = replace(status, state=State.DRAINING)
            self._sets[name].update(self.replicas[name], status)

    async def _order(self) -> NoReturn:
        assignments: dict[str, Assignment | None] = {}
        while True:
            await self._to_order.wait()
            self._to_order.clear()
            revision, wanted = self.job.revision, list(self._wanted.values())
            if not self.job.pooled:
                if any(record.state is State.DRAINING for record in wanted):
                    self._channel.put(frames.Drain())
                continue
            try:
                assignments = {r.id: assignments.get(r.id) or await self._records.assignment(r) for r in wanted}
            except DatabaseUnavailable:
                await asyncio.sleep(1)
                self._to_order.set()
                continue
            orders = [frames.Order(r.id, assignments[r.id], _wanted_state(r), r.gpu_ids) for r in wanted]
            self._channel.put(frames.Orders(revision, orders))

    async def _store(self) -> NoReturn:
        """Routing follows the node's reports at once; the records catch up when the database lets them."""
        while True:
            await self._to_store.wait()
            self._to_store.clear()
            try:
                if job_status := self._job_status:
                    await self._records.store_job_status(self.job.id, job_status)
                    self._job_status = None if self._job_status is job_status else self._job_status
                await self._store_reports()
            except DatabaseUnavailable:
                await asyncio.sleep(1)
                self._to_store.set()

    async def _store_reports(self, *, only_ends: bool = False) -> None:
        self._stored = {name: state for name, state in self._stored.items() if name in self._wanted}
        for name in list(self._wanted):
            status = self._reported.get(name)
            is_news = status and status.state is not self._stored.get(name, State.QUEUED)
            if status and is_news and (status.state.ended or not only_ends):
                await self._records.store_status(name, status)
                self._stored[name] = status.state
                if status.state.ended:
                    await self._records.tell_node(self.job.id)


def _wanted_state(record: ReplicaRecord) -> State:
    if record.state is State.DRAINING:
        return State.DRAINING
    return State.ASLEEP if record.wanted_asleep else State.READY


def why_disowned(job: JobRecord) -> str:
    return f"its {'job' if job.pooled else 'replica'} has {job.state}"
