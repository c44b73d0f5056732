"""One model's replicas, sorted by what is to become of them."""

import math
from collections.abc import Iterable, Iterator, Sequence

from hotpool_core.replicas import State
from hotpool_scheduler.fleet import ClusterState, Demand, Versions, limits_of
from hotpool_scheduler.load_history import LoadHistory
from hotpool_scheduler.policy import handover, sizing
from hotpool_scheduler.policy.context import StepContext
from hotpool_scheduler.policy.handover import Departure, LeadTime
from hotpool_scheduler.policy.obstacles import state_in_words
from hotpool_scheduler.policy.priority import Claim, Priority, priority_of
from hotpool_scheduler.records import ReplicaRecord

OUTAGE_PATIENCE = 300
_LOADS_TO_SPARE = 2
CLOSED = (ClusterState.DRAINING, ClusterState.MAINTENANCE)
_NO_DEMAND, _NO_VERSIONS, _NO_HISTORY = Demand(), Versions(), LoadHistory()
_MOST_USEFUL_FIRST = (State.READY, State.ASLEEP, State.LOADING, State.QUEUED)  # one that is asleep here is waking


class ModelPlan:
    """Each live replica is in one of `doomed`, `sleepers`, `retiring`, `unseen`, `hedges` and `staying`."""

    def __init__(self, model: str, records: Sequence[ReplicaRecord], context: StepContext) -> None:
        self.model = model
        self.records = records  # with those that ended lately
        self.limits = limits_of(context.settings, context.snapshot, model, context.now)
        self._backlogs = context.snapshot.backlogs.get(model, ())
        self.demand = context.snapshot.demand.get(model, _NO_DEMAND)
        # When the last request was that was confined to each set of clusters; None while one waits, or a batch does.
        self.confined = self.demand.confined
        if self._backlogs:
            self.confined = {**self.confined, **{b.confined_to: None for b in self._backlogs if b.confined_to}}
        self._context = context
        versions = context.snapshot.versions.get(model, _NO_VERSIONS)
        self.halted = context.rollouts.halted(model, versions)
        self._fallback = versions if self.halted else None
        self.places = context.rollouts.places(model, self._fallback)  # for a new replica, by cluster
        self.gpus = context.rollouts.gpus(model, self._fallback)  # of the first of those on each
        self.doomed: list[tuple[ReplicaRecord, str]] = []  # to stop now, and why
        self.sleepers: list[ReplicaRecord] = []  # and those that are loading only to sleep
        self.retiring: list[tuple[ReplicaRecord, Departure]] = []  # ready, and to stop when they are replaced
        self.unseen: list[ReplicaRecord] = []  # queued on a cluster that has long been unreachable
        self.hedges: list[ReplicaRecord] = []  # each races one of `staying`, and the two count as one
        self.staying: list[ReplicaRecord] = []  # the most useful first
        self.coming: list[str] = []  # the clusters of this step's starts
        self.gets_a_safe_one = False  # one of those is not preemptible
        self.succeeded: set[str | None] = set()  # the replicas that those replace
        self.woken = self.copied = False  # whether this step wakes a replica, or starts one that is to sleep

        self.active = [replica for replica in records if replica.active]
        self.live = 0  # awake, or draining
        self.has_waiting_users = bool(self.demand.waiting) or sizing.was_missed(self.demand, self.active, context.now)
        self._sort(records)
        lead, load_time = self._times()
        self.history = context.snapshot.history.get(model, _NO_HISTORY)
        self.chance, self.usual_chance = self.history.chances(context.now)
        self.size = sizing.size(
            self.limits,
            self.demand,
            self.history,
            self._backlogs,
            self.active,
            lead=lead.safe + context.interval,
            load_time=load_time,
            now=context.now,
        )
        if len(self.staying) > 1 or (self.staying and not self.staying[0].job.pooled):
            self._find_departing(lead)
            self.retiring.sort(key=lambda pair: pair[1].at)
            self.staying.sort(key=lambda replica: (_MOST_USEFUL_FIRST.index(replica.state), replica.created_at))
            safe = next(filter(self._is_safe, self.staying), None) if self.size.promised else None
            if safe and safe.state is self.staying[0].state:  # it is the last to go
                self.staying.sort(key=lambda replica: replica is not safe)

    def version_for(self, cluster: str, rank: int = 0) -> str:
        return self._context.rollouts.version(self.model, cluster, rank, self._fallback)

    @property
    def needs_a_safe_one(self) -> bool:
        """Whether it has promised replicas, and would have none in a job that cannot be preempted."""
        return bool(self.size.promised) and not self.gets_a_safe_one and not any(map(self._is_safe, self.staying))

    @property
    def present(self) -> list[str]:
        """The cluster of each replica that it has or is getting, but for the retiring."""
        return [replica.cluster for replica in self.staying] + self.coming

    @property
    def unserved(self) -> bool:
        """Whether users wait, and no replica is ready or waking."""
        awake = (*self.staying, *(replica for replica, _ in self.retiring))
        return self.has_waiting_users and not self.woken and not any(replica.ready_at for replica in awake)

    @property
    def starving(self) -> bool:
        return self.has_waiting_users and not self.staying and not self.retiring and not self.coming

    @property
    def next_is_for_batches(self) -> bool:
        return bool(self._backlogs) and len(self.present) >= self.size.without_batches

    @property
    def used_lately(self) -> bool:
        return self._context.now - (self.demand.last_request_at or 0) < self.limits.patience

    @property
    def may_be_foreseen(self) -> bool:
        return self.limits.predict and self.limits.max != 0

    def has_settled(self, replica: ReplicaRecord | None) -> bool:
        """One that has just loaded is not moved again to save a job."""
        return bool(replica and replica.ready_at and self._context.now - replica.ready_at >= self.limits.patience)

    @property
    def last_served_at(self) -> float:
        return max((replica.awake_at or 0 for replica in self.records), default=0)

    @property
    def is_loading(self) -> bool:
        """Whether any replica is, or is about to."""
        return self.copied or bool(self.coming) or any(not r.ready_at for r in (*self.staying, *self.sleepers))

    @property
    def last_ready(self) -> ReplicaRecord | None:
        return self._context.snapshot.last_ready.get(self.model)

    def sleeps_on(self, cluster: str) -> bool:
        """Unless its engine there has shown that it cannot."""
        last = self.last_ready
        refused = last and not last.sleeps and last.job.pooled and last.version == self.version_for(cluster)
        return self._context.rollouts.sleeps(self.model, cluster) and not refused

    def weights_size(self, replica: ReplicaRecord | None = None) -> int:
        if given := self._context.settings.models[self.model].weights_size:
            return given
        return next((each.weights_size for each in (replica, self.last_ready) if each and each.weights_size), 0)

    def priority(self, rank: int) -> Priority:
        return priority_of(self.size, rank)

    def retire(self, replica: ReplicaRecord, end: Departure) -> None:
        self.forget(replica)
        self.retiring.append((replica, end))

    def forget(self, replica: ReplicaRecord) -> None:
        """This step stops it, or changes whether it sleeps."""
        self.staying = [other for other in self.staying if other is not replica]
        self.staying += [twin for twin in self.hedges if twin.races == replica.id]
        self.hedges = [twin for twin in self.hedges if twin is not replica and twin.races != replica.id]
        self.sleepers = [other for other in self.sleepers if other is not replica]
        self.retiring = [pair for pair in self.retiring if pair[0] is not replica]

    def may_sleep(self, replica: ReplicaRecord) -> bool:
        return not self._why_not_asleep(replica)

    def is_pressed(self, replaces: str | None, cluster: str) -> bool:
        """Whether a new replica is needed at once. A successor is not, until its predecessor is nearly gone."""
        end = next((end for replica, end in self.retiring if replica.id == replaces), None)
        load_time = self._context.waits.load_time(self.model, cluster).longest
        return end is None or end.at - self._context.now < _LOADS_TO_SPARE * load_time

    def claim(self, *, unserved: bool = False, rank: int | None = None) -> Claim:
        """For its next replica. Only users who have none may take the GPUs of a model that is busy."""
        if unserved:
            return Claim(Priority.ONLY, takes_turns_up_to=max(Priority.ONLY, self.priority(0)))
        return Claim(min(self.priority(len(self.present) if rank is None else rank), Priority.LOAD))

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

    def _is_safe(self, replica: ReplicaRecord) -> bool:
        return not self._context.rollouts.place_of(replica).preemptible

    def _sort(self, records: Iterable[ReplicaRecord]) -> None:
        for replica in records:
            if replica.ended_at is not None:
                continue
            self.live += not replica.wanted_asleep
            if replica.state is State.DRAINING:
                if handover.out_of_time(replica, self._context.now):
                    self.doomed.append((replica, "its walltime has run out"))
            elif reason := self._why_stop(replica) or (replica.wanted_asleep and self._why_not_asleep(replica)):
                self.doomed.append((replica, reason))
            elif replica.wanted_asleep:
                self.sleepers.append(replica)
            elif self._out_of_sight(replica):
                self.unseen.append(replica)
            elif not (reason := self._why_replace(replica)):
                self.staying.append(replica)
            elif replica.state is State.READY:
                self.retiring.append((replica, Departure(math.inf, reason)))
            else:
                self.doomed.append((replica, reason))
        if len(self.staying) > 1:
            self._settle_races()

    def _why_stop(self, replica: ReplicaRecord) -> str | None:
        context, job = self._context, replica.job
        state = context.states[job.cluster]
        if job.submitted_at is None and state is ClusterState.UNREACHABLE and not job.running_since:
            return state_in_words(job.cluster, state)
        if state in CLOSED and all(context.states[cluster] in CLOSED for cluster in context.rollouts.gpus(self.model)):
            return state_in_words(job.cluster, state)
        if (end := context.departures[job.id]).at <= context.now:
            return end.reason
        return context.capacity.budget_in_the_way(self.model, job.cluster) if replica.gpus else None

    def _out_of_sight(self, replica: ReplicaRecord) -> bool:
        """A job that we cannot see may never start; but one missed poll is no reason to submit another."""
        context = self._context
        queued = replica.state is State.QUEUED and replica.job.running_since is None
        if not queued or context.states[replica.cluster] is not ClusterState.UNREACHABLE:
            return False
        return context.now - (context.snapshot.contacts[replica.cluster].lost_at or context.now) >= OUTAGE_PATIENCE

    def _why_not_asleep(self, replica: ReplicaRecord) -> str | None:
        if self.limits.max == 0:
            return "`replicas.max` is 0"
        for other in self.records:
            if other.replaces == replica.id and other.live and other.ready_at:
                return f"{other.id} has taken over"
        return self._why_replace(replica)

    def _why_replace(self, replica: ReplicaRecord) -> str | None:
        if (state := self._context.states[replica.cluster]) in CLOSED:
            return state_in_words(replica.cluster, state)
        if replica.job.for_batches and self.has_waiting_users and self._only_in_batch_queues():
            return "users wait, and its job is in the batch queue"
        if replica.restart:
            return "an admin restarted it"
        if not self.halted and self._context.rollouts.outdated(replica):
            return "its settings have changed"
        return None

    def _only_in_batch_queues(self) -> bool:
        job = self._context.settings.job
        return all(
            r.job.for_batches and not r.running_since and job(self.model, r.cluster).batch_queue for r in self.active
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
                self.staying.remove(loser)
                has_promises = self.limits.min or self.limits.reservations
                if has_promises and self._is_safe(loser) and not any(map(self._is_safe, self.staying)):
                    self.hedges.append(loser)  # it takes over when it is ready
                else:
                    self.doomed.append((loser, f"its twin on {winner.cluster} started first"))

    def _times(self) -> tuple[LeadTime, float]:
        """The lead time for a new replica, and its load time, behind the shortest queue that has room or will have."""
        context = self._context
        if not (usable := [name for name in context.open_clusters if name in self.gpus]):
            return LeadTime(0, 0), 0
        best = next(filter(self._has_room_on, usable), usable[0]) if len(usable) > 1 else usable[0]
        load = context.waits.load_time(self.model, best)
        return handover.lead_time(context.waits, best, load), load.expected

    def _has_room_on(self, cluster: str) -> bool:
        is_there = any(replica.cluster == cluster for replica in self.staying)
        return is_there or not self._context.capacity.cap_in_the_way(cluster, self.gpus[cluster])

    def _find_departing(self, lead: LeadTime) -> None:
        """A pool renews its jobs whole, and then retires their replicas."""
        context, most = self._context, self.limits.max
        departures = [(replica, context.departures[replica.job.id]) for replica in self.staying]
        at_once = max(1, len(departures) if most is None else most + 1 - len(departures))
        alone = [pair for pair in departures if not pair[0].job.pooled]
        due = handover.due(alone, lead=lead, at_once=at_once, now=context.now) if alone else {}
        # Once a successor is on its way, a changed estimate does not call the hand-over off.
        replaced = {replica.replaces for replica in self.staying}
        for replica, end in departures:
            if replica.job.pooled and replica.id in replaced:
                self.retire(replica, Departure(end.at, "it moves to other GPUs"))
            elif replica.id in due or (replica.id in replaced and replica.state is State.READY and end.at < math.inf):
                self.retire(replica, end)
