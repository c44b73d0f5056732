"""The SQL database: connecting, migrating, and telling an outage from a bug. Tables live with their features."""

import asyncio
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager, nullcontext, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import Any

import sqlalchemy as sa
from alembic import command
from alembic.config import Config
from alembic.util import CommandError
from filelock import AsyncFileLock
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.ext.asyncio import AsyncConnection, AsyncEngine, create_async_engine

from hotpool_core.errors import HotpoolError
from hotpool_core.settings import Settings
from hotpool_core.tasks import wait_for
from hotpool_gateway.sqlite_reader import SqliteReader

metadata = sa.MetaData()

_MIGRATION_LOCK = 0x486F74706F6F6C
_PATIENCE = 10
LONGEST_IDLE_TRANSACTION = 5  # so that a frozen process holds no lock for long
_OUTAGES = (sa.exc.OperationalError, sa.exc.TimeoutError, OSError)
# PostgreSQL's classes for a lost connection, a rollback, a lack of resources, a shutdown, a read-only standby
# and a transaction that was idle for too long.
_OUTAGE_STATES = ("08", "40", "53", "57", "25006", "25P03")


class DatabaseUnavailable(HotpoolError):
    pass


class Deposed(DatabaseUnavailable):
    """A write was refused, because this process no longer leads."""


# While this is set, each write first runs the query, and goes on only if that finds a row.
fence: ContextVar[sa.Select[Any] | None] = ContextVar("fence", default=None)


class Database:
    def __init__(self, engine: AsyncEngine, reader: SqliteReader | None = None) -> None:
        self._engine = engine
        self.is_sqlite = engine.dialect.name == "sqlite"
        self._reader = reader
        self._writing = asyncio.Lock()
        # The database's clock, in epoch seconds, on which hosts agree even if their own clocks do not.
        now = "(julianday('now') - 2440587.5) * 86400" if self.is_sqlite else "date_part('epoch', clock_timestamp())"
        self.now = sa.literal_column(f"({now})", sa.Double)

    @classmethod
    @asynccontextmanager
    async def open(cls, settings: Settings) -> AsyncIterator["Database"]:
        """The settings' database, made if need be and brought to this release's schema."""
        make_data_dir(settings.data_dir)
        engine = _engine(settings)
        reader = SqliteReader(engine.url, _PATIENCE) if engine.dialect.name == "sqlite" else None
        database = cls(engine, reader)
        try:
            async with AsyncFileLock(settings.data_dir / "migrate.lock"), database.write() as connection:
                if not database.is_sqlite:
                    await connection.exec_driver_sql("SET LOCAL idle_in_transaction_session_timeout = '5min'")
                    await connection.execute(sa.select(sa.func.pg_advisory_xact_lock(_MIGRATION_LOCK)))
                await connection.run_sync(_migrate)
            yield database
        finally:
            if reader:
                reader.close()
            await engine.dispose()

    async def read(self, query: sa.Executable) -> list[sa.Row[*tuple[Any, ...]]]:
        if self._reader:
            try:
                return await wait_for(self._reader.read(query), 3 * _PATIENCE)
            except _OUTAGES as error:
                raise self._unavailable(error) from error
        async with self._connect() as connection:
            return list(await wait_for(connection.execute(query), 3 * _PATIENCE))

    @asynccontextmanager
    async def write(self, *, fenced: bool = True) -> AsyncIterator[AsyncConnection]:
        """A transaction, committed at the end of the block."""
        async with self._turn() if self.is_sqlite else nullcontext(), self._connect() as connection, connection.begin():
            if self.is_sqlite:
                # Taken later, the write lock is refused at once rather than waited for.
                await connection.exec_driver_sql("BEGIN IMMEDIATE")
            if fenced and (check := fence.get()) is not None and await connection.scalar(check) is None:
                raise Deposed("Another gateway process leads now.")
            yield connection

    async def change(self, statement: sa.Executable) -> int:
        """Run one statement, and return how many rows it changed."""
        async with self.write() as connection:
            return (await connection.execute(statement)).rowcount

    def upsert(self, table: sa.Table) -> postgresql.Insert | sqlite.Insert:
        """An insert that has `on_conflict_do_update`."""
        return sqlite.insert(table) if self.is_sqlite else postgresql.insert(table)

    def add_to(self, table: sa.Table, columns: Iterable[str]) -> sa.Insert:
        """An insert that adds to these columns where the row exists."""
        insert = self.upsert(table)
        sums = {name: table.c[name] + insert.excluded[name] for name in columns}
        return insert.on_conflict_do_update(index_elements=list(table.primary_key), set_=sums)

    @asynccontextmanager
    async def _turn(self) -> AsyncIterator[None]:
        """SQLite's writers poll for its lock, so in a crowd one can miss it for ever. Ours stand in line."""
        try:
            await wait_for(self._writing.acquire(), 2 * _PATIENCE)
        except TimeoutError as error:
            raise self._unavailable(TimeoutError("too many writes wait")) from error
        try:
            yield
        finally:
            self._writing.release()

    @asynccontextmanager
    async def _connect(self) -> AsyncIterator[AsyncConnection]:
        try:
            connection = await self._engine.connect()
        except Exception as error:  # the drivers' errors at connecting share no base class
            raise self._unavailable(error) from error
        try:
            yield connection
        except _OUTAGES as error:
            raise self._unavailable(error) from error
        except sa.exc.DBAPIError as error:
            # asyncpg says this of a connection that the server ended while it was idle.
            if "cannot switch to state" in str(error.orig):
                await connection.invalidate()
            lost = error.connection_invalidated or connection.invalidated
            if lost or str(getattr(error.orig, "sqlstate", "")).startswith(_OUTAGE_STATES):
                raise self._unavailable(error) from error
            raise
        finally:
            await asyncio.shield(_give_back(connection))

    def _unavailable(self, error: Exception) -> DatabaseUnavailable:
        where = self._engine.url.database if self.is_sqlite else self._engine.url.set(query={}).render_as_string()
        return DatabaseUnavailable(f"Cannot use the database {where}: {getattr(error, 'orig', error) or 'no answer'}")


