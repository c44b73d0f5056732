"""What is stored about a job, and about a replica in one. Times are seconds since the epoch."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum

from hotpool_core.replicas import Outlook, State

_DIALS_WITHIN = 30  # of its job's start, as a rule


class JobState(StrEnum):
    QUEUED = "queued"
    RUNNING = "running"
    DRAINING = "draining"
    STOPPED = "stopped"
    FAILED = "failed"


@dataclass(frozen=True, kw_only=True, slots=True)
class JobRecord:
    """Outside a pool, a job has one replica. The two have the same id, and end together."""

    id: str
    cluster: str
    created_at: float
    managed: bool = True  # false for a node that an operator starts
    pooled: bool = False
    gpus: int = 0  # that it asked for, on all its nodes
    allocated_gpus: int = 0  # that the workload manager gave it, if that is known
    memory: int = 0  # on its node, once that has dialled
    version: str = ""  # of its pool's settings
    replaces: str | None = None
    for_batches: bool = False  # nothing else needed it when it was started
    job_id: str | None = None  # the workload manager's
    job_reason: str = ""
    outlook: Outlook = Outlook.WILL_START  # the last, once it runs or has ended
    node: str = ""  # its first, or the one at fault
    node_fault: str = ""
    gpu_memory: int = 0  # of each GPU, as its node has seen it
    expected_start: float | None = None
    submitted_at: float | None = None
    started_at: float | None = None
    joined_at: float | None = None
    drains_at: float | None = None  # when its node will begin to drain, ahead of its walltime
    ends_at: float | None = None  # its walltime
    cut_short: bool = False  # the workload manager has brought that forward
    leaving: str = ""  # why an admin or its node wants it emptied
    ended_at: float | None = None
    failed: bool = False
    message: str = ""
    revision: int = 0  # it grows whenever what its node should have changes

    @property
    def state(self) -> JobState:
        if self.ended_at is not None:
            return JobState.FAILED if self.failed else JobState.STOPPED
        if self.running_since is None:
            return JobState.QUEUED
        return JobState.DRAINING if self.leaving else JobState.RUNNING

    @property
    def running_since(self) -> float | None:
        """A node may dial before a poll has seen its job start."""
        if self.started_at is None or self.joined_at is None:
            return self.joined_at if self.started_at is None else self.started_at
        return min(self.started_at, self.joined_at)

    def is_unheard(self, now: float) -> bool:
        """Whether it runs, and its node is late in reaching a gateway."""
        return self.joined_at is None and self.ended_at is None and now - (self.started_at or now) > _DIALS_WITHIN

    @property
    def stalled(self) -> bool:
        """Whether it waits, or waited to its end, for something other than its turn."""
        return self.outlook is not Outlook.WILL_START and self.running_since is None

    @property
    def needs_room(self) -> bool:
        return self.outlook is Outlook.NEEDS_ROOM and self.running_since is None

    @property
    def never_starts(self) -> bool:
        return self.outlook is Outlook.NEVER and self.running_since is None

    @property
    def held_gpus(self) -> int:
        """An exclusive node comes with all of its GPUs."""
        return max(self.gpus, self.allocated_gpus)

    def gpu_hours(self, now: float) -> float:
        if (since := self.running_since) is None:
            return 0
        return self.held_gpus * max(0, min(now, self.ended_at or now, self.ends_at or now) - since) / 3600


@dataclass(frozen=True, kw_only=True, slots=True)
class ReplicaRecord:
    id: str
    model: str
    job: JobRecord
    state: State  # as its node last reported, until it is told to drain or end
    created_at: float
    version: str = ""  # of its blueprint
    placement: int = 0  # its place in the model's list for its cluster
    gpus: float = 0
    gpu_ids: tuple[int, ...] = ()  # in a pool: their places in its job's list
    replaces: str | None = None  # the replica that stops when this one is ready
    races: str | None = None  # a queued replica; whichever of the two starts second is cancelled
    restart: bool = False  # an admin wants it replaced
    wanted_asleep: bool = False
    switched_at: float | None = None  # when it was last told to sleep or wake
    sleeps: bool = False  # whether it can
    weights_size: int | None = None
    loading_at: float | None = None
    ready_at: float | None = None  # for the first time
    awake_at: float | None = None  # for the last time
    ended_at: float | None = None
    message: str = ""
    context_length: int | None = None
    about: str = ""  # as JSON
    gpu_seconds: float = 0  # that it has been charged

    @property
    def cluster(self) -> str:
        return self.job.cluster

    @property
    def live(self) -> bool:
        """Whether it has neither ended nor begun to drain."""
        return self.ended_at is None and self.state is not State.DRAINING

    @property
    def active(self) -> bool:
        """Whether it serves, or is on its way to that."""
        return not self.wanted_asleep and self.live

    @property
    def holds_gpus(self) -> bool:
        return self.state in (State.LOADING, State.READY, State.DRAINING)

    @property
    def on_its_way(self) -> bool:
        """An operator's node may never come, until it has dialled."""
        return self.active and self.state is not State.READY and (self.job.managed or self.state is not State.QUEUED)

    @property
    def running_since(self) -> float | None:
        """When it got its GPUs."""
        return self.loading_at if self.job.pooled else self.job.running_since


def idle_gpus(job: JobRecord, replicas: Iterable[ReplicaRecord]) -> float:
    """Those of a running job that none of its `replicas` has."""
    idle = max(0, round(job.held_gpus - sum(r.gpus for r in replicas if r.holds_gpus), 3)) if job.pooled else 0
    return int(idle) if idle == int(idle) else idle


def by_job(replicas: Iterable[ReplicaRecord]) -> defaultdict[str, list[ReplicaRecord]]:
    """Those that have not ended."""
    found = defaultdict(list)
    for replica in replicas:
        if replica.ended_at is None:
            found[replica.job.id].append(replica)
    return found
