"""Each month's settled days, summed once more. A report on all people then reads one row where it would read thirty.

The sums are rows of `usage_days`, under the last day that they include. So late usage deletes them with that day's.
"""

from collections.abc import Iterator
from typing import Any

import sqlalchemy as sa

from hotpool_core.calendar import DAY
from hotpool_gateway.accounting.limits.quotas import month_of
from hotpool_gateway.accounting.usage.tables import AMOUNTS, DIMENSIONS, days
from hotpool_gateway.storage.database import Database

KINDS = ("person", "member", "all")  # the others have few rows


class Months:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def rows_for(self, kind: str, since: int, until: int) -> list[sa.ColumnElement[bool]]:
        """Conditions that together choose the fewest rows which cover these settled days."""
        chosen = []
        for start, _, summed_until in await self._summed(kind, since, until) if kind in KINDS else ():
            if start >= since and start < summed_until <= until:
                chosen += [days_of(kind, since, start)] if since < start else []
                chosen.append(days_of(_monthly(kind), summed_until - DAY, summed_until))
                since = summed_until
        return [*chosen, days_of(kind, since, until)]

    async def settle(self, until: int) -> None:
        for kind in KINDS:
            for start, end, summed_until in await self._summed(kind, 0, until):
                if summed_until < (end := min(end, until)):
                    async with self._database.write() as connection:
                        await connection.execute(days.delete().where(days_of(_monthly(kind), start, end)))
                        insert = self._database.upsert(days).from_select(days.c.keys(), _sums(kind, start, end, until))
                        await connection.execute(insert.on_conflict_do_nothing())

    async def _summed(self, kind: str, since: int, until: int) -> list[tuple[int, int, int]]:
        """Each month's start and end, and how far it is summed."""
        [(first,)] = await self._database.read(sa.select(sa.func.min(days.c.day)).where(days_of(kind, since, until)))
        if first is None:
            return []
        months = list(months_from(first, until))
        last_days = (sa.select(sa.func.max(days.c.day)).where(days_of(_monthly(kind), *month)) for month in months)
        [found] = await self._database.read(sa.select(*(query.scalar_subquery() for query in last_days)))
        return [(*month, last + DAY if last else month[0]) for month, last in zip(months, found, strict=True)]


def months_from(since: int, until: int) -> Iterator[tuple[int, int]]:
    month = month_of(since)
    while month[0] < until:
        yield month
        month = month_of(month[1])


def _monthly(kind: str) -> str:
    return f"{kind} by month"


def days_of(kind: str, since: int, until: int) -> sa.ColumnElement[bool]:
    return (days.c.kind == kind) & (days.c.day >= since) & (days.c.day < until)


def _sums(kind: str, start: int, end: int, settled_until: int) -> sa.Select[*tuple[Any, ...]]:
    last = days.alias()  # late usage may have unsettled some days meanwhile
    still_settled = sa.exists().where(last.c.kind == kind, last.c.day == settled_until - DAY)
    return (
        sa.select(
            sa.literal(_monthly(kind)),
            sa.literal(end - DAY, sa.BigInteger),
            *days.c[DIMENSIONS[1:]],
            sa.func.max(days.c.name),
            *(sa.func.sum(days.c[name]) for name in AMOUNTS),
        )
        .where(days_of(kind, start, end), still_settled)
        .group_by(*days.c[DIMENSIONS[1:]])
    )
