"""What the clusters' caps and the GPU-hour budgets still allow. A step's own decisions count at once."""

from collections import Counter, defaultdict
from collections.abc import Iterable

from hotpool_core.replicas import State
from hotpool_core.settings import Settings
from hotpool_scheduler.fleet import Snapshot
from hotpool_scheduler.records import JobRecord, ReplicaRecord


class Capacity:
    def __init__(self, settings: Settings, snapshot: Snapshot) -> None:
        self._settings = settings
        self.jobs: Counter[str] = Counter()
        self._gpus: Counter[str] = Counter()
        self._gpus_of_model: dict[str, float] = defaultdict(float)
        self._leaving: dict[str, dict[str, int]] = {name: {} for name in settings.clusters}  # GPUs, by job
        self._spent_on: dict[str, float] = defaultdict(float)  # GPU-seconds
        self._spent_by: dict[str, float] = defaultdict(float)
        for (model, cluster), hours in snapshot.gpu_hours.items():
            self._spent_on[cluster] += round(hours * 3600)
            self._spent_by[model] += round(hours * 3600)
        for job in snapshot.jobs:
            if job.managed and job.ended_at is None:
                self.take_job(job.cluster, job.held_gpus)
        for replica in snapshot.replicas:
            if replica.job.managed and replica.ended_at is None and not replica.wanted_asleep:
                self.take_for(replica.model, replica.gpus if replica.job.pooled else replica.job.held_gpus)
                if replica.state is State.DRAINING and not replica.job.pooled:
                    self.leave(replica.job)

    def take_job(self, cluster: str, gpus: float) -> None:
        self.jobs[cluster] += 1
        self._gpus[cluster] += int(gpus)

    def take_for(self, model: str, gpus: float) -> None:
        self._gpus_of_model[model] += gpus

    def leave(self, job: JobRecord) -> None:
        """Its room is not free until it has ended."""
        self._leaving.get(job.cluster, {})[job.id] = job.held_gpus

    def cap_in_the_way(self, cluster: str, gpus: float) -> str | None:
        """Of one more job."""
        return self._cap(cluster, self.jobs[cluster] + 1, self._gpus[cluster] + gpus)

    def fits_soon(self, cluster: str, gpus: float, without: Iterable[ReplicaRecord] = ()) -> bool:
        """Once the jobs that are leaving have ended, and those of these replicas too."""
        gone = self._leaving[cluster] | {replica.job.id: replica.job.held_gpus for replica in without}
        return not self._cap(
            cluster, self.jobs[cluster] + 1 - len(gone), self._gpus[cluster] + gpus - sum(gone.values())
        )

    def budget_in_the_way(self, model: str, cluster: str, gpus: float = 0, seconds: float = 0) -> str | None:
        """The budget that does not cover `gpus` more, with those in use, for `seconds` and then a drain."""
        own = self._settings.models[model].replicas.gpu_hours_per_month
        if own is not None:
            needed = (self._gpus_of_model[model] + gpus) * (seconds + self._settings.drain_timeout)
            if self._spent_by[model] + needed > own * 3600:
                return f"its {own:g} GPU-hours for this month are used up"
        return self.cluster_budget_in_the_way(cluster, gpus, seconds)

    def cluster_budget_in_the_way(self, cluster: str, gpus: float = 0, seconds: float = 0) -> str | None:
        shared = self._settings.clusters[cluster].gpu_hours_per_month
        if shared is not None:
            needed = (self._gpus[cluster] + gpus) * (seconds + self._settings.drain_timeout)
            if self._spent_on[cluster] + needed > shared * 3600:
                return f"the {shared:g} GPU-hours of {cluster} for this month are used up"
        return None

    def _cap(self, name: str, jobs: int, gpus: float) -> str | None:
        cluster = self._settings.clusters[name]
        if cluster.max_jobs is not None and jobs > cluster.max_jobs:
            return f"{name} is at its `max_jobs`, {cluster.max_jobs}"
        if cluster.max_gpus is not None and gpus > cluster.max_gpus:
            return f"{name} is at its `max_gpus`, {cluster.max_gpus}"
        return None
