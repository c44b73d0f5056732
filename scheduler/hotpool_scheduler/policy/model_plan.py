"""One model's replicas, sorted by what is to become of them."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from hotpool_core.replicas import State
from hotpool_core.settings import Settings
from hotpool_scheduler.fleet import ClusterState, Demand, Snapshot, Versions, limits_of
from hotpool_scheduler.load_history import LoadHistory
from hotpool_scheduler.policy import handover, sizing
from hotpool_scheduler.policy.capacity import Capacity
from hotpool_scheduler.policy.handover import Departure, LeadTime
from hotpool_scheduler.policy.placement import state_in_words
from hotpool_scheduler.policy.rollouts import Rollouts
from hotpool_scheduler.replica_record import ACTIVE, ReplicaRecord
from hotpool_scheduler.wait_estimates import WaitEstimator

OUTAGE_PATIENCE = 300
CLOSED = (ClusterState.DRAINING, ClusterState.MAINTENANCE)
_NO_DEMAND, _NO_VERSIONS = Demand(), Versions()


@dataclass(frozen=True)
class StepContext:
    """What all models' plans share during one step."""

    settings: Settings
    snapshot: Snapshot
    now: float
    rollouts: Rollouts
    states: Mapping[str, ClusterState]
    open_clusters: Sequence[str]  # the shortest queue first
    waits: WaitEstimator
    capacity: Capacity


