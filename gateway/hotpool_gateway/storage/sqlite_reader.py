"""Reads from SQLite in one visit to a thread. The asyncio driver makes five, and each wakes the event loop."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import sqlalchemy as sa

_AT_ONCE = 15


class SqliteReader:
    def __init__(self, url: sa.URL, patience: float) -> None:
        self._threads = ThreadPoolExecutor(_AT_ONCE, "sqlite")
        self._engine = sa.create_engine(
            url.set(drivername="sqlite"), pool_size=_AT_ONCE, hide_parameters=True, connect_args={"timeout": patience}
        )

    async def read(self, query: sa.Executable) -> list[sa.Row[*tuple[Any, ...]]]:
        return await asyncio.get_running_loop().run_in_executor(self._threads, self._read, query)

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
        self._engine.dispose()

    def _read(self, query: sa.Executable) -> list[sa.Row[*tuple[Any, ...]]]:
        with self._engine.connect() as connection:
            return list(connection.execute(query).all())
