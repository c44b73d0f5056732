"""Keeps a `FileTaskRun` going for each file task whose turn it is."""

import asyncio
import logging
import shutil
from collections import Counter
from contextlib import suppress
from pathlib import Path

from hotpool_core.file_tasks import ATTEMPT, TASK, Stage
from hotpool_core.tasks import wait_for
from hotpool_gateway.batches.context import BatchContext
from hotpool_gateway.batches.file_tasks.attempts import name_of
from hotpool_gateway.batches.file_tasks.run import FileTaskRun, Reach
from hotpool_gateway.batches.file_tasks.store import UNFINISHED, tasks
from hotpool_gateway.batches.store import Row
from hotpool_gateway.storage.data_dir import TRANSFERS
from hotpool_gateway.storage.database import DatabaseUnavailable

log = logging.getLogger(__name__)

# Conversions at once. A check is over in a moment, so it has a line of its own.
_ON_A_CLUSTER, _FOR_A_PERSON = 4, 2
_LOOK_EVERY, _LEAST_PAUSE, _PAUSE_AFTER_FAILURE = 1, 0.1, 5


class FileTaskRunner:
    def __init__(self, context: BatchContext, reach: Reach) -> None:
        self._context = context
        self._reach = reach

    async def run(self) -> None:
        store, attended = self._context.file_tasks, dict[str, Row]()
        async with asyncio.TaskGroup() as group:
            while True:
                store.changed.clear()
                with suppress(DatabaseUnavailable):
                    folders = self._folders()  # before the read, which may miss a new attempt's
                    rows = await store.find(tasks.c.stage.in_(UNFINISHED))
                    for row in await self._due(rows, attended):
                        attended[row.id] = row
                        group.create_task(self._attend(row.id, attended))
                    for name in folders.keys() - {name_of(row.id, row.attempt) for row in rows}:
                        await asyncio.to_thread(shutil.rmtree, folders[name], ignore_errors=True)
                await asyncio.sleep(_LEAST_PAUSE)
                with suppress(TimeoutError):
                    await wait_for(store.changed.wait(), _LOOK_EVERY)

    async def _due(self, rows: list[Row], attended: dict[str, Row]) -> list[Row]:
        """Those that have begun, and then the oldest whose batches have ended, as long as there is room."""
        unattended = [row for row in reversed(rows) if row.id not in attended]
        unended = {row.id for row in await self._context.batches.unsettled()} if unattended else set()
        due = [row for row in unattended if row.stage != Stage.WAITING]
        busy = Counter(line for row in (*attended.values(), *due) for line in _lines_of(row))
        for row in unattended:
            on_the_cluster, for_the_person = _lines_of(row)
            has_room = busy[on_the_cluster] < _ON_A_CLUSTER and busy[for_the_person] < _FOR_A_PERSON
            if row.stage == Stage.WAITING and has_room and unended.isdisjoint(row.batches):
                busy.update(_lines_of(row))
                due.append(row)
        return due

    async def _attend(self, task: str, attended: dict[str, Row]) -> None:
        try:
            await FileTaskRun(task, self._context, self._reach).run()
        except Exception:  # an outage or a bug, after which it goes on from its stage
            log.exception("a file task was interrupted, and will go on", extra={"task": task})
            await asyncio.sleep(_PAUSE_AFTER_FAILURE)
        finally:
            del attended[task]

    def _folders(self) -> dict[str, Path]:
        found = (self._context.settings.data_dir / TRANSFERS).glob(f"{TASK}*")
        return {path.name: path for path in found if ATTEMPT.fullmatch(path.name)}


def _lines_of(row: Row) -> tuple[tuple[object, ...], tuple[object, ...]]:
    on_the_cluster = row.cluster, row.action == "check"
    return on_the_cluster, (*on_the_cluster, row.person)
