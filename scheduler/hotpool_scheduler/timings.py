"""How long jobs have queued, and models have loaded and woken, lately."""

import statistics
from collections import defaultdict
from collections.abc import Hashable, Iterable
from typing import NamedTuple

from hotpool_core.replicas import Outlook
from hotpool_scheduler.records import JobRecord, ReplicaRecord

_KEPT = 9


class Seen(NamedTuple):
    """In seconds."""

    typical: float
    longest: float


class Timings:
    def __init__(self) -> None:
        # When and how long, by what was timed.
        self._samples: dict[Hashable, dict[Hashable, tuple[float, float]]] = defaultdict(dict)
        self._summaries: dict[Hashable, Seen] = {}

    def observe_all(self, jobs: Iterable[JobRecord], replicas: Iterable[ReplicaRecord]) -> None:
        """It may be shown each any number of times, in any order."""
        for job in jobs:
            self.observe_job(job)
        for replica in replicas:
            self.observe(replica)

    def observe_job(self, job: JobRecord) -> None:
        in_turn = not job.for_batches and job.outlook is Outlook.WILL_START  # batches queue apart
        if job.managed and in_turn and (started := job.running_since) is not None:
            self._add(("queue", job.cluster), job.id, job.created_at, started)

    def observe(self, replica: ReplicaRecord) -> None:
        if not replica.job.managed or replica.ready_at is None or (started := replica.running_since) is None:
            return
        self._add(("load", replica.model, replica.cluster), replica.id, started, replica.ready_at)
        self._add(("load", replica.model), replica.id, started, replica.ready_at)
        if replica.switched_at and replica.awake_at and replica.ready_at < replica.switched_at < replica.awake_at:
            self._add(("wake", replica.model), replica.awake_at, replica.switched_at, replica.awake_at)

    def wake_time(self, model: str) -> Seen | None:
        """With the time that it took others to make room."""
        return self._summaries.get(("wake", model))

    def queue_wait(self, cluster: str) -> Seen | None:
        return self._summaries.get(("queue", cluster))

    def load_time(self, model: str, cluster: str) -> Seen | None:
        """Another cluster's, until the model has loaded on this one."""
        return self._summaries.get(("load", model, cluster)) or self._summaries.get(("load", model))

    def _add(self, key: Hashable, timed: Hashable, start: float, end: float) -> None:
        samples = self._samples[key]
        if timed in samples or (len(samples) == _KEPT and end <= min(samples.values())[0]):
            return
        samples[timed] = (end, max(0, end - start))
        if len(samples) > _KEPT:
            del samples[min(samples, key=samples.__getitem__)]
        durations = [duration for _, duration in samples.values()]
        self._summaries[key] = Seen(statistics.median(durations), max(durations))
