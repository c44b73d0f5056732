"""What the policy decides. Each reason is for an operator to read."""

from dataclasses import dataclass

from hotpool_scheduler.records import JobRecord, ReplicaRecord


@dataclass(frozen=True)
class Start:
    """In the pool's `job`, or else in a new job of its own."""

    model: str
    cluster: str
    reason: str
    version: str = ""
    gpus: float = 0
    replaces: str | None = None
    races: str | None = None
    for_batches: bool = False
    job: str | None = None  # its id, or the `name` in this step's `StartJob`
    gpu_ids: tuple[int, ...] = ()
    sleeps: bool = False
    asleep: bool = False  # it is loaded only to sleep
    placement: int = 0  # its place in the model's list for the cluster


@dataclass(frozen=True)
class Stop:
    """A ready replica drains first. One that is already draining ends at once."""

    replica: ReplicaRecord
    reason: str


@dataclass(frozen=True)
class Sleep:
    """It finishes its requests first."""

    replica: ReplicaRecord
    reason: str


@dataclass(frozen=True)
class Wake:
    replica: ReplicaRecord
    reason: str
    replaces: str | None = None


@dataclass(frozen=True)
class StartJob:
    """For a pool."""

    name: str
    cluster: str
    reason: str
    gpus: int
    version: str
    replaces: str | None = None


@dataclass(frozen=True)
class StopJob:
    """At once, with whatever is still in it."""

    job: JobRecord
    reason: str


@dataclass(frozen=True)
class Hold:
    """Something is wanted and cannot be done. Each step repeats it, in the same words, for as long as that is so."""

    model: str
    reason: str


Decision = Start | Stop | Sleep | Wake | StartJob | StopJob | Hold


def why_it_waits(job: JobRecord) -> str:
    """Of one that is stalled."""
    what = "cannot start" if job.never_starts else "waits for another of Hotpool's to end"
    return f"its job on {job.cluster} {what}: {job.job_reason}"


def span(seconds: float) -> str:
    """A duration in words, roughly."""
    if seconds < 120:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h".replace(".0", "")
