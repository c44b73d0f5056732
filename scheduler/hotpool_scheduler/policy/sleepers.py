"""Replicas that are loaded only to sleep, on GPUs that nobody needs, so that their next request waits only seconds."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from hotpool_core.replicas import State
from hotpool_scheduler.decisions import Decision, Start
from hotpool_scheduler.policy.context import StepContext
from hotpool_scheduler.policy.model_plan import ModelPlan
from hotpool_scheduler.policy.obstacles import failures_of
from hotpool_scheduler.policy.packing import JobSpace, Spot, Tenant
from hotpool_scheduler.policy.pool import Pool
from hotpool_scheduler.records import ReplicaRecord

_STAYS = 2 * 3600  # before a sleeper is moved for that
_WORTH_MOVING = 0.5  # by how much less likely a sleeper would find its GPUs in use


class _Wanted(NamedTuple):
    plan: ModelPlan
    old: ReplicaRecord | None
    reason: str
    most_crowding: float = math.inf


class Sleepers:
    def __init__(self, pool: Pool, context: StepContext) -> None:
        self._pool = pool
        self._context = context

    def load(self, at_home: list[ModelPlan]) -> Iterator[Decision]:
        for wanted in sorted(self._wanted(at_home), key=lambda wanted: -wanted.plan.chance):
            if (spot := self._spot(wanted.plan)) and spot.crowding < wanted.most_crowding:
                yield from self._start(wanted.plan, spot, wanted.old, wanted.reason)

    def give_way(self) -> Iterator[Decision]:
        """To a replica that cannot wait for them; and where memory has turned out to be short."""
        for space in self._pool.spaces:
            if not space.running:
                continue
            for tenant in [tenant for tenant in space.tenants if tenant.loads_to_sleep and tenant.record]:
                assert tenant.record
                blocked = space.spot(tenant.gpu_ids, tenant.share, tenant).in_the_way
                if tenant.record.state is State.LOADING:  # if another has its GPUs too, its own report is only late
                    blocked = [other for other in blocked if not other.has_its_gpus]
                if other := next((other for other in blocked if not other.can_wait), None):
                    yield self._pool.stop(tenant.record, f"{other.plan.model} needs its GPUs before it has loaded")
            yield from self._within_memory(space)

    def _wanted(self, at_home: list[ModelPlan]) -> Iterator[_Wanted]:
        """Those of a job that is being emptied, those under a busy replica, and those that have been lost."""
        for space in self._pool.spaces:
            for tenant in space.tenants:
                if tenant.awake or not (old := tenant.record) or not old.ready_at or not self._is_only(tenant):
                    continue
                if space.leaving:
                    yield _Wanted(tenant.plan, old, space.leaving.reason)
                elif self._context.now - old.ready_at > _STAYS:
                    crowding = space.spot(tenant.gpu_ids, tenant.share, tenant).crowding
                    if crowding > _WORTH_MOVING:
                        yield _Wanted(tenant.plan, old, "its GPUs are often in use", crowding - _WORTH_MOVING)
        for plan in at_home:
            lost = not (plan.sleepers or plan.live or plan.coming or plan.size.start.replicas)
            if lost and plan.history.slots and plan.may_be_foreseen:
                yield _Wanted(plan, None, "it has been used lately")

    def _within_memory(self, space: JobSpace) -> Iterator[Decision]:
        while space.free_memory < 0 and (asleep := [t for t in space.tenants if not t.awake and t.record]):
            least = min(asleep, key=lambda tenant: tenant.plan.chance).record
            assert least
            yield self._pool.stop(least, "its job has no memory for it to sleep in")

    def _is_only(self, tenant: Tenant) -> bool:
        plan = tenant.plan
        return len(plan.sleepers) == 1 and not (plan.staying or plan.coming or plan.copied)

    def _spot(self, plan: ModelPlan) -> Spot | None:
        name, context = self._pool.name, self._context
        if name not in plan.gpus or not plan.sleeps_on(name):
            return None
        if self._context.obstacles.after(failures_of(plan.records, context.now)[name, 0], name):
            return None
        if context.capacity.budget_in_the_way(plan.model, name, plan.gpus[name]):
            return None
        return self._pool.to_load_asleep(plan.gpus[name], plan.weights_size())

    def _start(self, plan: ModelPlan, spot: Spot, old: ReplicaRecord | None, reason: str) -> Iterator[Decision]:
        name = self._pool.name
        yield from self._pool.move_in(spot, plan, plan.gpus[name], awake=False)
        plan.copied = True
        yield Start(
            plan.model,
            name,
            f"it is loaded to sleep{f', in place of {old.id}' if old else ''}: {reason}",
            plan.version_for(name),
            plan.gpus[name],
            replaces=old.id if old else None,
            job=spot.space.name,
            gpu_ids=tuple(sorted(spot.gpu_ids)),
            sleeps=True,
            asleep=True,
        )
