"""Makes results durable: their text in a spool file, then their place, usage and counts in one transaction."""

import asyncio
import logging
import os
import random
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import sqlalchemy as sa

from hotpool_gateway.accounting.usage.recorder import store_usage
from hotpool_gateway.accounting.usage.tables import UsageRecord
from hotpool_gateway.batches.disk import size_of, sync_folder
from hotpool_gateway.batches.tables import TOKENS, Status, batches, results, work
from hotpool_gateway.storage.database import Database, DatabaseUnavailable

log = logging.getLogger(__name__)

_INTERVAL, _PAUSE_AFTER_FAILURE = 0.2, 2
_AT_ONCE = 500
_MOST_WAITING, _MOST_BYTES = 4 * _AT_ONCE, 32 << 20


class LineResult(NamedTuple):
    line: int
    model: str
    ok: bool
    text: bytes
    usage: UsageRecord
    tokens: tuple[int, ...] = (0, 0, 0, 0)  # as in `TOKENS`


def spool_path(folder: Path, spool: int) -> Path:
    return folder / f"spool-{spool}"


class Journal:
    """Each has a spool of its own, so one that outlives its process's turn can overwrite nothing."""

    def __init__(self, database: Database, batch: str, folder: Path) -> None:
        self.has_room = asyncio.Event()
        self.has_room.set()
        self._database = database
        self._batch = batch
        self._folder = folder
        self._waiting: list[LineResult] = []
        self._waiting_bytes = 0
        self._added = asyncio.Event()
        self._begin_a_spool()

    @property
    def is_empty(self) -> bool:
        return not self._waiting

    def add(self, result: LineResult) -> None:
        self._waiting.append(result)
        self._added.set()
        self._waiting_bytes += len(result.text)
        if len(self._waiting) >= _MOST_WAITING or self._waiting_bytes >= _MOST_BYTES:
            self.has_room.clear()

    async def run(self) -> None:
        while True:
            if not self._waiting:
                self._added.clear()
                await self._added.wait()
            await asyncio.sleep(_INTERVAL)
            await self._flush_or_pause()

    async def drain(self) -> None:
        """However long it takes: these results have been paid for, and a line without one would run again."""
        while self._waiting:
            await self._flush_or_pause()

    async def _flush_or_pause(self) -> None:
        try:
            await self.flush()
        except (DatabaseUnavailable, OSError) as error:
            self.has_room.clear()  # no line begins whose result could not be stored
            log.warning("a batch waits to store its results: %s", error, extra={"batch": self._batch})
            await asyncio.sleep(_PAUSE_AFTER_FAILURE)

    async def flush(self) -> None:
        """After a failure or a cancellation it writes the same bytes to the same place, so a repeat is harmless."""
        while due := self._waiting[:_AT_ONCE]:
            text = b"".join(result.text for result in due)
            if await asyncio.to_thread(size_of, self._path) < self._end:  # writing on would hide the loss under zeros
                self._begin_a_spool()
            await asyncio.to_thread(self._write, text, self._end)
            await self._commit(due)
            self._end += len(text)
            self._waiting_bytes -= len(text)
            del self._waiting[: len(due)]
            if len(self._waiting) < _MOST_WAITING and self._waiting_bytes < _MOST_BYTES:
                self.has_room.set()
            if len(due) < _AT_ONCE:  # what has come since can wait for company
                return

    def _begin_a_spool(self) -> None:
        self._spool = random.getrandbits(53)
        self._path = spool_path(self._folder, self._spool)
        self._end = 0  # of what is known to be committed

    def _write(self, text: bytes, at: int) -> None:
        if not at:
            self._folder.parent.mkdir(mode=0o700, exist_ok=True)
            self._folder.mkdir(exist_ok=True)
        with os.fdopen(os.open(self._path, os.O_WRONLY | (0 if at else os.O_CREAT), 0o600), "wb") as file:
            file.seek(at)
            file.write(text)
            file.flush()
            os.fsync(file.fileno())
        if not at:
            sync_folder(self._path.parent)

    async def _commit(self, due: list[LineResult]) -> None:
        rows, start = [], self._end
        for result in due:
            place = {"spool": self._spool, "start": start, "length": len(result.text)}
            rows.append({"batch": self._batch, "line": result.line, "ok": result.ok, **place})
            start += len(result.text)
        takes_results = (batches.c.id == self._batch) & batches.c.status.in_((Status.IN_PROGRESS, Status.CANCELLING))
        insert = self._database.upsert(results).on_conflict_do_nothing().returning(results.c.line)
        async with self._database.write() as connection:
            if await connection.scalar(sa.select(batches.c.id).where(takes_results).with_for_update()) is None:
                return
            inserted = set((await connection.execute(insert, rows)).scalars())
            if not (new := [result for result in due if result.line in inserted]):
                return
            await store_usage(self._database, connection, [result.usage for result in new])
            counts = Counter("completed" if result.ok else "failed" for result in new)
            counts.update(
                dict(zip(TOKENS, map(sum, zip(*(result.tokens for result in new), strict=True)), strict=True))
            )
            await connection.execute(batches.update().where(takes_results).values(_plus(batches, counts)))
            for model in sorted({result.model for result in new}):
                own = [result for result in new if result.model == model]
                seconds = [result.usage.duration for result in own if result.ok]
                done = _plus(work, {"lines_left": -len(own), "answered": len(seconds), "seconds": sum(seconds)})
                await connection.execute(
                    work.update().where(work.c.batch == self._batch, work.c.model == model).values(done)
                )


def _plus(table: sa.Table, amounts: Mapping[str, float]) -> dict[str, sa.ColumnElement[float]]:
    return {name: table.c[name] + amount for name, amount in amounts.items()}
