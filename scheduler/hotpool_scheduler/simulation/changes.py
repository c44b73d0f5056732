"""Changes to the settings that can be tried in the simulator, and those that seem most worth trying."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from hotpool_core.calendar import HOUR
from hotpool_core.settings import Settings
from hotpool_scheduler.fleet import resized
from hotpool_scheduler.simulation.trace import Arrival

_SHORTEST_IDLE = 300


class Change(NamedTuple):
    models: Mapping[str, Mapping[str, Any]] = {}  # values for each one's `replicas`
    clusters: Mapping[str, Mapping[str, int | None]] = {}  # as `resized` takes them

    def made_to(self, settings: Settings) -> Settings:
        models = {
            name: model.model_copy(update={"replicas": model.replicas.model_copy(update=self.models.get(name, {}))})
            for name, model in settings.models.items()
        }
        clusters = {name: resized(each, self.clusters.get(name, {})) for name, each in settings.clusters.items()}
        return settings.model_copy(update={"models": models, "clusters": clusters})


def most_promising(settings: Settings, trace: Sequence[Arrival], count: int) -> list[Change]:
    """By a rough count of the GPU time that each leaves unused. Only a simulation tells what it really saves."""
    ranked = sorted(_with_rough_savings(settings, trace), key=lambda pair: -pair[0])
    return [change for saving, change in ranked[:count] if saving > 0]


def _with_rough_savings(settings: Settings, trace: Sequence[Arrival]) -> Iterator[tuple[float, Change]]:
    start, end = trace[0].time, trace[-1].time
    pauses, busy_until = defaultdict(list), dict.fromkeys(settings.models, start)
    for arrival in (*trace, *(Arrival(end, name, 0) for name in settings.models)):
        if (pause := arrival.time - busy_until[arrival.model]) > _SHORTEST_IDLE:
            pauses[arrival.model].append(pause)
        busy_until[arrival.model] = max(busy_until[arrival.model], arrival.time + arrival.duration)

    def held_in_pauses(model: str, idle: float) -> float:
        return sum(min(pause, idle) for pause in pauses[model])

    for name, model in settings.models.items():
        job, limits = settings.job(name, next(iter(settings.placements(name)))), model.replicas
        gpus = job.nodes * job.gpus
        if limits.min > 1:
            yield gpus * (end - start) * (limits.min - 1), Change({name: {"min": 1}})
        elif limits.min:
            yield (
                gpus * (held_in_pauses(name, math.inf) - held_in_pauses(name, limits.idle)),
                Change({name: {"min": 0}}),
            )
        elif (idle := max(_SHORTEST_IDLE, min(HOUR, limits.idle // 180 * 60))) < limits.idle:
            yield (
                gpus * (held_in_pauses(name, limits.idle) - held_in_pauses(name, idle)),
                Change({name: {"idle": idle}}),
            )
    for name, cluster in settings.clusters.items():
        if pool := cluster.pool:
            one_job = pool.gpus * (end - start)
            if pool.min_jobs:
                yield one_job, Change(clusters={name: {"pool_min_jobs": pool.min_jobs - 1}})
            caps = pool.max_jobs, cluster.max_jobs, cluster.max_gpus and cluster.max_gpus // (pool.gpus or 1)
            if (fewer := min(filter(None, caps), default=0) * 3 // 4) >= max(1, pool.min_jobs):
                yield one_job / 2, Change(clusters={name: {"pool_max_jobs": fewer}})
