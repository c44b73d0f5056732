"""Keeps a SQLite database to one host at a time.

Its write-ahead log is indexed in memory that processes share, so a second host on a shared file system corrupts it.
"""

import asyncio
import os
import socket
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from hotpool_core.errors import HotpoolError
from hotpool_core.tasks import in_background
from hotpool_gateway.storage.file_locks import open_lock, try_lock

_SIGN_OF_LIFE, _SILENCE = 10, 60


@asynccontextmanager
async def claiming_for_this_host(database: Path) -> AsyncIterator[None]:
    """The claim is a lock, and a file that is kept fresh, since some cluster file systems lock only within a host."""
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
