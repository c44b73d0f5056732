"""Hotpool's policy, and the two baselines that it is compared with. Neither of those hands over."""

import heapq
import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from hotpool_core.replicas import State
from hotpool_scheduler.decisions import Decision, Start, Stop
from hotpool_scheduler.fleet import Snapshot
from hotpool_scheduler.policy import Policy
from hotpool_scheduler.policy.capacity import Capacity
from hotpool_scheduler.simulation.scenario import Scenario
from hotpool_scheduler.simulation.trace import Arrival
from hotpool_scheduler.simulation.world import Strategy, World

_BASELINE_IDLE = 7200
_ALWAYS_ON_COVERS = 0.99  # of the requests


def strategies(scenario: Scenario, trace: Sequence[Arrival]) -> dict[str, Strategy]:
    policy, sizes = Policy(scenario.settings), _sizes_with_hindsight(scenario, trace)

    def always_on(world: World) -> Iterator[Decision]:
        active = Counter(record.model for record in world.live if record.active)
        return _start(world, [model for model, size in sizes.items() for _ in range(size - active[model])])

    return {
        "Hotpool": lambda world: policy.decide(world.snapshot(), world.now),
        "on demand": _on_demand,
        "always on": always_on,
    }


def _on_demand(world: World) -> Iterator[Decision]:
    """One more replica whenever requests wait and none is on its way. Each stops after two idle hours."""
    short = []
    for name, model in world.models.items():
        active = [replica for replica in model.replicas if replica.record.active]
        if model.waiting and len(active) < _most(world.scenario, name) and not any(r.record.on_its_way for r in active):
            short.append(name)
        for replica in active:
            unused = not replica.running and world.now - replica.last_used >= _BASELINE_IDLE
            if unused and replica.record.state is State.READY:
                yield Stop(replica.record, "idle")
    yield from _start(world, short)


def _start(world: World, models: Sequence[str]) -> Iterator[Start]:
    """On the cluster whose queue is truly the shortest, of those with room: more than Hotpool is told."""
    settings = world.scenario.settings
    capacity = Capacity(settings, Snapshot(world.live if models else []))
    for model in models:
        for cluster in sorted(settings.placements(model), key=world.scenario.usual_queue_wait):
            job = settings.job(model, cluster)
            if not capacity.cap_in_the_way(cluster, gpus := job.nodes * job.gpus):
                capacity.take(model, cluster, gpus)
                yield Start(model, cluster, "wanted", gpus=gpus)
                break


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
