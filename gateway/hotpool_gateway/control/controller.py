"""The fleet's one writer. It joins the records, this process's links and its peers' reports into one view."""

import time
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import aclosing, asynccontextmanager
from dataclasses import replace
from typing import Any

from hotpool_core.errors import ApiError
from hotpool_core.link import frames
from hotpool_core.link.channel import Channel
from hotpool_core.replicas import Assignment, State
from hotpool_core.settings import Settings
from hotpool_core.tasks import Chores
from hotpool_gateway.control.blueprints import Blueprints
from hotpool_gateway.control.decisions import DecisionLog
from hotpool_gateway.control.gpu_hours import GpuHours
from hotpool_gateway.control.jobs import JobRecords
from hotpool_gateway.control.load import LoadLog
from hotpool_gateway.control.overrides import OverrideStore
from hotpool_gateway.control.peers import Peers, Report
from hotpool_gateway.control.replicas import ReplicaRecords
from hotpool_gateway.links.node_link import NodeLink, why_disowned
from hotpool_gateway.links.node_links import NodeLinks
from hotpool_gateway.links.servers import Servers
from hotpool_gateway.routing.fleet import FleetView
from hotpool_gateway.routing.replica_set import ReplicaSet
from hotpool_gateway.storage.database import Database
from hotpool_gateway.storage.vault import Vault
from hotpool_scheduler.fleet import Backlog, Contact, Demand, Snapshot, as_steered
from hotpool_scheduler.records import JobRecord, ReplicaRecord

_RELINK_DEADLINE = 15
_TIMINGS_FROM, _TIMED_JOBS = 30 * 86400, 10_000


