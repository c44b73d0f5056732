"""Keeps a `BatchRun` going for each unfinished batch. It works from what is stored, so a restart resumes them all."""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress

from hotpool_core.tasks import wait_for
from hotpool_gateway.batches.context import BatchContext
from hotpool_gateway.batches.journal import Journal
from hotpool_gateway.batches.run import BatchRun
from hotpool_gateway.batches.tables import Status
from hotpool_gateway.storage.database import DatabaseUnavailable
from hotpool_scheduler.fleet import Backlog

log = logging.getLogger(__name__)

_LOOK_EVERY, _LEAST_PAUSE = 1, 0.1
_PAUSE_AFTER_FAILURE = 5


class Runner:
    def __init__(self, context: BatchContext, note_backlogs: Callable[[dict[str, list[Backlog]]], None]) -> None:
        self._context = context
        self._note_backlogs = note_backlogs
        self._runs: dict[str, BatchRun] = {}
        self._unstored: dict[str, Journal] = {}  # the results that an interrupted run leaves to the next

    async def report_backlogs(self) -> None:
        """Call it before the scheduler's first step, which would otherwise stop the batches' replicas."""
        backlogs = defaultdict[str, list[Backlog]](list)
        for name, own in (await self._context.batches.backlogs()).items():  # a model's, an adapter's or an agent's
            if model := self._context.catalog.get(name):
                backlogs[model.base] += own
        self._note_backlogs(dict(backlogs))

    async def run(self) -> None:
        store, self._runs = self._context.batches, {}
        async with asyncio.TaskGroup() as group:
            while True:
                store.changed.clear()
                with suppress(DatabaseUnavailable):
                    await self.report_backlogs()
                    busy = set(self._runs)  # before the read, or a run that ends during it would be begun again
                    rows = await store.unsettled()
                    self._unstored = {row.id: self._unstored[row.id] for row in rows if row.id in self._unstored}
                    for row in rows:
                        if row.id not in busy:
                            batch = await store.get(row.id)
                            self._runs[row.id] = BatchRun(batch, self._context, self._unstored.pop(row.id, None))
                            group.create_task(self._attend(row.id))
                        elif row.status == Status.CANCELLING and row.id in self._runs:
                            self._runs[row.id].cancelled.set()
                await asyncio.sleep(_LEAST_PAUSE)
                with suppress(TimeoutError):
                    await wait_for(store.changed.wait(), _LOOK_EVERY)

    async def _attend(self, batch: str) -> None:
        try:
            await self._runs[batch].run()
        except Exception:  # a full disk, an outage or a bug: none of them may cost a batch
            log.exception("a batch was interrupted, and will go on", extra={"batch": batch})
            await asyncio.sleep(_PAUSE_AFTER_FAILURE)
        finally:
            if not (journal := self._runs.pop(batch).journal).is_empty:
                self._unstored[batch] = journal
