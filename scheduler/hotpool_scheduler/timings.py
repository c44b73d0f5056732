"""How long jobs have queued, and models have loaded, lately."""

import statistics
from collections import defaultdict
from collections.abc import Hashable
from typing import NamedTuple

from hotpool_scheduler.replica_record import ReplicaRecord

_KEPT = 9


class Seen(NamedTuple):
    """In seconds."""

    typical: float
    longest: float


class Timings:
    def __init__(self) -> None:
        # When and how long, by replica.
        self._samples: dict[Hashable, dict[str, tuple[float, float]]] = defaultdict(dict)
        self._summaries: dict[Hashable, Seen] = {}

    def observe(self, replica: ReplicaRecord) -> None:
        """It may be shown a replica any number of times, in any order."""
        if not replica.managed or (started := replica.running_since) is None:
            return
        if not replica.for_batches:  # whose queue may be another
            self._add(("queue", replica.cluster), replica.id, replica.created_at, started)
        if replica.ready_at is not None:
            self._add(("load", replica.model, replica.cluster), replica.id, started, replica.ready_at)
            self._add(("load", replica.model), replica.id, started, replica.ready_at)

    def queue_wait(self, cluster: str) -> Seen | None:
        return self._summaries.get(("queue", cluster))

    def load_time(self, model: str, cluster: str) -> Seen | None:
        """Another cluster's, until the model has loaded on this one."""
        return self._summaries.get(("load", model, cluster)) or self._summaries.get(("load", model))

    def _add(self, key: Hashable, replica: str, start: float, end: float) -> None:
        samples = self._samples[key]
        if replica in samples or (len(samples) == _KEPT and end <= min(samples.values())[0]):
            return
        samples[replica] = (end, max(0, end - start))
        if len(samples) > _KEPT:
            del samples[min(samples, key=samples.__getitem__)]
        durations = [duration for _, duration in samples.values()]
        self._summaries[key] = Seen(statistics.median(durations), max(durations))
