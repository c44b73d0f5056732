"""The SQL database: connecting, migrating, and telling an outage from a bug. Tables live with their features."""

import asyncio
import time
from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, closing, nullcontext, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import Any

import sqlalchemy as sa
from filelock import AsyncFileLock
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.ext.asyncio import AsyncConnection, AsyncEngine, create_async_engine

from hotpool_core.errors import HotpoolError, Outage
from hotpool_core.settings import Settings
from hotpool_core.tasks import wait_for
from hotpool_gateway.storage import migrations
from hotpool_gateway.storage.data_dir import make_data_dir, make_private
from hotpool_gateway.storage.postgres import postgres_engine, without_secrets
from hotpool_gateway.storage.sqlite import SqliteReader, claiming_for_this_host

metadata = sa.MetaData()

_MIGRATION_LOCK = 0x486F74706F6F6C
_PATIENCE, _SILENCE = 10, 6
LONGEST_IDLE_TRANSACTION = 5  # so that a frozen process holds no lock for long
_LIMIT_IDLENESS = f"SET LOCAL idle_in_transaction_session_timeout = '{LONGEST_IDLE_TRANSACTION}s'"
_PAGE = 500
_OUTAGES = (sa.exc.OperationalError, sa.exc.TimeoutError, OSError)
# PostgreSQL's classes for a lost connection, a rollback, a lack of resources, a shutdown, a read-only standby
# and a transaction that was idle for too long.
_OUTAGE_STATES = ("08", "40", "53", "57", "25006", "25P03")


class DatabaseUnavailable(Outage):
    pass


class Deposed(DatabaseUnavailable):
    """A write was refused, because this process no longer leads."""


# While this is set, each write first runs the query, and goes on only if that finds a row. It is no argument,
# so that nothing which the leader's work calls can leave it out by mistake.
fence: ContextVar[sa.Select[Any] | None] = ContextVar("fence", default=None)