class ModelPlan:
    """Each active replica is in one of `doomed`, `retiring`, `unseen`, `hedges` and `staying`."""

    def __init__(self, model: str, records: Sequence[ReplicaRecord], context: StepContext) -> None:
        self.model = model
        self.records = records  # with those that ended lately
        self.limits = limits_of(context.settings, context.snapshot, model)
        self._backlogs = context.snapshot.backlogs.get(model, ())
        self.demand = context.snapshot.demand.get(model, _NO_DEMAND)
        # When the last request was that was confined to each set of clusters; None while one waits, or a batch does.
        self.confined = {**self.demand.confined, **{b.confined_to: None for b in self._backlogs if b.confined_to}}
        self._context = context
        versions = context.snapshot.versions.get(model, _NO_VERSIONS)
        self.halted = context.rollouts.halted(model, versions)
        self._fallback = versions if self.halted else None
        self.gpus = context.rollouts.gpus(model, self._fallback)  # of a new replica, by cluster
        self.doomed: list[tuple[ReplicaRecord, str]] = []  # to stop now, and why
        self.retiring: list[tuple[ReplicaRecord, Departure]] = []  # ready, and to stop when they are replaced
        self.unseen: list[ReplicaRecord] = []  # queued on a cluster that has long been unreachable
        self.hedges: list[ReplicaRecord] = []  # each races one of `staying`, and the two count as one
        self.staying: list[ReplicaRecord] = []  # the most useful first
        self.coming: list[str] = []  # the clusters of this step's starts
        self.succeeded: set[str | None] = set()  # the replicas that those replace

        self.active = [replica for replica in records if replica.active]
        self.live = sum(not replica.state.ended for replica in records)
        self._sort(self.active)
        self.doomed += [(r, "its walltime has run out") for r in records if handover.out_of_time(r, context.now)]
        lead, load_time = self._times()
        load = context.snapshot.history.get(model) or LoadHistory()
        self.size = sizing.size(
            self.limits,
            self.demand,
            load,
            self._backlogs,
            self.active,
            lead=lead.safe,
            load_time=load_time,
            now=context.now,
        )
        self._find_departing(lead)
        self.retiring.sort(key=lambda pair: pair[1].at)
        self.staying.sort(key=lambda replica: (-ACTIVE.index(replica.state), replica.created_at))

    def version_for(self, cluster: str) -> str:
        return self._context.rollouts.version(self.model, cluster, self._fallback)

    @property
    def present(self) -> list[str]:
        """The cluster of each replica that it has or is getting, but for the retiring."""
        return [replica.cluster for replica in self.staying] + self.coming

    @property
    def has_waiting_users(self) -> bool:
        return bool(self.demand.waiting) or sizing.was_missed(self.demand, self.active, self._context.now)

    @property
    def starving(self) -> bool:
        return self.has_waiting_users and not self.staying and not self.retiring and not self.coming

    @property
    def next_is_for_batches(self) -> bool:
        return bool(self._backlogs) and len(self.present) >= self.size.without_batches

    def without_successor(self) -> Iterator[tuple[ReplicaRecord, Departure]]:
        replaced = {replica.replaces for replica in self.staying} | self.succeeded
        return (pair for pair in self.retiring if pair[0].id not in replaced)

    def short_of_replicas(self) -> frozenset[str] | None:
        """The clusters to which more requests are confined than the replicas there are meant for, if any."""
        each, present = self.limits.requests_each, self.present
        excess = {
            among: load - each * sum(map(present.count, among)) for among, load in self.demand.confined_load.items()
        }
        largest = max(self._backlogs, key=lambda backlog: backlog.lines, default=None)
        otherwise = largest.confined_to if largest and self.next_is_for_batches else None
        return max((among for among in excess if excess[among] > 0), key=excess.__getitem__, default=otherwise or None)

    def may_grow(self) -> bool:
        """A successor may exceed `max` by one."""
        return self.limits.max is None or self.live + len(self.coming) - len(self.hedges) <= self.limits.max

    def may_drain_first(self, end: Departure) -> bool:
        """One at a time. An only replica serves to its end, if it has one, since draining it sooner gains nothing."""
        ready = len(self.retiring) + sum(replica.state is State.READY for replica in self.staying)
        return not self.coming and ready == self.live and (ready > 1 or end.at == math.inf)

    def _sort(self, active: Iterable[ReplicaRecord]) -> None:
        for replica in active:
            if reason := self._why_stop(replica):
                self.doomed.append((replica, reason))
            elif self._out_of_sight(replica):
                self.unseen.append(replica)
            elif not (reason := self._why_replace(replica)):
                self.staying.append(replica)
            elif replica.state is State.READY:
                self.retiring.append((replica, Departure(math.inf, reason)))
            else:
                self.doomed.append((replica, reason))
        self._settle_races()

    def _why_stop(self, replica: ReplicaRecord) -> str | None:
        context, state = self._context, self._context.states[replica.cluster]
        if state is ClusterState.UNREACHABLE and replica.state is State.QUEUED and replica.submitted_at is None:
            return state_in_words(replica.cluster, state)
        if state in CLOSED and all(context.states[cluster] in CLOSED for cluster in context.rollouts.gpus(self.model)):
            return state_in_words(replica.cluster, state)
        if (end := handover.departure(context.settings, replica, context.now)).at <= context.now:
            return end.reason
        return context.capacity.budget_in_the_way(self.model, replica.cluster) if replica.gpus else None

    def _out_of_sight(self, replica: ReplicaRecord) -> bool:
        """A job that we cannot see may never start; but one missed poll is no reason to submit another."""
        context = self._context
        if replica.state is not State.QUEUED or context.states[replica.cluster] is not ClusterState.UNREACHABLE:
            return False
        return context.now - (context.snapshot.contacts[replica.cluster].lost_at or context.now) >= OUTAGE_PATIENCE

    def _why_replace(self, replica: ReplicaRecord) -> str | None:
        if (state := self._context.states[replica.cluster]) in CLOSED:
            return state_in_words(replica.cluster, state)
        if replica.for_batches and self.has_waiting_users and self._only_in_batch_queues():
            return "users wait, and its job is in the batch queue"
        if replica.restart:
            return "an admin restarted it"
        if not self.halted and self._context.rollouts.outdated(replica):
            return "its settings have changed"
        return None

    def _only_in_batch_queues(self) -> bool:
        job = self._context.settings.job
        return all(
            r.for_batches and not r.running_since and job(self.model, r.cluster).batch_queue for r in self.active
        )

    def _settle_races(self) -> None:
        by_id = {replica.id: replica for replica in self.staying}
        for hedge in list(self.staying):
            if (first := by_id.get(hedge.races or "")) is None:
                continue
            winner, loser = sorted((first, hedge), key=lambda replica: replica.running_since or math.inf)
            if winner.running_since is None:
                self.hedges.append(hedge)
                self.staying.remove(hedge)
            elif loser.state is not State.READY:
                self.doomed.append((loser, f"its twin on {winner.cluster} started first"))
                self.staying.remove(loser)

    def _times(self) -> tuple[LeadTime, float]:
        """The lead time for a new replica, and its load time, behind the shortest queue that has room or will have."""
        context, own = self._context, {replica.cluster for replica in self.staying}
        usable = [name for name in context.open_clusters if name in self.gpus]
        roomy = (name for name in usable if name in own or not context.capacity.cap_in_the_way(name, self.gpus[name]))
        if (best := next(roomy, usable[0] if usable else None)) is None:
            return LeadTime(0, 0), 0
        load = context.waits.load_time(self.model, best)
        return handover.lead_time(context.waits, self.model, best), load.expected

    def _find_departing(self, lead: LeadTime) -> None:
        context, most = self._context, self.limits.max
        departures = [(replica, handover.departure(context.settings, replica, context.now)) for replica in self.staying]
        at_once = max(1, len(departures) if most is None else most + 1 - len(departures))
        due = handover.due(departures, lead=lead, at_once=at_once, now=context.now)
        # Once a successor is on its way, a changed estimate does not call the hand-over off.
        replaced = {replica.replaces for replica in self.staying}
        for replica, end in departures:
            if replica.id in due or (replica.id in replaced and replica.state is State.READY and end.at < math.inf):
                self.staying.remove(replica)
                self.retiring.append((replica, end))
