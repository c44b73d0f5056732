"""What SQLite needs and PostgreSQL does not: one host at a time, and a quicker way to read."""

import asyncio
import os
import socket
import time
from collections.abc import AsyncIterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from hotpool_core.errors import HotpoolError
from hotpool_core.tasks import in_background
from hotpool_gateway.storage.data_dir import open_lock, try_lock

_SIGN_OF_LIFE, _SILENCE = 10, 60
_AT_ONCE = 15


@asynccontextmanager
async def claiming_for_this_host(database: Path) -> AsyncIterator[None]:
    """The write-ahead log is indexed in shared memory, so a second host on a shared file system would corrupt it.

    The claim is a lock, and a file that is kept fresh, since some cluster file systems lock only within a host.
    """
    mark, here = Path(f"{database}.host"), socket.gethostname()
    with open_lock(mark) as file:
        if (host := file.read()) != here:
            fresh = Path(f"{database}-wal").exists() and time.time() - mark.stat().st_mtime < _SILENCE
            if host and (fresh or not try_lock(file, alone=True)):
                raise HotpoolError(
                    f"{database} is in use on {host}, and SQLite works on one host at a time. Run this on {host}, or "
                    f"use PostgreSQL. If Hotpool has crashed there, try again in {_SILENCE} s."
                )
            file.seek(0)
            file.write(here)
            file.truncate()
        try_lock(file, alone=False)
        mark.touch()
        async with in_background(_keep_fresh(mark)):
            yield


async def _keep_fresh(mark: Path) -> None:
    while True:
        await asyncio.sleep(_SIGN_OF_LIFE)
        with suppress(OSError):
            os.utime(mark)


class SqliteReader:
    """Reads in one visit to a thread. The asyncio driver makes five, and each wakes the event loop."""

    def __init__(self, url: sa.URL, patience: float) -> None:
        self._threads = ThreadPoolExecutor(_AT_ONCE, "sqlite")
        self._engine = sa.create_engine(
            url.set(drivername="sqlite"), pool_size=_AT_ONCE, hide_parameters=True, connect_args={"timeout": patience}
        )
        # The system caches the file too. With SQLite's default, these connections would come to keep 30 MB.
        sa.event.listen(self._engine, "connect", lambda connection, _: connection.execute("PRAGMA cache_size=-256"))

    async def read(self, query: sa.Executable) -> list[sa.Row[*tuple[Any, ...]]]:
        return await asyncio.get_running_loop().run_in_executor(self._threads, self._read, query)

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
        self._engine.dispose()

    def _read(self, query: sa.Executable) -> list[sa.Row[*tuple[Any, ...]]]:
        with self._engine.connect() as connection:
            return list(connection.execute(query).all())