class Controller:
    """What is written to its tables, by any process, shows in the view after the next `refresh`."""

    def __init__(self, settings: Settings, database: Database, vault: Vault, peers: Peers) -> None:
        self.jobs = JobRecords(database)
        self.replicas = ReplicaRecords(database)
        self.blueprints = Blueprints(database, vault)
        self.overrides = OverrideStore(database)
        self.decisions = DecisionLog(database)
        self.load = LoadLog(database)
        self.replica_sets: dict[str, ReplicaSet] = {}
        self.links = NodeLinks(peers.id)
        self.servers = Servers()
        self._gpu_hours = GpuHours(database)
        self._peers = peers
        self._leads = False
        self._view = FleetView(settings, Snapshot([], history=self.load.histories), time.time())
        self._ready_before_start: list[ReplicaRecord] = []
        self.configure(settings)

    def view(self) -> FleetView:
        return self._view

    def configure(self, settings: Settings) -> None:
        self._configured = settings
        self._publish_overrides()
        for replica_set in self.replica_sets.values():
            replica_set.announce()
        for name in self.replica_sets.keys() - settings.models.keys():
            gone = ApiError(404, f"{name} is no longer served.", code="model_not_found")
            self.replica_sets.pop(name).turn_away(gone)
        for name in settings.models:
            replica_set = self.replica_sets.setdefault(name, ReplicaSet(name, max_waiting=settings.max_waiting))
            replica_set.max_waiting = settings.max_waiting
        self.servers.configure(settings, self.replica_sets)

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        async with aclosing(self.servers):
            started_at = self._view.started_at
            self._view.snapshot.timings.observe_all(
                *await self.jobs.with_replicas(ended_since=started_at - _TIMINGS_FROM, most_ended=_TIMED_JOBS)
            )
            self._publish(last_ready={record.model: record for record in await self.replicas.last_ready()})
            await self.load.restore()
            await self._gpu_hours.charge()
            await self._peers.read()
            stored = (await self.refresh(ended_since=started_at)).replicas
            self._ready_before_start = [record for record in stored if record.state is State.READY]
            yield

    def chores(self) -> Chores:
        prunings = (self.jobs.prune, self.decisions.prune, self.load.prune)
        return [(5, self._gpu_hours.charge), *((60, prune) for prune in prunings)]

    @property
    def settled(self) -> bool:
        """Whether this process has found the replicas that were ready before it started, or has waited long enough."""
        if time.time() - self._view.started_at > _RELINK_DEADLINE:
            return True
        replicas = [*self.servers.models, *map(self.links.replica, self._ready_before_start)]
        return all(replica and replica.status.state not in (State.QUEUED, State.LOADING) for replica in replicas)

    # From the database.

    async def refresh(self, *, ended_since: float) -> Snapshot:
        jobs, replicas = await self.jobs.with_replicas(ended_since=ended_since)
        versions = await self.blueprints.judge(replicas)
        await self.reread_overrides()
        self._view.snapshot.timings.observe_all(jobs, replicas)
        last_ready = dict(self._view.snapshot.last_ready)
        for record in replicas:
            if record.ready_at and record.ready_at >= (last_ready.setdefault(record.model, record).ready_at or 0):
                last_ready[record.model] = record
        self.load.sample(demand := self._peers.with_others(self._own_demand()))
        self.links.tell(jobs, replicas)
        return self._publish(
            jobs=jobs,
            replicas=replicas,
            last_ready=last_ready,
            demand=demand,
            unlinked_since=self.links.unlinked_since(jobs),
            versions=versions,
            gpu_hours=self._gpu_hours.this_month,
        )

    async def reread_overrides(self) -> None:
        self._publish_overrides(**(await self.overrides.read())._asdict())

    async def tell_node(self, job: str) -> None:
        """Of a change to its job or its replicas, ahead of the next `refresh`."""
        self.links.tell(*await self.jobs.with_replicas(ended_since=time.time() - 60, id=job))

    async def stop(self, replica: ReplicaRecord, reason: str) -> None:
        """It drains first, if it may have requests. It may have become ready since its record was read."""
        linked = self.links.replica(replica)
        serving = replica.state is State.READY or (linked and (linked.ready or linked.running))
        if serving and replica.state is not State.DRAINING:
            await self.replicas.advance(replica.id, State.DRAINING, reason=reason)
        else:
            await self.replicas.advance(replica.id, State.STOPPED, reason)
        await self.tell_node(replica.job.id)

    # From the leader's work, in this process or a peer.

    def note_holds(self, holds: Mapping[str, list[str]]) -> None:
        self._view = replace(self._view, holds=holds)

    def note_contacts(self, contacts: Mapping[str, Contact]) -> None:
        self._publish(contacts={**self._view.snapshot.contacts, **contacts})

    def note_backlogs(self, backlogs: Mapping[str, Sequence[Backlog]]) -> None:
        self._publish(backlogs=backlogs)

    async def exchange_reports(self, own: Report) -> None:
        """Adds the fleet's part to this process's report."""
        self._leads, own.links = bool(own.epoch), list(self.links)
        own.holds = dict(self._view.holds) if self._leads else {}
        own.contacts = dict(self._view.snapshot.contacts) if self._leads else {}
        await self._peers.exchange(own, self._own_demand())
        linked_to_them = {job for report in self._peers.others.values() for job in report.links}
        self.links.note_peers(self._peers.serving, linked_to_them)
        if not self._leads and (leader := self._peers.leader):
            self.note_holds(leader.holds)
            self.note_contacts(leader.contacts)

    # From nodes, as their `LinkHost`.

    async def admit_node(self, credential: str, token: str) -> JobRecord | None:
        return await self.jobs.admit(credential, token)

    async def note_joined(self, job: str) -> None:
        await self.jobs.note_joined(job)

    async def serve_link(self, job: JobRecord, channel: Channel[frames.ToGateway], heartbeat: float) -> str | None:
        [job], replicas = await self.jobs.with_replicas(ended_since=0 if job.ended_at else time.time() - 60, id=job.id)
        assignment = None
        if job.ended_at:
            return why_disowned(job)
        if not job.pooled and replicas and not (assignment := await self.assignment(replicas[0])):
            # A peer that leads may have newer settings.
            return "its model is no longer in the settings" if self._leads or not self._peers.others else None
        return await self.links.serve(NodeLink(channel, job, replicas, self), assignment, heartbeat)

    async def assignment(self, replica: ReplicaRecord) -> Assignment | None:
        blueprint, settings = await self.blueprints.of(replica), self._view.settings
        known = replica.model in settings.models
        return (
            settings.assignment(replica.id, replica.model, replica.cluster, blueprint, replica.placement)
            if known
            else None
        )

    async def store_status(self, replica: str, status: frames.Status) -> None:
        reason = status.cause or status.message or "its node was told to drain"
        await self.replicas.advance(replica, status.state, status.message, status, reason=reason)

    async def store_job_status(self, job: str, status: frames.JobStatus) -> None:
        await self.jobs.note_status(job, status)
        [record], replicas = await self.jobs.with_replicas(ended_since=0, id=job)
        if not record.pooled and not replicas:  # it was only to say how it found its node
            await self.jobs.end(job, "it was a check", failed=False)
        await self.tell_node(job)

    def _publish(self, **changes: Any) -> Snapshot:
        self._view = replace(self._view, snapshot=replace(self._view.snapshot, **changes))
        return self._view.snapshot

    def _publish_overrides(self, **changes: Any) -> None:
        snapshot = self._publish(**changes)
        self._view = replace(self._view, settings=as_steered(self._configured, snapshot))

    def _own_demand(self) -> dict[str, Demand]:
        return {name: each.demand.measure(each.replicas) for name, each in self.replica_sets.items()}
