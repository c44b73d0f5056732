"""What all parts of one step share."""

from hotpool_core.settings import Settings
from hotpool_scheduler.fleet import ClusterState, Snapshot, cluster_state
from hotpool_scheduler.policy import handover
from hotpool_scheduler.policy.capacity import Capacity
from hotpool_scheduler.policy.obstacles import Obstacles
from hotpool_scheduler.policy.rollouts import Rollouts
from hotpool_scheduler.wait_estimates import WaitEstimator


class StepContext:
    def __init__(self, settings: Settings, rollouts: Rollouts, snapshot: Snapshot, now: float, interval: float) -> None:
        self.settings, self.rollouts, self.snapshot, self.now = settings, rollouts, snapshot, now
        self.interval = interval  # until the next step, at most
        self.states = {name: cluster_state(settings, snapshot, name, now) for name in settings.clusters}
        self.capacity = Capacity(settings, snapshot)
        self.obstacles = Obstacles(settings, self.states, now)
        self.waits = WaitEstimator(settings, snapshot, now)
        up = (name for name, state in self.states.items() if state is ClusterState.UP)
        self.open_clusters = sorted(up, key=self.waits.queue_wait)
        live = (job for job in snapshot.jobs if job.ended_at is None and job.cluster in settings.clusters)
        self.departures = {job.id: handover.departure(settings, job, now) for job in live}
