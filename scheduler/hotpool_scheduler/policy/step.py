"""One step of the policy."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterator

from hotpool_core.replicas import State
from hotpool_core.settings import Settings
from hotpool_scheduler.decisions import Decision, Hold, Start, Stop, span
from hotpool_scheduler.fleet import ClusterState, Snapshot, cluster_state
from hotpool_scheduler.policy.capacity import Capacity
from hotpool_scheduler.policy.handover import Departure
from hotpool_scheduler.policy.model_plan import ModelPlan, StepContext
from hotpool_scheduler.policy.placement import Choice, Option, Placer
from hotpool_scheduler.policy.rollouts import Rollouts
from hotpool_scheduler.policy.sizing import idle_for
from hotpool_scheduler.replica_record import ReplicaRecord
from hotpool_scheduler.wait_estimates import WaitEstimator

HALTED = "its new settings failed, so the roll-out has stopped and the last good ones stay in use"


class Step:
    def __init__(self, settings: Settings, rollouts: Rollouts, snapshot: Snapshot, now: float) -> None:
        states = {name: cluster_state(settings, snapshot, name, now) for name in settings.clusters}
        self._now = now
        self._capacity = Capacity(settings, snapshot)
        self._waits = WaitEstimator(settings, snapshot, now)
        self._placer = Placer(settings, states, self._capacity, self._waits, now)
        self._orphans: list[ReplicaRecord] = []
        records: dict[str, list[ReplicaRecord]] = defaultdict(list)
        for replica in snapshot.replicas:
            if not _in_settings(settings, rollouts, replica):
                self._orphans.append(replica)
            elif replica.managed:
                records[replica.model].append(replica)
        up = [name for name, state in states.items() if state is ClusterState.UP]
        up.sort(key=self._waits.queue_wait)
        context = StepContext(settings, snapshot, now, rollouts, states, up, self._waits, self._capacity)
        self._plans = [ModelPlan(name, records[name], context) for name in settings.models if rollouts.gpus(name)]

    def decisions(self) -> Iterator[Decision]:
        for replica in self._orphans:
            if replica.active and not replica.is_probe:
                yield self._stop(replica, f"the settings no longer have {replica.model} on {replica.cluster}")
        for plan in self._plans:
            yield from self._shrink(plan)
        # When room is short, it goes first to those who wait, then to promises, then to batches, and last to guesses.
        self._plans.sort(
            key=lambda r: (
                not r.starving,
                not r.has_waiting_users,
                len(r.staying) >= r.size.firm,
                len(r.staying) >= r.size.working,
            )
        )
        for plan in self._plans:
            yield from self._serve_confined(plan)
            yield from self._grow(plan)
        for plan in self._plans:
            yield from self._hedge(plan)
            if plan.halted:
                yield Hold(plan.model, HALTED)

    def _shrink(self, plan: ModelPlan) -> Iterator[Stop]:
        keep = plan.size.keep
        yield from (self._stop(replica, reason) for replica, reason in plan.doomed)
        if not keep.replicas:  # otherwise they keep their place in the queue
            yield from (self._stop(replica, keep.reason) for replica in plan.unseen)

        # These are never stopped, or two groups that share no cluster would take turns at stopping each other's.
        reserved = self._kept_for_confined(plan)
        others = keep.replicas - sum(replica in reserved and replica.state is State.READY for replica in plan.staying)
        for replica in [replica for replica in plan.staying if replica not in reserved][max(0, others) :]:
            plan.staying.remove(replica)
            yield self._stop(replica, keep.reason)

        ready = [replica for replica in plan.staying if replica.state is State.READY]
        successors = {replica.replaces: replica.id for replica in ready}
        # Those that have been replaced go first, so that none of them is counted as a reason to stop another.
        for replica, end in sorted(plan.retiring, key=lambda pair: pair[0].id not in successors):
            if replica.id in successors:
                reason = f"{end.reason}, and {successors[replica.id]} has taken over"
            elif len(ready) + len(plan.retiring) > keep.replicas and replica not in reserved:
                reason = f"{end.reason}, and it is no longer needed"
            else:
                continue
            plan.retiring.remove((replica, end))
            yield self._stop(replica, reason)

    def _kept_for_confined(self, plan: ModelPlan) -> list[ReplicaRecord]:
        """Some requests may use only certain clusters: by their own header, or by their caller's rights."""
        kept: list[ReplicaRecord] = []
        for allowed, last_request_at in plan.confined.items():
            there = [r for r in (*plan.staying, *(pair[0] for pair in plan.retiring)) if r.cluster in allowed]
            coming = there and all(replica.state is not State.READY and not replica.replaces for replica in there)
            if last_request_at is None or coming or not idle_for(plan.limits.idle, last_request_at, there, self._now):
                best = there[:1]
                kept += [r for r in there if r not in kept and (r in best or r.id == best[0].replaces)]
        return kept if plan.limits.max != 0 else []

    def _serve_confined(self, plan: ModelPlan) -> Iterator[Decision]:
        for allowed, last_request_at in plan.confined.items():
            if not allowed.isdisjoint(plan.present):
                continue
            leaving = next((pair for pair in plan.without_successor() if pair[0].cluster in allowed), None)
            in_use = last_request_at is None or self._now - last_request_at < plan.limits.idle
            if leaving and in_use:
                yield from self._hand_over(plan, *leaving, among=allowed)
            elif last_request_at is None and plan.limits.max != 0:
                # At the maximum it is a move: the replica that nobody is confined to stops when this one is ready.
                reserved = sum(replica in plan.staying for replica in self._kept_for_confined(plan))
                if plan.limits.max is not None and reserved + len(plan.coming) >= plan.limits.max:
                    yield Hold(
                        plan.model, f"requests wait for another cluster, but `replicas.max` is {plan.limits.max}"
                    )
                elif plan.may_grow():
                    yield from self._add(plan, "requests wait that may use no other replica", firm=True, among=allowed)

    def _grow(self, plan: ModelPlan) -> Iterator[Decision]:
        size, leaving = plan.size, list(plan.without_successor())
        # What is worth keeping is worth a successor.
        wanted = max(size.start.replicas, min(size.keep.replicas, len(plan.present) + len(leaving)))
        while (count := len(plan.present)) < wanted and plan.may_grow():
            if leaving:
                yield from self._hand_over(plan, *leaving.pop(0))
            else:
                yield from self._add(plan, size.start.reason, firm=count < size.working, among=plan.short_of_replicas())
            if len(plan.present) == count:
                return

    def _add(
        self, plan: ModelPlan, reason: str, *, firm: bool, among: Collection[str] | None = None
    ) -> Iterator[Decision]:
        choice = self._place(plan, among)
        if choice.chosen:
            yield self._start(plan, choice.chosen, reason)
        elif firm:
            yield from self._make_room(plan, choice)

    def _hand_over(
        self, plan: ModelPlan, replica: ReplicaRecord, end: Departure, among: Collection[str] | None = None
    ) -> Iterator[Decision]:
        if not plan.may_grow():
            return
        choice = self._place(plan, among, outlasting=end.at if end.at < math.inf else -math.inf)
        if choice.chosen:
            yield self._start(plan, choice.chosen, f"it succeeds {replica.id}: {end.reason}", replaces=replica.id)
            return
        firm = among is not None or len(plan.present) < plan.size.working
        own = next((option for option in choice.capped if option.cluster == replica.cluster), None)
        if own and plan.may_drain_first(end) and self._only_its_own_room(own, replica, plan, firm=firm):
            yield self._stop(replica, f"{end.reason}, and it must drain before its successor starts: {choice.why_not}")
        elif firm:
            yield from self._make_room(plan, choice, f"{replica.id} has no successor")

    def _only_its_own_room(self, option: Option, replica: ReplicaRecord, plan: ModelPlan, *, firm: bool) -> bool:
        if self._capacity.fits_soon(option.cluster, option.gpus) or (firm and self._spare_on(option, plan)):
            return False
        return self._capacity.fits_soon(option.cluster, option.gpus, [replica])

    def _make_room(self, plan: ModelPlan, choice: Choice, what: str = "no replica can start") -> Iterator[Decision]:
        """Other models yield what they can spare. The room is then spoken for, so that no other start takes it."""
        for option in choice.capped:
            soon = self._capacity.fits_soon(option.cluster, option.gpus)
            if soon or (spare := self._spare_on(option, plan)):
                for owner, replica in [] if soon else spare:
                    owner.staying.remove(replica)
                    yield self._stop(replica, f"it yields to {plan.model}, which needs its room on {option.cluster}")
                self._capacity.take(plan.model, option.cluster, option.gpus)
                plan.coming.append(option.cluster)
                yield Hold(plan.model, f"it waits for a replica on {option.cluster} to drain: {choice.why_not}")
                return
        yield Hold(plan.model, f"{what}: {choice.why_not}")

    def _spare_on(self, option: Option, needy: ModelPlan) -> list[tuple[ModelPlan, ReplicaRecord]]:
        """Replicas of other models, the longest unused first, whose end would make room; or none."""
        chosen: list[tuple[ModelPlan, ReplicaRecord]] = []
        for owner in sorted(self._plans, key=lambda r: (r.demand.load > 0, r.demand.last_request_at or 0)):
            kept = owner.size.firm if len(needy.present) < needy.size.firm else owner.size.working
            spare = len(owner.staying) - (owner.size.floor if needy.starving else kept)
            if owner is needy or spare <= 0:
                continue
            there = [replica for replica in reversed(owner.staying) if replica.cluster == option.cluster]
            for replica in there[:spare]:
                chosen.append((owner, replica))
                if self._capacity.fits_soon(option.cluster, option.gpus, [replica for _, replica in chosen]):
                    return self._without_bystanders(chosen, option)
        return []

    def _without_bystanders(
        self, chosen: list[tuple[ModelPlan, ReplicaRecord]], option: Option
    ) -> list[tuple[ModelPlan, ReplicaRecord]]:
        """A large replica may make room by itself, and spare the small ones that were chosen before it."""
        for pair in chosen[:-1]:
            rest = [other for other in chosen if other is not pair]
            if self._capacity.fits_soon(option.cluster, option.gpus, [replica for _, replica in rest]):
                chosen = rest
        return chosen

    def _hedge(self, plan: ModelPlan) -> Iterator[Start]:
        if (patience := plan.limits.hedge_after) is None:
            return
        racing = {replica.races for replica in plan.hedges}
        for replica in plan.staying:
            if replica.running_since is not None or replica.for_batches or replica.races or replica.id in racing:
                continue
            waited = self._now - replica.created_at
            if waited >= patience or (replica.expected_start or 0) - replica.created_at > patience:
                confined = [allowed for allowed in plan.confined if replica.cluster in allowed]
                others = set(plan.gpus).intersection(*confined) - {replica.cluster}
                if option := self._place(plan, others).chosen:
                    reason = f"{replica.id} queues on {replica.cluster} for over {span(patience)}"
                    yield self._start(plan, option, reason, replaces=replica.replaces, races=replica.id)

    def _place(self, plan: ModelPlan, among: Collection[str] | None, *, outlasting: float = -math.inf) -> Choice:
        gpus = plan.gpus if among is None else {name: count for name, count in plan.gpus.items() if name in among}
        return self._placer.place(plan.model, gpus, plan.records, plan.present, outlasting=outlasting)

    def _start(
        self, plan: ModelPlan, option: Option, reason: str, *, replaces: str | None = None, races: str | None = None
    ) -> Start:
        for_batches = plan.next_is_for_batches and not (plan.has_waiting_users or races)
        self._capacity.take(plan.model, option.cluster, option.gpus)
        plan.coming.append(option.cluster)
        plan.succeeded.add(replaces)
        reason += f"; expected ready in {span(option.wait)}"
        return Start(
            plan.model,
            option.cluster,
            reason,
            plan.version_for(option.cluster),
            option.gpus,
            replaces,
            races,
            for_batches,
        )

    def _stop(self, replica: ReplicaRecord, reason: str) -> Stop:
        self._capacity.leave(replica)
        return Stop(replica, reason)


def _in_settings(settings: Settings, rollouts: Rollouts, replica: ReplicaRecord) -> bool:
    if replica.model not in settings.models:
        return False
    return not replica.managed or replica.cluster in rollouts.gpus(replica.model)
