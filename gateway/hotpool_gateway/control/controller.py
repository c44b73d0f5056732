"""All replicas: the stored records joined with what this process can reach. Nothing that only reads awaits SQL."""

import time
from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager
from dataclasses import replace

from hotpool_core.errors import ApiError
from hotpool_core.link import frames
from hotpool_core.link.channel import Channel
from hotpool_core.replicas import State
from hotpool_core.settings import Replicas, Settings
from hotpool_gateway.control.records import Records
from hotpool_gateway.links.node_link import NodeLink
from hotpool_gateway.links.node_links import NodeLinks
from hotpool_gateway.links.servers import Servers
from hotpool_gateway.routing.replica_set import ReplicaSet
from hotpool_scheduler.fleet import (
    Backlog,
    ClusterState,
    Contact,
    Demand,
    Snapshot,
    cluster_state,
    limits_of,
    with_maintenance,
)
from hotpool_scheduler.outlook import Outlook, Wait
from hotpool_scheduler.replica_record import ReplicaRecord
from hotpool_scheduler.timings import Timings

_RELINK_DEADLINE = 15
_TIMINGS_FROM = 30 * 86400


class GatewayFleet:
    def __init__(self, settings: Settings, records: Records) -> None:
        self.records = records
        self.pools: dict[str, ReplicaSet] = {}
        self.links = NodeLinks()
        self.servers = Servers()
        self.contacts: dict[str, Contact] = {}
        self.holds: dict[str, list[str]] = {}  # by model, why the scheduler cannot do what it wants
        self.backlogs: dict[str, list[Backlog]] = {}  # by model
        self.last_ready: dict[str, ReplicaRecord] = {}  # by model
        self.started_at = time.time()
        self.has_the_last_word = True  # false beside a leader, whose settings may be newer
        self._timings = Timings()
        self.latest = Snapshot([], contacts=self.contacts, timings=self._timings)
        self._waits: dict[tuple[str, frozenset[str]], Wait | None] = {}
        self._ready_before_start: list[str] = []
        self.configure(settings)

    def configure(self, settings: Settings) -> None:
        self._configured = settings
        self.settings = with_maintenance(settings, self.latest.maintenance)
        for name in self.pools.keys() - settings.models.keys():
            self.pools.pop(name).turn_away(ApiError(404, f"{name} is no longer served.", code="model_not_found"))
        for name in settings.models:
            self.pools.setdefault(
                name, ReplicaSet(name, max_waiting=settings.max_waiting)
            ).max_waiting = settings.max_waiting
        self.servers.configure(settings, self.pools)

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        async with aclosing(self.servers):
            for record in await self.records.replicas.recent(ended_since=self.started_at - _TIMINGS_FROM):
                self._timings.observe(record)
            self.last_ready = {record.model: record for record in await self.records.replicas.last_ready()}
            await self.records.load.restore()
            await self.records.gpu_hours.charge()
            await self.exchange_demand()
            stored = (await self.refresh(ended_since=self.started_at)).replicas
            self._ready_before_start = [record.id for record in stored if record.state is State.READY]
            yield

    @property
    def settled(self) -> bool:
        """Whether this process has found the replicas that were ready before it started, or has waited long enough."""
        if time.time() - self.started_at > _RELINK_DEADLINE:
            return True
        replicas = [*self.servers.models, *map(self.links.replica, self._ready_before_start)]
        return all(replica and replica.status.state is not State.LOADING for replica in replicas)

    @property
    def live(self) -> list[ReplicaRecord]:
        return [record for record in self.latest.replicas if not record.state.ended]

    def starting(self, model: str) -> list[ReplicaRecord]:
        return [record for record in self.latest.replicas if record.model == model and record.on_its_way]

    def limits(self, model: str) -> Replicas:
        return limits_of(self.settings, self.latest, model)

    def expects_nodes(self, model: str) -> bool:
        if model not in self.settings.models or self.limits(model).max == 0:
            return False
        return bool(self.settings.placements(model)) or not self.settings.models[model].urls

    def expected_wait(self, model: str, clusters: frozenset[str]) -> Wait | None:
        """Until the model is ready on one of these clusters."""
        if (model, clusters) not in self._waits and model in self.settings.models:
            self._waits[model, clusters] = self.outlook().of_model(model, clusters)
        return self._waits.get((model, clusters))

    def outlook(self) -> Outlook:
        return Outlook(self.settings, self.latest, time.time())

    def cluster(self, name: str) -> tuple[ClusterState, Contact]:
        return cluster_state(self.settings, self.latest, name, time.time()), self.contacts.get(name, Contact())

    def is_relayed(self, cluster: str) -> bool:
        return cluster in self.settings.clusters and self.settings.clusters[cluster].transport == "relay"

    async def serve_link(
        self, record: ReplicaRecord, channel: Channel[frames.ToGateway], heartbeat: float | None = None
    ) -> str | None:
        """Returns when the link ends: with the reason, if the node is to be disowned."""
        blueprint = await self.records.blueprints.of(record)
        if record.state.ended:
            return f"its replica has {record.state}"
        if record.model not in self.pools:
            if record.is_probe:
                return "it was only a check, which passed"
            return "its model is no longer in the settings" if self.has_the_last_word else None
        assignment = self.settings.assignment(record.id, record.model, record.cluster, blueprint)
        link = NodeLink(channel, assignment, self.pools[record.model], self.records.replicas, managed=record.managed)
        link.welcome(heartbeat or self.settings.link.heartbeat, self.links.process, self.links.processes)
        return await self.links.serve(link)

    async def refresh(self, *, ended_since: float) -> Snapshot:
        stored = await self.records.replicas.recent(ended_since=ended_since)
        versions = await self.records.blueprints.judge(stored)
        await self.reread_controls()
        for record in stored:
            self._timings.observe(record)
            if record.ready_at and record.ready_at > (self.last_ready.setdefault(record.model, record).ready_at or 0):
                self.last_ready[record.model] = record
        demand = self.records.demand.with_others(self._own_demand())
        self.records.load.sample(demand)
        self._waits = {}
        self.latest = replace(
            self.latest,
            replicas=stored,
            demand=demand,
            unlinked_since=self.links.follow(stored),
            history=self.records.load.histories,
            backlogs=self.backlogs,
            versions=versions,
            gpu_hours=self.records.gpu_hours.this_month,
        )
        return self.latest

    async def reread_controls(self) -> None:
        wishes = await self.records.controls.read()
        self.latest = replace(self.latest, **wishes._asdict())
        self.settings = with_maintenance(self._configured, wishes.maintenance)

    async def exchange_demand(self) -> None:
        await self.records.demand.exchange(self._own_demand())

    async def advance(self, replica: str, state: State, message: str = "") -> None:
        """Drain or end a replica."""
        await self.records.replicas.advance(replica, state, message)
        self.links.tell(replica, state)

    def _own_demand(self) -> dict[str, Demand]:
        return {name: pool.interest.demand(pool.replicas) for name, pool in self.pools.items()}
