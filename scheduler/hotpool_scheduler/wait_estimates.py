"""When a replica will be ready. Pure."""

from collections import defaultdict
from collections.abc import Collection

from msgspec import Struct

from hotpool_core.replicas import State
from hotpool_core.settings import Settings
from hotpool_scheduler.fleet import ClusterState, Contact, Snapshot, cluster_state
from hotpool_scheduler.records import JobRecord, ReplicaRecord
from hotpool_scheduler.timings import Seen

# Until something has been seen.
_LOCAL_LOAD, _CLUSTER_LOAD, _CLUSTER_QUEUE, _WAKE = 60, 600, 60, 10
_LEEWAY = 5


class Wait(Struct, frozen=True, order=True):
    """Seconds from now."""

    expected: float
    known: float  # the part of that which rests on evidence, not on a default
    longest: float

    def then(self, other: "Wait") -> "Wait":
        return Wait(self.expected + other.expected, self.known + other.known, self.longest + other.longest)

    def less(self, elapsed: float) -> "Wait":
        return Wait(max(0, self.expected - elapsed), max(0, self.known - elapsed), max(0, self.longest - elapsed))


class WaitEstimator:
    def __init__(self, settings: Settings, snapshot: Snapshot, now: float) -> None:
        self._settings = settings
        self._snapshot = snapshot
        self._now = now
        self._queue_waits: dict[str, Wait] = {}
        self._queued: dict[str, list[JobRecord]] = defaultdict(list)
        self._running_pools: set[str] = set()
        for job in snapshot.jobs:
            if job.managed and job.ended_at is None and not job.for_batches and not job.stalled:
                if job.running_since is None:
                    self._queued[job.cluster].append(job)
                elif job.pooled:
                    self._running_pools.add(job.cluster)

    def of_model(self, model: str, clusters: Collection[str]) -> Wait | None:
        """Until a replica is ready on one of these clusters, if that can be said."""
        own = [r for r in self._snapshot.by_model.get(model, ()) if r.cluster in clusters]
        coming = [r for r in own if r.on_its_way or (r.wanted_asleep and r.live)]
        if coming:
            return min((self.of(replica) for replica in coming if not replica.job.stalled), default=None)
        waits = []
        for cluster in self._settings.placements(model).keys() & clusters:
            if window := self._settings.clusters[cluster].maintenance_at(self._now):
                waits.append(_exactly(window.end.timestamp() - self._now).then(self.of_new(model, cluster)))
            elif cluster in self._running_pools and self._settings.pooled(model, cluster):
                waits.append(self.load_time(model, cluster))
            elif self._is_dead_end(model, cluster):
                continue
            elif cluster_state(self._settings, self._snapshot, cluster, self._now) is ClusterState.UP:
                waits.append(self.of_new(model, cluster))
        return min(waits, default=None)

    def of_new(self, model: str, cluster: str) -> Wait:
        """For a replica whose job is submitted now."""
        return self.queue_wait(cluster).then(self.load_time(model, cluster))

    def of(self, replica: ReplicaRecord) -> Wait:
        """For one that is on its way, or would be if it were woken."""
        if replica.state in (State.ASLEEP, State.READY):
            return self.wake_time(replica.model)
        load = self.load_time(replica.model, replica.cluster)
        if replica.running_since is not None:
            return load.less(self._now - replica.running_since)
        return self.of_job(replica.job).then(load)

    def overdue(self, replica: ReplicaRecord) -> float | None:
        """How long one that is on its way has taken over its present stage, if that is well past the estimate."""
        if replica.state in (State.ASLEEP, State.READY):
            since, usual = replica.switched_at or self._now, self.wake_time(replica.model).longest
        elif replica.running_since is not None:
            since, usual = replica.running_since, self.load_time(replica.model, replica.cluster).longest
        elif replica.job.running_since is None and replica.job.managed:
            since, promised = replica.job.created_at, replica.job.expected_start
            usual = self.seen_queue_wait(replica.cluster).longest if promised is None else promised - since
        else:
            return None
        return taken if (taken := self._now - since) > 1.1 * usual + _LEEWAY else None

    def of_job(self, job: JobRecord) -> Wait:
        """Until it runs."""
        if job.running_since is not None:
            return _exactly(0)
        if job.expected_start is not None:
            return _exactly(max(0, job.expected_start - self._now))
        return self.seen_queue_wait(job.cluster).less(self._now - job.created_at)

    def wake_time(self, model: str) -> Wait:
        return _wait(seen) if (seen := self._snapshot.timings.wake_time(model)) else _guess(_WAKE)

    def load_time(self, model: str, cluster: str) -> Wait:
        seen = self._snapshot.timings.load_time(model, cluster)
        return _wait(seen) if seen else _guess(_LOCAL_LOAD if self._is_local(cluster) else _CLUSTER_LOAD)

    def queue_wait(self, cluster: str) -> Wait:
        if cluster not in self._queue_waits:
            wait = self.seen_queue_wait(cluster)
            # A new job starts no sooner than those ahead of it, and waits about as long as they have.
            for job in self._queued[cluster]:
                ahead = self._now - job.created_at if job.expected_start is None else job.expected_start - self._now
                wait = Wait(max(wait.expected, ahead), 0, max(wait.longest, ahead))
            if not self._queued[cluster] and self._snapshot.contacts.get(cluster, Contact()).free_nodes:
                wait = Wait(min(wait.expected, _CLUSTER_QUEUE), 0, wait.longest)
            self._queue_waits[cluster] = wait
        return self._queue_waits[cluster]

    def seen_queue_wait(self, cluster: str) -> Wait:
        if seen := self._snapshot.timings.queue_wait(cluster):
            return Wait(seen.typical, 0, seen.longest)  # yesterday's queue is no evidence of today's
        return _guess(0 if self._is_local(cluster) else _CLUSTER_QUEUE)

    def _is_dead_end(self, model: str, cluster: str) -> bool:
        """Going by the last job of the kind that the model would get there."""
        if self._settings.pooled(model, cluster):
            jobs = [job for job in self._snapshot.jobs if job.pooled and job.cluster == cluster]
        else:
            jobs = [r.job for r in self._snapshot.by_model.get(model, ()) if r.cluster == cluster]
        return bool(jobs) and jobs[-1].never_starts

    def _is_local(self, cluster: str) -> bool:
        return cluster not in self._settings.clusters or self._settings.clusters[cluster].scheduler == "local"


def _exactly(seconds: float) -> Wait:
    return Wait(seconds, seconds, seconds)


def _wait(seen: Seen) -> Wait:
    return Wait(seen.typical, seen.typical, seen.longest)


def _guess(seconds: float) -> Wait:
    return Wait(seconds, 0, seconds)
