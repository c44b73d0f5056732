"""Batches' rows, and the changes of their status. Each change names the statuses that it may follow."""

import asyncio
import shutil
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from hotpool_core.errors import ApiError
from hotpool_gateway.batches.disk import link_or_copy, sync_folder
from hotpool_gateway.batches.orphans import Orphans
from hotpool_gateway.batches.tables import SPOOLED, UNFINISHED, Status, batches, results, work
from hotpool_gateway.storage.database import Database
from hotpool_scheduler.fleet import Backlog

Row = sa.Row[*tuple[Any, ...]]

_TIDY_AFTER = 30  # a download that began while the batch ran reads its spools
_DELETE_AT_ONCE = 20_000
DISK_FULL = {
    "code": "storage_full",
    "message": "The gateway's disk has no room for this batch's files. Its results are safe, and can be downloaded.",
    "line": None,
    "param": None,
}


class Batches:
    def __init__(self, database: Database, data_dir: Path) -> None:
        self.changed = asyncio.Event()
        self._database = database
        self._folder = data_dir / "batches"
        self._orphans = Orphans(database, data_dir)

    def folder(self, batch: str) -> Path:
        return self._folder / batch

    async def find(
        self, *conditions: sa.ColumnElement[bool], limit: int | None = None, oldest_first: bool = False
    ) -> list[Row]:
        order = batches.c.id if oldest_first else batches.c.id.desc()
        return await self._database.read(batches.select().where(*conditions).order_by(order).limit(limit))

    async def get(self, batch: str, *conditions: sa.ColumnElement[bool]) -> Row:
        if not batch.isprintable() or not (rows := await self.find(batches.c.id == batch, *conditions)):
            raise ApiError(404, f"You have no batch `{batch[:100]}`.", code="batch_not_found")
        return rows[0]

    async def create(self, batch: str, source: Path, max_active: int, **values: Any) -> None:
        await asyncio.to_thread(_take_input, source, self.folder(batch))
        active = sa.select(sa.func.count()).where(batches.c.person == values["person"], SPOOLED)
        async with self._database.write() as connection:
            if has_room := (await connection.scalar(active) or 0) < max_active:
                await connection.execute(batches.insert().values(id=batch, status=Status.VALIDATING, **values))
        if not has_room:
            await asyncio.to_thread(shutil.rmtree, self.folder(batch))
            message = f"You have {max_active} unfinished batches. Wait for one, or cancel it."
            raise ApiError(429, message, code="too_many_batches", headers={"x-should-retry": "false"})
        self.changed.set()

    async def advance(
        self, batch: str, after: Sequence[Status], status: Status, *also: sa.Executable, **values: Any
    ) -> bool:
        """`also` commits with the change, if that is made."""
        values |= {"status": status, f"{status}_at": int(time.time())}
        if status not in UNFINISHED:
            values["ended_at"] = time.time()
        async with self._database.write() as connection:
            change = batches.update().where(batches.c.id == batch, batches.c.status.in_(after), SPOOLED).values(values)
            if changed := bool((await connection.execute(change)).rowcount):
                for statement in also:
                    await connection.execute(statement)
        self.changed.set()
        return changed

    async def begin(
        self, batch: str, lines: Mapping[str, int], confined_to: Mapping[str, frozenset[str]], size: int
    ) -> None:
        """`lines` and `confined_to` are by model."""
        rows = [
            {
                "batch": batch,
                "model": model,
                "lines_left": count,
                "answered": 0,
                "seconds": 0,
                "confined_to": sorted(confined_to[model]),
            }
            for model, count in lines.items()
        ]
        values = {
            "input_bytes": size,
            "total": sum(lines.values()),
            "model": next(iter(lines)) if len(lines) == 1 else None,
        }
        await self.advance(batch, [Status.VALIDATING], Status.IN_PROGRESS, work.insert().values(rows), **values)

    async def cancel(self, batch: str, *also: sa.Executable, by: str = "owner") -> Row:
        running: Sequence[Status] = (Status.VALIDATING, Status.IN_PROGRESS)
        if (row := await self.get(batch)).status == Status.FINALIZING and DISK_FULL in (row.errors or ()):
            running = (Status.FINALIZING,)
        await self.advance(batch, running, Status.CANCELLING, *also, ending=Status.CANCELLED, cancelled_by=by)
        if (row := await self.get(batch)).ending != Status.CANCELLED:
            raise ApiError(400, f"This batch cannot be cancelled: it is {row.status}.", code="batch_not_cancellable")
        return row

    async def note_full_disk(self, batch: Row) -> None:
        """It says why it does not end or, if it is being cancelled, ends with its results left where they are."""
        values: dict[str, Any] = {"errors": [*without_full_disk(batch.errors), DISK_FULL]}
        if batch.status == Status.CANCELLING:
            values |= {"status": Status.CANCELLED, "cancelled_at": int(time.time())}
        same = (batches.c.id == batch.id) & (batches.c.status == batch.status)
        await self._database.change(batches.update().where(same).values(values))

    async def give_up_results(self, batch: str) -> None:
        """Of one that was cancelled on a full disk."""
        await self.advance(batch, [Status.CANCELLED], Status.CANCELLED, completed=0, failed=0, errors=None)

    async def unsettled(self) -> list[Row]:
        """The id and the status of each that needs a `BatchRun`, the oldest first."""
        return await self._database.read(
            sa.select(batches.c.id, batches.c.status).where(SPOOLED).order_by(batches.c.id)
        )

    async def models_of(self, batch: str) -> list[str]:
        """Those with lines left."""
        query = sa.select(work.c.model).where(work.c.batch == batch, work.c.lines_left > 0)
        return [row.model for row in await self._database.read(query)]

    async def confine(self, batch: str, model: str, clusters: frozenset[str]) -> None:
        mine = (work.c.batch == batch) & (work.c.model == model)
        await self._database.change(work.update().where(mine).values(confined_to=sorted(clusters)))

    async def backlogs(self) -> dict[str, list[Backlog]]:
        query = sa.select(work, batches.c.created_at, batches.c.expires_at).join(batches, batches.c.id == work.c.batch)
        found = defaultdict(list)
        for row in await self._database.read(
            query.where(batches.c.status == Status.IN_PROGRESS, work.c.lines_left > 0)
        ):
            each = row.seconds / row.answered if row.answered else 0
            found[row.model].append(
                Backlog(row.lines_left, each, row.created_at, row.expires_at, frozenset(row.confined_to))
            )
        return dict(found)

    async def tidy(self) -> None:
        """Remove what ended batches no longer need."""
        for row in await self.find(~batches.c.tidied, batches.c.ended_at < time.time() - _TIDY_AFTER):
            await self._tidy(row)

    async def delete(self, ended: Row) -> None:
        await self._tidy(ended)
        await self._database.change(batches.delete().where(batches.c.id == ended.id))

    async def _tidy(self, row: Row) -> None:
        await asyncio.to_thread(shutil.rmtree, self.folder(row.id), ignore_errors=True)
        for line in range(0, row.total, _DELETE_AT_ONCE):  # so that SQLite's write lock is never held for long
            await self._database.change(
                results.delete().where(results.c.batch == row.id, results.c.line < line + _DELETE_AT_ONCE)
            )
        await self._database.change(work.delete().where(work.c.batch == row.id))
        await self._database.change(batches.update().where(batches.c.id == row.id).values(tidied=True))

    async def prune(self, keep: float) -> None:
        await self._database.change(batches.delete().where(batches.c.tidied, batches.c.ended_at < time.time() - keep))
        await self._orphans.remove(keep)


def without_full_disk(errors: list[Any] | None) -> list[Any]:
    return [error for error in errors or () if error != DISK_FULL]


def _take_input(source: Path, folder: Path) -> None:
    try:
        link_or_copy(source, folder / "input")
        sync_folder(folder.parent)
    except OSError:
        shutil.rmtree(folder, ignore_errors=True)
        raise
