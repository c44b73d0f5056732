"""One step of the policy."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterator

from hotpool_core.replicas import State
from hotpool_scheduler.decisions import Decision, Hold, StopJob
from hotpool_scheduler.policy.actions import Actions
from hotpool_scheduler.policy.context import StepContext
from hotpool_scheduler.policy.handover import Departure
from hotpool_scheduler.policy.model_plan import ModelPlan
from hotpool_scheduler.policy.placement import Option, Placer
from hotpool_scheduler.policy.pool_jobs import pools_of
from hotpool_scheduler.policy.priority import Claim
from hotpool_scheduler.policy.queues import Queues
from hotpool_scheduler.policy.rollouts import Place
from hotpool_scheduler.policy.room import Room
from hotpool_scheduler.policy.sizing import idle_time
from hotpool_scheduler.policy.sleepers import Sleepers
from hotpool_scheduler.records import ReplicaRecord, by_job

HALTED = "its new settings failed, so the roll-out has stopped and the last good ones stay in use"


class Step:
    def __init__(self, context: StepContext) -> None:
        self._context, self._now = context, context.now
        self._orphans: list[ReplicaRecord] = []
        records: dict[str, list[ReplicaRecord]] = defaultdict(list)
        for replica in context.snapshot.replicas:
            if not _in_settings(context, replica):
                self._orphans.append(replica)
            elif replica.job.managed:
                records[replica.model].append(replica)
        started = (name for name in context.settings.models if context.rollouts.gpus(name))
        self._plans = [ModelPlan(name, records[name], context) for name in started]
        self._pools = pools_of(context, self._plans)
        self._placer = Placer(context, self._pools)
        self._actions = Actions(context, self._placer, self._pools)
        self._room = Room(context, self._plans, self._actions)
        self._queues = Queues(context, self._placer, self._actions, self._room)

    def decisions(self) -> Iterator[Decision]:
        for replica in self._orphans:
            if replica.live:
                yield self._actions.stop(replica, f"the settings no longer have {replica.model} on {replica.cluster}")
        for plan in self._plans:
            if plan.doomed or plan.active:
                yield from self._shrink(plan)
        queued = {job.id for job in self._context.snapshot.jobs if job.ended_at is None and job.running_since is None}
        in_a_queue = {plan for plan in self._plans if queued and any(r.job.id in queued for r in plan.records)}
        for plan in filter(in_a_queue.__contains__, self._plans):
            yield from self._queues.leave_dead_ends(plan)
        unplaced = [plan for plan in self._plans if plan.size.working and not plan.staying and not plan.retiring]
        for jobs in self._pools.values():
            yield from jobs.resize(unplaced)
        self._plans.sort(key=_urgency)
        for plan in self._plans:
            if plan.confined:
                yield from self._serve_confined(plan)
            if plan.retiring or len(plan.staying) < plan.size.start.replicas:
                yield from self._grow(plan)
            if plan.sleepers and plan.unserved and plan.present:
                yield from self._wake_meanwhile(plan)
            if self._pools and (plan.has_waiting_users or plan.retiring):
                yield from self._leave_the_queue(plan)
        for plan in self._plans:
            if plan in in_a_queue:
                yield from self._queues.make_room(plan)
                yield from self._queues.hedge(plan)
            if plan.halted:
                yield Hold(plan.model, HALTED)
        for jobs in self._pools.values():
            sleepers = Sleepers(jobs.pool, self._context)
            yield from sleepers.give_way()
            yield from sleepers.load(jobs.at_home)
            yield from jobs.release()
        yield from self._release_former_pools()

    def _release_former_pools(self) -> Iterator[StopJob]:
        snapshot = self._context.snapshot
        for job in snapshot.jobs:
            former = job.pooled and job.ended_at is None and job.cluster not in self._pools
            if former and not by_job(snapshot.replicas)[job.id]:
                yield StopJob(job, f"the settings no longer have a pool on {job.cluster}")

    def _shrink(self, plan: ModelPlan) -> Iterator[Decision]:
        keep = plan.size.keep
        yield from (self._actions.stop(replica, reason) for replica, reason in plan.doomed)
        if not keep.replicas:  # otherwise they keep their place in the queue
            yield from (self._actions.stop(replica, keep.reason) for replica in plan.unseen)
        if not plan.retiring and len(plan.staying) <= keep.replicas and not plan.confined:
            return

        # These are never stopped, or two groups that share no cluster would take turns at stopping each other's.
        reserved = self._kept_for_confined(plan)
        others = keep.replicas - sum(replica in reserved and replica.state is State.READY for replica in plan.staying)
        why = f"{keep.replicas} will do: {keep.reason}" if keep.replicas else keep.reason
        for replica in [replica for replica in plan.staying if replica not in reserved][max(0, others) :]:
            yield from self._actions.rest(plan, replica, why)

        ready = [replica for replica in plan.staying if replica.state is State.READY]
        successors = {replica.replaces: replica.id for replica in ready}
        # Those that have been replaced go first, so that none of them is counted as a reason to stop another.
        for replica, end in sorted(plan.retiring, key=lambda pair: pair[0].id not in successors):
            if replica.id in successors:
                plan.forget(replica)
                yield self._actions.stop(replica, f"{end.reason}, and {successors[replica.id]} has taken over")
            elif len(ready) + len(plan.retiring) > keep.replicas and replica not in reserved:
                yield from self._actions.rest(plan, replica, f"{end.reason}, and it is no longer needed")

    def _kept_for_confined(self, plan: ModelPlan) -> list[ReplicaRecord]:
        """Some requests may use only certain clusters: by their own header, or by their caller's rights."""
        kept: list[ReplicaRecord] = []
        for allowed, last_request_at in plan.confined.items():
            there = [r for r in (*plan.staying, *(pair[0] for pair in plan.retiring)) if r.cluster in allowed]
            coming = there and all(replica.state is not State.READY and not replica.replaces for replica in there)
            if last_request_at is None or coming or idle_time(last_request_at, there, self._now) < plan.limits.idle:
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
                    reason, claim = "requests wait that may use no other replica", plan.claim(unserved=True)
                    yield from self._add(plan, reason, claim, firm=True, among=allowed)

    def _grow(self, plan: ModelPlan) -> Iterator[Decision]:
        size, leaving = plan.size, list(plan.without_successor()) if plan.retiring else []
        # What is worth keeping is worth a successor.
        wanted = max(size.start.replicas, min(size.keep.replicas, len(plan.present) + len(leaving)))
        while (count := len(plan.present)) < wanted and plan.may_grow():
            if leaving:
                yield from self._hand_over(plan, *leaving.pop(0))
            elif count < size.working or not plan.sleepers:  # which wake too quickly to be worth a guess
                claim, among = plan.claim(unserved=plan.starving), plan.short_of_replicas()
                yield from self._add(plan, size.start.reason, claim, firm=count < size.working, among=among)
            if len(plan.present) == count:
                return

    def _wake_meanwhile(self, plan: ModelPlan) -> Iterator[Decision]:
        """A sleeper stands in for a replica that is still loading, even if it must take turns."""
        claim = plan.claim(unserved=True)
        for jobs in [
            self._pools[name]
            for name in dict.fromkeys(sleeper.cluster for sleeper in plan.sleepers)
            if name in self._pools
        ]:
            pool = jobs.pool
            if (spot := pool.to_wake(plan, claim)) and spot.sleeper and not spot.sleeper.loads_to_sleep:
                place = Place(pool.name, 0, spot.sleeper.gpus, pooled=True)
                option = Option(0, False, pool.wait_for(spot, plan), place, jobs, spot)
                yield from self._actions.start(plan, option, "requests wait while another replica loads")
                return
            if not spot and (later := pool.to_wait_for(plan, None, claim)):
                pool.speak_for(later)

    def _leave_the_queue(self, plan: ModelPlan) -> Iterator[Decision]:
        """A replica whose job is still queued moves to one that runs and has room."""
        for replica in [r for r in plan.staying if r.job.pooled and r.job.running_since is None]:
            if (plan.has_waiting_users or replica.replaces) and plan.is_pressed(replica.replaces, replica.cluster):
                claim = plan.claim(unserved=plan.unserved, rank=plan.staying.index(replica))
                option = self._placer.place(plan, claim, [replica.cluster], pool_may_grow=False).chosen
                if option and (spot := option.spot) and spot.space.running and not spot.sleeper:
                    yield self._actions.stop(replica, "a job that runs has room for it")
                    reason = f"it takes the place of {replica.id}"
                    yield from self._actions.start(plan, option, reason, replaces=replica.replaces)

    def _add(
        self, plan: ModelPlan, reason: str, claim: Claim, *, firm: bool, among: Collection[str] | None = None
    ) -> Iterator[Decision]:
        only_for_a_backlog = plan.unserved and plan.present and not among  # which is no reason for a pool to grow
        choice = self._placer.place(plan, claim, among, pool_may_grow=not only_for_a_backlog)
        if choice.chosen:
            yield from self._actions.start(plan, choice.chosen, reason)
        elif plan.sleepers and not (plan.has_waiting_users or plan.size.promised or plan.next_is_for_batches):
            return  # it has yielded, and its next request will wake it
        elif firm and (choice.obstacles or not only_for_a_backlog):
            room = self._room
            yield from room.in_a_pool(plan, choice, claim, reason) or room.for_a_job(
                plan, choice, "no replica can start"
            )

    def _hand_over(
        self, plan: ModelPlan, replica: ReplicaRecord, end: Departure, among: Collection[str] | None = None
    ) -> Iterator[Decision]:
        if not plan.may_grow():
            return
        firm, at_once = among is not None or len(plan.present) < plan.size.working, end.at == math.inf
        claim, outlasting = plan.claim()._replace(soon=at_once), -math.inf if at_once else end.at
        # A pool has asked for the jobs that it needs. What is merely idle in it gets no other.
        idle_in_a_pool = replica.job.pooled and not firm
        only_to_save_a_job = (pool := self._actions.pool_of(replica)) and pool.space_of(replica).surplus
        choice = self._placer.place(
            plan, claim, among, outlasting=outlasting, pool_may_grow=not (idle_in_a_pool or only_to_save_a_job)
        )
        own = next((option for option in choice.capped if option.cluster == replica.cluster), None)
        if choice.chosen:
            reason = f"it succeeds {replica.id}: {end.reason}"
            yield from self._actions.start(plan, choice.chosen, reason, replaces=replica.id)
        elif idle_in_a_pool and not choice.obstacles and (replica.sleeps or at_once):
            yield from self._actions.rest(plan, replica, f"{end.reason}, and no other job has room for it")
        elif own and plan.may_drain_first(end) and self._room.is_only_its_own(own, replica, plan, end, firm=firm):
            reason = f"{end.reason}, and it must drain before its successor starts: {choice.why_not}"
            yield self._actions.stop(replica, reason)
        elif firm and not only_to_save_a_job:
            yield from self._room.for_a_job(plan, choice, f"{replica.id} has no successor")


def _urgency(plan: ModelPlan) -> tuple[float, ...]:
    """When room is short, it goes first to those who wait, then to promises, then to batches, and last to guesses."""
    count, size = len(plan.staying), plan.size
    if plan.has_waiting_users:
        return (0, plan.last_served_at) if plan.unserved else (1,)
    # In a job that succeeds another, the largest choose first.
    return 2, count >= size.firm, count >= size.working, -plan.retiring[0][0].gpus if plan.retiring else 0


def _in_settings(context: StepContext, replica: ReplicaRecord) -> bool:
    if replica.model not in context.settings.models:
        return False
    return not replica.job.managed or replica.cluster in context.rollouts.gpus(replica.model)
