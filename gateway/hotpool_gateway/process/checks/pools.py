"""Whether a pool can hold what its models ask of it."""

import math
from collections.abc import Iterator, Mapping

from hotpool_core.settings import Cluster, Settings
from hotpool_core.settings.clusters import Pool
from hotpool_gateway.process.checks import Finding


def check_pool(settings: Settings, name: str) -> Iterator[Finding]:
    if not (pool := settings.clusters[name].pool):
        return
    models = [model for model in settings.models if name in settings.placements(model) and settings.pooled(model, name)]
    gpus, jobs = {model: settings.job(model, name).gpus for model in models}, _most_jobs(settings.clusters[name], pool)
    sleepers = {
        model: settings.models[model].weights_size or 0
        for model in models
        if settings.models[model].may_sleep(gpus[model])
    }
    yield Finding(f"{name}, pool", True, f"models: {len(models)}, of which {len(sleepers)} can sleep")
    if pool.memory:
        yield from _memory(name, sleepers, pool.memory, jobs)
    if pool.gpus:
        only_here = {model: gpus[model] for model in models if len(settings.placements(model)) == 1}
        yield from _minimums(settings, name, only_here, jobs * pool.gpus)


def _memory(name: str, sleepers: Mapping[str, int], memory: int, jobs: float) -> Iterator[Finding]:
    for model, size in sleepers.items():
        if size > memory:
            problem = f"its `weights_size`, {_gb(size)}, is more than the pool's `memory`, {_gb(memory)}"
            yield Finding(f"{name}, {model} asleep", False, f"{problem}. Raise that, or set `sleep: false`.")
    if (total := sum(sleepers.values())) > jobs * memory:
        problem = f"all of them take {_gb(total)}, and the `memory` of all jobs is {_gb(jobs * memory)}"
        yield Finding(f"{name}, sleepers", True, f"{problem}. The least used will stop instead", warns=True)


def _minimums(settings: Settings, name: str, gpus: Mapping[str, float], most: float) -> Iterator[Finding]:
    limits = {model: settings.models[model].replicas for model in gpus}
    promised, advice = sum(gpus[model] * limits[model].min for model in gpus), "Set `min: 0` on those that may sleep"
    if promised > most:
        problem = f"their `replicas.min` needs {promised:g} GPUs, and the pool has at most {most:g}"
        yield Finding(f"{name}, models", True, f"{problem}. {advice}", warns=True)
    for model in gpus:
        if not limits[model].min and limits[model].max != 0 and promised + gpus[model] > most:
            kept = f"{min(promised, most):g} of the pool's {most:g} GPUs"
            problem = f"it can never run, because other models' `replicas.min` keeps {kept}"
            yield Finding(f"{name}, {model}", False, f"{problem}. {advice}.")


def _most_jobs(cluster: Cluster, pool: Pool) -> float:
    by_gpus = cluster.max_gpus // pool.gpus if cluster.max_gpus is not None and pool.gpus else None
    caps = (cap for cap in (pool.max_jobs, cluster.max_jobs, by_gpus) if cap is not None)
    return min(caps, default=1 if cluster.scheduler == "local" else math.inf)


def _gb(size: float) -> str:
    return f"{size / (1 << 30):.4g} GB"
