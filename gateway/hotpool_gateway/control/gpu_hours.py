"""Charges the GPU time that replicas have held, by the hour."""

import time
from collections.abc import Iterator

import sqlalchemy as sa

from hotpool_core.calendar import month_start
from hotpool_gateway.accounting.usage.tables import gpu_time
from hotpool_gateway.control.replicas import replicas
from hotpool_gateway.storage.database import Database

_STARTED = replicas.c.started_at.is_not(None) | replicas.c.joined_at.is_not(None)
_UNPAID = replicas.c.ended_at.is_(None) | (sa.func.coalesce(replicas.c.charged_until, 0) < replicas.c.ended_at)


class GpuHours:
    def __init__(self, database: Database) -> None:
        self.this_month: dict[tuple[str, str], float] = {}  # by model and cluster, as of the last `charge`
        self._database = database

    async def charge(self) -> None:
        """Add what each replica has held since it was last charged: once, however many processes do this."""
        now = time.time()
        if unpaid := await self._database.read(replicas.select().where(replicas.c.gpus > 0, _STARTED, _UNPAID)):
            add = self._database.add_to(gpu_time, ["gpu_seconds"])
            async with self._database.write() as connection:
                for row in sorted(unpaid, key=lambda row: row.id):
                    mine = (replicas.c.id == row.id) & replicas.c.charged_until.is_not_distinct_from(row.charged_until)
                    until = row.ended_at or now
                    if not (
                        await connection.execute(replicas.update().where(mine).values(charged_until=until))
                    ).rowcount:
                        continue
                    since = row.charged_until or min(filter(None, (row.started_at, row.joined_at)))
                    # A job that ended while no gateway ran is noticed late.
                    for hour, seconds in _by_hour(since, min(until, row.ends_at or until)):
                        where = {"hour": hour, "model": row.model, "cluster": row.cluster}
                        await connection.execute(add, where | {"gpu_seconds": seconds * row.gpus})
        key = gpu_time.c.model, gpu_time.c.cluster
        sums = sa.select(*key, sa.func.sum(gpu_time.c.gpu_seconds)).where(gpu_time.c.hour >= month_start(now))
        rows = await self._database.read(sums.group_by(*key))
        self.this_month = {(model, cluster): seconds / 3600 for model, cluster, seconds in rows}


def _by_hour(since: float, until: float) -> Iterator[tuple[int, float]]:
    while since < until:
        hour = int(since // 3600) * 3600
        yield hour, min(until, hour + 3600) - since
        since = hour + 3600
