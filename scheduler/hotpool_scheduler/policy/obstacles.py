"""What keeps a job or a replica from starting on a cluster, other than caps and budgets."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from hotpool_core.replicas import State
from hotpool_core.settings import Settings
from hotpool_scheduler.decisions import why_it_waits
from hotpool_scheduler.fleet import ClusterState
from hotpool_scheduler.policy.handover import maintenance_deadline
from hotpool_scheduler.records import JobRecord, ReplicaRecord

FIRST_BACKOFF, FIRST_BATCH_BACKOFF, LONGEST_BACKOFF = 1.0, 15.0, 600.0
PROVEN_AFTER = 300  # what has served this long shows that it works on its cluster


class Obstacles:
    def __init__(self, settings: Settings, states: Mapping[str, ClusterState], now: float) -> None:
        self.closes_at = {name: maintenance_deadline(settings, name, now) for name in settings.clusters}
        self._settings = settings
        self._states = states
        self._now = now

    def to_a_job(self, cluster: str, outlasting: float = -math.inf) -> str | None:
        if self._states[cluster] is not ClusterState.UP:
            return state_in_words(cluster, self._states[cluster])
        if self.closes_at[cluster] <= max(self._now, outlasting):
            return f"{cluster} is about to go into maintenance"
        return None

    def dead_end(self, jobs: Iterable[JobRecord], failures: Sequence[float]) -> str | None:
        """Of the jobs of one kind, one that cannot start. It counts for a while after it was given up."""
        for job in jobs:
            if job.never_starts and (
                job.ended_at is None
                or (self.after(failures, job.cluster) if job.failed else self._now < job.ended_at + LONGEST_BACKOFF)
            ):
                return why_it_waits(job)
        return None

    def after(self, failures: Sequence[float], cluster: str, what: str = "it") -> str | None:
        """The pause after failures at these times. It doubles with each."""
        if not failures:
            return None
        first = FIRST_BACKOFF if self._settings.clusters[cluster].scheduler == "local" else FIRST_BATCH_BACKOFF
        if self._now < max(failures) + min(first * 2.0 ** min(len(failures) - 1, 20), LONGEST_BACKOFF):
            return f"{what} failed on {cluster}, which will be tried again after a pause"
        return None


def state_in_words(cluster: str, state: ClusterState) -> str:
    return f"{cluster} is {'in maintenance' if state is ClusterState.MAINTENANCE else state}"


def failures_of(replicas: Iterable[ReplicaRecord], now: float) -> dict[tuple[str, int], list[float]]:
    """By cluster and placement: when each replica failed, of those started since the model last worked there."""
    failures: dict[tuple[str, int], list[float]] = defaultdict(list)
    for replica in replicas:
        ended_at = now if replica.ended_at is None else replica.ended_at
        if replica.ready_at is not None and ended_at - replica.ready_at >= PROVEN_AFTER:
            failures[replica.cluster, replica.placement].clear()
        elif replica.state is State.FAILED or (replica.state is State.DRAINING and replica.message):  # it says why
            failures[replica.cluster, replica.placement].append(ended_at)
    return failures
