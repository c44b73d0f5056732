"""Where a new replica goes: on each cluster, the first placement that works; and of those, the soonest ready."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from hotpool_scheduler.policy.context import StepContext
from hotpool_scheduler.policy.model_plan import ModelPlan
from hotpool_scheduler.policy.obstacles import failures_of
from hotpool_scheduler.policy.packing import Spot
from hotpool_scheduler.policy.pool_jobs import PoolJobs
from hotpool_scheduler.policy.priority import Claim
from hotpool_scheduler.policy.rollouts import Place

_AS_SOON_WITHIN = 30  # and a tenth. Among such clusters, spreading a model is worth more than the seconds
_OBSTACLES_NAMED = 3

Key = tuple[str, int]  # of a placement: its cluster, and its rank there


class Option(NamedTuple):
    failures: int
    cut_short: bool  # by maintenance, before it has served for as long as it took to start
    wait: float
    place: Place
    pool: PoolJobs | None = None  # None if it needs a job of its own
    spot: Spot | None = None  # None if it needs a new job

    @property
    def cluster(self) -> str:
        return self.place.cluster

    @property
    def gpus(self) -> float:
        return self.place.gpus

    @property
    def job_gpus(self) -> float:
        return self.pool.pool.settings.gpus if self.pool else self.gpus


@dataclass
class Choice:
    chosen: Option | None = None
    capped: list[Option] = field(default_factory=list)  # where only a cap is in the way, best first
    full_pools: list[Option] = field(default_factory=list)  # where no job can be had, for whatever reason
    obstacles: list[str] = field(default_factory=list)

    @property
    def why_not(self) -> str:
        named = list(dict.fromkeys(self.obstacles))
        more = f"; and {len(named) - _OBSTACLES_NAMED} more" if len(named) > _OBSTACLES_NAMED else ""
        return "; ".join(named[:_OBSTACLES_NAMED]) + more or "it has no cluster to start on"


class Placer:
    def __init__(self, context: StepContext, pools: Mapping[str, PoolJobs]) -> None:
        self._context = context
        self._pools = pools

    def place(
        self,
        plan: ModelPlan,
        claim: Claim,
        among: Collection[str] | None = None,
        *,
        but: Collection[Place] = (),
        outlasting: float = -math.inf,
        pool_may_grow: bool = True,
    ) -> Choice:
        choice, options, failures = Choice(), [], failures_of(plan.records, self._context.now)
        dead_ends, barred = self._dead_ends(plan, failures), {place[:2] for place in but}
        for cluster in plan.places if among is None else filter(among.__contains__, plan.places):
            for place in plan.places[cluster]:
                if (key := place[:2]) in barred:
                    continue
                option = dead_ends.get(key) or self._option(plan, place, claim, failures.get(key, ()))
                if isinstance(option, str):
                    choice.obstacles.append(option)
                elif option.spot or (
                    (pool_may_grow or not option.pool) and self._may_have_a_job(option, outlasting, choice)
                ):
                    options.append(option)
        choice.capped.sort(key=_merit)
        choice.chosen = self._best(options, plan) if options else None
        return choice

    def _dead_ends(self, plan: ModelPlan, failures: Mapping[Key, Sequence[float]]) -> dict[Key, str]:
        """A pool knows its own."""
        found = {}
        for replica in plan.records:
            if replica.job.never_starts and not replica.job.pooled:
                key = replica.cluster, replica.placement
                if why := self._context.obstacles.dead_end([replica.job], failures.get(key, ())):
                    found[key] = why
        return found

    def _option(self, plan: ModelPlan, place: Place, claim: Claim, failures: Sequence[float]) -> Option | str:
        """Or what keeps this model from the place. A job that we hold needs no word from its workload manager."""
        context, cluster, gpus, jobs = self._context, place.cluster, place.gpus, self._pool_for(place)
        load_time = context.waits.load_time(plan.model, cluster).expected
        if gpus and (over_budget := context.capacity.budget_in_the_way(plan.model, cluster, gpus, load_time)):
            return over_budget
        if jobs and plan.sleepers and (spot := jobs.pool.to_wake(plan, claim)):
            return Option(0, False, jobs.pool.wait_for(spot, plan), place, jobs, spot)
        if failures and (pause := context.obstacles.after(failures, cluster)):
            return context.obstacles.to_a_job(cluster) or (jobs and jobs.dead_end()) or pause
        if jobs and (spot := jobs.pool.to_load(gpus, claim, load_time)):
            return Option(len(failures), False, spot.space.starts_in + load_time, place, jobs, spot)
        wait = context.waits.queue_wait(cluster).expected + load_time
        cut_short = context.now + 2 * wait > context.obstacles.closes_at[cluster]
        return Option(len(failures), cut_short, wait, place, jobs)

    def _pool_for(self, place: Place) -> PoolJobs | None:
        """Older settings, which a roll-out falls back on, may need more GPUs than today's pool has."""
        jobs = self._pools.get(place.cluster) if place.pooled else None
        return jobs if jobs and place.gpus <= jobs.pool.settings.gpus else None

    def _may_have_a_job(self, option: Option, outlasting: float, choice: Choice) -> bool:
        """If not, the choice is told why."""
        context, jobs = self._context, option.pool
        obstacle = context.obstacles.to_a_job(option.cluster, outlasting) or (jobs.obstacle() if jobs else None)
        if not obstacle:
            obstacle = jobs.cap() if jobs else context.capacity.cap_in_the_way(option.cluster, option.gpus)
            if not obstacle:
                return True
            choice.capped.append(option)
        choice.obstacles.append(obstacle)
        if jobs:
            choice.full_pools.append(option)
        return False

    def _best(self, options: list[Option], plan: ModelPlan) -> Option:
        def preference(option: Option) -> tuple[bool, bool, int, int]:
            wakes, cluster = option.spot and option.spot.sleeper, option.cluster
            return not wakes, not option.spot, present.count(cluster), self._context.capacity.jobs[cluster]

        present, first_on = plan.present, dict[str, Option]()
        safe = [option for option in options if not option.place.preemptible] if plan.needs_a_safe_one else []
        for option in sorted(safe or options, key=lambda option: option.failures):
            first_on.setdefault(option.cluster, option)
        best = min(first_on.values(), key=_merit)
        as_good = (o for o in first_on.values() if o[:2] == best[:2] and o.wait <= 1.1 * best.wait + _AS_SOON_WITHIN)
        return min(as_good, key=preference)


def _merit(option: Option) -> tuple[int, bool, float, str]:
    """Lower is better."""
    return option.failures, option.cut_short, option.wait, option.cluster
