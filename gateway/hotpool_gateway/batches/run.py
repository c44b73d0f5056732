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

from hotpool_core.errors import ApiError
from hotpool_core.tasks import first_of, wait_for
from hotpool_gateway.auth.caller import Caller, IdentityUnavailable
from hotpool_gateway.batches.feeder import Feeder
from hotpool_gateway.batches.journal import Journal
from hotpool_gateway.batches.lines import Line, pages
from hotpool_gateway.batches.store import Row
from hotpool_gateway.batches.tables import Status, results
from hotpool_gateway.batches.validation import Problem, Rules, validate
from hotpool_gateway.batches.workshop import Workshop
from hotpool_gateway.database import DatabaseUnavailable
from hotpool_gateway.inference.dialects import DIALECTS

log = logging.getLogger(__name__)

_RECHECK = 3
_LAST_FLUSH = 5


@dataclass(frozen=True)
class Ending:
    status: Status
    problems: tuple[Problem, ...] = ()


class BatchRun:
    def __init__(self, batch: Row, shop: Workshop) -> None:
        self.cancelled = asyncio.Event()
        self._batch = batch
        self._shop = shop
        self._folder = shop.batches.folder(batch.id)
        self._caller: Caller | None = None
        self._vouched_for = asyncio.Event()

    async def run(self) -> None:
        batches, batch = self._shop.batches, self._batch.id
        if self._batch.status in (Status.VALIDATING, Status.IN_PROGRESS):
            journal = Journal(self._shop.database, batch, self._folder)
            try:
                ending = await first_of(self._work(journal), self._watch_owner(), self._expiry(), self._cancellation())
                await journal.flush()
            except asyncio.CancelledError:  # what is lost here runs again after the restart
                with suppress(DatabaseUnavailable, OSError, TimeoutError):
                    await wait_for(journal.flush(), _LAST_FLUSH)
                raise
            values: dict[str, Any] = {"ending": ending.status, "errors": msgspec.to_builtins(ending.problems) or None}
            if not await batches.advance(batch, [Status.IN_PROGRESS], Status.FINALIZING, **values):
                await batches.advance(batch, [Status.VALIDATING], ending.status, **values)
        if (row := await batches.get(batch)).status in (Status.FINALIZING, Status.CANCELLING):
            await self._shop.output.finalise(row)
        log.info("a batch is %s", row.ending, extra={"batch": batch})

    async def _work(self, journal: Journal) -> Ending:
        if self._batch.status == Status.VALIDATING and (problems := await self._validate()):
            return Ending(Status.FAILED, problems)
        (self._folder / "input").unlink(missing_ok=True)
        share = self._shop.share_of(self._batch.person)

        async def feed(model: str) -> None:
            feeder = Feeder(self._batch.id, DIALECTS[self._batch.endpoint], self._shop, self._owner, journal, share)
            async with share.feeders, aclosing(self._lines_left(model)) as lines:
                await feeder.run(lines)

        async def feed_all() -> None:
            async with asyncio.TaskGroup() as group:
                for model in await self._shop.batches.models_of(self._batch.id):
                    group.create_task(feed(model))

        await first_of(feed_all(), journal.run())
        return Ending(Status.COMPLETED)

    async def _validate(self) -> tuple[Problem, ...]:
        shop, caller = self._shop, await self._owner()
        usable = shop.catalog.open_to(caller)
        names = {name: model.name for model in usable for name in (model.name, *model.settings.aliases)}
        limits = shop.settings.batches
        async with shop.validating:
            room = await shop.files.room_left(caller.person, limits.quota) + self._batch.input_bytes
            sizes = max(0, min(limits.max_file_size, room)), shop.settings.max_body
            report = await validate(Rules(str(self._folder), self._batch.endpoint, names, limits.max_lines, *sizes))
            if not report.problems:
                confined_to = {model.name: shop.catalog.confinement(model, caller) for model in usable}
                await shop.batches.begin(self._batch.id, report.lines, confined_to, report.size)
        return tuple(report.problems)

    async def _lines_left(self, model: str) -> AsyncGenerator[Line, None]:
        name = model.encode()
        async with aclosing(pages(self._folder)) as reader:
            async for lines in reader:
                stored = results.c.line.between(lines[0].number, lines[-1].number) & (results.c.batch == self._batch.id)
                done = {row.line for row in await self._shop.database.read(sa.select(results.c.line).where(stored))}
                for line in lines:
                    if line.model == name and line.number not in done:
                        yield line

    async def _owner(self) -> Caller:
        """No line begins while nobody can vouch for the owner."""
        await self._vouched_for.wait()
        assert self._caller
        return self._caller

    async def _watch_owner(self) -> Ending:
        shop, batch, seen = self._shop, self._batch, None
        while True:
            try:
                self._caller = await shop.absent.current(batch.person, batch.name, batch.key_id)
                self._vouched_for.set()
                if seen != (seen := (self._caller, shop.catalog)):
                    await self._note_confinement(self._caller)
            except (IdentityUnavailable, DatabaseUnavailable):
                self._vouched_for.clear()
                seen = None
            except ApiError as refusal:
                return Ending(Status.FAILED, (Problem("access_denied", f"Its owner lost access. {refusal.message}"),))
            await asyncio.sleep(_RECHECK)

    async def _note_confinement(self, caller: Caller) -> None:
        catalog, models = self._shop.catalog, await self._shop.batches.models_of(self._batch.id)
        for model in catalog.open_to(caller):
            if model.name in models:
                await self._shop.batches.confine(self._batch.id, model.name, catalog.confinement(model, caller))

    async def _expiry(self) -> Ending:
        await asyncio.sleep(self._batch.expires_at - time.time())
        return Ending(Status.EXPIRED)

    async def _cancellation(self) -> Ending:
        await self.cancelled.wait()
        return Ending(Status.CANCELLED)
