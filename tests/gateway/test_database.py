import asyncio
import sqlite3
from concurrent.futures import ThreadPoolExecutor

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

import hotpool_gateway.process.gateway  # noqa: F401 (it imports every table)
from hotpool_core.errors import HotpoolError
from hotpool_core.settings import parse
from hotpool_gateway.storage.database import Database, metadata


async def test_the_migrations_build_exactly_the_tables_that_the_code_uses(database):
    async with database.write() as connection:
        changes = await connection.run_sync(lambda sync: compare_metadata(MigrationContext.configure(sync), metadata))
    assert changes == []


async def test_a_newer_releases_database_is_refused(tmp_path):
    settings = parse("models: {}", folder=tmp_path)
    async with Database.open(settings):
        with sqlite3.connect(settings.data_dir / "hotpool.db") as raw:
            raw.execute("UPDATE alembic_version SET version_num = '9999'")
    with pytest.raises(HotpoolError, match="newer Hotpool"):
        await Database.open(settings).__aenter__()


def test_several_processes_can_make_the_database_together(lab):
    (lab.folder / "s.yaml").write_text("models: {}")
    with ThreadPoolExecutor() as threads:
        results = list(threads.map(lambda name: lab.hotpool("keys", "create", name, "-c", "s.yaml"), "abcd"))
    assert [result.stderr for result in results] == [""] * 4


async def test_a_crowd_of_writers_to_sqlite_is_served_in_order(tmp_path):
    async def write(number):
        async with database.write():
            served.append(number)

    served = []
    async with Database.open(parse("models: {}", folder=tmp_path)) as database:
        await asyncio.gather(*map(write, range(50)))
    assert served == list(range(50))
