"""Buffers usage records and writes them in batches, so that no request waits for the database."""

import asyncio
import logging
import time
from collections import defaultdict, deque
from collections.abc import Iterable
from functools import cache
from itertools import chain
from operator import attrgetter, itemgetter
from typing import Any

import sqlalchemy as sa
from msgspec.structs import asdict, replace
from sqlalchemy.ext.asyncio import AsyncConnection

from hotpool_core.calendar import day_of
from hotpool_core.settings.access import Usage
from hotpool_gateway.accounting.usage.tables import (
    BATCH_ROUTE,
    COUNTS,
    DIMENSIONS,
    LATENCY_SUMS,
    SECONDS,
    UsageRecord,
    days,
    hours,
    latency,
    requests,
)
from hotpool_gateway.storage.database import Database
from hotpool_scheduler.load_history import LONG_WAIT, SLOT

log = logging.getLogger(__name__)

FLUSH_INTERVAL = 1
_BATCH = 1000
_ROWS_AT_ONCE = 25
_PRUNE_STEP = 3600  # of history in one transaction, so that SQLite's write lock is never held for long
_in_column_order = attrgetter(*requests.c.keys())
_dimensions_of = attrgetter(*DIMENSIONS[1:])


class UsageRecorder:
    def __init__(self, database: Database, settings: Usage) -> None:
        self.dropped = 0
        self.written_until = time.time()  # every record from before then is in the database
        self._database = database
        self._settings = settings
        self._buffer: deque[UsageRecord] = deque()
        self._batches: list[list[UsageRecord]] = []  # taken from the buffer and not known to be written; last first
        self._flushing = asyncio.Lock()

    @property
    def buffered(self) -> int:
        return len(self._buffer) + sum(map(len, self._batches))

    def add(self, record: UsageRecord) -> None:
        if len(self._buffer) < self._settings.max_buffered:
            self._buffer.append(record)
            return
        if self.dropped % 10_000 == 0:
            log.error("the usage buffer is full, so records are being dropped. Is the database down?")
        self.dropped += 1

    async def flush(self) -> None:
        """Write all that was added so far. An outage or a cancellation loses nothing and doubles nothing."""
        async with self._flushing:
            due, began = len(self._buffer), time.time()
            while self._batches or due:
                if not self._batches:
                    self._batches.append([self._buffer.popleft() for _ in range(min(due, _BATCH))])
                    due -= len(self._batches[0])
                try:
                    await self._write(self._batches[-1])
                    self._batches.pop()
                except (sa.exc.StatementError, OverflowError, UnicodeError):
                    self._batches += self._isolate(self._batches.pop())
            self.written_until = began

    async def prune(self) -> None:
        now = time.time()
        cutoff = now - self._settings.keep_requests
        oldest = sa.select(sa.func.min(requests.c.time))
        while (first := (await self._database.read(oldest))[0][0]) is not None and first < cutoff:
            await self._database.change(requests.delete().where(requests.c.time < min(cutoff, first + _PRUNE_STEP)))
        await self._database.change(latency.delete().where(latency.c.time < int(cutoff)))
        await self._database.change(hours.delete().where(hours.c.hour < int(now - self._settings.keep_hours)))
        await self._database.change(days.delete().where(days.c.day < day_of(now - self._settings.keep_hours)))

    def _isolate(self, refused: list[UsageRecord]) -> list[list[UsageRecord]]:
        """What to try in place of a batch that the database refuses, so that one bad row loses no other."""
        if half := len(refused) // 2:
            return [refused[half:], refused[:half]]
        [record] = refused
        if (mended := _without_nul(record)) != record:
            return [[mended]]
        log.error("the database refuses a usage record, which is dropped", extra={"request_id": record.id})
        self.dropped += 1
        return []

    async def _write(self, batch: list[UsageRecord]) -> None:
        async with self._database.write() as connection:
            # An earlier try may have committed without our hearing of it.
            first = sa.select(requests.c.id).where(requests.c.time == batch[0].time, requests.c.id == batch[0].id)
            if await connection.scalar(first) is None:
                await store_usage(self._database, connection, batch)


async def store_usage(database: Database, connection: AsyncConnection, records: list[UsageRecord]) -> None:
    """In the caller's transaction."""
    await _insert_requests(connection, records)
    await connection.execute(database.add_to(hours, COUNTS + SECONDS), by_hour := _by_hour(records))
    if slots := _latencies(records):
        await connection.execute(database.add_to(latency, LATENCY_SUMS), slots)
    if (first := day_of(by_hour[0]["hour"])) < day_of(time.time()):  # held up by an outage, so its day is summed anew
        await connection.execute(days.delete().where(days.c.day >= first))


async def _insert_requests(connection: AsyncConnection, records: list[UsageRecord]) -> None:
    """Many rows to a statement: after each, SQLite's thread must win the interpreter back from the event loop."""
    even = len(records) - len(records) % _ROWS_AT_ONCE
    for size, part in ((_ROWS_AT_ONCE, records[:even]), (1, records[even:])):
        groups = (part[start : start + size] for start in range(0, len(part), size))
        if values := [tuple(chain.from_iterable(map(_in_column_order, group))) for group in groups]:
            await connection.exec_driver_sql(_insert_statement(connection.dialect, size), values)


@cache
def _insert_statement(dialect: sa.Dialect, rows: int) -> str:
    """As the driver takes it: SQLAlchemy's work on each row would cost more than the database's."""
    return str(requests.insert().values([dict.fromkeys(requests.c.keys(), 0)] * rows).compile(dialect=dialect))


def _without_nul(record: UsageRecord) -> UsageRecord:
    texts = {name: value for name, value in asdict(record).items() if isinstance(value, str)}
    return replace(record, **{name: text.replace("\0", "\ufffd") for name, text in texts.items()})


def _by_hour(batch: list[UsageRecord]) -> list[dict[str, Any]]:
    keys = ((int(each.time) // 3600 * 3600, *_dimensions_of(each)) for each in batch)
    return [
        dict(zip(DIMENSIONS, key, strict=True), name=group[0].name)
        | _sums(group, "estimated", "input_tokens", "output_tokens", "waited", "seconds")
        | {"failed": sum(each.status >= 400 for each in group)}
        for key, group in _grouped(keys, batch)
    ]


def _latencies(batch: list[UsageRecord]) -> list[dict[str, Any]]:
    counted = [each for each in batch if (each.status == 200 or each.status >= 500) and each.route != BATCH_ROUTE]
    keys, rows = ((each.model, int(each.time) // SLOT * SLOT) for each in counted), []
    for (model, start), group in _grouped(keys, counted):
        answered = [each for each in group if each.status == 200]
        counts = {
            "long_waits": sum(each.waited > LONG_WAIT for each in answered),
            "unserved": len(group) - len(answered),
        }
        rows.append({"model": model, "time": start} | _sums(answered, "duration", "waited") | counts)
    return rows


def _grouped(keys: Iterable[Any], records: list[UsageRecord]) -> list[tuple[Any, list[UsageRecord]]]:
    """In one order, so that two processes cannot lock rows against each other."""
    groups = defaultdict(list)
    for key, record in zip(keys, records, strict=True):
        groups[key].append(record)
    return sorted(groups.items(), key=itemgetter(0))


def _sums(group: list[UsageRecord], *fields: str) -> dict[str, Any]:
    streams = [each.first_token_after for each in group if each.first_token_after is not None]
    counts = {"requests": len(group), "streams": len(streams), "first_token_after": sum(streams)}
    return counts | {name: sum(map(attrgetter(name), group)) for name in fields}
