"""Where each gateway process posts its demand, for the scheduler to add up. Idle times survive a restart here."""

import secrets
import time
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

import sqlalchemy as sa

from hotpool_gateway.storage.database import Database, metadata
from hotpool_scheduler.fleet import Demand

EXCHANGE_INTERVAL = 1
_GONE_AFTER = 10
_PLAIN = ("running", "waiting", "last_request_at", "missed_at")

posts = sa.Table(
    "demand",
    metadata,
    sa.Column("process", sa.Text, primary_key=True),
    sa.Column("time", sa.Double, nullable=False),
    sa.Column("models", sa.JSON, nullable=False),
)


class DemandBoard:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._process = secrets.token_hex(8)
        self._others: dict[str, Demand] = {}
        self._inherited: dict[str, Demand] = {}  # from processes that are gone
        self._posted: dict[str, Demand] = {}
        self._posted_at = 0.0

    def with_others(self, own: Mapping[str, Demand]) -> dict[str, Demand]:
        everyone = _merged([own, self._inherited, self._others])
        return {model: everyone[model] for model in own}

    async def exchange(self, own: Mapping[str, Demand]) -> None:
        now = time.time()
        rows = await self._database.read(posts.select().where(posts.c.process != self._process))
        gone = [row for row in rows if now - row.time > _GONE_AFTER]
        self._others = _merged(_decode(row.models) for row in rows if row not in gone)
        self._inherited = _merged([self._inherited, *(_over(_decode(row.models), row.time) for row in gone)])
        post = {
            model: demand
            for model, demand in _merged([own, self._inherited]).items()
            if model in own and demand.last_request_at
        }
        if not gone and (not post or (post == self._posted and now - self._posted_at < _GONE_AFTER / 3)):
            return
        values = {"time": now, "models": {model: _encode(demand) for model, demand in post.items()}}
        insert = self._database.upsert(posts).values(process=self._process, **values)
        async with self._database.write() as connection:
            await connection.execute(insert.on_conflict_do_update(index_elements=["process"], set_=values))
            await connection.execute(posts.delete().where(posts.c.time < now - _GONE_AFTER))
        self._posted, self._posted_at = post, now


def _over(demands: Mapping[str, Demand], at: float) -> dict[str, Demand]:
    """What is left of a process's demand when its requests have gone with it."""
    return {
        model: Demand(last_request_at=d.last_request_at, confined={key: last or at for key, last in d.confined.items()})
        for model, d in demands.items()
    }


def _merged(sources: Iterable[Mapping[str, Demand]]) -> dict[str, Demand]:
    total: dict[str, Demand] = {}
    for source in sources:
        for model, demand in source.items():
            total[model] = _sum(total[model], demand) if model in total else demand
    return total


def _sum(one: Demand, other: Demand) -> Demand:
    def later(*moments: float | None) -> float | None:
        return max(filter(None, moments), default=None)

    confined = {**one.confined, **other.confined}
    for key in one.confined.keys() & other.confined.keys():
        both = one.confined[key], other.confined[key]
        confined[key] = None if None in both else later(*both)
    return Demand(
        running=one.running + other.running,
        waiting=one.waiting + other.waiting,
        last_request_at=later(one.last_request_at, other.last_request_at),
        confined=confined,
        confined_load=Counter(one.confined_load) + Counter(other.confined_load),
        missed_at=later(one.missed_at, other.missed_at),
        outside_replicas=max(one.outside_replicas, other.outside_replicas),
    )


def _encode(demand: Demand) -> dict[str, Any]:
    confined = [
        [sorted(clusters), at, demand.confined_load.get(clusters, 0)] for clusters, at in demand.confined.items()
    ]
    return {name: getattr(demand, name) for name in _PLAIN} | {"confined": confined}


def _decode(models: Mapping[str, Any]) -> dict[str, Demand]:
    return {
        model: Demand(
            **{name: post[name] for name in _PLAIN},
            confined={frozenset(clusters): at for clusters, at, _ in post["confined"]},
            confined_load={frozenset(clusters): load for clusters, _, load in post["confined"] if load},
        )
        for model, post in models.items()
    }
