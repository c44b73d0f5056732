"""Runs each strategy on one trace, and sums up what came of it."""

import bisect
import math
import statistics
import time
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from hotpool_core.charts import Panel, Points, svg
from hotpool_scheduler.load_history import LONG_WAIT
from hotpool_scheduler.simulation.scenario import Scenario
from hotpool_scheduler.simulation.strategies import strategies
from hotpool_scheduler.simulation.trace import Arrival
from hotpool_scheduler.simulation.world import Sample, World

HEAD_START = 3 * 3600  # so that what is to be always on is on when the trace begins
_POINTS = 336
_TICK_STEPS = (600, 3600, 4 * 3600, 86400, 7 * 86400, 60 * 86400)


@dataclass(frozen=True)
class Result:
    """Waits are in seconds, and those of requests that gave up are left out of the mean."""

    strategy: str
    gpu_hours: float
    starts: int
    requests: int
    waited_over_30s: int  # with those that gave up
    gave_up: int
    mean_wait: float
    samples: Sequence[Sample] = field(repr=False)
    long_waits_at: Sequence[float] = field(repr=False)


def compare(
    scenario: Scenario, trace: Sequence[Arrival], periods: Sequence[tuple[float, float]], seed: int
) -> list[list[Result]]:
    """For each period, each strategy's result."""
    worlds = {}
    for name, strategy in strategies(scenario, trace).items():
        worlds[name] = World(scenario, seed, trace[0].time - HEAD_START, strategy)
        worlds[name].run(trace, periods[-1][1])
    return [[result_of(name, world, *period) for name, world in worlds.items()] for period in periods]


def period_of(trace: Sequence[Arrival]) -> tuple[float, float]:
    return trace[0].time, max(arrival.time + arrival.duration for arrival in trace) + 1


def result_of(strategy: str, world: World, since: float, until: float, model: str | None = None) -> Result:
    """With a `model`, the waits are of that one alone."""
    records = [*world.jobs.ended, *world.live_jobs]
    waits = [each for each in (world.models[model] if model else world).waits if since <= each[0] < until]
    served = [wait for _, wait in waits if wait < math.inf]
    long_waits_at = [time for time, wait in waits if wait > LONG_WAIT]
    return Result(
        strategy=strategy,
        gpu_hours=round(sum(record.gpu_hours(until) - record.gpu_hours(since) for record in records), 1),
        starts=sum(since <= moment < until for moment in world.jobs.starts),
        requests=len(waits),
        waited_over_30s=len(long_waits_at),
        gave_up=len(waits) - len(served),
        mean_wait=round(sum(served) / max(1, len(served)), 2),
        samples=[sample for sample in world.samples if since <= sample.time < until],
        long_waits_at=long_waits_at,
    )


def panels_of(results: Sequence[Result], since: float, until: float) -> list[Panel]:
    width = (until - since) / _POINTS

    def means(points: Iterable[tuple[float, int]]) -> Points:
        bins = defaultdict(list)
        for moment, value in points:
            bins[since + (moment - since) // width * width].append(value)
        return [(moment, statistics.fmean(values)) for moment, values in bins.items()]

    def so_far(moments: Sequence[float]) -> Points:
        ordered = sorted(moments)
        return [(x := since + n * width, bisect.bisect(ordered, x)) for n in range(_POINTS + 1)]

    return [
        Panel("Requests running", {results[0].strategy: means((s.time, s.load) for s in results[0].samples)}),
        Panel("GPUs held", {r.strategy: means((s.time, s.gpus) for s in r.samples) for r in results}),
        Panel(
            f"Requests so far that waited over {LONG_WAIT} s", {r.strategy: so_far(r.long_waits_at) for r in results}
        ),
    ]


def chart_of(results: Sequence[Result], since: float, until: float) -> str:
    step = next(step for step in _TICK_STEPS if (until - since) / step <= 10)
    form = "%H:%M" if step < 86400 else "%a" if step == 86400 else "%d %b"
    ticks = {float(x): time.strftime(form, time.gmtime(x)) for x in range(int(since // step * step), int(until), step)}
    return svg("Simulated clusters (times in UTC)", panels_of(results, since, until), ticks)
