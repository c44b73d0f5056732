"""When a replica will be ready. Pure."""

from collections import defaultdict
from collections.abc import Collection
from typing import NamedTuple

from hotpool_core.settings import Settings
from hotpool_scheduler.fleet import ClusterState, Contact, Snapshot, cluster_state
from hotpool_scheduler.replica_record import ReplicaRecord
from hotpool_scheduler.timings import Seen

# Until something has been seen.
_LOCAL_LOAD, _CLUSTER_LOAD, _CLUSTER_QUEUE = 60, 600, 60


class Wait(NamedTuple):
    """Seconds from now."""

    expected: float
    known: float  # the part of that which rests on evidence, not on a default
    longest: float

    def then(self, other: "Wait") -> "Wait":
        return Wait(self.expected + other.expected, self.known + other.known, self.longest + other.longest)

    def less(self, elapsed: float) -> "Wait":
        return Wait(*(max(0, seconds - elapsed) for seconds in self))


class WaitEstimator:
    def __init__(self, settings: Settings, snapshot: Snapshot, now: float) -> None:
        self._settings = settings
        self._snapshot = snapshot
        self._now = now
        self._queue_waits: dict[str, Wait] = {}
        self._queued: dict[str, list[ReplicaRecord]] = defaultdict(list)
        for replica in snapshot.replicas:
            if replica.managed and replica.active and replica.running_since is None and not replica.for_batches:
                self._queued[replica.cluster].append(replica)

    def of_model(self, model: str, clusters: Collection[str]) -> Wait | None:
        """Until a replica is ready on one of these clusters, if that can be said."""
        own = (r for r in self._snapshot.replicas if r.model == model and r.cluster in clusters)
        coming = [self.of(r) for r in own if r.on_its_way]
        if coming:
            return min(coming)
        waits = []
        for cluster in self._settings.placements(model).keys() & clusters:
            if window := self._settings.clusters[cluster].maintenance_at(self._now):
                waits.append(_exactly(window.end.timestamp() - self._now).then(self.of_new(model, cluster)))
            elif cluster_state(self._settings, self._snapshot, cluster, self._now) is ClusterState.UP:
                waits.append(self.of_new(model, cluster))
        return min(waits, default=None)

    def of_new(self, model: str, cluster: str) -> Wait:
        """For a replica whose job is submitted now."""
        return self.queue_wait(cluster).then(self.load_time(model, cluster))

    def of(self, replica: ReplicaRecord) -> Wait:
        """For one that is on its way."""
        load = self.load_time(replica.model, replica.cluster)
        if replica.running_since is not None:
            return load.less(self._now - replica.running_since)
        if replica.expected_start is not None:
            return _exactly(max(0, replica.expected_start - self._now)).then(load)
        return self.seen_queue_wait(replica.cluster).less(self._now - replica.created_at).then(load)

    def load_time(self, model: str, cluster: str) -> Wait:
        default = _LOCAL_LOAD if self._is_local(cluster) else _CLUSTER_LOAD
        return _wait(self._snapshot.timings.load_time(model, cluster), default)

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
        wait = _wait(self._snapshot.timings.queue_wait(cluster), 0 if self._is_local(cluster) else _CLUSTER_QUEUE)
        return wait._replace(known=0)  # yesterday's queue is no evidence of today's

    def _is_local(self, cluster: str) -> bool:
        return cluster not in self._settings.clusters or self._settings.clusters[cluster].scheduler == "local"


def _exactly(seconds: float) -> Wait:
    return Wait(seconds, seconds, seconds)


def _wait(seen: Seen | None, default: float) -> Wait:
    return Wait(seen.typical, seen.typical, seen.longest) if seen else Wait(default, 0, default)
