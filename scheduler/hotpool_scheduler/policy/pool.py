"""One cluster's pool during a step: where a replica can wake or load, and who must make room for it."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator

from hotpool_core.replicas import State
from hotpool_scheduler.decisions import Decision, Sleep, Stop
from hotpool_scheduler.policy.context import StepContext
from hotpool_scheduler.policy.model_plan import ModelPlan
from hotpool_scheduler.policy.packing import JobSpace, Spot, Tenant, fit
from hotpool_scheduler.policy.priority import Claim, Priority
from hotpool_scheduler.records import JobRecord, ReplicaRecord

_SHARE_OF_MEMORY = 0.5  # of a job's, for sleepers, unless the settings say
_TURN, _LONGEST_TURN = 2, 1800  # a turn lasts so many times as long as it took to get


class Pool:
    def __init__(self, name: str, context: StepContext, jobs: Iterable[JobRecord]) -> None:
        cluster = context.settings.clusters[name]
        assert cluster.pool
        self.name, self.settings = name, cluster.pool
        self._context = context
        self._spaces = {job.id: self._space_of(job) for job in jobs}
        one_runs = any(space.running for space in self.spaces)
        for space in self.spaces:
            # One that waits for another of the pool to end is of use only as that one's successor.
            if job := space.record:
                space.stalled = job.never_starts or (job.needs_room and one_runs and not job.replaces)
        self._tenants: dict[str, Tenant] = {}
        self._best: dict[object, Spot | None] = {}  # until something changes
        self._best_in: dict[JobSpace, dict[object, Spot | None]] = defaultdict(dict)  # until that job does

    @property
    def spaces(self) -> list[JobSpace]:
        return list(self._spaces.values())

    def space_of(self, replica: ReplicaRecord) -> JobSpace:
        return self._spaces[replica.job.id]

    def add_space(self, space: JobSpace) -> None:
        self._spaces[space.name] = space
        self.changed(space)

    def remove_space(self, space: JobSpace) -> None:
        del self._spaces[space.name]
        self.changed(space)

    def changed(self, space: JobSpace) -> None:
        self._best.clear()
        self._best_in.pop(space, None)

    def house(self, plan: ModelPlan, replica: ReplicaRecord, rank: int) -> None:
        gpus, awake = replica.gpus, not replica.wanted_asleep
        priority = plan.priority(rank) if awake else Priority.IDLE
        tenant = Tenant(plan, replica, gpus, min(1, gpus), frozenset(replica.gpu_ids), awake, priority)
        self._tenants[replica.id] = tenant
        self.space_of(replica).tenants.append(tenant)

    def note_successors(self) -> None:
        """Once it is known which replicas are retiring."""
        for tenant in self._tenants.values():
            if tenant.awake and (replica := tenant.record) and replica.state is State.QUEUED:
                tenant.can_wait = not tenant.plan.is_pressed(replica.replaces, self.name)

    def note_draining(self, replica: ReplicaRecord) -> None:
        """Or going to sleep."""
        if space := self._spaces.get(replica.job.id):
            space.clearing.update(replica.gpu_ids)
            space.draining = True

    def to_wake(self, plan: ModelPlan, claim: Claim) -> Spot | None:
        """The model's sleeper that would be ready soonest, of those that can have their GPUs."""
        spots = [spot for spot in self._of_sleepers(plan, claim) if self._may_take(spot, claim)]
        return min(spots, key=lambda spot: (self.wait_for(spot, plan), _harm(spot)), default=None)

    def to_load(self, gpus: float, claim: Claim, load_time: float, *, by_turns: bool = False) -> Spot | None:
        """Free GPUs, or else those of the replicas that are least likely to be wanted soon."""
        ready_at = self._context.now + load_time
        too_late = tuple(space for space in self._spaces.values() if space.leaving and space.end.at < ready_at)
        if (key := (gpus, claim, too_late, by_turns)) not in self._best:
            spots = (
                self._to_load_in(space, gpus, claim, by_turns)
                for space in self._open_to(claim)
                if space not in too_late
            )
            self._best[key] = min(filter(None, spots), key=lambda spot: _preference(spot, claim), default=None)
        return self._best[key]

    def to_load_asleep(self, gpus: float, weights_size: int) -> Spot | None:
        """Where it would least often be in another's way. In a successor that is yet to start, sleepers load first."""
        if (key := (gpus, weights_size)) not in self._best:
            spaces = (space for space in self.spaces if not (space.leaving or space.stalled))
            # In a job that runs, no replica can wait for it.
            spots = (spot for space in spaces for spot in space.spots(gpus, only_free=space.running))
            free = sorted(
                (spot for spot in spots if all(t.can_wait for t in spot.in_the_way)), key=lambda s: s.crowding
            )
            self._best[key] = next((spot for spot in free if spot.space.free_memory >= weights_size), None)
        return self._best[key]

    def to_clear(self, gpus: float, claim: Claim) -> Spot | None:
        """GPUs whose replicas would all find room on others, where they can be ready before they stop."""
        if (key := ("clear", gpus, claim.priority)) not in self._best:
            spots = [spot for spot in self.spots(gpus, Claim(claim.priority)) if self._can_be_cleared(spot, claim)]
            self._best[key] = min(
                spots, key=lambda spot: sum(not t.is_being_replaced for t in spot.in_the_way), default=None
            )
        return self._best[key]

    def spots(self, gpus: float, claim: Claim) -> Iterator[Spot]:
        for space in self._open_to(claim):
            yield from space.spots(gpus)

    def wait_for(self, spot: Spot, plan: ModelPlan) -> float:
        if spot.sleeper and spot.sleeper.record:
            return self._context.waits.of(spot.sleeper.record).expected
        return spot.space.starts_in + self._context.waits.load_time(plan.model, self.name).expected

    def to_wait_for(self, plan: ModelPlan, gpus: float | None, claim: Claim) -> Spot | None:
        """GPUs on which it will get a turn: those of its sleeper or, given `gpus`, any if it has none."""
        limit = claim.takes_turns_up_to or Priority.IDLE

        def best(spots: Iterable[Spot]) -> Spot | None:
            possible = (spot for spot in spots if all(tenant.priority <= limit for tenant in spot.in_the_way))
            return min(possible, key=lambda spot: (not spot.space.running, len(spot.in_the_way)), default=None)

        if gpus is None or any(replica.cluster == self.name for replica in plan.sleepers):
            return best(self._of_sleepers(plan, claim, spoken_for_too=True))
        if (key := ("turn", gpus, claim)) not in self._best:
            self._best[key] = best(self.spots(gpus, claim))
        return self._best[key]

    def speak_for(self, spot: Spot) -> None:
        """Keep others off these GPUs, or small models would keep a large one out for ever."""
        if not spot.gpu_ids <= spot.space.spoken_for:
            spot.space.spoken_for |= spot.gpu_ids
            self.changed(spot.space)

    def move_in(
        self, spot: Spot, plan: ModelPlan, gpus: float, *, awake: bool = True, can_wait: bool = False
    ) -> Iterator[Decision]:
        """Those in its way leave, unless it comes only to sleep."""
        tenant = spot.sleeper or Tenant(plan, None, gpus, min(1, gpus), spot.gpu_ids, awake)
        tenant.awake, tenant.priority = awake, Priority.PROMISED  # no decision of this step is undone in it
        tenant.can_wait = can_wait
        if not spot.sleeper:
            spot.space.tenants.append(tenant)
        for other in spot.in_the_way if awake else ():
            assert other.record
            yield from self.rest(other.record, f"it yields its GPUs to {plan.model}")
        self.changed(spot.space)

    def rest(self, replica: ReplicaRecord, reason: str) -> Iterator[Decision]:
        """It sleeps if it can, and if there is memory for that. Otherwise it stops."""
        tenant, space = self._tenants[replica.id], self.space_of(replica)
        if not (replica.sleeps and replica.ready_at and tenant.plan.may_sleep(replica)):
            yield self.stop(replica, reason)
        elif (dropped := [] if replica.state is State.ASLEEP else space.memory_for(tenant)) is None:
            yield self.stop(replica, f"{reason}, and its job has no memory for it to sleep in")
        else:
            for other in dropped:
                assert other.record
                yield self.stop(other.record, f"{replica.model} needs its memory to sleep in")
            tenant.awake = False
            tenant.plan.forget(replica)
            tenant.plan.sleepers.append(replica)
            self.note_draining(replica)
            self.changed(space)
            yield Sleep(replica, reason)

    def stop(self, replica: ReplicaRecord, reason: str) -> Stop:
        if tenant := self._tenants.pop(replica.id, None):
            self.space_of(replica).tenants.remove(tenant)
            tenant.plan.forget(replica)
        if replica.state is State.READY:
            self.note_draining(replica)
        self.changed(self.space_of(replica))
        return Stop(replica, reason)

    def _open_to(self, claim: Claim) -> list[JobSpace]:
        """A job that is being emptied is the last resort, and only for users who wait."""
        spaces = (space for space in self.spaces if not space.stalled)
        return [space for space in spaces if not space.leaving or (claim.takes_turns_up_to and not space.closed)]

    def _to_load_in(self, space: JobSpace, gpus: float, claim: Claim, by_turns: bool) -> Spot | None:
        if (key := (gpus, claim, by_turns)) not in (best := self._best_in[space]):
            may = claim if by_turns else claim._replace(takes_turns_up_to=None)
            spots = (spot for spot in space.spots(gpus) if self._may_take(spot, may))
            best[key] = min(spots, key=lambda spot: _preference(spot, claim), default=None)
        return best[key]

    def _of_sleepers(self, plan: ModelPlan, claim: Claim, *, spoken_for_too: bool = False) -> Iterator[Spot]:
        for replica in plan.sleepers:
            if (tenant := self._tenants.get(replica.id)) and replica.wanted_asleep:
                space = self.space_of(replica)
                open_to_it = not space.leaving or (claim.takes_turns_up_to and (space.succeeded or not space.closed))
                if open_to_it and (spoken_for_too or space.spoken_for.isdisjoint(tenant.gpu_ids)):
                    yield space.spot(tenant.gpu_ids, tenant.share, tenant)

    def _may_take(self, spot: Spot, claim: Claim) -> bool:
        return all(self._yields(tenant, claim) for tenant in spot.in_the_way)

    def _yields(self, tenant: Tenant, claim: Claim) -> bool:
        if tenant.priority < claim.priority:
            return True
        limit = claim.takes_turns_up_to
        return limit is not None and tenant.priority <= limit and self._had_a_turn(tenant)

    def _can_be_cleared(self, spot: Spot, claim: Claim) -> bool:
        if not all(tenant.record and tenant.record.active and tenant.record.ready_at for tenant in spot.in_the_way):
            return False
        used = []
        for space in (space for space in self.spaces if space.running and not space.leaving):
            barred = space.spoken_for | (spot.gpu_ids if space is spot.space else set())
            used.append([1 if gpu in barred else share for gpu, share in enumerate(space.used())])
        return fit([t for t in spot.in_the_way if t.priority >= claim.priority and not t.is_being_replaced], used)

    def _had_a_turn(self, tenant: Tenant) -> bool:
        replica, waits, model = tenant.record, self._context.waits, tenant.plan.model
        if not replica or not replica.active or replica.state is not State.READY or replica.awake_at is None:
            return False
        if replica.sleeps and not tenant.plan.demand.load:
            return True
        to_get = waits.wake_time(model) if replica.sleeps else waits.load_time(model, self.name)
        since = max(replica.awake_at, replica.switched_at or 0)
        return self._context.now - since >= min(_TURN * to_get.expected, _LONGEST_TURN)

    def _space_of(self, job: JobRecord) -> JobSpace:
        context, running = self._context, job.running_since is not None
        memory = self.settings.memory or _SHARE_OF_MEMORY * job.memory or math.inf
        starts_in = context.waits.of_job(job).expected
        return JobSpace(job.id, job, job.gpus, memory, starts_in, context.departures[job.id], running, job.replaces)


def _harm(spot: Spot) -> tuple[int, float]:
    in_the_way = spot.in_the_way
    return max((t.priority + 1 for t in in_the_way), default=0), sum(tenant.plan.chance for tenant in in_the_way)


def _preference(spot: Spot, claim: Claim) -> tuple[object, ...]:
    return claim.soon and not spot.space.running, bool(spot.space.leaving), _harm(spot), spot.crowding
