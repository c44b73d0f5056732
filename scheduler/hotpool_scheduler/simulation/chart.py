"""A comparison, drawn over time."""

import bisect
import statistics
import time
from collections import defaultdict
from collections.abc import Iterable, Sequence

from hotpool_core.charts import Panel, Points, svg
from hotpool_scheduler.simulation.comparison import LONG_WAIT, Result

_POINTS = 336
_TICK_STEPS = (600, 3600, 4 * 3600, 86400, 7 * 86400, 60 * 86400)


def chart(results: Sequence[Result], since: float, until: float) -> str:
    width = (until - since) / _POINTS

    def means(points: Iterable[tuple[float, int]]) -> Points:
        bins = defaultdict(list)
        for moment, value in points:
            bins[since + (moment - since) // width * width].append(value)
        return [(moment, statistics.fmean(values)) for moment, values in bins.items()]

    def so_far(moments: Sequence[float]) -> Points:
        ordered = sorted(moments)
        return [(x := since + n * width, bisect.bisect(ordered, x)) for n in range(_POINTS + 1)]

    step = next(step for step in _TICK_STEPS if (until - since) / step <= 10)
    form = "%H:%M" if step < 86400 else "%a" if step == 86400 else "%d %b"
    ticks = {float(x): time.strftime(form, time.gmtime(x)) for x in range(int(since // step * step), int(until), step)}
    panels = [
        Panel("Requests running", {results[0].strategy: means((s.time, s.load) for s in results[0].samples)}),
        Panel("GPUs held", {r.strategy: means((s.time, s.gpus) for s in r.samples) for r in results}),
        Panel(
            f"Requests so far that waited over {LONG_WAIT} s", {r.strategy: so_far(r.long_waits_at) for r in results}
        ),
    ]
    return svg("Simulated clusters (times in UTC)", panels, ticks)
