"""The fleet's one writer. It joins the stored replicas, this process's links and its peers' reports into one view."""

import time
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import aclosing, asynccontextmanager
from dataclasses import replace
from typing import Any

from hotpool_core.errors import ApiError
from hotpool_core.link import frames
from hotpool_core.link.channel import Channel
from hotpool_core.replicas import State
from hotpool_core.settings import Settings
from hotpool_core.tasks import Chores
from hotpool_gateway.control.blueprints import Blueprints
from hotpool_gateway.control.decisions import DecisionLog
from hotpool_gateway.control.gpu_hours import GpuHours
from hotpool_gateway.control.load import LoadLog
from hotpool_gateway.control.overrides import OverrideStore
from hotpool_gateway.control.peers import Peers, Report
from hotpool_gateway.control.replicas import ReplicaRecords
from hotpool_gateway.links.node_link import NodeLink
from hotpool_gateway.links.node_links import NodeLinks
from hotpool_gateway.links.servers import Servers
from hotpool_gateway.routing.fleet import FleetView
from hotpool_gateway.routing.replica_set import ReplicaSet
from hotpool_gateway.storage.database import Database
from hotpool_gateway.storage.vault import Vault
from hotpool_scheduler.fleet import Backlog, Contact, Demand, Snapshot, with_maintenance
from hotpool_scheduler.replica_record import ReplicaRecord

_RELINK_DEADLINE = 15
_TIMINGS_FROM = 30 * 86400


class Controller:
    """What is written to its tables, by any process, shows in the view after the next `refresh`."""

    def __init__(self, settings: Settings, database: Database, vault: Vault, peers: Peers) -> None:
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
        self._ready_before_start: list[str] = []
        self.configure(settings)

    def view(self) -> FleetView:
        return self._view

    def configure(self, settings: Settings) -> None:
        self._configured = settings
        self._publish_overrides()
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
            for record in await self.replicas.recent(ended_since=started_at - _TIMINGS_FROM):
                self._view.snapshot.timings.observe(record)
            last_ready = {record.model: record for record in await self.replicas.last_ready()}
            self._view = replace(self._view, last_ready=last_ready)
            await self.load.restore()
            await self._gpu_hours.charge()
            await self._peers.read()
            stored = (await self.refresh(ended_since=started_at)).replicas
            self._ready_before_start = [record.id for record in stored if record.state is State.READY]
            yield

    def chores(self) -> Chores:
        prunings = (self.replicas.prune, self.decisions.prune, self.load.prune)
        return [(5, self._gpu_hours.charge), *((60, prune) for prune in prunings)]

    @property
    def settled(self) -> bool:
        """Whether this process has found the replicas that were ready before it started, or has waited long enough."""
        if time.time() - self._view.started_at > _RELINK_DEADLINE:
            return True
        replicas = [*self.servers.models, *map(self.links.replica, self._ready_before_start)]
        return all(replica and replica.status.state is not State.LOADING for replica in replicas)

    # From the database.

    async def refresh(self, *, ended_since: float) -> Snapshot:
        stored = await self.replicas.recent(ended_since=ended_since)
        versions = await self.blueprints.judge(stored)
        await self.reread_overrides()
        last_ready = dict(self._view.last_ready)
        for record in stored:
            self._view.snapshot.timings.observe(record)
            if record.ready_at and record.ready_at > (last_ready.setdefault(record.model, record).ready_at or 0):
                last_ready[record.model] = record
        self.load.sample(demand := self._peers.with_others(self._own_demand()))
        self._view = replace(self._view, last_ready=last_ready)
        return self._publish(
            replicas=stored,
            demand=demand,
            unlinked_since=self.links.follow(stored),
            versions=versions,
            gpu_hours=self._gpu_hours.this_month,
        )

    async def reread_overrides(self) -> None:
        self._publish_overrides(**(await self.overrides.read())._asdict())

    async def advance(self, replica: str, state: State, message: str = "") -> None:
        """Drain or end a replica."""
        await self.replicas.advance(replica, state, message)
        self.links.tell(replica, state)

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
        linked_to_them = {replica for report in self._peers.others.values() for replica in report.links}
        self.links.note_peers(self._peers.serving, linked_to_them)
        if not self._leads and (leader := self._peers.leader):
            self.note_holds(leader.holds)
            self.note_contacts(leader.contacts)

    # From nodes, as their `LinkHost`.

    async def admit_node(self, credential: str, token: str) -> ReplicaRecord | None:
        return await self.replicas.admit(credential, token)

    async def note_joined(self, replica: str) -> None:
        await self.replicas.note_joined(replica)

    async def serve_link(
        self, record: ReplicaRecord, channel: Channel[frames.ToGateway], heartbeat: float
    ) -> str | None:
        async def store(status: frames.Status) -> None:
            await self.replicas.advance(record.id, status.state, status.message, status)

        blueprint = await self.blueprints.of(record)
        if record.state.ended:
            return f"its replica has {record.state}"
        if record.is_probe:
            return "it was only a check, which passed"
        if not (replica_set := self.replica_sets.get(record.model)):
            # A peer that leads may have newer settings.
            return "its model is no longer in the settings" if self._leads or not self._peers.others else None
        assignment = self._view.settings.assignment(record.id, record.model, record.cluster, blueprint)
        link = NodeLink(channel, assignment, replica_set, store, managed=record.managed)
        return await self.links.serve(link, heartbeat)

    def _publish(self, **changes: Any) -> Snapshot:
        self._view = replace(self._view, snapshot=replace(self._view.snapshot, **changes))
        return self._view.snapshot

    def _publish_overrides(self, **changes: Any) -> None:
        maintenance = self._publish(**changes).maintenance
        self._view = replace(self._view, settings=with_maintenance(self._configured, maintenance))

    def _own_demand(self) -> dict[str, Demand]:
        return {name: each.demand.measure(each.replicas) for name, each in self.replica_sets.items()}
