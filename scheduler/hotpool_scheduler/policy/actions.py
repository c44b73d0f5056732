"""Turns a choice into decisions, and counts it at once in the step's picture of the fleet."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace

from hotpool_scheduler.decisions import Decision, Start, Stop, Wake, span
from hotpool_scheduler.policy.context import StepContext
from hotpool_scheduler.policy.model_plan import ModelPlan
from hotpool_scheduler.policy.packing import Spot, Tenant
from hotpool_scheduler.policy.placement import Option, Placer
from hotpool_scheduler.policy.pool import Pool
from hotpool_scheduler.policy.pool_jobs import PoolJobs
from hotpool_scheduler.policy.priority import Claim, Priority
from hotpool_scheduler.records import ReplicaRecord

_OFTEN = 0.5  # a model with this chance of being wanted is worth another job, to be spared taking turns


class Actions:
    def __init__(self, context: StepContext, placer: Placer, pools: Mapping[str, PoolJobs]) -> None:
        self._capacity = context.capacity
        self._placer = placer
        self._pools = pools

    def pool_of(self, replica: ReplicaRecord) -> Pool | None:
        jobs = self._pools.get(replica.cluster) if replica.job.pooled else None
        return jobs.pool if jobs else None

    def start(
        self, plan: ModelPlan, option: Option, reason: str, *, replaces: str | None = None, races: str | None = None
    ) -> Iterator[Decision]:
        """Or wake, if that is the option."""
        cluster, jobs, spot = option.cluster, option.pool, option.spot
        for_batches = plan.next_is_for_batches and not (plan.has_waiting_users or races or jobs)
        if not (replaces or plan.present or plan.retiring or (spot and spot.sleeper)):
            replaces = next((sleeper.id for sleeper in plan.sleepers if sleeper.ready_at), None)  # it cannot wake
        reason += f"; expected ready in {span(option.wait)}"
        rank, version = option.place.rank, plan.version_for(cluster, option.place.rank)
        start = Start(plan.model, cluster, reason, version, option.gpus, replaces, races, for_batches, placement=rank)
        plan.gets_a_safe_one |= not option.place.preemptible
        self._capacity.take_for(plan.model, option.gpus)
        plan.coming.append(cluster)
        plan.succeeded.add(replaces)
        if not jobs:
            self._capacity.take_job(cluster, option.gpus)
            yield start
            return
        if not spot:
            yield jobs.ask(f"{plan.model} {'finds no room in the pool' if jobs.pool.spaces else 'is wanted'}")
            spot = Spot(jobs.pool.spaces[-1], frozenset(range(math.ceil(option.gpus))))
        yield from self._move_in(plan, start, jobs.pool, spot)

    def move(self, tenant: Tenant, reason: str, *, pool_may_grow: bool) -> Iterator[Decision]:
        """Start a successor on other GPUs of its pool, if there are any."""
        plan, replica = tenant.plan, tenant.record
        assert replica
        choice = self._placer.place(plan, Claim(Priority.BATCH), [replica.cluster], pool_may_grow=pool_may_grow)
        if choice.chosen and plan.may_grow():
            yield from self.start(plan, choice.chosen, f"it succeeds {replica.id}: {reason}", replaces=replica.id)

    def rest(self, plan: ModelPlan, replica: ReplicaRecord, reason: str) -> Iterator[Decision]:
        """It sleeps if it can, and otherwise stops."""
        if pool := self.pool_of(replica):
            yield from pool.rest(replica, reason)
        else:
            plan.forget(replica)
            yield self.stop(replica, reason)

    def stop(self, replica: ReplicaRecord, reason: str) -> Stop:
        if pool := self.pool_of(replica):
            return pool.stop(replica, reason)
        if not replica.job.pooled:
            self._capacity.leave(replica.job)
        return Stop(replica, reason)

    def _move_in(self, plan: ModelPlan, start: Start, pool: Pool, spot: Spot) -> Iterator[Decision]:
        yield from pool.move_in(spot, plan, start.gpus, can_wait=not plan.is_pressed(start.replaces, pool.name))
        if spot.sleeper and (sleeper := spot.sleeper.record):
            plan.forget(sleeper)
            plan.woken = bool(sleeper.ready_at)
            yield Wake(sleeper, start.reason, None if start.replaces == sleeper.id else start.replaces)
        else:
            gpu_ids = tuple(sorted(spot.gpu_ids))
            yield replace(start, job=spot.space.name, gpu_ids=gpu_ids, sleeps=plan.sleeps_on(pool.name))
        for tenant in spot.in_the_way:  # two that are both in use should not have to take turns for long
            if tenant.priority >= Priority.ONLY and not tenant.plan.present:
                busy = tenant.plan.demand.load > 0 or tenant.plan.usual_chance > _OFTEN
                yield from self.move(tenant, f"it has yielded its GPUs to {plan.model}", pool_may_grow=busy)
