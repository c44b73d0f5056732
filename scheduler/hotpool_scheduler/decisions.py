"""What the policy decides. Each reason is for an operator to read."""

from dataclasses import dataclass

from hotpool_scheduler.replica_record import ReplicaRecord


@dataclass(frozen=True)
class Start:
    model: str
    cluster: str
    reason: str
    version: str = ""
    gpus: int = 0
    replaces: str | None = None
    races: str | None = None
    for_batches: bool = False


@dataclass(frozen=True)
class Stop:
    """A ready replica drains first. One that is already draining ends at once."""

    replica: ReplicaRecord
    reason: str


@dataclass(frozen=True)
class Hold:
    """Something is wanted and cannot be done. Each step repeats it, in the same words, for as long as that is so."""

    model: str
    reason: str


Decision = Start | Stop | Hold


def span(seconds: float) -> str:
    """A duration in words, roughly."""
    if seconds < 120:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h".replace(".0", "")
