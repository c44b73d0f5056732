"""Which replicas to start and stop. Pure: settings, a snapshot and the time in; decisions out."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from hotpool_core.replicas import State
from hotpool_core.settings import Replicas, Settings
from hotpool_scheduler.fleet import ClusterState, Demand, ReplicaRecord, Snapshot, cluster_state
from hotpool_scheduler.placement import Placer

ACTIVE = (State.QUEUED, State.LOADING, State.READY)
OUTAGE_PATIENCE = 300
_CLOSED = (ClusterState.DRAINING, ClusterState.MAINTENANCE)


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

    step = _Step(settings, snapshot, now)
    for name in settings.models:
        decisions += step.scale(name, [replica for replica in history[name] if replica.managed])
    return decisions


def _still_in_settings(settings: Settings, replica: ReplicaRecord) -> bool:
    if replica.model not in settings.models:
        return False
    return not replica.managed or replica.cluster in settings.placements(replica.model)


class _Step:
    def __init__(self, settings: Settings, snapshot: Snapshot, now: float) -> None:
        self._settings = settings
        self._snapshot = snapshot
        self._now = now
        self._states = {name: cluster_state(settings, snapshot, name, now) for name in settings.clusters}
        up = [name for name, state in self._states.items() if state is ClusterState.UP]
        self._placer = Placer(settings, snapshot.replicas, up, now)

    def scale(self, model: str, history: Sequence[ReplicaRecord]) -> Iterator[Decision]:
        limits, demand = self._settings.models[model].replicas, self._snapshot.demand.get(model, Demand())
        active = [replica for replica in history if replica.state in ACTIVE]
        counted = [replica for replica in active if self._counts(replica)]
        wanted, reason = _wanted(limits, demand, active, counted, self._now)
        clusters = [replica.cluster for replica in counted]
        kept: list[ReplicaRecord] = []

        # Some requests may use only certain clusters: by their own header, or by their caller's rights.
        for allowed, last_request_at in demand.confined.items():
            best = _most_useful_first([replica for replica in counted if replica.cluster in allowed])[:1]
            kept += [] if _idle(limits, last_request_at, best, self._now) else best
            unserved = last_request_at is None and allowed.isdisjoint(clusters) and _below_max(limits, len(clusters))
            if unserved and (cluster := self._placer.place(model, history, clusters, among=allowed)):
                clusters.append(cluster)
                yield Start(model, cluster, "requests wait that may use no other replica")

        while len(clusters) < wanted and (cluster := self._placer.place(model, history, clusters)):
            clusters.append(cluster)
            yield Start(model, cluster, reason)

        # The kept ones come on top, or two groups that share no cluster would take turns at stopping each other's.
        others = _most_useful_first([replica for replica in counted if replica not in kept])
        yield from (Stop(replica, reason) for replica in others[wanted:])

        replaced = sum(replica.state is State.READY for replica in counted) >= wanted
        for replica in active:
            if replica not in counted and self._may_leave(replica, wanted=wanted > 0, replaced=replaced):
                yield Stop(replica, f"{replica.cluster} is {self._states[replica.cluster]}")

    def _counts(self, replica: ReplicaRecord) -> bool:
        state = self._states[replica.cluster]
        if state is ClusterState.UNREACHABLE and replica.state is State.QUEUED:
            # A job that we cannot see may never start; but one missed poll is no reason to submit another.
            lost_at = self._snapshot.contacts[replica.cluster].lost_at or self._now
            return replica.submitted_at is not None and self._now - lost_at < OUTAGE_PATIENCE
        return state not in _CLOSED  # a node that runs does not need Globus

    def _may_leave(self, replica: ReplicaRecord, *, wanted: bool, replaced: bool) -> bool:
        if self._states[replica.cluster] is ClusterState.UNREACHABLE:
            return replica.submitted_at is None or not wanted  # a submitted job keeps its place in the queue
        nowhere_else = all(self._states[cluster] in _CLOSED for cluster in self._settings.placements(replica.model))
        return replica.state is not State.READY or replaced or nowhere_else


def _wanted(
    limits: Replicas, demand: Demand, active: Sequence[ReplicaRecord], counted: Sequence[ReplicaRecord], now: float
) -> tuple[int, str]:
    if limits.min or limits.max == 0:
        return limits.min, f"`replicas.min` is {limits.min}"
    if demand.running or demand.waiting:
        return 1, "it has requests"
    if active and not _idle(limits, demand.last_request_at or 0, counted, now):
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
