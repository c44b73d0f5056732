"""Making room for a replica where no more jobs can be had."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property

from hotpool_scheduler.decisions import Decision, Hold
from hotpool_scheduler.policy.actions import Actions
from hotpool_scheduler.policy.context import StepContext
from hotpool_scheduler.policy.handover import Departure
from hotpool_scheduler.policy.model_plan import ModelPlan
from hotpool_scheduler.policy.placement import Choice, Option
from hotpool_scheduler.policy.pool import Pool
from hotpool_scheduler.policy.priority import Claim
from hotpool_scheduler.records import ReplicaRecord


class Room:
    def __init__(self, context: StepContext, plans: Sequence[ModelPlan], actions: Actions) -> None:
        self._context = context
        self._plans = plans
        self._actions = actions

    @cached_property
    def _with_jobs_on(self) -> dict[str, list[ModelPlan]]:
        """The models that have jobs of their own on each cluster, the longest unused first."""
        found = defaultdict(list)
        for plan in sorted(self._plans, key=lambda plan: (plan.demand.load > 0, plan.demand.last_request_at or 0)):
            for cluster in {replica.cluster for replica in plan.staying if not replica.job.pooled}:
                found[cluster].append(plan)
        return found

    def in_a_pool(self, plan: ModelPlan, choice: Choice, claim: Claim, reason: str) -> list[Decision]:
        """Scattered replicas move together. Failing that, models whose users wait take turns."""
        for option in choice.full_pools:
            if option.pool and (
                found := [*self._by_moving(plan, option.pool.pool, option.gpus, claim)]
                or [*self._by_turns(plan, option.pool.pool, option, claim, reason)]
            ):
                return found
        return []

    def for_a_job(self, plan: ModelPlan, choice: Choice, otherwise: str) -> Iterator[Decision]:
        """Other models yield the jobs that they can spare. The room is then spoken for, so that no other takes it."""
        capacity = self._context.capacity
        for option in choice.capped:
            if not capacity.cap_in_the_way(option.cluster, option.job_gpus):
                continue  # it is the pool's own
            soon = capacity.fits_soon(option.cluster, option.job_gpus)
            if soon or (spare := self._spare_on(option, plan)):
                for owner, replica in [] if soon else spare:
                    owner.forget(replica)
                    yield self._actions.stop(
                        replica, f"it yields to {plan.model}, which needs its room on {option.cluster}"
                    )
                capacity.take_job(option.cluster, option.job_gpus)
                plan.coming.append(option.cluster)
                yield Hold(plan.model, f"it waits for a replica on {option.cluster} to drain: {choice.why_not}")
                return
        yield Hold(plan.model, f"{otherwise}: {choice.why_not}")

    def to_spare(self, needy: ModelPlan, blocked: ReplicaRecord) -> tuple[ModelPlan, ReplicaRecord] | None:
        """The replica to end so that a job can pass a limit of the site's. Most limits count one kind of job."""
        kind = self._context.rollouts.place_of(blocked).limited_by
        running = [
            (owner, replica)
            for owner in self._with_jobs_on.get(blocked.cluster, ())
            for replica in reversed(owner.staying)
            if replica.cluster == blocked.cluster and not replica.job.pooled and replica.job.running_since is not None
        ]
        alike = [pair for pair in running if self._context.rollouts.place_of(pair[1]).limited_by == kind]
        is_firm = needy.staying.index(blocked) < needy.size.firm
        for owner, replica in alike or running:
            kept = owner.size.floor if needy.unserved else owner.size.firm if is_firm else owner.size.working
            # One that was submitted later has passed the limit that this has not, so its end would gain nothing.
            has_more = sum(r.job.running_since is not None for r in owner.staying) > kept
            if owner is not needy and has_more and replica.job.created_at <= blocked.job.created_at:
                return owner, replica
        return None

    def is_only_its_own(
        self, option: Option, replica: ReplicaRecord, plan: ModelPlan, end: Departure, *, firm: bool
    ) -> bool:
        """Whether its successor can have no room but what this replica holds."""
        if pool := self._actions.pool_of(replica):
            space = pool.space_of(replica)
            return end.at == math.inf and (space.closed or not space.leaving)
        capacity = self._context.capacity
        if capacity.fits_soon(option.cluster, option.job_gpus) or (firm and self._spare_on(option, plan)):
            return False
        return replica.job.pooled or capacity.fits_soon(option.cluster, option.job_gpus, [replica])

    def _by_moving(self, plan: ModelPlan, pool: Pool, gpus: float, claim: Claim) -> Iterator[Decision]:
        if gpus > 1 and not (plan.sleepers and claim.takes_turns_up_to) and (spot := pool.to_clear(gpus, claim)):
            pool.speak_for(spot)
            yield Hold(plan.model, f"it waits for replicas on {pool.name} to move together")
            for tenant in sorted(spot.in_the_way, key=lambda tenant: -tenant.gpus):
                if tenant.priority >= claim.priority and not tenant.is_being_replaced:
                    yield from self._actions.move(tenant, f"{plan.model} needs its GPUs", pool_may_grow=False)

    def _by_turns(self, plan: ModelPlan, pool: Pool, option: Option, claim: Claim, reason: str) -> Iterator[Decision]:
        if not claim.takes_turns_up_to:
            return
        later = pool.to_wait_for(plan, option.gpus, claim)
        load_time = self._context.waits.load_time(plan.model, pool.name).expected
        if not (later and later.sleeper) and (spot := pool.to_load(option.gpus, claim, load_time, by_turns=True)):
            yield from self._actions.start(plan, option._replace(spot=spot, wait=pool.wait_for(spot, plan)), reason)
        elif later:
            pool.speak_for(later)
            yield Hold(plan.model, f"it waits for its turn on the GPUs of {pool.name}")
        elif keepers := sorted(
            {t.plan.model for s in pool.spaces for t in s.awake if t.record and t.plan.size.promised}
        ):
            yield Hold(plan.model, f"`min` or a reservation keeps the GPUs of {pool.name} for {', '.join(keepers[:3])}")

    def _spare_on(self, option: Option, needy: ModelPlan) -> list[tuple[ModelPlan, ReplicaRecord]]:
        """Replicas of other models, the longest unused first, whose end would make room; or none."""
        chosen: list[tuple[ModelPlan, ReplicaRecord]] = []
        for owner in self._with_jobs_on.get(option.cluster, ()):
            kept = owner.size.firm if len(needy.present) < needy.size.firm else owner.size.working
            spare = len(owner.staying) - (owner.size.floor if needy.starving else kept)
            if owner is needy or spare <= 0:
                continue
            there = [r for r in reversed(owner.staying) if r.cluster == option.cluster and not r.job.pooled]
            for replica in there[:spare]:
                chosen.append((owner, replica))
                if self._context.capacity.fits_soon(
                    option.cluster, option.job_gpus, [replica for _, replica in chosen]
                ):
                    return self._without_bystanders(chosen, option)
        return []

    def _without_bystanders(
        self, chosen: list[tuple[ModelPlan, ReplicaRecord]], option: Option
    ) -> list[tuple[ModelPlan, ReplicaRecord]]:
        """A large replica may make room by itself, and spare the small ones that were chosen before it."""
        for pair in chosen[:-1]:
            rest = [other for other in chosen if other is not pair]
            if self._context.capacity.fits_soon(option.cluster, option.job_gpus, [replica for _, replica in rest]):
                chosen = rest
        return chosen
