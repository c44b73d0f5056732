"""What speculation has gained and cost: as metrics, and by the day in SQL, where that outlasts a process."""

import asyncio
import time
from collections import defaultdict
from typing import Any

import sqlalchemy as sa
from prometheus_client import CollectorRegistry, Counter

from hotpool_core.calendar import day_of
from hotpool_gateway.storage.database import Database, metadata
from hotpool_speculation.budget import Counts

TOOL_CACHE = "tool cache"  # with a space, so it is no agent's name

_MEANINGS = {
    "reads": "Calls to tools that may be guessed.",
    "hits": "Those for which a guess was there.",
    "guesses": "Calls that were started on a guess.",
    "wasted": "Guesses that were never used.",
    "seconds_saved": "Waiting for tools that was saved, by the clock.",
    "early": "Calls that were not guessed, but started from the model's stream.",
}
_AMOUNTS = tuple(_MEANINGS)

speculation = sa.Table(
    "speculation",
    metadata,
    sa.Column("day", sa.BigInteger, primary_key=True),
    sa.Column("agent", sa.Text, primary_key=True),
    *(sa.Column(name, sa.BigInteger, nullable=False) for name in _AMOUNTS[:-2]),
    sa.Column("seconds_saved", sa.Double, nullable=False),
    sa.Column("early", sa.BigInteger, nullable=False, server_default="0"),
)


class DailyCounts:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._unwritten: dict[str, dict[str, float]] = defaultdict(lambda: dict.fromkeys(_AMOUNTS, 0))
        self._flushing = asyncio.Lock()

    def add(self, agent: str, counts: Counts) -> None:
        for name in _AMOUNTS:
            self._unwritten[agent][name] += getattr(counts, name)

    async def flush(self) -> None:
        async with self._flushing:
            for agent, amounts in list(self._unwritten.items()):
                if any((written := dict(amounts)).values()):
                    add = self._database.add_to(speculation, _AMOUNTS)
                    await self._database.change(add.values(day=day_of(time.time()), agent=agent, **written))
                    amounts |= {name: amounts[name] - written[name] for name in _AMOUNTS}

    async def sums(self, since: float, until: float) -> list[dict[str, Any]]:
        """By agent, over the whole days that the period touches."""
        await self.flush()
        sums = [sa.cast(sa.func.sum(column), column.type).label(column.name) for column in speculation.c[_AMOUNTS]]
        query = sa.select(speculation.c.agent, *sums).group_by(speculation.c.agent).order_by(speculation.c.agent)
        rows = await self._database.read(
            query.where(speculation.c.day >= day_of(since), speculation.c.day < int(until))
        )
        return [row._asdict() for row in rows]


class SpeculationMetrics:
    def __init__(self, registry: CollectorRegistry, daily_counts: DailyCounts) -> None:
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
            counter.labels(agent).inc(max(0, getattr(counts, name)))  # a counter cannot show a loss of time
        self._daily_counts.add(agent, counts)

    def count_cached(self, *, calls: int, hit: bool) -> None:
        self._cached.labels("hit" if hit else "miss").inc(calls)
        self._daily_counts.add(TOOL_CACHE, Counts(reads=calls, hits=calls * hit))
