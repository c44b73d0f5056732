"""This process's state as metrics, and all processes' metrics from any one, since a scrape may reach any."""

import asyncio
import copy
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress

import msgspec
from prometheus_client import CollectorRegistry, Metric, generate_latest
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector
from prometheus_client.samples import Sample

from hotpool_core.replicas import State
from hotpool_gateway.control.controller import Controller
from hotpool_gateway.control.member import Member
from hotpool_gateway.http.listings import in_pages
from hotpool_gateway.http.pacing import give_way
from hotpool_gateway.routing.fleet import FleetView
from hotpool_gateway.storage.expiring.store import Caps, ExpiringStore, Item, StoreUnavailable
from hotpool_scheduler.fleet import ClusterState
from hotpool_scheduler.records import JobState, by_job, idle_gpus

SHARE_INTERVAL = 5

_CAPS = Caps(items=1000, size=256 << 20, evicts=True)
_SAMPLES_AT_ONCE = 500
_COMMENTS = re.compile(rb"^#.*\n", re.MULTILINE)


class ProcessState(Collector):
    def __init__(self, controller: Controller, member: Member) -> None:
        self._controller = controller
        self._member = member

    def collect(self) -> Iterator[Metric]:
        member, fleet = self._member, self._controller.view()
        leads = member.leads and member.is_heard
        yield GaugeMetricFamily("hotpool_leader", "Whether it runs the scheduler and the batches.", leads)
        yield GaugeMetricFamily("hotpool_tasks", "The event loop's tasks.", len(asyncio.all_tasks()))
        reachable = GaugeMetricFamily("hotpool_cluster_reachable", "As of the leader's last poll.", labels=["cluster"])
        for name in fleet.settings.clusters:
            reachable.add_metric([name], fleet.cluster(name)[0] is not ClusterState.UNREACHABLE)
        running = GaugeMetricFamily("hotpool_requests_running", "Requests at a replica.", labels=["model"])
        waiting = GaugeMetricFamily("hotpool_requests_waiting", "Requests that wait for a replica.", labels=["model"])
        ready = GaugeMetricFamily("hotpool_replicas_ready", "Replicas that take requests.", labels=["model"])
        for name, replica_set in self._controller.replica_sets.items():
            running.add_metric([name], replica_set.running)
            waiting.add_metric([name], replica_set.waiting)
            ready.add_metric([name], sum(replica.ready for replica in replica_set.replicas))
        yield from (reachable, running, waiting, ready, *_of_jobs(fleet))


def _of_jobs(fleet: FleetView) -> Iterator[Metric]:
    jobs = GaugeMetricFamily("hotpool_jobs", "Jobs that have not ended.", labels=["cluster", "state"])
    gpus = GaugeMetricFamily(
        "hotpool_gpus", "GPUs of running jobs: used by a replica, or idle.", labels=["cluster", "state"]
    )
    asleep = GaugeMetricFamily(
        "hotpool_replicas_asleep", "Replicas whose weights are in host memory.", labels=["model"]
    )
    in_job = by_job(fleet.live)
    for cluster in fleet.settings.clusters:
        own = [job for job in fleet.live_jobs if job.cluster == cluster and job.managed]
        for state in (JobState.QUEUED, JobState.RUNNING, JobState.DRAINING):
            jobs.add_metric([cluster, state], sum(job.state is state for job in own))
        running = [job for job in own if job.running_since]
        idle = sum(idle_gpus(job, in_job[job.id]) for job in running)
        gpus.add_metric([cluster, "used"], sum(job.held_gpus for job in running) - idle)
        gpus.add_metric([cluster, "idle"], idle)
    sleepers = Counter(record.model for record in fleet.live if record.state is State.ASLEEP)
    for model in fleet.settings.models:
        asleep.add_metric([model], sleepers[model])
    yield from (jobs, gpus, asleep)


class _Family(msgspec.Struct, array_like=True):
    name: str
    meaning: str
    kind: str
    samples: list[tuple[str, dict[str, str], float]]


class SharedMetrics:
    """Each sample gets a `gateway` label, so that a process which ends takes only its own series with it."""

    def __init__(self, registry: CollectorRegistry, store: ExpiringStore, process: str) -> None:
        self.problem: str | None = None  # with Redis, at the last try
        self._registry = registry
        self._store = store
        self._process = process

    async def share(self) -> None:
        try:
            await self._store.put("", "processes", {self._process: Item(await self._own(), 3 * SHARE_INTERVAL)}, _CAPS)
        except StoreUnavailable as error:
            self.problem = str(error)
        else:
            if self.problem:  # which the sample that was just stored still tells
                self.problem = None
                await self.share()

    async def render(self) -> bytes:
        # What is shared is never older than what an earlier scrape saw, or a counter would seem to have been reset.
        await self.share()
        everyones = {}
        with suppress(StoreUnavailable):
            everyones = {} if self.problem else await self._store.get("", "processes")
        if self._process not in everyones:
            everyones[self._process] = await self._own()
        metrics: dict[str, Metric] = {}
        for process, encoded in everyones.items():
            for raw in msgspec.msgpack.decode(encoded, type=list[msgspec.Raw]):
                family = msgspec.msgpack.decode(raw, type=_Family)
                metric = metrics.setdefault(family.name, Metric(family.name, family.meaning, family.kind))
                async for samples in in_pages(family.samples, _SAMPLES_AT_ONCE):
                    metric.samples += [
                        Sample(name, labels | {"gateway": process}, value) for name, labels, value in samples
                    ]
        return await as_text(metrics.values())

    async def leave(self) -> None:
        with suppress(StoreUnavailable):
            await self._store.delete("", "processes", [self._process])

    async def _own(self) -> bytes:
        families = []
        for m in self._registry.collect():
            families.append(
                _Family(m.name, m.documentation, m.type, [(s.name, s.labels, float(s.value)) for s in m.samples])
            )
            await give_way()
        return msgspec.msgpack.encode(families)


async def as_text(metrics: Iterable[Metric]) -> bytes:
    """In steps, since 300 models have 20,000 series."""
    text = []
    for metric in metrics:
        text.append(generate_latest(_Part(metric, metric.samples[:_SAMPLES_AT_ONCE])))
        async for samples in in_pages(metric.samples[_SAMPLES_AT_ONCE:], _SAMPLES_AT_ONCE):
            text.append(_COMMENTS.sub(b"", generate_latest(_Part(metric, samples))))
        await give_way()
    return b"".join(text)


class _Part(Collector):
    def __init__(self, metric: Metric, samples: Sequence[Sample]) -> None:
        self._metric = copy.copy(metric)
        self._metric.samples = list(samples)

    def collect(self) -> Iterable[Metric]:
        return [self._metric]
