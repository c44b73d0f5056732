"""This process's state as metrics, and all processes' metrics from any one, since a scrape may reach any."""

import asyncio
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress

import msgspec
from prometheus_client import CollectorRegistry, Gauge, Metric, generate_latest
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from hotpool_core.replicas import State
from hotpool_gateway.control.controller import Controller
from hotpool_gateway.control.member import Member
from hotpool_gateway.routing.fleet import FleetView
from hotpool_gateway.storage.expiring.store import Caps, ExpiringStore, Item, StoreUnavailable
from hotpool_scheduler.fleet import ClusterState
from hotpool_scheduler.records import JobState, by_job, idle_gpus

SHARE_INTERVAL = 5

_CAPS = Caps(items=1000, size=256 << 20, evicts=True)


class ProcessState(Collector):
    def __init__(self, controller: Controller, member: Member) -> None:
        self._controller = controller
        self._member = member

    def collect(self) -> Iterator[Metric]:
        member, fleet = self._member, self._controller.view()
        leads = member.leads and member.is_heard
        yield GaugeMetricFamily("hotpool_leader", "Whether it runs the scheduler and the batches.", leads)
        yield GaugeMetricFamily("hotpool_database_up", "Whether it can write to the database.", member.is_heard)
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
        self._redis_up = True
        Gauge("hotpool_redis_up", "Whether it can write to Redis.", registry=registry).set_function(
            lambda: self._redis_up
        )
        self._registry = registry
        self._store = store
        self._process = process

    async def share(self) -> None:
        self._redis_up = True  # if what we now write is ever read
        try:
            await self._store.put("", "processes", {self._process: Item(self._own(), 3 * SHARE_INTERVAL)}, _CAPS)
        except StoreUnavailable:
            self._redis_up = False

    async def render(self) -> bytes:
        # What is shared is never older than what an earlier scrape saw, or a counter would seem to have been reset.
        await self.share()
        everyones = {}
        with suppress(StoreUnavailable):
            everyones = await self._store.get("", "processes") if self._redis_up else {}
        return await asyncio.to_thread(generate_latest, _Together(everyones or {self._process: self._own()}))

    async def leave(self) -> None:
        with suppress(StoreUnavailable):
            await self._store.delete("", "processes", [self._process])

    def _own(self) -> bytes:
        return msgspec.msgpack.encode(
            [
                _Family(m.name, m.documentation, m.type, [(s.name, s.labels, float(s.value)) for s in m.samples])
                for m in self._registry.collect()
            ]
        )


class _Together(Collector):
    def __init__(self, encoded: dict[str, bytes]) -> None:
        self._encoded = encoded

    def collect(self) -> Iterable[Metric]:
        metrics: dict[str, Metric] = {}
        for process, family in self._families():
            metric = metrics.setdefault(family.name, Metric(family.name, family.meaning, family.kind))
            for name, labels, value in family.samples:
                metric.add_sample(name, labels | {"gateway": process}, value)
        return metrics.values()

    def _families(self) -> Iterator[tuple[str, _Family]]:
        for process, encoded in self._encoded.items():
            for family in msgspec.msgpack.decode(encoded, type=list[_Family]):
                yield process, family
