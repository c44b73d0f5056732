"""Where a new replica goes: to the cluster where it will be ready soonest."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from hotpool_core.replicas import State
from hotpool_core.settings import Settings
from hotpool_scheduler.fleet import ClusterState
from hotpool_scheduler.policy.capacity import Capacity
from hotpool_scheduler.policy.handover import maintenance_deadline
from hotpool_scheduler.replica_record import ReplicaRecord
from hotpool_scheduler.wait_estimates import WaitEstimator

FIRST_BACKOFF, FIRST_BATCH_BACKOFF, LONGEST_BACKOFF = 1.0, 15.0, 600.0
PROVEN_AFTER = 300  # a replica that served this long shows that its model works on its cluster
_AS_SOON_WITHIN = 30  # and a tenth. Among such clusters, spreading a model is worth more than the seconds
_OBSTACLES_NAMED = 3


class Option(NamedTuple):
    """Better ones sort first."""

    failures: int
    cut_short: bool  # by maintenance, before it has served for as long as it took to start
    wait: float
    cluster: str
    gpus: int


@dataclass
class Choice:
    chosen: Option | None = None
    capped: list[Option] = field(default_factory=list)  # where only a cap is in the way, best first
    obstacles: list[str] = field(default_factory=list)

    @property
    def why_not(self) -> str:
        named = list(dict.fromkeys(self.obstacles))
        more = f"; and {len(named) - _OBSTACLES_NAMED} more" if len(named) > _OBSTACLES_NAMED else ""
        return "; ".join(named[:_OBSTACLES_NAMED]) + more or "it has no cluster to start on"


class Placer:
    def __init__(
        self,
        settings: Settings,
        states: Mapping[str, ClusterState],
        capacity: Capacity,
        waits: WaitEstimator,
        now: float,
    ) -> None:
        self._settings = settings
        self._states = states
        self._capacity = capacity
        self._waits = waits
        self._now = now
        self._closes_at = {name: maintenance_deadline(settings, name, now) for name in settings.clusters}

    def place(
        self,
        model: str,
        gpus_on: Mapping[str, int],
        records: Iterable[ReplicaRecord],
        present: Sequence[str],
        *,
        outlasting: float = -math.inf,
    ) -> Choice:
        """`gpus_on` has the clusters to choose from, and `present` the cluster of each replica that stays."""
        choice, options, failures = Choice(), [], _failures(records, self._now)
        for cluster, gpus in gpus_on.items():
            load_time = self._waits.load_time(model, cluster).expected
            wait = self._waits.queue_wait(cluster).expected + load_time
            over_budget = self._capacity.budget_in_the_way(model, cluster, gpus, load_time) if gpus else None
            if obstacle := self._obstacle(cluster, failures[cluster], outlasting) or over_budget:
                choice.obstacles.append(obstacle)
                continue
            option = Option(
                len(failures[cluster]), self._now + 2 * wait > self._closes_at[cluster], wait, cluster, gpus
            )
            if cap := self._capacity.cap_in_the_way(cluster, gpus):
                choice.obstacles.append(cap)
                choice.capped.append(option)
            else:
                options.append(option)
        choice.capped.sort()
        if options:
            best = min(options)
            as_good = [o for o in options if o[:2] == best[:2] and o.wait <= 1.1 * best.wait + _AS_SOON_WITHIN]
            choice.chosen = min(as_good, key=lambda o: (present.count(o.cluster), self._capacity.jobs[o.cluster]))
        return choice

    def _obstacle(self, cluster: str, failures: Sequence[float], outlasting: float) -> str | None:
        if self._states[cluster] is not ClusterState.UP:
            return state_in_words(cluster, self._states[cluster])
        if self._closes_at[cluster] <= max(self._now, outlasting):
            return f"{cluster} is about to go into maintenance"
        if failures and self._now < max(failures) + self._backoff(cluster, len(failures)):
            return f"it failed on {cluster}, which will be tried again after a pause"
        return None

    def _backoff(self, cluster: str, failures: int) -> float:
        first = FIRST_BACKOFF if self._settings.clusters[cluster].scheduler == "local" else FIRST_BATCH_BACKOFF
        return min(first * 2.0 ** min(failures - 1, 20), LONGEST_BACKOFF)


def state_in_words(cluster: str, state: ClusterState) -> str:
    return f"{cluster} is {'in maintenance' if state is ClusterState.MAINTENANCE else state}"


def _failures(replicas: Iterable[ReplicaRecord], now: float) -> dict[str, list[float]]:
    """By cluster, when each replica failed, of those started since the model last proved to work there."""
    failures: dict[str, list[float]] = defaultdict(list)
    for replica in replicas:
        ended_at = now if replica.ended_at is None else replica.ended_at
        if replica.ready_at is not None and ended_at - replica.ready_at >= PROVEN_AFTER:
            failures[replica.cluster].clear()
        elif replica.state is State.FAILED or (replica.state is State.DRAINING and replica.message):  # it says why
            failures[replica.cluster].append(ended_at)
    return failures
