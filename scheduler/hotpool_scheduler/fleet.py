"""The replicas as the scheduler sees them, and what it may do to them. The gateway implements this."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Protocol

from hotpool_core.replicas import State
from hotpool_core.settings import Settings
from hotpool_scheduler.launcher import Job

PROBE = ""  # the model of a job that `hotpool check` runs, only to see it dial


class FleetUnavailable(Exception):
    """The stored records cannot be reached just now."""


@dataclass(frozen=True, kw_only=True)
class ReplicaRecord:
    """Times are seconds since the epoch."""

    id: str
    model: str
    cluster: str
    state: State
    created_at: float
    managed: bool = True  # false for a node that an operator starts
    message: str = ""
    job_id: str | None = None
    submitted_at: float | None = None
    started_at: float | None = None
    joined_at: float | None = None
    ready_at: float | None = None
    ended_at: float | None = None
    job_reason: str = ""
    expected_start: float | None = None
    ends_at: float | None = None  # its job's walltime
    context_length: int | None = None

    @property
    def is_probe(self) -> bool:
        return self.model == PROBE


@dataclass(frozen=True)
class Demand:
    running: int = 0
    waiting: int = 0
    last_request_at: float | None = None
    # For each set of clusters to which requests were confined, when the last one was; None while one waits.
    confined: Mapping[frozenset[str], float | None] = field(default_factory=dict)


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


@dataclass(frozen=True)
class Snapshot:
    replicas: Sequence[ReplicaRecord]  # oldest first: the live ones, and those that ended lately
    demand: Mapping[str, Demand] = field(default_factory=dict)  # by model
    unlinked_since: Mapping[str, float] = field(default_factory=dict)  # by replica, if it joined and has no link
    contacts: Mapping[str, Contact] = field(default_factory=dict)  # by cluster
    draining: frozenset[str] = frozenset()  # clusters


def cluster_state(settings: Settings, snapshot: Snapshot, name: str, now: float) -> ClusterState:
    if name in settings.clusters and settings.clusters[name].maintenance_at(now):
        return ClusterState.MAINTENANCE
    if name in snapshot.draining:
        return ClusterState.DRAINING
    return ClusterState.UNREACHABLE if snapshot.contacts.get(name, Contact()).problem else ClusterState.UP


class Fleet(Protocol):
    """Every method may raise `FleetUnavailable`."""

    async def snapshot(self, *, ended_since: float) -> Snapshot: ...

    async def add(self, model: str, cluster: str) -> str:
        """Store a new queued replica, and return its id. A replica is stored before its job exists."""

    async def invite(self, replica: str) -> str:
        """Record that the replica's job is about to be submitted, and return its join token: always the same."""

    async def note_job(self, job: Job) -> None: ...

    def note_contact(self, cluster: str, contact: Contact) -> None: ...

    async def explain_failure(self, replica: str, verdict: str) -> None:
        """Add the workload manager's words to the replica's message, if it has failed."""

    async def drain(self, replica: str) -> None:
        """Send it no more requests, and have it exit when those that run are done."""

    async def end(self, replica: str, state: State, message: str) -> None:
        """Record the end, unless one is recorded already, and disown the node."""
