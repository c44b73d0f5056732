"""What the clusters' caps and the GPU-hour budgets still allow. A step's own decisions count at once."""

from collections import Counter
from collections.abc import Iterable

from hotpool_core.replicas import State
from hotpool_core.settings import Settings
from hotpool_scheduler.fleet import Snapshot
from hotpool_scheduler.replica_record import ReplicaRecord


class Capacity:
    def __init__(self, settings: Settings, snapshot: Snapshot) -> None:
        self._settings = settings
        self.jobs: Counter[str] = Counter()
        self._gpus: Counter[str] = Counter()
        self._gpus_of_model: Counter[str] = Counter()
        self._leaving: dict[str, dict[str, int]] = {name: {} for name in settings.clusters}  # GPUs, by replica
        self._spent_on: Counter[str] = Counter()  # GPU-seconds
        self._spent_by: Counter[str] = Counter()
        for (model, cluster), hours in snapshot.gpu_hours.items():
            self._spent_on[cluster] += round(hours * 3600)
            self._spent_by[model] += round(hours * 3600)
        for replica in snapshot.replicas:
            if replica.managed and not replica.state.ended:
                self.take(replica.model, replica.cluster, replica.gpus)
                if replica.state is State.DRAINING:
                    self.leave(replica)

    def take(self, model: str, cluster: str, gpus: int) -> None:
        self.jobs[cluster] += 1
        self._gpus[cluster] += gpus
        self._gpus_of_model[model] += gpus

    def leave(self, replica: ReplicaRecord) -> None:
        """Its room is not free until it has ended."""
        self._leaving.get(replica.cluster, {})[replica.id] = replica.gpus

    def cap_in_the_way(self, cluster: str, gpus: int) -> str | None:
        return self._cap(cluster, self.jobs[cluster] + 1, self._gpus[cluster] + gpus)

    def fits_soon(self, cluster: str, gpus: int, without: Iterable[ReplicaRecord] = ()) -> bool:
        """Once the replicas that are leaving have ended, and these too."""
        gone = self._leaving[cluster] | {replica.id: replica.gpus for replica in without}
        return not self._cap(
            cluster, self.jobs[cluster] + 1 - len(gone), self._gpus[cluster] + gpus - sum(gone.values())
        )

    def budget_in_the_way(self, model: str, cluster: str, gpus: int = 0, seconds: float = 0) -> str | None:
        """The budget that does not cover `gpus` more, with those in use, for `seconds` and then a drain."""
        seconds += self._settings.drain_timeout
        own = self._settings.models[model].replicas.gpu_hours_per_month
        if own is not None and self._spent_by[model] + (self._gpus_of_model[model] + gpus) * seconds > own * 3600:
            return f"its {own:g} GPU-hours for this month are used up"
        shared = self._settings.clusters[cluster].gpu_hours_per_month
        if shared is not None and self._spent_on[cluster] + (self._gpus[cluster] + gpus) * seconds > shared * 3600:
            return f"the {shared:g} GPU-hours of {cluster} for this month are used up"
        return None

    def _cap(self, name: str, jobs: int, gpus: int) -> str | None:
        cluster = self._settings.clusters[name]
        if cluster.max_jobs is not None and jobs > cluster.max_jobs:
            return f"{name} is at its `max_jobs`, {cluster.max_jobs}"
        if cluster.max_gpus is not None and gpus > cluster.max_gpus:
            return f"{name} is at its `max_gpus`, {cluster.max_gpus}"
        return None
