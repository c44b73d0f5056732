"""Which replicas to start and stop. Pure: settings, a snapshot and the time in; decisions out."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from hotpool_core.replicas import State
from hotpool_core.settings import Replicas, Settings
from hotpool_scheduler.fleet import Demand, ReplicaRecord, Snapshot

FIRST_BACKOFF, LONGEST_BACKOFF = 1.0, 600.0
PROVEN_AFTER = 300  # a replica that served this long shows that its model works on its cluster
ACTIVE = (State.QUEUED, State.LOADING, State.READY)


@dataclass(frozen=True)
class Start:
    model: str
    cluster: str
    reason: str


@dataclass(frozen=True)
class Stop:
    replica: ReplicaRecord
    reason: str


Decision = Start | Stop


def decide(settings: Settings, snapshot: Snapshot, now: float) -> list[Decision]:
    decisions: list[Decision] = []
    history: dict[str, list[ReplicaRecord]] = defaultdict(list)
    for replica in snapshot.replicas:
        if _still_in_settings(settings, replica):
            history[replica.model].append(replica)
        elif replica.state in ACTIVE:
            decisions.append(Stop(replica, f"the settings no longer have {replica.model} on {replica.cluster}"))

    occupancy = Counter(replica.cluster for replica in snapshot.replicas if replica.state in ACTIVE)
    for name, model in settings.models.items():
        replicas = [replica for replica in history[name] if replica.managed]
        active = [replica for replica in replicas if replica.state in ACTIVE]
        wanted, reason = _wanted(model.replicas, snapshot.demand.get(name, Demand()), active, now)
        decisions += (Stop(replica, reason) for replica in _least_useful_first(active)[: max(0, len(active) - wanted)])
        clusters = _place(wanted - len(active), list(settings.placements(name)), replicas, occupancy, now)
        decisions += (Start(name, cluster, reason) for cluster in clusters)
    return decisions


def _still_in_settings(settings: Settings, replica: ReplicaRecord) -> bool:
    if replica.model not in settings.models:
        return False
    return not replica.managed or replica.cluster in settings.placements(replica.model)


def _wanted(limits: Replicas, demand: Demand, active: Sequence[ReplicaRecord], now: float) -> tuple[int, str]:
    if limits.min or limits.max == 0:
        return limits.min, f"`replicas.min` is {limits.min}"
    if demand.running or demand.waiting:
        return 1, "it has requests"
    # Idle time counts only from when a replica could serve, or a slow start would be stopped before it ends.
    useful_at = [now if replica.ready_at is None else replica.ready_at for replica in active]
    if useful_at and now - max(demand.last_request_at or 0, *useful_at) < limits.idle:
        return 1, "it was used lately"
    return 0, f"it had no request for {limits.idle:g} s"


def _least_useful_first(active: Sequence[ReplicaRecord]) -> list[ReplicaRecord]:
    return sorted(active, key=lambda replica: (ACTIVE.index(replica.state), -replica.created_at))


def _place(
    count: int, clusters: list[str], replicas: Sequence[ReplicaRecord], occupancy: Counter[str], now: float
) -> Iterator[str]:
    """Spread a model over the clusters where it has failed least, and models over the emptiest."""
    failures = {cluster: _failures(replicas, cluster, now) for cluster in clusters}
    open_now = [cluster for cluster in clusters if retry_at(failures[cluster]) <= now]
    own = Counter(replica.cluster for replica in replicas if replica.state in ACTIVE)
    for _ in range(count if open_now else 0):
        chosen = min(open_now, key=lambda cluster: (len(failures[cluster]), own[cluster], occupancy[cluster]))
        own[chosen] += 1
        occupancy[chosen] += 1
        yield chosen


def _failures(replicas: Sequence[ReplicaRecord], cluster: str, now: float) -> list[float]:
    """When each replica failed, of those started on the cluster since the model last proved to work there."""
    failures: list[float] = []
    for replica in replicas:
        if replica.cluster != cluster:
            continue
        ended_at = now if replica.ended_at is None else replica.ended_at
        if replica.ready_at is not None and ended_at - replica.ready_at >= PROVEN_AFTER:
            failures.clear()
        elif replica.state is State.FAILED:
            failures.append(ended_at)
    return failures


def retry_at(failures: Sequence[float]) -> float:
    if not failures:
        return 0
    return max(failures) + min(FIRST_BACKOFF * 2.0 ** min(len(failures) - 1, 20), LONGEST_BACKOFF)
