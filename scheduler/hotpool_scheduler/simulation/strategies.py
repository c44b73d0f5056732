"""Hotpool's policy, and two baselines. Those give each replica a job of its own, and never hand over."""

import heapq
import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from hotpool_scheduler.decisions import Decision, Start, Stop
from hotpool_scheduler.fleet import Snapshot
from hotpool_scheduler.policy import Policy
from hotpool_scheduler.policy.capacity import Capacity
from hotpool_scheduler.simulation.scenario import Scenario
from hotpool_scheduler.simulation.trace import Arrival
from hotpool_scheduler.simulation.world import STEP, Strategy, World

_BASELINE_IDLE = 7200
_ALWAYS_ON_COVERS = 0.99  # of the requests


def strategies(scenario: Scenario, trace: Sequence[Arrival]) -> dict[str, Strategy]:
    baselines = _Baselines(scenario, trace)
    return {"Hotpool": hotpools(scenario), "on demand": baselines.on_demand, "always on": baselines.always_on}


def hotpools(scenario: Scenario) -> Strategy:
    policy = Policy(scenario.settings, interval=STEP)
    return lambda world: policy.decide(world.snapshot(), world.clock.now)


class _Baselines:
    def __init__(self, scenario: Scenario, trace: Sequence[Arrival]) -> None:
        self._scenario = scenario
        self._sizes = _sizes_with_hindsight(scenario, trace)
        self._jobs = {model: list(_jobs_for(scenario, model)) for model in scenario.settings.models}

    def always_on(self, world: World) -> Iterator[Decision]:
        active = Counter(record.model for record in world.live if record.active)
        return self._start(world, [model for model, size in self._sizes.items() for _ in range(size - active[model])])

    def on_demand(self, world: World) -> Iterator[Decision]:
        """One more replica whenever requests wait and none is on its way. Each stops after two idle hours."""
        short = []
        for name, model in world.models.items():
            active = [replica for replica in model.replicas if replica.record.active]
            if model.waiting and len(active) < _most(self._scenario, name) and all(each.serving for each in active):
                short.append(name)
            for replica in active:
                if replica.serving and not replica.running and world.clock.now - replica.last_used >= _BASELINE_IDLE:
                    yield Stop(replica.record, "idle")
        yield from self._start(world, short)

    def _start(self, world: World, models: Sequence[str]) -> Iterator[Start]:
        capacity = Capacity(self._scenario.settings, Snapshot([], jobs=world.live_jobs if models else []))
        for model in models:
            for cluster, gpus in self._jobs[model]:
                if not capacity.cap_in_the_way(cluster, gpus):
                    capacity.take_job(cluster, gpus)
                    yield Start(model, cluster, "wanted", gpus=gpus)
                    break


def _jobs_for(scenario: Scenario, model: str) -> Iterator[tuple[str, float]]:
    """Each cluster and the GPUs of a job there. The truly shortest queue is first: more than Hotpool is told."""
    settings = scenario.settings
    for cluster in sorted(settings.placements(model), key=scenario.usual_queue_wait):
        # Where there is a pool, the site hands out nodes of that size.
        pool, job = settings.clusters[cluster].pool, settings.job(model, cluster)
        yield cluster, pool.gpus if pool and settings.pooled(model, cluster) else job.nodes * job.gpus


def _sizes_with_hindsight(scenario: Scenario, trace: Sequence[Arrival]) -> dict[str, int]:
    """The replicas with which nearly every request of the trace would find a free slot."""
    ends: dict[str, list[float]] = defaultdict(list)
    loads: dict[str, list[int]] = defaultdict(list)
    for arrival in trace:
        running = ends[arrival.model]
        while running and running[0] <= arrival.time:
            heapq.heappop(running)
        heapq.heappush(running, arrival.time + arrival.duration)
        loads[arrival.model].append(len(running))
    sizes = {}
    for name, model in scenario.settings.models.items():
        load = sorted(loads[name])[int(_ALWAYS_ON_COVERS * len(loads[name]))] if loads[name] else 1
        sizes[name] = min(math.ceil(load / model.replicas.concurrency), _most(scenario, name))
    return sizes


def _most(scenario: Scenario, model: str) -> int:
    most = scenario.settings.models[model].replicas.max
    return 1 if most is None else most
