"""The fleet at one moment. Requests only read it; the controller replaces it whole."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from hotpool_core.settings import Replicas, Settings
from hotpool_scheduler.decisions import why_it_waits
from hotpool_scheduler.fleet import ClusterState, Contact, Snapshot, cluster_state, limits_of
from hotpool_scheduler.records import JobRecord, ReplicaRecord
from hotpool_scheduler.wait_estimates import Wait, WaitEstimator


@dataclass(frozen=True)
class FleetView:
    settings: Settings  # with the maintenance and the clusters' sizes that admins have set
    snapshot: Snapshot
    started_at: float  # of this process
    holds: Mapping[str, list[str]] = field(default_factory=dict)  # by model, why the scheduler cannot do what it wants
    _waits: dict[tuple[str, frozenset[str]], Wait | None] = field(default_factory=dict, init=False)

    @cached_property
    def live(self) -> list[ReplicaRecord]:
        return [record for record in self.snapshot.replicas if not record.state.ended]

    @cached_property
    def live_jobs(self) -> list[JobRecord]:
        return [job for job in self.snapshot.jobs if job.ended_at is None]

    @cached_property
    def gpu_hours_by_model(self) -> dict[str, float]:
        found: dict[str, float] = {}
        for (model, _), hours in self.snapshot.gpu_hours.items():
            found[model] = found.get(model, 0) + hours
        return found

    @cached_property
    def _estimator(self) -> WaitEstimator:
        return WaitEstimator(self.settings, self.snapshot, time.time())

    def of_model(self, model: str) -> Sequence[ReplicaRecord]:
        return self.snapshot.by_model.get(model, ())

    def asleep(self, model: str) -> list[ReplicaRecord]:
        return [r for r in self.of_model(model) if r.wanted_asleep and r.ready_at and r.live]

    def starting(self, model: str) -> list[ReplicaRecord]:
        return [record for record in self.of_model(model) if record.on_its_way]

    def cannot_start(self, model: str) -> bool:
        """Whether a cluster has said so of its last job, and the scheduler has found no other way."""
        jobs = [r.job for r in self.starting(model) or self.of_model(model)[-1:]]
        causes = [why_it_waits(job) for job in jobs if job.never_starts and job.job_id]
        return len(causes) == len(jobs) and any(hold.endswith(tuple(causes)) for hold in self.holds.get(model, ()))

    def limits(self, model: str) -> Replicas:
        return limits_of(self.settings, self.snapshot, model, time.time())

    def expects_nodes(self, model: str) -> bool:
        if model not in self.settings.models or self.limits(model).max == 0:
            return False
        return bool(self.settings.placements(model)) or not self.settings.models[model].urls

    def expected_wait(self, model: str, clusters: frozenset[str]) -> Wait | None:
        """Until the model is ready on one of these clusters."""
        if (model, clusters) not in self._waits and model in self.settings.models:
            self._waits[model, clusters] = self._estimator.of_model(model, clusters)
        return self._waits.get((model, clusters))

    def overdue(self, replica: ReplicaRecord) -> float | None:
        return self._estimator.overdue(replica)

    def cluster(self, name: str) -> tuple[ClusterState, Contact]:
        state = cluster_state(self.settings, self.snapshot, name, time.time())
        return state, self.snapshot.contacts.get(name, Contact())

    def is_relayed(self, cluster: str) -> bool:
        return cluster in self.settings.clusters and self.settings.clusters[cluster].transport == "relay"
