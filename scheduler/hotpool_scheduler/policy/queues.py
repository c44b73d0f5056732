"""What becomes of a replica whose job is still in a queue: it races a twin, moves on, or has room made for it."""

import math
from collections import Counter
from collections.abc import Iterator

from hotpool_core.replicas import State
from hotpool_scheduler.decisions import Decision, Hold, span, why_it_waits
from hotpool_scheduler.fleet import LIMIT_KEPT
from hotpool_scheduler.policy.actions import Actions
from hotpool_scheduler.policy.context import StepContext
from hotpool_scheduler.policy.model_plan import ModelPlan
from hotpool_scheduler.policy.placement import Placer
from hotpool_scheduler.policy.rollouts import Place
from hotpool_scheduler.policy.room import Room
from hotpool_scheduler.records import ReplicaRecord

SOON = 300  # a job that will not start within this time gets a twin where there is reason to hope for better
_NOTICED_WITHIN = 30  # by a workload manager, that a job has ended; on top of two of our polls


class Queues:
    def __init__(self, context: StepContext, placer: Placer, actions: Actions, room: Room) -> None:
        self._context = context
        self._placer = placer
        self._actions = actions
        self._room = room
        self._promised: Counter[str] = Counter()  # by cluster, the blocked jobs that this step has seen to
        self._seen: set[str] = set()

    def leave_dead_ends(self, plan: ModelPlan) -> Iterator[Decision]:
        """Before the model grows, which then starts another in its place."""
        for replica in [r for r in (*plan.staying, *plan.hedges, *plan.sleepers) if r.job.stalled]:
            pool = self._actions.pool_of(replica)
            if not (pool.space_of(replica).stalled if pool else replica.job.never_starts):
                continue
            choice = self._placer.place(
                plan, plan.claim(rank=0), self._allowed(plan, replica), but=self._dead_ends(plan)
            )
            frees_a_place = not pool and any(option.cluster == replica.cluster for option in choice.capped)
            can_take_turns = pool and any(space.running for space in pool.spaces)
            if choice.chosen or frees_a_place or can_take_turns or replica not in plan.staying:
                plan.forget(replica)
                yield self._actions.stop(replica, why_it_waits(replica.job))
            else:
                yield Hold(plan.model, why_it_waits(replica.job))

    def make_room(self, plan: ModelPlan) -> Iterator[Decision]:
        """For its jobs that wait for one of ours to end."""
        for replica in plan.staying[: max(plan.size.working, bool(plan.retiring))]:
            job = replica.job
            if not job.needs_room or job.id in self._seen:
                continue
            self._seen.add(job.id)
            self._promised[job.cluster] += 1
            if self._promised[job.cluster] <= self._being_freed(job.cluster):
                continue
            if spare := self._room.to_spare(plan, replica):
                spare[0].forget(spare[1])
                yield self._actions.stop(spare[1], f"it yields to {plan.model}: on {job.cluster}, {job.job_reason}")
            elif old := self._in_its_way(plan, replica):
                plan.forget(old)
                yield self._actions.stop(old, f"it must drain before its successor starts: {job.job_reason}")
            else:
                self._promised[job.cluster] -= 1
                yield Hold(plan.model, why_it_waits(job))

    def hedge(self, plan: ModelPlan) -> Iterator[Decision]:
        """A twin that is slow too gives way to one in a place that has not been tried."""
        twins, patience = {replica.races: replica for replica in plan.hedges}, plan.limits.hedge_after or SOON
        for first in [r for r in plan.staying if r.job.running_since is None and not r.job.for_batches]:
            twin = twins.get(first.id)
            if not self._is_slow(twin or first, patience):
                continue
            before = [r for r in plan.records if r.races == first.id] if twin else []
            tried = {*map(self._context.rollouts.place_of, [first, *before]), *self._dead_ends(plan)}
            among = [name for name in self._allowed(plan, first) if self._is_worth_a_twin(plan, first, name)]
            if option := self._placer.place(plan, plan.claim(rank=0), among, but=tried).chosen:
                reason = f"{first.id} queues on {first.cluster} for over {span(patience)}"
                if twin:
                    yield self._actions.stop(twin, f"it queues for over {span(patience)}, so another place is tried")
                yield from self._actions.start(plan, option, reason, replaces=first.replaces, races=first.id)

    def _is_slow(self, replica: ReplicaRecord, patience: float) -> bool:
        return max(self._context.now, replica.job.expected_start or 0) - replica.created_at >= patience

    def _is_worth_a_twin(self, plan: ModelPlan, first: ReplicaRecord, cluster: str) -> bool:
        if cluster == first.cluster or plan.limits.hedge_after:
            return True
        contact, wait = self._context.snapshot.contacts.get(cluster), self._context.waits.queue_wait(cluster)
        return bool(contact and contact.free_nodes) and wait.expected < SOON and not first.replaces

    def _dead_ends(self, plan: ModelPlan) -> list[Place]:
        """No job gives up its place in a queue for one of these."""
        last = {self._context.rollouts.place_of(replica): replica.job for replica in plan.records}
        lately = self._context.now - LIMIT_KEPT
        return [
            place
            for place, job in last.items()
            if job.never_starts and not job.pooled and (job.ended_at or math.inf) > lately
        ]

    def _allowed(self, plan: ModelPlan, replica: ReplicaRecord) -> set[str]:
        """The clusters that would do for all whom it is meant for."""
        return set(plan.places).intersection(*(allowed for allowed in plan.confined if replica.cluster in allowed))

    def _being_freed(self, cluster: str) -> int:
        """Jobs that are ending, or whose end the workload manager may not have acted on yet."""
        snapshot, patience = self._context.snapshot, 2 * self._context.settings.clusters[cluster].poll_interval
        started = [job for job in snapshot.jobs if job.cluster == cluster and job.managed and job.running_since]
        ends = [
            job.ended_at
            for job in started
            if (job.ended_at or -math.inf) > self._context.now - patience - _NOTICED_WITHIN
        ]
        first_end = min(filter(None, ends), default=math.inf)
        taken = sum((job.running_since or 0) > first_end for job in started)
        draining = (r for r in snapshot.replicas if r.state is State.DRAINING and r.job in started and not r.job.pooled)
        return max(0, len(ends) - taken) + sum(1 for _ in draining)

    def _in_its_way(self, plan: ModelPlan, successor: ReplicaRecord) -> ReplicaRecord | None:
        """Its predecessor, if that has no end of its own that is worth waiting for."""
        for old, end in plan.retiring:
            same_site = old.cluster == successor.cluster and old.job.id != successor.job.id
            if old.id == successor.replaces and same_site and end.at == math.inf:
                return old
        return None
