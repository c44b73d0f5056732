"""Requests as Prometheus metrics. Labels hold only names from the settings, so that no client can add a series."""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from itertools import accumulate
from operator import attrgetter

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString

from hotpool_gateway.accounting.usage.recorder import UsageRecorder
from hotpool_gateway.accounting.usage.tables import UsageRecord

_LABELS = ("route", "model", "cluster", "status")
_BUCKETS = (0.01, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300, 600, float("inf"))
_BUCKET_NAMES = list(map(floatToGoString, _BUCKETS))


class _Histogram:
    """By model. prometheus_client's own takes two locks for each value."""

    def __init__(self, name: str, meaning: str) -> None:
        self._name, self._meaning = f"hotpool_{name}_seconds", meaning
        self._counts: dict[str, list[int]] = defaultdict(lambda: [0] * len(_BUCKETS))
        self._sums: dict[str, float] = defaultdict(float)

    def observe(self, model: str, seconds: float) -> None:
        self._counts[model][bisect_left(_BUCKETS, seconds)] += 1
        self._sums[model] += seconds

    def forget(self, model: str) -> None:
        self._counts.pop(model, None)
        self._sums.pop(model, None)

    def family(self) -> Metric:
        family = HistogramMetricFamily(self._name, self._meaning, labels=["model"])
        for model, counts in self._counts.items():
            buckets = list(zip(_BUCKET_NAMES, accumulate(counts), strict=True))
            family.add_metric([model], buckets, self._sums[model])
        return family


class RequestMetrics(Collector):
    """A request only appends its usage record to one of two lists. They are counted together, and before a scrape."""

    def __init__(self, recorder: UsageRecorder) -> None:
        self.interactive: list[UsageRecord] = []
        self.background: list[UsageRecord] = []  # nobody waits for these, so their times are left out
        self._recorder = recorder
        self._models = {""}  # which stands for one that does not exist
        self._requests: Counter[tuple[str, str, str, int]] = Counter()
        self._tokens: dict[str, list[int]] = defaultdict(lambda: [0, 0])  # by model: input, output
        self._duration = _Histogram("request_duration", "From a request's arrival to its end.")
        self._first_token = _Histogram("time_to_first_token", "From arrival to a stream's first event.")
        self._wait = _Histogram("queue_wait", "The wait for a replica, of requests that had one.")
        self._moves: Counter[str] = Counter()
        self._pause = _Histogram("request_pause", "How long an answer paused, of those whose replica ended.")

    def keep_only(self, models: Collection[str]) -> None:
        gone, self._models = self._models - {"", *models}, {"", *models}
        self._requests = Counter({labels: count for labels, count in self._requests.items() if labels[1] not in gone})
        for model in gone:
            self._tokens.pop(model, None)
            self._moves.pop(model, None)
            for histogram in (self._duration, self._first_token, self._wait, self._pause):
                histogram.forget(model)

    async def count(self) -> None:
        self._count()

    def collect(self) -> Iterator[Metric]:
        self._count()
        requests = CounterMetricFamily("hotpool_requests", "Inference requests.", labels=_LABELS)
        for labels, count in self._requests.items():
            requests.add_metric([str(label) for label in labels], count)
        tokens = CounterMetricFamily("hotpool_tokens", "Tokens.", labels=["model", "kind"])
        for model, (given, made) in self._tokens.items():
            tokens.add_metric([model, "input"], given)
            tokens.add_metric([model, "output"], made)
        yield from (requests, tokens, self._duration.family(), self._first_token.family(), self._wait.family())
        moves = CounterMetricFamily(
            "hotpool_request_moves", "Answers that another replica continued.", labels=["model"]
        )
        for model, count in self._moves.items():
            moves.add_metric([model], count)
        yield from (moves, self._pause.family())
        yield GaugeMetricFamily("hotpool_usage_buffered", "Usage records not yet written.", self._recorder.buffered)
        yield CounterMetricFamily("hotpool_usage_dropped", "Usage records that were lost.", self._recorder.dropped)

    def _count(self) -> None:
        interactive = [record for record in self.interactive if record.model in self._models]
        everything = interactive + [record for record in self.background if record.model in self._models]
        self.interactive, self.background = [], []
        self._requests.update(map(attrgetter(*_LABELS), everything))
        for record in everything:
            if record.input_tokens > 0:
                self._tokens[record.model][0] += record.input_tokens
            if record.output_tokens > 0:
                self._tokens[record.model][1] += record.output_tokens
        for record in interactive:
            if record.moves:
                self._moves[record.model] += record.moves
            if record.paused:
                self._pause.observe(record.model, record.paused)
            self._duration.observe(record.model, record.duration)
            if record.first_token_after is not None:
                self._first_token.observe(record.model, record.first_token_after)
            if record.waited:
                self._wait.observe(record.model, record.waited)
