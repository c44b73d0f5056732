"""Prometheus metrics. Labels hold only names from the settings, so that no client can add a series."""

import asyncio
from collections.abc import Iterator, Mapping
from functools import cache

from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from hotpool_gateway.accounting.usage.recorder import UsageRecorder
from hotpool_gateway.inference.call import Call
from hotpool_gateway.routing.replica_set import ReplicaSet

_SECONDS = (0.01, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300, 600)


class Metrics:
    def __init__(self, pools: Mapping[str, ReplicaSet], usage: UsageRecorder) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        registry.register(_CurrentState(pools, usage))

        def histogram(name: str, meaning: str) -> Histogram:
            return Histogram(f"hotpool_{name}_seconds", meaning, ["model"], buckets=_SECONDS, registry=registry)

        labels = ["route", "model", "cluster", "status"]
        # Looking a series up costs more than adding to it, hence the caches.
        self._requests = cache(Counter("hotpool_requests", "Inference requests.", labels, registry=registry).labels)
        self._tokens = cache(Counter("hotpool_tokens", "Tokens.", ["model", "kind"], registry=registry).labels)
        self._duration = cache(histogram("request_duration", "From a request's arrival to its end.").labels)
        self._first_token = cache(histogram("time_to_first_token", "From arrival to a stream's first event.").labels)
        self._wait = cache(histogram("queue_wait", "The wait for a replica, of requests that had one.").labels)

    def record(self, call: Call) -> None:
        outcome = call.outcome
        if call.urgency and outcome.replica is None and outcome.status == 503:  # it only goes on waiting
            return
        model = outcome.model or ""
        self._requests(
            call.dialect.path, model, outcome.replica.cluster if outcome.replica else "", outcome.status
        ).inc()
        if outcome.usage:
            self._tokens(model, "input").inc(max(0, outcome.usage.input_tokens))
            self._tokens(model, "output").inc(max(0, outcome.usage.output_tokens))
        if call.urgency:  # nobody waits for these
            return
        self._duration(model).observe(outcome.duration)
        if outcome.first_token_after is not None:
            self._first_token(model).observe(outcome.first_token_after)
        if outcome.waited:
            self._wait(model).observe(outcome.waited)

    def render(self) -> bytes:
        return generate_latest(self.registry)


class _CurrentState(Collector):
    def __init__(self, pools: Mapping[str, ReplicaSet], usage: UsageRecorder) -> None:
        self._usage = usage
        self._pools = pools

    def collect(self) -> Iterator[Metric]:
        yield GaugeMetricFamily("hotpool_usage_buffered", "Usage records not yet written.", self._usage.buffered)
        yield GaugeMetricFamily("hotpool_tasks", "The event loop's tasks.", _tasks())
        yield CounterMetricFamily("hotpool_usage_dropped", "Usage records that were lost.", self._usage.dropped)
        running = GaugeMetricFamily("hotpool_requests_running", "Requests at a replica.", labels=["model"])
        waiting = GaugeMetricFamily("hotpool_requests_waiting", "Requests that wait for a replica.", labels=["model"])
        ready = GaugeMetricFamily("hotpool_replicas_ready", "Replicas that take requests.", labels=["model"])
        for name, pool in self._pools.items():
            running.add_metric([name], pool.running)
            waiting.add_metric([name], pool.waiting)
            ready.add_metric([name], sum(replica.ready for replica in pool.replicas))
        yield from (running, waiting, ready)


def _tasks() -> int:
    try:
        return len(asyncio.all_tasks())
    except RuntimeError:  # no loop runs
        return 0
