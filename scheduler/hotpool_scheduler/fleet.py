"""The replicas as the scheduler sees them, and what it may do to them. The gateway implements this."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from hotpool_core.replicas import State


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


@dataclass(frozen=True)
class Demand:
    running: int = 0
    waiting: int = 0
    last_request_at: float | None = None


@dataclass(frozen=True)
class Snapshot:
    replicas: Sequence[ReplicaRecord]  # oldest first: the live ones, and those that ended lately
    demand: Mapping[str, Demand] = field(default_factory=dict)  # by model
    unlinked_since: Mapping[str, float] = field(default_factory=dict)  # by replica, if it joined and has no link


class Fleet(Protocol):
    """Every method may raise `FleetUnavailable`."""

    async def snapshot(self, *, ended_since: float) -> Snapshot: ...

    async def add(self, model: str, cluster: str) -> str:
        """Store a new queued replica, and return its id. A replica is stored before its job exists."""

    async def invite(self, replica: str) -> str:
        """Record that the replica's job is about to be submitted, and return the job's join token."""

    async def note_job(self, replica: str, job_id: str, *, running: bool) -> None: ...

    async def drain(self, replica: str) -> None:
        """Send it no more requests, and have it exit when those that run are done."""

    async def end(self, replica: str, state: State, message: str) -> None:
        """Record the end, unless one is recorded already, and disown the node."""
