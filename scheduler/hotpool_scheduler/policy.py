"""Which replicas to start and stop. Pure: settings, a snapshot and the time in; decisions out."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from hotpool_core.replicas import State
from hotpool_core.settings import Replicas, Settings
from hotpool_scheduler.fleet import ClusterState, Demand, ReplicaRecord, Snapshot, cluster_state
from hotpool_scheduler.placement import Placer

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
        elif replica.state in ACTIVE and not replica.is_probe:
            decisions.append(Stop(replica, f"the settings no longer have {replica.model} on {replica.cluster}"))

    states = {name: cluster_state(settings, snapshot, name, now) for name in settings.clusters}
    placer = Placer(
        settings, snapshot.replicas, [name for name, state in states.items() if state is ClusterState.UP], now
    )
    for name, model in settings.models.items():
        replicas = [replica for replica in history[name] if replica.managed]
        decisions += _scale(name, model.replicas, snapshot.demand.get(name, Demand()), replicas, states, placer, now)
    return decisions


def _still_in_settings(settings: Settings, replica: ReplicaRecord) -> bool:
    if replica.model not in settings.models:
        return False
    return not replica.managed or replica.cluster in settings.placements(replica.model)


def _scale(
    model: str,
    limits: Replicas,
    demand: Demand,
    replicas: Sequence[ReplicaRecord],
    states: dict[str, ClusterState],
    placer: Placer,
    now: float,
) -> Iterator[Decision]:
    active = [replica for replica in replicas if replica.state in ACTIVE]
    counted = [replica for replica in active if _counts(replica, states[replica.cluster])]
    wanted, reason = _wanted(limits, demand, active, now)
    clusters = [replica.cluster for replica in counted]
    kept: list[ReplicaRecord] = []

    # Some requests may use only certain clusters: by their own header, or by their caller's rights.
    for allowed, last_request_at in demand.confined.items():
        there = _most_useful_first([replica for replica in counted if replica.cluster in allowed])
        if there and not _idle(limits, last_request_at, there[:1], now):
            kept.append(there[0])
        unserved = last_request_at is None and allowed.isdisjoint(clusters) and _below_max(limits, len(clusters))
        if unserved and (cluster := placer.place(model, replicas, clusters, among=allowed)):
            clusters.append(cluster)
            yield Start(model, cluster, "requests wait that may use no other replica")

    while len(clusters) < wanted and (cluster := placer.place(model, replicas, clusters)):
        clusters.append(cluster)
        yield Start(model, cluster, reason)

    # Those that are kept come on top, or two groups that share no cluster would take turns at stopping each other's.
    others = _most_useful_first([replica for replica in counted if replica not in kept])
    yield from (Stop(replica, reason) for replica in others[wanted:])

    replaced = all(replica.state is State.READY for replica in counted) and len(clusters) == len(counted)
    for replica in active:
        if replica not in counted and _may_leave(replica, states[replica.cluster], replaced, wanted):
            yield Stop(replica, f"{replica.cluster} is {states[replica.cluster]}")


def _counts(replica: ReplicaRecord, state: ClusterState) -> bool:
    """A node that runs does not need Globus. A job that we cannot see may never start, so another cluster is tried."""
    return state is ClusterState.UP or (state is ClusterState.UNREACHABLE and replica.state is not State.QUEUED)


def _may_leave(replica: ReplicaRecord, state: ClusterState, replaced: bool, wanted: int) -> bool:
    if state is ClusterState.UNREACHABLE:  # a submitted job keeps its place in the queue through an outage
        return replica.submitted_at is None or not wanted
    return replica.state is not State.READY or replaced


def _wanted(limits: Replicas, demand: Demand, active: Sequence[ReplicaRecord], now: float) -> tuple[int, str]:
    if limits.min or limits.max == 0:
        return limits.min, f"`replicas.min` is {limits.min}"
    if demand.running or demand.waiting:
        return 1, "it has requests"
    if active and not _idle(limits, demand.last_request_at or 0, active, now):
        return 1, "it was used lately"
    return 0, f"it had no request for {limits.idle:g} s"


def _idle(limits: Replicas, last_request_at: float | None, replicas: Collection[ReplicaRecord], now: float) -> bool:
    """Idle time counts only from when a replica could serve, or a slow start would be stopped before it ends."""
    moments = [last_request_at, *(replica.ready_at for replica in replicas)]
    return all(moment is not None and now - moment >= limits.idle for moment in moments)


def _below_max(limits: Replicas, count: int) -> bool:
    return limits.max is None or count < limits.max


def _most_useful_first(replicas: Sequence[ReplicaRecord]) -> list[ReplicaRecord]:
    return sorted(replicas, key=lambda replica: (-ACTIVE.index(replica.state), replica.created_at))
