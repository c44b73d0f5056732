"""Each model's load, five minutes to a row, so that its daily pattern survives a restart."""

import time
from collections import defaultdict
from collections.abc import Mapping

import sqlalchemy as sa

from hotpool_core.calendar import DAY
from hotpool_gateway.storage.database import Database, metadata
from hotpool_scheduler.fleet import Demand
from hotpool_scheduler.load_history import DAYS_KEPT, SLOT, LoadHistory, Slot

load = sa.Table(
    "load",
    metadata,
    sa.Column("time", sa.BigInteger, primary_key=True),
    sa.Column("model", sa.Text, primary_key=True),
    sa.Column("peak", sa.Integer, nullable=False),
    sa.Column("busy", sa.Double, nullable=False),
)


class LoadLog:
    def __init__(self, database: Database) -> None:
        self.histories: dict[str, LoadHistory] = defaultdict(LoadHistory)
        self._database = database
        self._written_until = 0

    async def restore(self) -> None:
        now = time.time()
        for row in await self._database.read(load.select().order_by(load.c.time)):
            self.histories[row.model].restore(row.time // SLOT, Slot(row.peak, row.busy), now)
        self._written_until = int(now // SLOT)

    def sample(self, demands: Mapping[str, Demand]) -> None:
        now = time.time()
        for model, demand in demands.items():
            self.histories[model].sample(now, demand.running, demand.waiting, demand.last_request_at)

    async def flush(self) -> None:
        current = int(time.time() // SLOT)
        rows = [
            {"time": number * SLOT, "model": model, "peak": slot.peak, "busy": slot.busy}
            for model, history in self.histories.items()
            for number in range(max(self._written_until, current - DAY // SLOT), current + 1)
            if (slot := history.slots.get(number))
        ]
        if rows:
            insert = self._database.upsert(load)
            # A process that took the lead has seen only part of the slots before that.
            newer = {
                name: sa.case((insert.excluded[name] > load.c[name], insert.excluded[name]), else_=load.c[name])
                for name in ("peak", "busy")
            }
            async with self._database.write() as connection:
                await connection.execute(
                    insert.on_conflict_do_update(index_elements=["time", "model"], set_=newer), rows
                )
        self._written_until = current

    async def prune(self) -> None:
        await self._database.change(load.delete().where(load.c.time < int(time.time()) - (DAYS_KEPT + 1) * DAY))
