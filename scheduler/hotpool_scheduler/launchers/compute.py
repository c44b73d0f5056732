"""Tasks on Globus Compute, for few calls: those for one endpoint share a submission, and all share a status call."""

import asyncio
import json
import logging
import time
from collections.abc import Coroutine, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from hotpool_core.errors import Outage
from hotpool_core.tasks import spawn, wait_for
from hotpool_scheduler.launcher import Unreachable
from hotpool_scheduler.launchers.compute_api import ComputeApi, Lane, Task

log = logging.getLogger(__name__)

_MAX_SUBMISSION = 8 << 20
_SOONEST_LOOK, _LATEST_LOOK = 0.25, 5.0
_FAILED_LOOKS = 3


@dataclass
class _Submission:
    tasks: list[Any] = field(default_factory=list)
    size: int = 0
    ids: asyncio.Future[list[str]] = field(default_factory=asyncio.Future)


class GlobusCompute:
    """One lane of calls. Every method may raise `Unreachable`."""

    def __init__(self, api: ComputeApi, lane: Lane) -> None:
        self.unpack = api.unpack
        self._api = api
        self.lane = lane
        self._open: dict[tuple[str, str], _Submission] = {}  # those that wait for a turn, by endpoint and config
        self._awaited: dict[str, asyncio.Future[Task]] = {}
        self._newest_at = 0.0
        self._new_task = asyncio.Event()
        self._watching = False
        self._background: set[asyncio.Task[None]] = set()

    async def function_id(self) -> str:
        return await self._api.function_id(self.lane)

    async def require_online(self, endpoint: str) -> None:
        await self._api.take_turn(self.lane)
        if (status := await self._api.endpoint_status(endpoint)) != "online":
            raise Unreachable(f"The Globus Compute endpoint {endpoint} is {status}. Start it on the cluster.")

    async def tasks(self, ids: Sequence[str]) -> dict[str, Task]:
        if not ids:
            return {}
        await self._api.take_turn(self.lane)
        return await self._api.tasks(ids)

    async def start(self, endpoint: str, task: Any, config: Mapping[str, Any]) -> str:
        """Submit one call of the site function, and return its task's id."""
        key, size = (endpoint, json.dumps(config, sort_keys=True)), len(json.dumps(task))
        submission = self._open.get(key)
        if submission is None or submission.size + size > _MAX_SUBMISSION:
            submission = self._open[key] = _Submission()
            self._spawn(self._send(key, submission, config))
        submission.tasks.append(task)
        submission.size += size
        index = len(submission.tasks) - 1
        return (await asyncio.shield(submission.ids))[index]

    async def call(self, endpoint: str, config: Mapping[str, Any], task: Any, patience: float) -> Any:
        """The site function's result."""
        task_id = await self.start(endpoint, task, config)
        ended = self._awaited[task_id] = asyncio.Future()
        self._newest_at = time.monotonic()
        self._new_task.set()
        if not self._watching:
            self._watching = True
            self._spawn(self._watch())
        try:
            outcome = await wait_for(ended, patience)
        except TimeoutError:
            raise Unreachable(f"The endpoint {endpoint} gave no answer in {patience:g} s. Is it running?") from None
        finally:
            del self._awaited[task_id]
        if outcome.result is None:
            raise Unreachable(f"The task failed on the endpoint: {outcome.failure}")
        return self.unpack(outcome.result)

    def close(self) -> None:
        for task in self._background:
            task.cancel()

    def _spawn(self, work: Coroutine[Any, Any, None]) -> None:
        task = spawn(work)
        self._background.add(task)
        task.add_done_callback(self._background.discard)

    async def _send(self, key: tuple[str, str], submission: _Submission, config: Mapping[str, Any]) -> None:
        try:
            try:
                function = await self.function_id()
                await self._api.take_turn(self.lane)
            finally:
                if self._open.get(key) is submission:
                    del self._open[key]
            submission.ids.set_result(await self._api.submit(key[0], function, submission.tasks, config))
        except Exception as error:  # it is raised to each caller
            submission.ids.set_exception(error)

    async def _watch(self) -> None:
        failures = 0
        try:
            while self._pending():
                await self._until_worth_a_look()
                try:
                    await self._look()
                    failures = 0
                except Exception as error:  # each caller is told, and not left to time out
                    if not isinstance(error, Unreachable | Outage):
                        log.exception("a look at Globus Compute's tasks failed")
                    if (failures := failures + 1) >= _FAILED_LOOKS:
                        for ended in self._pending().values():
                            ended.set_exception(Unreachable(str(error)))
        finally:
            self._watching = False

    async def _until_worth_a_look(self) -> None:
        """The longer even the newest task has taken, the more rarely we ask, so a hung cluster uses few calls."""
        self._new_task.clear()
        with suppress(TimeoutError):
            await wait_for(self._new_task.wait(), min((time.monotonic() - self._newest_at) / 3, _LATEST_LOOK))
        await asyncio.sleep(_SOONEST_LOOK)

    async def _look(self) -> None:
        await self._api.take_turn(self.lane)
        if ids := list(self._pending()):
            tasks = await self._api.tasks(ids)
            for task_id, ended in self._pending().items():
                if task_id in tasks and tasks[task_id].ended:
                    ended.set_result(tasks[task_id])

    def _pending(self) -> dict[str, asyncio.Future[Task]]:
        return {task_id: ended for task_id, ended in self._awaited.items() if not ended.done()}
