"""Mistakes in a model's options that show without running anything."""

import math
import re
import shlex
from collections.abc import Iterator

from hotpool_core.replicas import Assignment
from hotpool_core.settings import Cluster, JobOptions, Settings
from hotpool_endpoints.engines.engine import flag
from hotpool_gateway.process.checks import Finding, subject_of
from hotpool_scheduler.survey.offer import Offer

_PARALLEL = [("-tp", "--tensor-parallel-size"), ("-pp", "--pipeline-parallel-size"), ("-dp", "--data-parallel-size")]
_HAVE_KEYS = {"--qos": "qos", "--gres": "gpus` and `gpu_type", "--mem": "memory"}
_ENDPOINT_NEEDS = (
    "each task needs a new job to itself, or replicas share GPUs and die undrained. The endpoint must have "
    "`max_workers_per_node: 1` and a `drain_period` of a few minutes, and `walltime` must be set under its own"
)


def check_model(settings: Settings, model: str) -> Iterator[Finding]:
    for name, index in settings.every_placement(model):
        cluster, job = settings.clusters[name], settings.job(model, name, index=index)
        assignment, subject = (
            settings.assignment("", model, name, index=index),
            subject_of(settings, model, name, index),
        )
        yield from (Finding(subject, False, mistake) for mistake in _mistakes(assignment, job))
        yield from (Finding(subject, True, doubt, warns=True) for doubt in _doubts(assignment, job, cluster))
    least = settings.models[model].replicas.min
    most = sum(_most_replicas(settings, model, cluster) for cluster in settings.placements(model))
    if settings.placements(model) and not settings.models[model].urls and least > most:
        yield Finding(
            model, False, f"`replicas.min` is {least}, but `max_jobs` and `max_gpus` leave room for {most:g}."
        )


def check_endpoint(name: str, cluster: Cluster) -> Iterator[Finding]:
    """Hotpool cannot read an endpoint's template, so only what it sends there is known."""
    given = cluster.user_endpoint_config
    known = given.get("max_workers_per_node") == 1 and given.get("drain_period") and cluster.walltime
    if cluster.scheduler == "endpoint" and not known:
        yield Finding(f"{name}, endpoint", True, _ENDPOINT_NEEDS, warns=True)


def beyond_the_offer(job: JobOptions, offer: Offer) -> Iterator[str]:
    """A workload manager may accept such a job, and never start it."""
    queue, limits = offer.queue(job.queue), offer.limits(job.account, job.qos)
    for each in filter(None, [queue, *limits]):
        if job.walltime and each.walltime and job.walltime > each.walltime:
            yield f"its `walltime` is above the {each.walltime / 3600:g} h that {each.name} allows"
    if queue and queue.max_nodes and job.nodes > queue.max_nodes and not job.select:
        yield f"it has {job.nodes} `nodes`, and {queue.name} allows {queue.max_nodes}"
    each_minute = {
        "gres/gpu": job.nodes * job.gpus,
        "cpu": job.nodes * (job.cpus or 1),
        "node": job.nodes,
        "billing": 1,
    }
    for account in limits:
        for kind, left in account.minutes_left.items():
            if (needed := each_minute.get(kind, 0) * (job.walltime or 60) / 60) > max(0, left):
                has = f"a job needs {needed:g} minutes of `{kind}`, and it has {max(0, left)}"
                yield f"the allocation of {account.name} is spent: {has}"


def _mistakes(assignment: Assignment, job: JobOptions) -> Iterator[str]:
    for word in assignment.args:
        if split := re.fullmatch(r"(--?[\w.-]+)\s+(.*)", word, re.DOTALL):
            yield f"`{split[1]} …` is one item of `args`. Make it two: [{split[1]}, …]."
    sizes = [int(size) for names in _PARALLEL if (size := flag(assignment.args, *names) or "").isdecimal()]
    if assignment.engine == "vllm" and job.gpus and math.prod(sizes) > (has := job.nodes * assignment.gpus):
        yield f"its `args` spread it over {math.prod(sizes)} GPUs, and it has {has}. Set `gpus`."


def _doubts(assignment: Assignment, job: JobOptions, cluster: Cluster) -> Iterator[str]:
    wants_gpus = assignment.engine == "vllm" and "VLLM_CPU_KVCACHE_SPACE" not in assignment.env | cluster.env
    if cluster.scheduler in ("slurm", "pbs") and wants_gpus and not job.gpus:
        yield "it has no `gpus`, so Hotpool asks for none, counts none, and does not spread it over several"
    own = {_option(directive) for directive in job.directives}
    if dropped := [directive for directive in cluster.directives if _option(directive) not in own]:
        keys = [f"`{_HAVE_KEYS[name]}`" for name in map(_option, [*dropped, *job.directives]) if name in _HAVE_KEYS]
        advice = f"Use {', '.join(dict.fromkeys(keys))}, or repeat" if keys else "Repeat"
        yield f"its `directives` replace the cluster's, so its jobs lack `{'`, `'.join(dropped)}`. {advice} those"


def _option(directive: str) -> str:
    """What it sets. PBS's `-l` sets many things."""
    words = shlex.split(directive)
    return " ".join(words[: 2 if words[0] == "-l" else 1]).partition("=")[0]


def _most_replicas(settings: Settings, model: str, name: str) -> float:
    cluster, count = settings.clusters[name], len(settings.placements(model)[name])
    if settings.pooled(model, name):
        return math.inf  # the pool's own check counts those
    gpus = min((job := settings.job(model, name, index=index)).nodes * job.gpus for index in range(count))
    by_gpus = cluster.max_gpus // gpus if cluster.max_gpus is not None and gpus else math.inf
    return min(by_gpus, math.inf if cluster.max_jobs is None else cluster.max_jobs)
