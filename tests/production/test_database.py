"""PostgreSQL ends the connections of a process that is frozen."""

import time

import sqlalchemy as sa

from hotpool_core.settings import load
from hotpool_gateway.storage.database import Database


async def test_a_read_stands_although_its_connection_ends_before_it_is_given_back(lab, postgresql):
    def freeze(_):
        time.sleep(0.3)

    settings = load(lab.gateway(database=postgresql.another_database(), models={}).config, {})
    async with Database.open(settings) as database:
        sa.event.listen(database._engine.sync_engine, "rollback", freeze)
        impatient = sa.select(sa.func.set_config("idle_in_transaction_session_timeout", "50ms", True))
        for _ in range(2):
            assert await database.read(impatient) == [("50ms",)]
            assert database._engine.pool.checkedout() == 0
