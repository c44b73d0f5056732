"""Each gateway process keeps one report of itself in SQL, and reads those of its peers."""

import asyncio
import os
import secrets
import socket
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Self

import msgspec
import sqlalchemy as sa

from hotpool_gateway.storage.database import Database, metadata
from hotpool_scheduler.fleet import Contact, Demand

REPORT_INTERVAL = 1
GONE_AFTER = 6

gateways = sa.Table(
    "gateways",
    metadata,
    sa.Column("id", sa.Text, primary_key=True),
    sa.Column("seen_at", sa.Double, nullable=False),
    sa.Column("report", sa.Text, nullable=False),
)


class ReportedDemand(msgspec.Struct):
    """A `Demand` in a form that JSON can hold."""

    running: int
    waiting: int
    last_request_at: float | None
    missed_at: float | None
    confined: list[tuple[frozenset[str], float | None, int]]

    @classmethod
    def of(cls, demand: Demand) -> Self:
        confined = [(clusters, at, demand.confined_load.get(clusters, 0)) for clusters, at in demand.confined.items()]
        return cls(demand.running, demand.waiting, demand.last_request_at, demand.missed_at, confined)

    def current(self) -> Demand:
        return Demand(
            running=self.running,
            waiting=self.waiting,
            last_request_at=self.last_request_at,
            missed_at=self.missed_at,
            confined={clusters: at for clusters, at, _ in self.confined},
            confined_load={clusters: load for clusters, _, load in self.confined if load},
        )

    def left_behind(self, ended_at: float) -> Demand:
        """By a process that is gone, with its requests: only when they came."""
        confined = {clusters: at or ended_at for clusters, at, _ in self.confined}
        return Demand(last_request_at=self.last_request_at, confined=confined)


def added_up(sources: Iterable[Mapping[str, Demand]]) -> dict[str, Demand]:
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


class Report(msgspec.Struct, kw_only=True):
    """The next release reads these too, so it may add fields only with defaults."""

    host: str = msgspec.field(default_factory=socket.gethostname)
    pid: int = msgspec.field(default_factory=os.getpid)
    release: str = ""
    data_dir: str = ""
    secret_key: str = ""  # a fingerprint
    shares: bool = False  # it has Redis
    redis: str = ""  # the mark that it finds there, if Redis answers
    draining: bool = False
    usage_written_until: float | None = None  # a backup waits for this
    links: list[str] = []  # jobs
    demand: dict[str, ReportedDemand] = {}  # by model
    epoch: int = 0  # of its lease, if it leads; only then does it know the rest
    holds: dict[str, list[str]] = {}
    contacts: dict[str, Contact] = {}
    problems: dict[str, str] = {}  # by what they are with


class Peers:
    def __init__(self, database: Database) -> None:
        self.id = secrets.token_hex(6)
        self.others: dict[str, Report] = {}  # as last read, so also while the database is down
        self.seen_at: dict[str, float] = {}
        self._database = database
        self._gone: list[str] = []
        self._inherited: dict[str, Demand] = {}  # from those that are gone, so that idle times survive a restart

    @property
    def serving(self) -> list[str]:
        """The other processes that take new requests."""
        return sorted(name for name, report in self.others.items() if not report.draining)

    @property
    def leader(self) -> Report | None:
        """A leader that was paused still reports the epoch that it had."""
        return max((report for report in self.others.values() if report.epoch), key=lambda r: r.epoch, default=None)

    def with_others(self, own: Mapping[str, Demand]) -> dict[str, Demand]:
        theirs = ({model: each.current() for model, each in report.demand.items()} for report in self.others.values())
        everyones = added_up([own, self._inherited, *theirs])
        return {model: everyones[model] for model in own}

    async def exchange(self, own: Report, demand: Mapping[str, Demand]) -> None:
        """Post this process's report, in place of those of the processes that are gone. Then read the others'."""
        carried = added_up([demand, self._inherited])
        own.demand = {model: ReportedDemand.of(carried[model]) for model in demand if carried[model].last_request_at}
        values = {"seen_at": self._database.now, "report": msgspec.json.encode(own).decode()}
        insert = self._database.upsert(gateways).values(id=self.id, **values)
        await self._database.change(insert.on_conflict_do_update(index_elements=["id"], set_=values))
        if self._gone and demand:  # without that, as while it joins, the report has carried nothing on
            await self._database.change(gateways.delete().where(gateways.c.id.in_(self._gone), ~self._is_live))
        await self.read()

    async def read(self) -> None:
        rows = await self._database.read(
            sa.select(gateways, self._is_live.label("live")).where(gateways.c.id != self.id)
        )
        reports = {row.id: msgspec.json.decode(row.report, type=Report) for row in rows}
        self.others = {row.id: reports[row.id] for row in rows if row.live}
        self.seen_at = {row.id: row.seen_at for row in rows if row.live}
        self._gone = [row.id for row in rows if not row.live]
        for row in rows:
            if not row.live:
                left = {model: each.left_behind(row.seen_at) for model, each in reports[row.id].demand.items()}
                self._inherited = added_up([self._inherited, left])

    async def living(self) -> list[Report]:
        """The others, without the lately dead. Telling those apart takes a few seconds, if there are any others."""
        await self.read()
        before = self.seen_at
        for _ in range(3):
            if all(seen_at != before.get(name) for name, seen_at in self.seen_at.items()):
                break
            await asyncio.sleep(REPORT_INTERVAL)
            await self.read()
        return [report for name, report in self.others.items() if self.seen_at[name] != before.get(name)]

    async def mark_gone(self, *ids: str) -> None:
        """At once, without the wait for their silence."""
        long_ago = self._database.now - 2 * GONE_AFTER
        await self._database.change(gateways.update().where(gateways.c.id.in_(ids)).values(seen_at=long_ago))

    @property
    def _is_live(self) -> sa.ColumnElement[bool]:
        return gateways.c.seen_at > self._database.now - GONE_AFTER
