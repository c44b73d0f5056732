"""Single values by key, on which all of a deployment's processes agree."""

import time

import sqlalchemy as sa
from sqlalchemy.ext.asyncio import AsyncConnection

from hotpool_gateway.storage.database import Database, DatabaseUnavailable, metadata

facts = sa.Table(
    "facts", metadata, sa.Column("key", sa.Text, primary_key=True), sa.Column("value", sa.Text, nullable=False)
)
turns = sa.Table(
    "turns", metadata, sa.Column("key", sa.Text, primary_key=True), sa.Column("last_at", sa.Double, nullable=False)
)


async def recall(connection: AsyncConnection, key: str) -> str | None:
    value: str | None = await connection.scalar(sa.select(facts.c.value).where(facts.c.key == key))
    return value


async def note(connection: AsyncConnection, key: str, value: str | None) -> None:
    await connection.execute(facts.delete().where(facts.c.key == key))
    if value is not None:
        await connection.execute(facts.insert().values(key=key, value=value))


class SqlSharedState:
    """The scheduler's `SharedState`. Any process may write it, whether it leads or not."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._own_turns: dict[str, float] = {}

    async def recall(self, key: str) -> str | None:
        async with self._database.snapshot() as connection:
            return await recall(connection, key)

    async def remember(self, key: str, value: str) -> str:
        async with self._database.write(fenced=False) as connection:
            await connection.execute(self._database.upsert(facts).values(key=key, value=value).on_conflict_do_nothing())
            return await recall(connection, key) or value

    async def reserve_turn(self, key: str, pace: float) -> float:
        now = time.time()
        following = sa.case((turns.c.last_at + pace > now, turns.c.last_at + pace), else_=now)
        reserve = self._database.upsert(turns).values(key=key, last_at=now)
        reserve = reserve.on_conflict_do_update(index_elements=["key"], set_={"last_at": following})
        try:
            async with self._database.write(fenced=False) as connection:
                turn = (await connection.execute(reserve.returning(turns.c.last_at))).scalar_one()
        except DatabaseUnavailable:  # relayed replicas serve on, at this process's own pace
            turn = max(now, self._own_turns.get(key, 0) + pace)
        self._own_turns[key] = turn
        return max(0.0, float(turn) - time.time())
