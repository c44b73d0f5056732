"""How many jobs a pool holds: asking for them ahead of need, renewing them, and giving them back."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from hotpool_core.replicas import State
from hotpool_scheduler.decisions import Decision, StartJob, StopJob
from hotpool_scheduler.fleet import LIMIT_KEPT, ClusterState
from hotpool_scheduler.policy import handover
from hotpool_scheduler.policy.context import StepContext
from hotpool_scheduler.policy.handover import Departure
from hotpool_scheduler.policy.model_plan import CLOSED, ModelPlan
from hotpool_scheduler.policy.obstacles import PROVEN_AFTER, state_in_words
from hotpool_scheduler.policy.packing import JobSpace, fit
from hotpool_scheduler.policy.pool import Pool
from hotpool_scheduler.policy.priority import Priority
from hotpool_scheduler.records import JobRecord
from hotpool_scheduler.wait_estimates import Wait

# A pool asks for room for what its other models need on average. It keeps so many standard deviations more,
# so that it does not ask and give back by turns.
_DEVIATIONS_KEPT = 0.5
_NEGLIGIBLE = 0.02  # a chance of being wanted


class PoolJobs:
    def __init__(self, pool: Pool, context: StepContext, ended: Sequence[JobRecord]) -> None:
        self.pool = pool
        self.at_home: list[ModelPlan] = []  # the models that last ran in this pool
        self._context = context
        last_worked = max((job.created_at for job in ended if not job.failed), default=-math.inf)
        self._failures = [job.ended_at or 0 for job in ended if job.created_at > last_worked and not _has_served(job)]
        jobs = (*ended, *(space.record for space in pool.spaces if space.record))
        self._never_start = [job for job in jobs if job.never_starts]
        self._allowed = _allowed(jobs, context.now)
        self._asked = 0

    def find_leaving(self) -> None:
        for space in self.pool.spaces:
            if reason := self._why_closed(space):
                self._empty(space, Departure(math.inf, reason), closed=True)
            elif self._is_due(space):
                self._empty(space, space.end)
        # One at a time, so that new settings cannot take the whole pool down.
        spaces, version = self.pool.spaces, self._context.rollouts.pool_versions[self.pool.name]
        outdated = [space for space in spaces if space.record and space.record.version != version]
        for space in [space for space in outdated if not space.running] or outdated[:1]:
            self._empty(space, Departure(math.inf, "its job's settings have changed"), closed=True)

    def resize(self, unplaced: Sequence[ModelPlan]) -> Iterator[Decision]:
        """Before replicas are placed. No room is given back that the `unplaced` models may be about to take."""
        to_ask, to_keep = self._jobs_needed(unplaced)
        unreplaced = [space for space in self.pool.spaces if space.leaving and not self._successor(space)]
        for space in unreplaced[: max(0, to_keep - len(self._staying))]:
            assert space.leaving
            if not (self.obstacle() or self.cap()):
                yield self.ask(f"it succeeds {space.name}: {space.leaving.reason}", replaces=space.name)
        while len(self._staying) < to_ask and not (self.obstacle() or self.cap()):
            least = self.pool.settings.min_jobs
            yield self.ask(f"`pool.min_jobs` is {least}" if len(self._staying) < least else "the pool is nearly full")
        for space in sorted(self._staying, key=lambda space: (space.running, sum(space.used()))):
            if len(self._staying) > to_keep and self._can_do_without(space):
                self._empty(space, Departure(space.end.at, "the pool can do without its job"))
                space.surplus = True
                if space.awake:
                    break

    def release(self) -> Iterator[StopJob]:
        """After replicas have been placed."""
        for space in self.pool.spaces:
            if space.record and (reason := self._why_over(space)):
                self._context.capacity.leave(space.record)
                self.pool.remove_space(space)
                yield StopJob(space.record, reason)

    def obstacle(self) -> str | None:
        """To one more job, other than a cap."""
        name, context = self.pool.name, self._context
        over_budget = context.capacity.cluster_budget_in_the_way(name, self.pool.settings.gpus)
        pause = self.dead_end() or context.obstacles.after(self._failures, name, "a job")
        return context.obstacles.to_a_job(name) or pause or over_budget

    def dead_end(self) -> str | None:
        return self._context.obstacles.dead_end(self._never_start, self._failures)

    def cap(self) -> str | None:
        name, most = self.pool.name, self.pool.settings.max_jobs
        if cap := self._context.capacity.cap_in_the_way(name, self.pool.settings.gpus):
            return cap
        cluster, spaces = self._context.settings.clusters[name], self.pool.spaces
        if cluster.scheduler == "local":  # one machine has no other GPUs for a successor
            most = most or (1 if cluster.max_jobs is None and cluster.max_gpus is None else None)
        else:
            spaces = [space for space in spaces if space.surplus or not space.leaving]
        if self._allowed and len(spaces) >= self._allowed:
            return f"{name} has let the pool run only {self._allowed} of its jobs at once"
        return f"{name} is at its `pool.max_jobs`, {most}" if most is not None and len(spaces) >= most else None

    def ask(self, reason: str, *, replaces: str | None = None) -> StartJob:
        pool, context = self.pool, self._context
        self._asked += 1
        name, wait = f"new job {self._asked} on {pool.name}", context.waits.queue_wait(pool.name).expected
        memory = pool.settings.memory or min((space.memory for space in pool.spaces), default=math.inf)
        pool.add_space(
            JobSpace(name, None, pool.settings.gpus, memory, wait, Departure(math.inf, ""), replaces=replaces)
        )
        context.capacity.take_job(pool.name, pool.settings.gpus)
        return StartJob(
            name, pool.name, reason, pool.settings.gpus, context.rollouts.pool_versions[pool.name], replaces
        )

    @property
    def _staying(self) -> list[JobSpace]:
        return [space for space in self.pool.spaces if not space.leaving]

    def _successor(self, space: JobSpace) -> JobSpace | None:
        return next((other for other in self.pool.spaces if other.replaces == space.name), None)

    def _why_closed(self, space: JobSpace) -> str | None:
        if (state := self._context.states[self.pool.name]) in CLOSED:
            return state_in_words(self.pool.name, state)
        if over_budget := self._context.capacity.cluster_budget_in_the_way(self.pool.name):
            return over_budget
        return space.record.leaving if space.record else None

    def _is_due(self, space: JobSpace) -> bool:
        """In time for its successor to queue, and to load all that it has, one after another on each GPU."""
        if space.end.at == math.inf or not space.record or (since := space.record.running_since) is None:
            return False
        waits, name = self._context.waits, self.pool.name
        on_each = [0.0] * (space.size + 1)
        for tenant in space.tenants:
            load_time = waits.load_time(tenant.plan.model, name).longest
            for gpu in tenant.gpu_ids or [-1]:
                on_each[gpu] += load_time
        all_loads = Wait(max(on_each), 0, max(on_each))
        due = max(handover.due_at(since, space.end.at, handover.lead_time(waits, name, all_loads)))
        return self._context.now >= due or self._successor(space) is not None

    def _empty(self, space: JobSpace, departure: Departure, *, closed: bool = False) -> None:
        successor = self._successor(space)
        space.leaving, space.succeeded = departure, successor is not None
        over = space.end.at <= self._context.now
        space.closed = closed or over or not space.running or bool(successor and successor.running)
        for tenant in space.awake:
            if (replica := tenant.record) and replica.state is State.READY:
                tenant.plan.retire(replica, departure)
        self.pool.changed(space)

    def _jobs_needed(self, unplaced: Sequence[ModelPlan]) -> tuple[int, int]:
        """How many are worth asking for, and how many keeping."""
        in_use: dict[ModelPlan, float] = defaultdict(float)
        kept: dict[ModelPlan, float] = defaultdict(float)
        housed = (tenant for space in self.pool.spaces for tenant in space.tenants)
        tenants = [t for t in housed if (t.awake or t.plan.used_lately) and not t.is_being_replaced]
        for tenant in tenants:
            plan, replica = tenant.plan, tenant.record
            if not tenant.awake:
                if not plan.present:  # though it was used lately, so it has had to yield
                    kept[plan] = tenant.gpus
                continue
            if tenant.priority >= Priority.BATCH:
                in_use[plan] += tenant.gpus
            # One that can sleep gives its GPUs up at little cost.
            if tenant.priority >= Priority.BATCH or plan.used_lately or not (replica and replica.sleeps):
                kept[plan] += tenant.gpus
        for plan in unplaced:
            if self._context.rollouts.pooled(plan.model, self.pool.name):
                kept[plan] = max(kept[plan], plan.gpus.get(self.pool.name, 0))
        likely = [plan for plan in self.at_home if plan.usual_chance > _NEGLIGIBLE and plan.may_be_foreseen]
        to_ask = max(self.pool.settings.min_jobs, self._jobs_for(in_use, likely, 0))
        to_keep = self._jobs_for(kept, likely, _DEVIATIONS_KEPT)
        return to_ask, max(to_ask, any(tenant.awake for tenant in tenants), to_keep)

    def _jobs_for(self, gpus_of: Mapping[ModelPlan, float], likely: Sequence[ModelPlan], deviations: float) -> int:
        if not gpus_of or not (size := self.pool.settings.gpus):
            return int(bool(gpus_of))
        mean = variance = 0.0
        for plan in likely:
            if plan not in gpus_of:
                gpus, chance = plan.gpus.get(self.pool.name, 0), plan.usual_chance
                mean, variance = mean + gpus * chance, variance + gpus**2 * chance * max(0, 1 - chance)
        spare = int(mean + deviations * math.sqrt(variance))
        return max(1, math.ceil(round(sum(gpus_of.values()) + spare, 3) / size))

    def _can_do_without(self, space: JobSpace) -> bool:
        moving = [t for t in space.awake if not t.is_being_replaced]
        if not space.running and any(tenant.plan.has_waiting_users for tenant in moving):
            return False  # they keep their place in the queue, until they have really found room elsewhere
        if space.running and not all(tenant.plan.has_settled(tenant.record) for tenant in moving):
            return False
        return fit(moving, [other.used() for other in self._staying if other is not space and other.running])

    def _why_over(self, space: JobSpace) -> str | None:
        if space.leaving and not space.running:
            return space.leaving.reason
        if not space.leaving or space.awake or space.draining:
            return None
        if space.end.at > self._context.now and self._context.states[self.pool.name] is ClusterState.UP:
            successor = self._successor(space)
            if (successor and not successor.running) or any(tenant.plan.is_loading for tenant in space.tenants):
                return None
        return space.leaving.reason


def pools_of(context: StepContext, plans: Sequence[ModelPlan]) -> dict[str, PoolJobs]:
    """By cluster, with each replica in its place."""
    jobs: dict[str, list[JobRecord]] = {name: [] for name in context.rollouts.pool_versions}
    for job in context.snapshot.jobs:
        if job.pooled and job.cluster in jobs:
            jobs[job.cluster].append(job)
    pools = {}
    for name, own in jobs.items():
        pool = Pool(name, context, [job for job in own if job.ended_at is None])
        pools[name] = PoolJobs(pool, context, [job for job in own if job.ended_at is not None])
    for plan in plans if pools else ():
        retiring = [replica for replica, _ in plan.retiring] if plan.retiring else ()
        for group in filter(None, (plan.staying, retiring, plan.hedges, plan.unseen, plan.sleepers)):
            for rank, replica in enumerate(group):
                if replica.job.pooled and (housing := pools.get(replica.job.cluster)):
                    housing.pool.house(plan, replica, rank)
        if (last := plan.last_ready) and last.job.pooled and last.cluster in pools:
            pools[last.cluster].at_home.append(plan)
    for replica in context.snapshot.replicas:
        draining = replica.state is State.DRAINING or (replica.wanted_asleep and replica.state is State.READY)
        if draining and replica.job.pooled and replica.cluster in pools:
            pools[replica.cluster].pool.note_draining(replica)
    for each in pools.values():
        each.find_leaving()
        each.pool.note_successors()
    return pools


def _allowed(jobs: Sequence[JobRecord], now: float) -> int:
    """How many of a pool's jobs ran when one more last had to wait for them. 0 if none has lately."""
    blocked = (job for job in jobs if job.needs_room and not job.replaces)
    if (at := max((job.ended_at or now for job in blocked), default=-math.inf)) < now - LIMIT_KEPT:
        return 0
    return sum((job.running_since or math.inf) <= at <= (job.ended_at or math.inf) for job in jobs)


def _has_served(job: JobRecord) -> bool:
    return job.joined_at is not None and (job.ended_at or 0) - job.joined_at >= PROVEN_AFTER
