"""The jobs and replicas as the scheduler sees them, and what it may do to them. The gateway implements this."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property
from typing import Any, Protocol

import msgspec

from hotpool_core.replicas import Blueprint
from hotpool_core.settings import Replicas, Settings
from hotpool_core.settings.clusters import Cluster, Window
from hotpool_scheduler.bad_nodes import BadNode
from hotpool_scheduler.decisions import Decision
from hotpool_scheduler.launcher import Job
from hotpool_scheduler.load_history import LoadHistory
from hotpool_scheduler.records import JobRecord, ReplicaRecord
from hotpool_scheduler.timings import Timings

MISS_COUNTS_FOR = 600  # how long a start is tried for a request that found its model cold and left
LIMIT_KEPT = 3600  # after which what a site has not allowed is tried again


class Demand(msgspec.Struct, frozen=True):
    """One model's interactive requests, over all gateway processes."""

    running: int = 0
    waiting: int = 0
    last_request_at: float | None = None
    # For each set of clusters to which requests were confined, when the last one was; None while one waits.
    confined: Mapping[frozenset[str], float | None] = {}
    confined_load: Mapping[frozenset[str], int] = {}  # their running and waiting requests
    missed_at: float | None = None  # when someone last found it cold, unless it has been hot since
    outside_replicas: int = 0  # ready servers and nodes that Hotpool did not start

    @property
    def load(self) -> int:
        return self.running + self.waiting


@dataclass(frozen=True)
class Backlog:
    """What is left of one batch for one model."""

    lines: int
    seconds_each: float  # at an engine; 0 until one has run
    created_at: float
    expires_at: float
    confined_to: frozenset[str] = frozenset()  # none, if its owner may use every cluster


@dataclass(frozen=True)
class Versions:
    """What has become of a model's blueprints."""

    last_good: Mapping[str, tuple[str, int]] = field(default_factory=dict)  # by cluster: the version, and its GPUs
    failed: frozenset[str] = frozenset()  # those of which a replica failed, and none ever answered
    placements: Mapping[str, int] = field(default_factory=dict)  # by cluster, that of the last good one


class ClusterState(StrEnum):
    UP = "up"
    UNREACHABLE = "unreachable"
    DRAINING = "draining"
    MAINTENANCE = "maintenance"


@dataclass(frozen=True)
class Contact:
    """What came of the last try to reach a cluster."""

    problem: str | None = None
    lost_at: float | None = None  # since when there has been a problem
    free_nodes: int | None = None
    running_limit: int | None = None  # how many of our jobs it has lately let run at once
    bad_nodes: tuple[BadNode, ...] = ()


@dataclass(frozen=True)
class Snapshot:
    replicas: Sequence[ReplicaRecord]  # oldest first: the live ones, and those that ended lately
    demand: Mapping[str, Demand] = field(default_factory=dict)  # by model
    jobs: Sequence[JobRecord] = ()  # likewise oldest first, with those that ended lately
    last_ready: Mapping[str, ReplicaRecord] = field(default_factory=dict)  # by model, however long ago
    unlinked_since: Mapping[str, float] = field(default_factory=dict)  # by job, if it joined and has no link
    contacts: Mapping[str, Contact] = field(default_factory=dict)  # by cluster
    draining: frozenset[str] = frozenset()  # clusters
    overrides: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)  # by model: values for its `Replicas`
    history: Mapping[str, LoadHistory] = field(default_factory=dict)  # by model
    backlogs: Mapping[str, Sequence[Backlog]] = field(default_factory=dict)  # by model
    versions: Mapping[str, Versions] = field(default_factory=dict)  # by model
    gpu_hours: Mapping[tuple[str, str], float] = field(default_factory=dict)  # this month's, by model and cluster
    timings: Timings = field(default_factory=Timings)
    maintenance: Mapping[str, Sequence[Window]] = field(default_factory=dict)  # by cluster, as admins have declared
    sizes: Mapping[str, Mapping[str, int]] = field(default_factory=dict)  # by cluster, as `resized` takes them

    @cached_property
    def by_model(self) -> dict[str, list[ReplicaRecord]]:
        found: dict[str, list[ReplicaRecord]] = {}
        for replica in self.replicas:
            found.setdefault(replica.model, []).append(replica)
        return found


def as_steered(settings: Settings, snapshot: Snapshot) -> Settings:
    """The settings as if their file had the admins' windows and clusters' sizes too."""
    if not (snapshot.maintenance or snapshot.sizes):
        return settings
    clusters = {
        name: resized(cluster, snapshot.sizes.get(name, {})).model_copy(
            update={"maintenance": [*cluster.maintenance, *snapshot.maintenance.get(name, ())]}
        )
        for name, cluster in settings.clusters.items()
    }
    return settings.model_copy(update={"clusters": clusters})


def size_of(cluster: Cluster) -> dict[str, int | None]:
    pool = {f"pool_{name}": getattr(cluster.pool, name) for name in ("min_jobs", "max_jobs")} if cluster.pool else {}
    return {"max_jobs": cluster.max_jobs, "max_gpus": cluster.max_gpus} | pool


def resized(cluster: Cluster, size: Mapping[str, int | None]) -> Cluster:
    of_the_pool = {name.removeprefix("pool_"): value for name, value in size.items() if name.startswith("pool_")}
    own = {name: value for name, value in size.items() if not name.startswith("pool_")}
    return cluster.model_copy(update=own | {"pool": cluster.pool and cluster.pool.model_copy(update=of_the_pool)})


def limits_of(settings: Settings, snapshot: Snapshot, model: str, now: float) -> Replicas:
    own, overrides = settings.models[model], snapshot.overrides.get(model)
    if own.retires and now >= own.retires_at:
        return own.replicas.model_copy(update={"min": 0, "max": 0, "reservations": []})
    return own.replicas.model_copy(update=overrides) if overrides else own.replicas


def cluster_state(settings: Settings, snapshot: Snapshot, name: str, now: float) -> ClusterState:
    if name in settings.clusters and settings.clusters[name].maintenance_at(now):
        return ClusterState.MAINTENANCE
    if name in snapshot.draining:
        return ClusterState.DRAINING
    return ClusterState.UNREACHABLE if snapshot.contacts.get(name, Contact()).problem else ClusterState.UP


class Fleet(Protocol):
    """Every method may raise `Outage`, when the stored records cannot be reached."""

    async def snapshot(self, *, ended_since: float) -> Snapshot: ...

    async def carry_out(self, decisions: Sequence[Decision]) -> None:
        """Store a step's decisions. A job is stored before it is submitted."""

    async def live_on(self, cluster: str) -> list[JobRecord]:
        """The jobs that Hotpool starts there, and that have not ended."""

    def has_link(self, job: str) -> bool: ...

    async def only_replica(self, job: JobRecord) -> tuple[ReplicaRecord, Blueprint | None]:
        """Outside a pool: its replica and that one's blueprint. None stands for today's settings."""

    async def invite(self, job: str) -> str:
        """Record that the job is about to be submitted, and return its join token: always the same."""

    async def note_job(self, job: Job) -> None: ...

    def note_contact(self, cluster: str, contact: Contact) -> None: ...

    async def explain_failure(self, job: str, verdict: str) -> None:
        """Add the workload manager's words to the messages of what has failed with the job."""

    async def end(self, job: str, message: str, *, failed: bool = True) -> None:
        """Record the end of a job and its replicas, unless one is recorded already, and disown the node."""
