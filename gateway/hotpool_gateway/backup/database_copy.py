"""Copies all tables from one database to another, of either kind, at whatever revision the first has."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

import sqlalchemy as sa
from sqlalchemy.ext.asyncio import AsyncConnection, create_async_engine

from hotpool_gateway.storage import migrations

_MOST_ROWS, _MOST_BYTES = 2000, 8 << 20  # in memory at once


@asynccontextmanager
async def sqlite_at(file: Path) -> AsyncIterator[AsyncConnection]:
    """A transaction on a file that no other process uses. It has no write-ahead log, so the file is all of it."""
    engine = create_async_engine(sa.URL.create("sqlite+aiosqlite", database=str(file)), hide_parameters=True)
    try:
        async with engine.begin() as connection:
            yield connection
    finally:
        await engine.dispose()


async def copy_tables(source: AsyncConnection, target: AsyncConnection) -> dict[str, int]:
    """Replaces Hotpool's tables in the target, and returns how many rows each has."""
    revision = await source.run_sync(migrations.revision_of)
    assert revision
    await _drop_ours(target)
    await target.run_sync(migrations.upgrade, revision)
    ours, counts = migrations.tables_of(revision), {}
    for table in (await _reflect(target)).sorted_tables:
        if table.name in ours:
            await target.execute(table.delete())  # a migration may have given it rows
            counts[table.name] = await _copy_rows(source, target, table)
            if target.dialect.name == "postgresql" and (column := table.autoincrement_column) is not None:
                sequence = sa.func.pg_get_serial_sequence(table.name, column.name)
                await target.execute(sa.select(sa.func.setval(sequence, sa.func.max(column))))
    return counts


async def _drop_ours(connection: AsyncConnection) -> None:
    """A PostgreSQL database may hold other programs' tables too."""
    if revision := await connection.run_sync(migrations.revision_of):
        ours, found = migrations.tables_of(revision), await _reflect(connection)
        await connection.run_sync(found.drop_all, [table for table in found.sorted_tables if table.name in ours])


async def _reflect(connection: AsyncConnection) -> sa.MetaData:
    await connection.run_sync((found := sa.MetaData()).reflect)
    return found


async def _copy_rows(source: AsyncConnection, target: AsyncConnection, table: sa.Table) -> int:
    # JSON travels as its text, which keeps SQL's null and JSON's apart.
    read = sa.select(*(sa.cast(column, sa.Text) if _is_json(column) else column for column in table.c))
    to_postgresql, names = target.dialect.name == "postgresql", [f"new_{column.name}" for column in table.c]
    values: dict[str, Any] = {}
    for column, name in zip(table.c, names, strict=True):
        given: sa.ColumnElement[Any] = sa.bindparam(name, type_=sa.Text if _is_json(column) else column.type)
        values[column.name] = sa.cast(given, sa.JSON) if _is_json(column) and to_postgresql else given
    write, count = table.insert().values(values), 0
    async with source.stream(read) as rows:
        async for some in rows.partitions(await _rows_at_once(source, table)):
            await target.execute(
                write, [dict(zip(names, _without_nul(row) if to_postgresql else row, strict=True)) for row in some]
            )
            count += len(some)
    return count


async def _rows_at_once(source: AsyncConnection, table: sa.Table) -> int:
    lengths = [sa.func.length(column) for column in table.c if isinstance(column.type, sa.LargeBinary)]
    longest = [await source.scalar(sa.select(sa.func.max(length))) or 0 for length in lengths]
    return min(_MOST_ROWS, _MOST_BYTES // (sum(longest) + 1) + 1)


def _is_json(column: sa.ColumnElement[Any]) -> bool:
    return isinstance(column.type, sa.JSON)


def _without_nul(row: Sequence[Any]) -> list[Any]:
    """PostgreSQL's text cannot hold one."""
    return [value.replace("\0", "\ufffd") if type(value) is str else value for value in row]