class Database:
    def __init__(self, engine: AsyncEngine, name: str, lock_file: Path, reader: SqliteReader | None) -> None:
        self._name = name
        self._engine = engine
        self._lock_file = lock_file
        self.is_sqlite = engine.dialect.name == "sqlite"
        self._reader = reader
        self._writing = asyncio.Lock()
        self._connecting = 0
        self._silent_since: float | None = None
        # The database's clock, in epoch seconds, on which hosts agree even if their own clocks do not.
        now = "(julianday('now') - 2440587.5) * 86400" if self.is_sqlite else "date_part('epoch', clock_timestamp())"
        self.now = sa.literal_column(f"({now})", sa.Double)

    @classmethod
    @asynccontextmanager
    async def open(cls, settings: Settings) -> AsyncIterator["Database"]:
        """The settings' database, made if need be."""
        async with cls.as_it_is(settings) as database:
            await database.require_this_release()
            yield database

    @classmethod
    @asynccontextmanager
    async def as_it_is(cls, settings: Settings) -> AsyncIterator["Database"]:
        """With any schema, or none."""
        make_data_dir(settings.data_dir)
        file, reader, lock_file = sqlite_file(settings), None, settings.data_dir / "migrate.lock"
        engine = _sqlite_engine(file) if file else postgres_engine(_url(settings), _PATIENCE)
        async with AsyncExitStack() as stack:
            if file:
                if not file.parent.is_dir():
                    raise HotpoolError(f"Cannot use the database {file}: there is no such folder.")
                async with AsyncFileLock(lock_file, mode=0o600):
                    await stack.enter_async_context(claiming_for_this_host(file))
                    if not file.exists():  # closing a descriptor of it would end this process's locks on it
                        file.touch(mode=0o600)
                make_private(file)  # SQLite gives its log the same mode
                reader = stack.enter_context(closing(SqliteReader(engine.url, _PATIENCE)))
            stack.push_async_callback(engine.dispose)
            yield cls(engine, str(file or without_secrets(_url(settings))), lock_file, reader)

    async def revision(self) -> str | None:
        """None if it is empty."""
        async with self.alone() as connection:  # another process may be making it
            return await connection.run_sync(migrations.revision_of)

    async def made(self) -> str:
        """Its revision. An empty one first gets this release's schema."""
        if revision := await self.revision():
            return revision
        await self.migrate()
        return migrations.revisions()[-1]

    async def require_this_release(self) -> None:
        """Only a gateway migrates a database: an older one may be running on it."""
        if await self.made() != migrations.revisions()[-1]:
            raise HotpoolError(
                "The database is an older release's. Use that release's command, or upgrade first: `hotpool serve` "
                "migrates the database when it starts."
            )

    async def migrate(self) -> None:
        async with self.alone() as connection:
            await connection.run_sync(migrations.upgrade, "head")

    @asynccontextmanager
    async def alone(self) -> AsyncIterator[AsyncConnection]:
        """A transaction that may be long, and that processes which start together take in turn."""
        async with AsyncFileLock(self._lock_file, mode=0o600), self.write() as connection:
            if not self.is_sqlite:
                await connection.exec_driver_sql("SET LOCAL idle_in_transaction_session_timeout = '5min'")
                await connection.execute(sa.select(sa.func.pg_advisory_xact_lock(_MIGRATION_LOCK)))
            yield connection

    @asynccontextmanager
    async def snapshot(self) -> AsyncIterator[AsyncConnection]:
        """Reads that all see the database as the first of them did, for however long. It holds up no write."""
        async with self._connect() as connection, connection.begin():
            if self.is_sqlite:
                await connection.exec_driver_sql("BEGIN")
            else:
                await connection.exec_driver_sql("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY")
                await connection.exec_driver_sql("SET LOCAL idle_in_transaction_session_timeout = 0")
            yield connection

    async def read(self, query: sa.Executable) -> list[sa.Row[*tuple[Any, ...]]]:
        if self._reader:
            try:
                return await wait_for(self._reader.read(query), 3 * _PATIENCE)
            except _OUTAGES as error:
                raise self._unavailable(error) from error
        async with self._connect() as connection:
            return list(await wait_for(connection.execute(query), 3 * _PATIENCE))

    async def pages(self, query: sa.Executable) -> AsyncIterator[Sequence[sa.Row[*tuple[Any, ...]]]]:
        """For a read of many rows, which at once would hold the event loop. It holds a connection, so do not dawdle."""
        async with self._connect() as connection:
            rows = await wait_for(connection.stream(query), 3 * _PATIENCE)
            while page := await wait_for(rows.fetchmany(_PAGE), 3 * _PATIENCE):
                yield page

    @asynccontextmanager
    async def write(self, *, fenced: bool = True) -> AsyncIterator[AsyncConnection]:
        """A transaction, committed at the end of the block."""
        async with self._turn() if self.is_sqlite else nullcontext(), self._connect() as connection, connection.begin():
            if self.is_sqlite:
                # Taken later, the write lock is refused at once rather than waited for.
                await connection.exec_driver_sql("BEGIN IMMEDIATE")
            else:
                await connection.exec_driver_sql(_LIMIT_IDLENESS)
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
        connection = await self._connection()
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

    async def _connection(self) -> AsyncConnection:
        """While a server has long been silent to those who wait for it, nobody else joins them."""
        self._silent_since = self._silent_since or time.monotonic()
        if self._connecting and time.monotonic() - self._silent_since > _SILENCE and not self.is_sqlite:
            raise self._unavailable(TimeoutError())
        self._connecting += 1
        try:
            connection = await wait_for(self._engine.connect(), 2 * _PATIENCE)
        except Exception as error:  # the drivers' errors at connecting share no base class
            if not isinstance(error, TimeoutError):
                self._silent_since = None
            raise self._unavailable(error) from error
        finally:
            self._connecting -= 1
        self._silent_since = None
        return connection

    def _unavailable(self, error: Exception) -> DatabaseUnavailable:
        reason = str(getattr(error, "orig", error)) or "it does not answer"
        return DatabaseUnavailable(f"Cannot use the database {self._name}: {reason}")


async def _give_back(connection: AsyncConnection) -> None:
    # The rollback fails if the server has ended the connection. The pool then drops it, and what it read still holds.
    with suppress(sa.exc.DBAPIError):
        await connection.close()


def sqlite_file(settings: Settings) -> Path | None:
    """None for PostgreSQL."""
    url = _url(settings)
    return settings.data_dir / (sa.make_url(url).database or "hotpool.db") if url.startswith("sqlite:") else None


def _url(settings: Settings) -> str:
    return settings.database.get_secret_value() if settings.database else "sqlite://"


def _sqlite_engine(file: Path) -> AsyncEngine:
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
