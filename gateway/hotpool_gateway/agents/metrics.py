"""What speculation has gained and cost."""

from prometheus_client import CollectorRegistry, Counter

from hotpool_core.speculation.budget import Counts
from hotpool_gateway.agents.tally import TOOL_CACHE, Tally

_MEANINGS = {
    "reads": "Calls to tools that may be guessed.",
    "hits": "Those for which a guess was there.",
    "guesses": "Calls that were started on a guess.",
    "wasted": "Guesses that were never used.",
    "seconds_saved": "Tools' running time that had passed when they were called.",
}


class SpeculationMetrics:
    def __init__(self, registry: CollectorRegistry, tally: Tally | None = None) -> None:
        self._tally = tally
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
        if self._tally:
            self._tally.add(agent, counts)

    def count_cached(self, *, calls: int, hit: bool) -> None:
        self._cached.labels("hit" if hit else "miss").inc(calls)
        if self._tally:
            self._tally.add(TOOL_CACHE, Counts(reads=calls, hits=calls * hit))
