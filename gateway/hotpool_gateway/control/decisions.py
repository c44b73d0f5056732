"""The scheduler's decisions, with their reasons."""

import logging
import time
from typing import Any, Literal

import sqlalchemy as sa
from sqlalchemy.ext.asyncio import AsyncConnection

from hotpool_gateway.control.tables import storable
from hotpool_gateway.storage.database import Database, metadata

log = logging.getLogger(__name__)

Action = Literal["start", "stop", "sleep", "wake", "hold", "submit", "release"]  # the last two are for a pool's job

decisions = sa.Table(
    "decisions",
    metadata,
    sa.Column("id", sa.Integer, primary_key=True),
    sa.Column("time", sa.Double, nullable=False, index=True),
    sa.Column("action", sa.Text, nullable=False),
    sa.Column("model", sa.Text, nullable=False),
    sa.Column("cluster", sa.Text),
    sa.Column("replica", sa.Text),
    sa.Column("reason", sa.Text, nullable=False),
    sa.Column("job", sa.Text),
)

_KEPT = 90 * 86400


class DecisionLog:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def add(self, action: Action, model: str, reason: str, *where: str | None) -> None:
        async with self._database.write() as connection:
            await note_decision(connection, action, model, reason, *where)

    async def newest(self, *, before: int, limit: int, since: float = 0, **equal: str | None) -> list[dict[str, Any]]:
        chosen = [decisions.c[name] == value for name, value in equal.items() if value]
        query = decisions.select().where(decisions.c.id < before, decisions.c.time >= since, *chosen)
        return [row._asdict() for row in await self._database.read(query.order_by(decisions.c.id.desc()).limit(limit))]

    async def prune(self) -> None:
        await self._database.change(decisions.delete().where(decisions.c.time < time.time() - _KEPT))


async def note_decision(
    connection: AsyncConnection,
    action: Action,
    model: str,
    reason: str,
    cluster: str | None = None,
    replica: str | None = None,
    job: str | None = None,
) -> None:
    where, reason = (
        {"cluster": cluster, "replica": replica, "job": job},
        storable(reason.partition(" Its last lines")[0]),
    )
    log.info("%s %s: %s", action, model or job, reason, extra=where)
    await connection.execute(
        decisions.insert().values(time=time.time(), action=action, model=model, reason=reason, **where)
    )
