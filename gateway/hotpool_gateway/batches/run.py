"""One batch, from wherever its stored status says it is to its end."""

import asyncio
import logging
import time
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress
from dataclasses import dataclass
from typing import Any

import msgspec
import sqlalchemy as sa

from hotpool_core.tasks import first_of, wait_for
from hotpool_gateway.batches.context import BatchContext
from hotpool_gateway.batches.damage import FILES_LOST, Damage, forget_lost_results, survey
from hotpool_gateway.batches.disk import NO_ROOM, size_of
from hotpool_gateway.batches.feeder import Feeder
from hotpool_gateway.batches.journal import Journal
from hotpool_gateway.batches.lines import Line, pages
from hotpool_gateway.batches.owner import RECHECK, RECHECK_WAITING, Owner
from hotpool_gateway.batches.store import Row
from hotpool_gateway.batches.tables import Status, is_spooled, results
from hotpool_gateway.batches.validation import BatchError, Rules, validate
from hotpool_gateway.identity.caller import Caller
from hotpool_gateway.inference.formats.dialects import DIALECTS
from hotpool_gateway.storage.database import DatabaseUnavailable

log = logging.getLogger(__name__)

_LAST_FLUSH = 5


@dataclass(frozen=True)
class Ending:
    status: Status
    errors: tuple[BatchError, ...] = ()


