"""All replicas: the stored records joined with what this process can reach. It is the scheduler's `Fleet`."""

import hmac
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import AsyncExitStack, aclosing, asynccontextmanager, contextmanager
from dataclasses import replace

from hotpool_core.link import frames
from hotpool_core.link.channel import Channel
from hotpool_core.replicas import State
from hotpool_core.secrets import digest
from hotpool_core.settings import Cluster, Settings
from hotpool_core.tasks import in_background
from hotpool_gateway.database import DatabaseUnavailable
from hotpool_gateway.shared_state import SqlSharedState
from hotpool_gateway.upstreams.direct import DirectUpstream
from hotpool_gateway.upstreams.node_link import NodeLink
from hotpool_gateway.upstreams.pool import Pool, Replica
from hotpool_gateway.upstreams.records import ReplicaRecords
from hotpool_scheduler.fleet import (
    ClusterState,
    Contact,
    FleetUnavailable,
    ReplicaRecord,
    Snapshot,
    cluster_state,
)
from hotpool_scheduler.launcher import Job

_RELINK_DEADLINE = 15
_DRAINING = "draining cluster "


class GatewayFleet:
    def __init__(self, settings: Settings, records: ReplicaRecords, shared: SqlSharedState, token_key: bytes) -> None:
        self._shared = shared
        self._token_key = token_key
        self.records = records
        self.pools = {
            name: Pool(
                name,
                max_waiting=settings.max_waiting,
                expects_nodes=model.replicas.max != 0 and (bool(settings.placements(name)) or not model.urls),
            )
            for name, model in settings.models.items()
        }
        self.direct: dict[Replica, str] = {}  # with its model
        self.last_ready: dict[str, ReplicaRecord] = {}  # by model
        self._latest = Snapshot([])
        self._contacts: dict[str, Contact] = {}
        self.started_at = time.time()
        self._settings = settings
        self._links: dict[str, NodeLink] = {}
        self._unlinked_since: dict[str, float] = {}
        self._ready_before_start: list[str] = []

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        stored = await self.records.recent(ended_since=self.started_at)
        self._ready_before_start = [record.id for record in stored if record.state is State.READY]
        self.last_ready = {record.model: record for record in await self.records.last_ready()}
        async with AsyncExitStack() as stack:
            for name, model in self._settings.models.items():
                for index, server in enumerate(model.urls):
                    upstream = await stack.enter_async_context(
                        aclosing(DirectUpstream(server, name, stuck_after=model.stuck_after))
                    )
                    replica = Replica("d-" + digest(f"{name} {index} {server.url}")[:12], server.cluster, upstream)
                    self.direct[replica] = name
                    self.pools[name].add(replica)
                    await stack.enter_async_context(
                        in_background(upstream.watch(self.pools[name], replica, model.replicas.concurrency))
                    )
            yield

    @property
    def settled(self) -> bool:
        """Whether this process has found the replicas that were ready before it started, or has waited long enough."""
        if time.time() - self.started_at > _RELINK_DEADLINE:
            return True
        replicas = [*self.direct, *map(self.linked, self._ready_before_start)]
        return all(replica and replica.status.state is not State.LOADING for replica in replicas)

    @property
    def live(self) -> list[ReplicaRecord]:
        """As of the scheduler's last snapshot, like the two below, so they need no SQL."""
        return [record for record in self._latest.replicas if not record.state.ended]

    def starting(self, model: str) -> list[ReplicaRecord]:
        own = (record for record in self.live if record.model == model)
        return [r for r in own if r.state is State.LOADING or (r.state is State.QUEUED and r.managed)]

    def cluster(self, name: str) -> tuple[ClusterState, Contact]:
        return cluster_state(self._settings, self._latest, name, time.time()), self._contacts.get(name, Contact())

    def is_local(self, cluster: str) -> bool:
        return self._settings.clusters.get(cluster, Cluster()).scheduler == "local"

    def is_relayed(self, cluster: str) -> bool:
        return self._settings.clusters.get(cluster, Cluster()).transport == "relay"

    async def set_draining(self, cluster: str, *, draining: bool) -> None:
        await (
            self._shared.remember(_DRAINING + cluster, "yes") if draining else self._shared.forget(_DRAINING + cluster)
        )
        self._latest = replace(self._latest, draining=frozenset(await self._shared.keys_under(_DRAINING)))

    def linked(self, replica: str) -> Replica | None:
        link = self._links.get(replica)
        return link.replica if link else None

    async def serve_link(
        self, record: ReplicaRecord, channel: Channel[frames.ToGateway], heartbeat: float | None = None
    ) -> str | None:
        """Returns when the link ends: with the reason, if the node is to be disowned."""
        if record.state.ended:
            return f"its replica has {record.state}"
        if record.model not in self.pools:
            return "it was only a check, which passed" if record.is_probe else "its model is no longer in the settings"
        assignment = self._settings.assignment(record.id, record.model, record.cluster)
        link = NodeLink(channel, assignment, self.pools[record.model], self.records)
        if earlier := self._links.get(record.id):  # the node noticed its loss before we did
            earlier.close()
        self._links[record.id] = link
        self._unlinked_since.pop(record.id, None)
        link.welcome(heartbeat or self._settings.link.heartbeat)
        try:
            return await link.run()
        finally:
            if self._links.get(record.id) is link:
                del self._links[record.id]

    async def snapshot(self, *, ended_since: float) -> Snapshot:
        with _as_fleet_error():
            stored = await self.records.recent(ended_since=ended_since)
            draining = frozenset(await self._shared.keys_under(_DRAINING))
        for record in stored:
            self._tell_node(record.id, record.state)
            if record.ready_at and record.ready_at > (self.last_ready.setdefault(record.model, record).ready_at or 0):
                self.last_ready[record.model] = record
        unlinked = (r.id for r in stored if r.joined_at and not r.state.ended and r.id not in self._links)
        self._unlinked_since = {replica: self._unlinked_since.get(replica, time.time()) for replica in unlinked}
        demand = {name: pool.demand() for name, pool in self.pools.items()}
        self._latest = Snapshot(stored, demand, dict(self._unlinked_since), self._contacts, draining)
        return self._latest

    async def add(self, model: str, cluster: str) -> str:
        with _as_fleet_error():
            return await self.records.add(model, cluster)

    async def invite(self, replica: str) -> str:
        # Derived, not drawn, so that a submit can be repeated after a crash although only a digest is stored.
        token = "hpj_" + hmac.digest(self._token_key, replica.encode(), "sha256").hex()
        with _as_fleet_error():
            return await self.records.invite(replica, token)

    async def note_job(self, job: Job) -> None:
        with _as_fleet_error():
            await self.records.note_job(job)

    def note_contact(self, cluster: str, contact: Contact) -> None:
        self._contacts[cluster] = contact

    async def explain_failure(self, replica: str, verdict: str) -> None:
        with _as_fleet_error():
            await self.records.explain_failure(replica, verdict)

    async def drain(self, replica: str) -> None:
        with _as_fleet_error():
            await self.records.advance(replica, State.DRAINING)
        self._tell_node(replica, State.DRAINING)

    async def end(self, replica: str, state: State, message: str) -> None:
        with _as_fleet_error():
            await self.records.advance(replica, state, message)
        self._tell_node(replica, state)

    def _tell_node(self, replica: str, stored: State) -> None:
        """The record rules. Each snapshot repeats this, for a node that had no link when its record changed."""
        if link := self._links.get(replica):
            if stored.ended:
                link.close(disown=f"its replica has {stored}")
            elif stored is State.DRAINING and link.replica.status.state is not State.DRAINING:
                link.drain()


@contextmanager
def _as_fleet_error() -> Iterator[None]:
    try:
        yield
    except DatabaseUnavailable as error:
        raise FleetUnavailable(str(error)) from error
