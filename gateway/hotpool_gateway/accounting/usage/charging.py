"""Usage with its share of GPU-hours. Past days are settled once, so that a report need not read their hours again."""

import time
from collections.abc import Collection, Mapping
from typing import Any

import sqlalchemy as sa

from hotpool_core.calendar import DAY, HOUR, day_of
from hotpool_gateway.accounting.usage.months import Months, days_of
from hotpool_gateway.accounting.usage.tables import AMOUNTS, DIMENSIONS, days, gpu_time, hours
from hotpool_gateway.storage.database import Database

FOR_EVER = 1 << 40

# Those with the fewest rows come first.
_KINDS = {
    "group": ("day", "project", "group"),
    "hour": ("hour",),
    "place": ("day", "model", "cluster"),
    "person": ("day", "project", "person"),
    "member": ("day", "project", "person", "group"),
    "team": ("day", "project", "group", "model", "cluster"),
    "all": ("day", "project", "person", "group", "model", "cluster"),
}
_PLACE = _KINDS["place"]
_TOKENS_A_SECOND = 100  # for a model that is charged in both ways


class Charging:
    """Periods are from one whole hour to another."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._months = Months(database)
        self.bases: Mapping[str, str] = {}  # each adapter's model, whose GPU-hours it shares

    async def by_hour(self, since: int, until: int) -> sa.Subquery:
        return _charged_hours(since, until, await self.settled_until(), self.bases).subquery()

    async def at_its_coarsest(self, since: int, until: int, dimensions: Collection[str]) -> sa.Subquery:
        """Rows that have these dimensions: of whole days where those are settled, and of hours elsewhere."""
        kind, settled_until = kind_with(dimensions), await self.settled_until()
        first, end = day_of(since + DAY - 1), min(day_of(until), settled_until)
        if kind is None or first >= end:
            return _charged_hours(since, until, settled_until, self.bases).subquery()
        columns = (*_KINDS[kind], "name", *AMOUNTS)
        settled = sa.select(*(days.c.day.label(name) if name == "hour" else days.c[name] for name in columns))
        edges = [
            _charged_hours(*edge, settled_until, self.bases).subquery()
            for edge in ((since, first), (end, until))
            if edge[0] < edge[1]
        ]
        if "day" in dimensions:
            whole_days = [days_of(kind, first, end)]
        else:
            whole_days = await self._months.rows_for(kind, first, end)
        return sa.union_all(
            *map(settled.where, whole_days), *(sa.select(*edge.c[columns]) for edge in edges)
        ).subquery()

    async def settle(self) -> None:
        """Sum each day that has been over for an hour, by when all its usage and GPU time are stored."""
        if await self.settled_until() > (today := day_of(time.time())):  # the clock has been ahead
            await self._database.change(days.delete().where(days.c.day >= today))
        while True:
            first = sa.select(sa.func.min(hours.c.hour)).where(hours.c.hour >= await self.settled_until())
            [(hour,)] = await self._database.read(first)
            if hour is None or day_of(hour) + DAY + HOUR > time.time():
                return await self._months.settle(await self.settled_until())
            # Each is a transaction, so that SQLite's write lock is not held for long. The last marks the day as done.
            for kind in ("all", "hour", "group", "place", "person", "member", "team"):
                sums = _day_sums(kind, day_of(hour), self.bases)
                insert = self._database.upsert(days).from_select(days.c.keys(), sums)
                await self._database.change(insert.on_conflict_do_nothing())

    async def settled_until(self) -> int:
        [(last,)] = await self._database.read(sa.select(sa.func.max(days.c.day)).where(days.c.kind == "team"))
        return 0 if last is None else int(last) + DAY


def kind_with(dimensions: Collection[str]) -> str | None:
    return next((kind for kind, kept in _KINDS.items() if {*dimensions} <= {*kept}), None)


def day_column(table: sa.Table) -> sa.Label[int]:
    return (table.c.hour - table.c.hour % sa.literal_column(str(DAY))).label("day")


def _day_sums(kind: str, day: int, bases: Mapping[str, str]) -> sa.Select[*tuple[Any, ...]]:
    """Most are made from the kind `all`. If late usage has deleted that meanwhile, the day stays unsettled."""
    if kind in ("all", "hour"):
        rows = _charged_hours(day, day + DAY, day, bases).subquery()
    else:
        rows = days.select().where(days.c.kind == "all", days.c.day == day).subquery()
    return sa.select(
        sa.literal(kind),
        rows.c[_KINDS[kind][0]],
        *(rows.c[name] if name in _KINDS[kind] else sa.literal("") for name in DIMENSIONS[1:]),
        sa.func.max(rows.c.name),
        *(sa.func.sum(rows.c[name]) for name in AMOUNTS),
    ).group_by(*rows.c[_KINDS[kind]])


def _charged_hours(since: int, until: int, settled_until: int, bases: Mapping[str, str]) -> sa.Select[*tuple[Any, ...]]:
    day, rates = day_column(hours), _rates(day_of(since), day_of(until + DAY - 1), settled_until, bases)
    same = (rates.c.day == day) & (rates.c.model == _base(hours, bases)) & (rates.c.cluster == hours.c.cluster)
    gpu_hours = (_weight(hours) * sa.func.coalesce(rates.c.rate, 0)).label("gpu_hours")
    query = sa.select(hours, day, gpu_hours).select_from(hours.outerjoin(rates, same))
    return query.where(hours.c.hour >= since, hours.c.hour < until)


def _rates(since: int, until: int, settled_until: int, bases: Mapping[str, str]) -> sa.Subquery:
    """A day's GPU-hours of a model on a cluster, the idle ones too, are shared out over that day's usage there."""

    def daily(table: sa.Table, amount: sa.ColumnElement[Any], start: int) -> sa.Select[*tuple[Any, ...]]:
        key = day_column(table), _base(table, bases).label("model"), table.c.cluster
        query = sa.select(*key, sa.func.sum(amount).label("total"))
        return query.where(table.c.hour >= start, table.c.hour < until).group_by(*key)

    held = daily(gpu_time, gpu_time.c.gpu_seconds, max(since, settled_until)).subquery()
    used = daily(hours, _weight(hours), max(since, settled_until)).subquery()
    rate = (held.c.total / HOUR / sa.cast(used.c.total, sa.Double)).label("rate")
    both = held.join(used, sa.and_(*(held.c[name] == used.c[name] for name in _PLACE)))
    place = days.c.day, _base(days, bases).label("model"), days.c.cluster
    settled = sa.select(*place, sa.func.sum(days.c.gpu_hours) / sa.func.sum(_weight(days)))
    settled = settled.where(days_of("place", since, min(until, settled_until))).group_by(*place)
    return sa.union_all(sa.select(*held.c[_PLACE], rate).select_from(both), settled).subquery()


def _base(table: sa.Table, bases: Mapping[str, str]) -> sa.ColumnElement[str]:
    return sa.case(dict(bases), value=table.c.model, else_=table.c.model) if bases else table.c.model


def _weight(table: sa.Table) -> sa.ColumnElement[float]:
    """It is never zero."""
    return table.c.seconds * _TOKENS_A_SECOND + table.c.input_tokens + table.c.output_tokens + table.c.requests