class BatchRun:
    def __init__(self, batch: Row, context: BatchContext, journal: Journal | None) -> None:
        """`journal` is that of an earlier run, if it still holds results."""
        self.cancelled = asyncio.Event()
        self._batch = batch
        self._context = context
        self._folder = context.batches.folder(batch.id)
        self.journal = journal or Journal(context.database, batch.id, self._folder)
        self._about = {"batch": batch.id}
        self._owner = Owner(batch, context)
        self._allowance = context.allowance_of(batch.person)

    async def run(self) -> None:
        batches, batch = self._context.batches, self._batch.id
        await self.journal.drain()
        if self._batch.status in (Status.VALIDATING, Status.IN_PROGRESS):
            try:
                ending = await first_of(self._work(), self._loss_of_access(), self._expiry(), self._cancellation())
                await self.journal.drain()
            except asyncio.CancelledError:  # what is lost here runs again after the restart
                with suppress(DatabaseUnavailable, OSError, TimeoutError):
                    await wait_for(self.journal.flush(), _LAST_FLUSH)
                raise
            values: dict[str, Any] = {"ending": ending.status, "errors": msgspec.to_builtins(ending.errors) or None}
            if not await batches.advance(batch, [Status.IN_PROGRESS], Status.FINALIZING, **values):
                await batches.advance(batch, [Status.VALIDATING], ending.status, **values)
        if is_spooled(row := await batches.get(batch)):
            await self._finalise(row)
        else:
            log.info("a batch is %s", row.status, extra=self._about)

    async def _finalise(self, row: Row) -> None:
        context = self._context
        damage = await survey(context.database, row, self._folder) if row.total else Damage()
        if damage and not damage.lines and row.ending == Status.COMPLETED:  # the next run makes up for it
            await context.batches.advance(
                row.id, [Status.FINALIZING], Status.IN_PROGRESS, ending=None, finalizing_at=None
            )
            return
        if damage:
            log.error("a batch has lost files in %s", self._folder, extra=self._about)
        try:
            await context.output.finalise(row, damage)
        except OSError as error:
            if error.errno not in NO_ROOM:
                raise
            log.warning("a batch waits for room for its files: %s", error, extra=self._about)
            await context.batches.note_full_disk(row)
            await asyncio.sleep(RECHECK)
            return
        log.info("a batch is %s", (await context.batches.get(row.id)).status, extra=self._about)

    async def _work(self) -> Ending:
        """`COMPLETED` means that no line is left that can run."""
        context, journal = self._context, self.journal
        if self._batch.status == Status.VALIDATING and (errors := await self._validate()):
            return Ending(Status.FAILED, errors)
        damage = await survey(context.database, await context.batches.get(self._batch.id), self._folder)
        if damage.lines:
            return Ending(Status.COMPLETED)
        if damage:
            log.warning("a batch has lost results in %s, and runs them again", self._folder, extra=self._about)
            await forget_lost_results(context.database, self._batch.id, self._folder, damage)
        (self._folder / "input").unlink(missing_ok=True)

        async def feed_all() -> None:
            async with asyncio.TaskGroup() as group:
                for model in await self._context.batches.models_of(self._batch.id):
                    group.create_task(self._feed(model))

        await first_of(feed_all(), journal.run())
        return Ending(Status.COMPLETED)

    async def _feed(self, model: str) -> None:
        context, owner = self._context, self._owner
        while cold := context.cold_model(model, await owner.current()):  # the scheduler knows of the batch's backlog
            with suppress(TimeoutError):
                await wait_for(cold.news.wait(), RECHECK_WAITING)
        feeder = Feeder(
            self._batch.id, DIALECTS[self._batch.endpoint], context, owner.current, self.journal, self._allowance
        )
        async with self._allowance.feeders[model], aclosing(self._lines_left(model)) as lines:
            await owner.current()
            owner.feeders += 1
            try:
                await feeder.run(lines)
            finally:
                owner.feeders -= 1

    async def _validate(self) -> tuple[BatchError, ...]:
        context, caller = self._context, await self._owner.current()
        if await asyncio.to_thread(size_of, self._folder / "input") < self._batch.input_bytes:
            return (FILES_LOST,)
        usable = context.lately_open_to(caller)
        names = {alias: name for name, model in usable.items() if name == model.name for alias in model.aliases}
        names |= {name: name for name in usable}
        limits = context.settings.batches
        async with self._allowance.validating:  # so that people take turns, however many batches each has sent
            room = await context.files.room_left(caller.person, limits.quota) + self._batch.input_bytes
            sizes = max(0, min(limits.max_file_size, room)), context.settings.max_body
            rules = Rules(
                str(self._folder), self._batch.endpoint, names, self._refusals(caller), limits.max_lines, *sizes
            )
            validated = await validate(rules, context.validating)
            if not validated.errors:
                confined_to = {name: context.catalog.confinement(model, caller) for name, model in usable.items()}
                await context.batches.begin(self._batch.id, validated.lines, confined_to, validated.size)
        return tuple(validated.errors)

    def _refusals(self, caller: Caller) -> dict[str, BatchError]:
        """Those that no reload is likely to take back."""
        context, dialect, found = self._context, DIALECTS[self._batch.endpoint], {}
        for name in (*context.settings.names, *context.settings.agents):
            if (error := context.refusal(name, dialect, caller)) and error.status in (400, 410):
                found[name] = BatchError(error.code or "", error.message)
        return found

    async def _lines_left(self, model: str) -> AsyncGenerator[Line, None]:
        name = model.encode()
        async with aclosing(pages(self._folder)) as reader:
            async for lines in reader:
                done = await self._done_among(lines)
                for line in lines:
                    if line.model == name and line.number not in done:
                        yield line

    async def _done_among(self, lines: list[Line]) -> set[int]:
        """It waits out an outage, which would otherwise stop the lines that are running."""
        stored = results.c.line.between(lines[0].number, lines[-1].number) & (results.c.batch == self._batch.id)
        while True:
            with suppress(DatabaseUnavailable):
                return {row.line for row in await self._context.database.read(sa.select(results.c.line).where(stored))}
            await asyncio.sleep(RECHECK)

    async def _loss_of_access(self) -> Ending:
        return Ending(Status.FAILED, (await self._owner.watch(),))

    async def _expiry(self) -> Ending:
        await asyncio.sleep(self._batch.expires_at - time.time())
        return Ending(Status.EXPIRED)

    async def _cancellation(self) -> Ending:
        await self.cancelled.wait()
        return Ending(Status.CANCELLED)
