"""The GPUs and the host memory of one job in a pool: who has them, and where another replica would go."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache

from msgspec import Struct

from hotpool_core.gpus import FULL
from hotpool_core.replicas import State
from hotpool_scheduler.policy.handover import Departure
from hotpool_scheduler.policy.model_plan import ModelPlan
from hotpool_scheduler.policy.priority import Priority
from hotpool_scheduler.records import JobRecord, ReplicaRecord

_PACKING = 0.1  # an empty job is worth as much as a sleeper with this chance of being wanted: a large model may need it
_LEAST_CHANCE = 0.01  # of a model that has no history yet


@dataclass(eq=False, slots=True)
class Tenant:
    """A replica in a pool's job, with this step's decisions made."""

    plan: ModelPlan
    record: ReplicaRecord | None  # None if this step starts it
    gpus: float
    share: float  # of each of them
    gpu_ids: frozenset[int]
    awake: bool  # or on its way to that
    priority: Priority = Priority.IDLE
    can_wait: bool = False  # for sleepers to load on its GPUs first: it is a successor, whose predecessor has time

    @property
    def has_its_gpus(self) -> bool:
        return self.record is not None and self.record.state in (State.LOADING, State.READY)

    @property
    def loads_to_sleep(self) -> bool:
        return not self.awake and not (self.record and self.record.ready_at)

    @property
    def is_being_replaced(self) -> bool:
        name = self.record and self.record.id
        return bool(name) and (name in self.plan.succeeded or any(r.replaces == name for r in self.plan.staying))

    @property
    def weights_size(self) -> int:
        return self.plan.weights_size(self.record)


class Spot(Struct, frozen=True):
    """GPUs in a job, and the replicas that would have to give them up."""

    space: "JobSpace"
    gpu_ids: frozenset[int]
    in_the_way: Sequence[Tenant] = ()
    crowding: float = 0  # how many of the others on these GPUs can be expected to want them, at any one time
    sleeper: Tenant | None = None  # to wake there, in place of loading a replica


@dataclass(eq=False, slots=True)
class JobSpace:
    name: str
    record: JobRecord | None  # None if this step asks for it
    size: int
    memory: float
    starts_in: float
    end: Departure
    running: bool = False
    replaces: str | None = None
    leaving: Departure | None = None  # it is being emptied
    surplus: bool = False  # only because the other jobs have room
    closed: bool = False  # and not even a waiting user gets a replica loaded here
    stalled: bool = False  # it will not start soon, so it gets no more replicas
    succeeded: bool = False  # another job has been asked for in its place
    tenants: list[Tenant] = field(default_factory=list)
    clearing: set[int] = field(default_factory=set)  # GPUs that replicas will let go of when their requests are done
    draining: bool = False  # a replica is
    spoken_for: set[int] = field(default_factory=set)

    @property
    def awake(self) -> list[Tenant]:
        return [tenant for tenant in self.tenants if tenant.awake]

    @property
    def free_memory(self) -> float:
        """A replica that is waking has not let go of its part yet."""
        holders = (t for t in self.tenants if not t.awake or (t.record and t.record.state is State.ASLEEP))
        return self.memory - sum(tenant.weights_size for tenant in holders)

    def spots(self, gpus: float, *, only_free: bool = False) -> Iterator[Spot]:
        """Aligned blocks, which keep larger ones whole and follow the GPUs' own links; and the first free GPUs."""
        count, share, used = math.ceil(gpus), min(1, gpus), self.used()
        barred = self.spoken_for
        if only_free:
            barred = barred | {gpu for gpu, taken in enumerate(used) if taken + share > FULL}
        if self.size - len(barred) < count:
            return
        blocks = _aligned_blocks(self.size, count)
        if count > 1 and len(free := [gpu for gpu, taken in enumerate(used) if not taken]) >= count:
            blocks += (frozenset(free[:count]),)
        emptiness = _PACKING * (1 - sum(used) / (self.size or 1))
        for block in filter(barred.isdisjoint, blocks):
            # Those that share a GPU leave the others whole.
            beside = emptiness - _PACKING * sum(used[gpu] for gpu in block) if gpus < 1 else emptiness
            yield self.spot(block, share, extra=beside + _PACKING * len(self.clearing & block))

    def spot(self, gpu_ids: frozenset[int], share: float, sleeper: Tenant | None = None, extra: float = 0) -> Spot:
        others = [t for t in self.tenants if t is not sleeper and not t.gpu_ids.isdisjoint(gpu_ids)]
        in_the_way = [tenant for tenant in others if tenant.awake]
        if share < 1:
            in_the_way.sort(key=lambda tenant: (tenant.priority, tenant.plan.chance))
            while in_the_way and (share := share + in_the_way[-1].share) <= FULL:
                others.remove(in_the_way.pop())
        return Spot(self, gpu_ids, in_the_way, extra + sum(max(_LEAST_CHANCE, t.plan.chance) for t in others), sleeper)

    def used(self) -> list[float]:
        """The share of each GPU that awake replicas have."""
        used = [0.0] * self.size
        for tenant in self.tenants:
            if tenant.awake:
                for gpu in tenant.gpu_ids:
                    used[gpu] += tenant.share
        return used

    def memory_for(self, tenant: Tenant) -> list[Tenant] | None:
        """The sleepers to stop so that this one can sleep. None if it is worth less than they are."""
        lacking, dropped = tenant.weights_size - self.free_memory, []
        for sleeper in sorted((t for t in self.tenants if not t.awake and t.record), key=_worth):
            if lacking > 0 and _worth(sleeper) < _worth(tenant):
                lacking -= sleeper.weights_size
                dropped.append(sleeper)
        return dropped if lacking <= 0 else None


@cache
def _aligned_blocks(size: int, count: int) -> tuple[frozenset[int], ...]:
    return tuple(frozenset(range(first, first + count)) for first in range(0, size - count + 1, count or size + 1))


def _worth(tenant: Tenant) -> tuple[bool, float]:
    """Asleep. A model's only replica comes before any second one."""
    plan = tenant.plan
    return all(replica is tenant.record for replica in (*plan.sleepers, *plan.staying)), plan.chance


def fit(tenants: Iterable[Tenant], used: list[list[float]]) -> bool:
    """Whether all of them would find room, in jobs whose GPUs are `used` so far. The largest choose first."""
    for tenant in sorted(tenants, key=lambda tenant: -tenant.gpus):
        count = len(tenant.gpu_ids)
        free = [(job, [gpu for gpu, share in enumerate(job) if share + tenant.share <= FULL]) for job in used]
        if not (roomy := [(job, gpus) for job, gpus in free if len(gpus) >= count]):
            return False
        job, gpus = min(roomy, key=lambda pair: len(pair[1]))
        for gpu in gpus[:count]:
            job[gpu] += tenant.share
    return True
