"""What speculation has gained and cost."""

from prometheus_client import CollectorRegistry, Counter

from hotpool_gateway.agents.daily_counts import TOOL_CACHE, DailyCounts
from hotpool_speculation.budget import Counts

_MEANINGS = {
    "reads": "Calls to tools that may be guessed.",
    "hits": "Those for which a guess was there.",
    "guesses": "Calls that were started on a guess.",
    "wasted": "Guesses that were never used.",
    "seconds_saved": "Tools' running time that had passed when they were called.",
}


class SpeculationMetrics:
    def __init__(self, registry: CollectorRegistry, daily_counts: DailyCounts | None = None) -> None:
        self._daily_counts = daily_counts
        self._agents = {
            name: Counter(f"hotpool_speculation_{name}", meaning, ["agent"], registry=registry)
            for name, meaning in _MEANINGS.items()
        }
        self._cached = Counter(
            "hotpool_tool_cache_calls", "Calls in responses with cache entries.", ["outcome"], registry=registry
        )

    def count(self, agent: str, counts: Counts) -> None:
        for name, counter in self._agents.items():
            counter.labels(agent).inc(max(0, getattr(counts, name)))
        if self._daily_counts:
            self._daily_counts.add(agent, counts)

    def count_cached(self, *, calls: int, hit: bool) -> None:
        self._cached.labels("hit" if hit else "miss").inc(calls)
        if self._daily_counts:
            self._daily_counts.add(TOOL_CACHE, Counts(reads=calls, hits=calls * hit))
