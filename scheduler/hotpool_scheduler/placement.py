"""Where a new replica goes. Pure."""

from collections import Counter
from collections.abc import Collection, Sequence

from hotpool_core.replicas import State
from hotpool_core.settings import Settings
from hotpool_scheduler.fleet import ReplicaRecord

FIRST_BACKOFF, FIRST_BATCH_BACKOFF, LONGEST_BACKOFF = 1.0, 15.0, 600.0
PROVEN_AFTER = 300  # a replica that served this long shows that its model works on its cluster


class Placer:
    """It counts each placement that it makes, so that one step's starts keep within the caps together."""

    def __init__(
        self, settings: Settings, replicas: Sequence[ReplicaRecord], open_clusters: Collection[str], now: float
    ) -> None:
        self._settings = settings
        self._open = open_clusters
        self._now = now
        self._jobs: Counter[str] = Counter()
        self._gpus: Counter[str] = Counter()
        for replica in replicas:
            if replica.managed and not replica.state.ended:
                self._count(replica.model, replica.cluster)

    def place(
        self, model: str, history: Sequence[ReplicaRecord], present: Sequence[str], among: Collection[str] | None = None
    ) -> str | None:
        """The cluster where the model has failed least, then has fewest replicas, then that has fewest jobs."""
        allowed = [name for name in self._settings.placements(model) if among is None or name in among]
        failures = {name: _failures(history, name, self._now) for name in allowed if name in self._open}
        fit = [name for name in failures if self._has_room(model, name) and self._rested(name, failures[name])]
        chosen = min(fit, key=lambda name: (len(failures[name]), present.count(name), self._jobs[name]), default=None)
        if chosen:
            self._count(model, chosen)
        return chosen

    def _count(self, model: str, cluster: str) -> None:
        self._jobs[cluster] += 1
        if model in self._settings.models:
            self._gpus[cluster] += self._gpus_of(model, cluster)

    def _gpus_of(self, model: str, cluster: str) -> int:
        job = self._settings.job(model, cluster)
        return job.nodes * job.gpus

    def _has_room(self, model: str, name: str) -> bool:
        cluster = self._settings.clusters[name]
        if cluster.max_jobs is not None and self._jobs[name] >= cluster.max_jobs:
            return False
        return cluster.max_gpus is None or self._gpus[name] + self._gpus_of(model, name) <= cluster.max_gpus

    def _rested(self, name: str, failures: Sequence[float]) -> bool:
        if not failures:
            return True
        first = FIRST_BACKOFF if self._settings.clusters[name].scheduler == "local" else FIRST_BATCH_BACKOFF
        return self._now >= max(failures) + min(first * 2.0 ** min(len(failures) - 1, 20), LONGEST_BACKOFF)


def _failures(replicas: Sequence[ReplicaRecord], cluster: str, now: float) -> list[float]:
    """When each replica failed, of those started on the cluster since the model last proved to work there."""
    failures: list[float] = []
    for replica in replicas:
        if replica.cluster != cluster:
            continue
        ended_at = now if replica.ended_at is None else replica.ended_at
        if replica.ready_at is not None and ended_at - replica.ready_at >= PROVEN_AFTER:
            failures.clear()
        elif replica.state is State.FAILED or (replica.state is State.DRAINING and replica.message):  # it says why
            failures.append(ended_at)
    return failures