async def _give_back(connection: AsyncConnection) -> None:
    # The rollback fails if the server has ended the connection. The pool then drops it, and what it read still holds.
    with suppress(sa.exc.DBAPIError):
        await connection.close()


def make_data_dir(folder: Path) -> None:
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        (folder / "migrate.lock").touch()
    except OSError as error:
        raise HotpoolError(f"Cannot write to {folder}: {error.strerror}. Choose another `data_dir`.") from None


def _engine(settings: Settings) -> AsyncEngine:
    try:
        url = sa.make_url(settings.database.get_secret_value() if settings.database else "sqlite://")
    except (sa.exc.ArgumentError, ValueError):
        raise HotpoolError("`database` is not a URL like postgresql://user:password@host/name.") from None
    if url.drivername != "sqlite":
        options: dict[str, Any] = {"timeout": _PATIENCE, "command_timeout": 6 * _PATIENCE}
        if mode := url.query.get("sslmode"):
            options["ssl"] = mode
        url = url.set(drivername="postgresql+asyncpg").difference_update_query(["sslmode"])
        engine = create_async_engine(url, pool_pre_ping=True, hide_parameters=True, connect_args=options)
        limit = f"SET idle_in_transaction_session_timeout = '{LONGEST_IDLE_TRANSACTION}s'"
        sa.event.listen(engine.sync_engine, "connect", lambda new, _: new.run_async(lambda raw: raw.execute(limit)))
        return engine

    file = settings.data_dir / (url.database or "hotpool.db")
    engine = create_async_engine(
        sa.URL.create("sqlite+aiosqlite", database=str(file)), hide_parameters=True, connect_args={"timeout": _PATIENCE}
    )

    @sa.event.listens_for(engine.sync_engine, "connect")
    def configure(connection: Any, _: object) -> None:
        connection.isolation_level = None  # `write` begins transactions; the driver would leave DDL out of them
        cursor = connection.cursor()
        cursor.execute("PRAGMA journal_mode=WAL")
        cursor.close()

    return engine


def _migrate(connection: sa.Connection) -> None:
    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", "hotpool_gateway:migrations")
    try:
        command.upgrade(config, "head")
    except CommandError as error:
        raise HotpoolError(f"The database was written by a newer Hotpool ({error}). Upgrade this one.") from None
