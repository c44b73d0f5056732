"""Usage with its share of GPU-hours. Past days are settled once, so that a report need not read their hours again."""

import time
from collections.abc import Collection
from typing import Any

import sqlalchemy as sa

from hotpool_core.calendar import DAY, HOUR, day_of
from hotpool_gateway.accounting.usage.tables import COUNTS, DIMENSIONS, SECONDS, days, gpu_time, hours
from hotpool_gateway.storage.database import Database

AMOUNTS = (*COUNTS, *SECONDS, "gpu_hours")
FOR_EVER = 1 << 40

_KINDS = {"place": ("model", "cluster"), "group": ("group",), "person": ("person",)}
_PLACE = ("day", "model", "cluster")


class Charging:
    """Periods are from one midnight to another."""

    def __init__(self, database: Database) -> None:
        self._database = database

    async def by_hour(self, since: int, until: int) -> sa.Subquery:
        return _charged_hours(since, until, await self._settled_until()).subquery()

    async def by_day(self, since: int, until: int, dimensions: Collection[str]) -> sa.Subquery | None:
        """None if days are not summed by these dimensions."""
        kind = next((kind for kind, kept in _KINDS.items() if {*dimensions} <= {"day", *kept}), None)
        if kind is None:
            return None
        settled_until, columns = await self._settled_until(), ("day", *_KINDS[kind], "name", *AMOUNTS)
        settled = days.c.kind == kind, days.c.day >= since, days.c.day < min(until, settled_until)
        fresh = _charged_hours(max(since, settled_until), until, settled_until).subquery()
        return sa.union_all(sa.select(*days.c[columns]).where(*settled), sa.select(*fresh.c[columns])).subquery()

    async def settle(self) -> None:
        """Sum each day that has been over for an hour, by when all its usage and GPU time are stored."""
        while True:
            first = sa.select(sa.func.min(hours.c.hour)).where(hours.c.hour >= await self._settled_until())
            [(hour,)] = await self._database.read(first)
            if hour is None or day_of(hour) + DAY + HOUR > time.time():
                return
            async with self._database.write() as connection:
                for kind in _KINDS:
                    insert = self._database.upsert(days).from_select(days.c.keys(), _day_sums(kind, day_of(hour)))
                    await connection.execute(insert.on_conflict_do_nothing())

    async def _settled_until(self) -> int:
        [(last,)] = await self._database.read(sa.select(sa.func.max(days.c.day)).where(days.c.kind == "place"))
        return 0 if last is None else int(last) + DAY


def day_column(table: sa.Table) -> sa.Label[int]:
    return (table.c.hour - table.c.hour % sa.literal_column(str(DAY))).label("day")


def _day_sums(kind: str, day: int) -> sa.Select[*tuple[Any, ...]]:
    rows = _charged_hours(day, day + DAY, settled_until=day).subquery()
    return sa.select(
        sa.literal(kind),
        sa.literal(day, sa.BigInteger),
        *(rows.c[name] if name in _KINDS[kind] else sa.literal("") for name in DIMENSIONS[1:]),
        sa.func.max(rows.c.name),
        *(sa.func.sum(rows.c[name]) for name in AMOUNTS),
    ).group_by(*rows.c[_KINDS[kind]])


def _charged_hours(since: int, until: int, settled_until: int) -> sa.Select[*tuple[Any, ...]]:
    day, rates = day_column(hours), _rates(since, until, settled_until)
    same = (rates.c.day == day) & (rates.c.model == hours.c.model) & (rates.c.cluster == hours.c.cluster)
    gpu_hours = (_weight(hours) * sa.func.coalesce(rates.c.rate, 0)).label("gpu_hours")
    query = sa.select(hours, day, gpu_hours).select_from(hours.outerjoin(rates, same))
    return query.where(hours.c.hour >= since, hours.c.hour < until)


def _rates(since: int, until: int, settled_until: int) -> sa.Subquery:
    """A day's GPU-hours of a model on a cluster, the idle ones too, are shared out over that day's usage there."""

    def daily(table: sa.Table, amount: sa.ColumnElement[Any], start: int) -> sa.Select[*tuple[Any, ...]]:
        key = day_column(table), table.c.model, table.c.cluster
        query = sa.select(*key, sa.func.sum(amount).label("total"))
        return query.where(table.c.hour >= start, table.c.hour < until).group_by(*key)

    held = daily(gpu_time, gpu_time.c.gpu_seconds, max(since, settled_until)).subquery()
    used = daily(hours, _weight(hours), max(since, settled_until)).subquery()
    rate = (held.c.total / HOUR / sa.cast(used.c.total, sa.Double)).label("rate")
    both = held.join(used, sa.and_(*(held.c[name] == used.c[name] for name in _PLACE)))
    settled = sa.select(*days.c[_PLACE], days.c.gpu_hours / _weight(days)).where(
        days.c.kind == "place", days.c.day >= since, days.c.day < min(until, settled_until)
    )
    return sa.union_all(sa.select(*held.c[_PLACE], rate).select_from(both), settled).subquery()


def _weight(table: sa.Table) -> sa.ColumnElement[int]:
    return table.c.input_tokens + table.c.output_tokens + table.c.requests  # never zero
