"""What is stored about one replica."""

from dataclasses import dataclass

from hotpool_core.replicas import State

PROBE = ""  # the model of a job that `hotpool check` runs, only to see it dial
ACTIVE = (State.QUEUED, State.LOADING, State.READY)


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
    drains_at: float | None = None  # when its node will begin to drain, ahead of that
    context_length: int | None = None
    version: str = ""  # of its blueprint
    gpus: int = 0
    replaces: str | None = None  # the replica that stops when this one is ready
    races: str | None = None  # a queued replica; whichever of the two starts second is cancelled
    for_batches: bool = False  # nothing else needed it when it was started
    restart: bool = False  # an admin wants it replaced

    @property
    def is_probe(self) -> bool:
        return self.model == PROBE

    @property
    def active(self) -> bool:
        """Whether it serves, or is on its way to that."""
        return self.state in ACTIVE

    @property
    def on_its_way(self) -> bool:
        """An operator's node may never come, until it has dialled."""
        return self.state is State.LOADING or (self.state is State.QUEUED and self.managed)

    def gpu_hours(self, now: float) -> float:
        if self.running_since is None:
            return 0
        return self.gpus * max(0, min(now, self.ended_at or now, self.ends_at or now) - self.running_since) / 3600

    @property
    def running_since(self) -> float | None:
        """A node may dial before a poll has seen its job start."""
        return min((moment for moment in (self.started_at, self.joined_at) if moment is not None), default=None)
