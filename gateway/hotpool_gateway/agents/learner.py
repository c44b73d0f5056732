"""Learns which calls each agent and each MCP route gets. All processes share that, in a file for each."""

import asyncio
import logging
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from filelock import FileLock

from hotpool_core.errors import HotpoolError
from hotpool_core.secrets import digest
from hotpool_gateway.agents.tools.servers import Tool
from hotpool_gateway.storage.data_dir import PATTERNS_LOCK
from hotpool_speculation.budget import Budget
from hotpool_speculation.calls import Message, ToolKind
from hotpool_speculation.patterns import FromPatterns, Patterns
from hotpool_speculation.patterns.study import Study

log = logging.getLogger(__name__)

_LESSONS_WAITING, _PATIENCE = 4, 5


class Learner:
    """Patterns are touched by one thread only, which keeps their computing off the loop that carries tokens."""

    def __init__(self, data_dir: Path) -> None:
        self.thread = ThreadPoolExecutor(1, thread_name_prefix="patterns")
        self._data_dir = data_dir
        self._patterns: dict[str, Patterns] = {}
        self._versions: dict[str, tuple[int, int]] = {}  # of each file, when it was last read or written here
        self._budgets: dict[tuple[str, float], Budget] = {}
        self._lessons: set[asyncio.Future[None]] = set()

    def predictor(self, name: str) -> FromPatterns:
        return FromPatterns(self._patterns_of(name), self.thread)

    def study(self, name: str, tools: Mapping[str, Tool]) -> Study:
        return Study(
            self._patterns_of(name),
            lambda tool: tools[tool].kind if tool in tools else ToolKind.WRITE,
            lambda call: tools[call.name].declares(call),
        )

    def budget(self, name: str, max_launches: float) -> Budget:
        return self._budgets.setdefault((name, max_launches), Budget(max_launches))

    def learn(self, name: str, tools: Mapping[str, Tool], messages: Sequence[Message], start: int) -> None:
        """Under load, some conversations are not learned from."""
        if len(self._lessons) < _LESSONS_WAITING:
            read = partial(self.study(name, tools).read, messages, start=start)
            self._lessons.add(lesson := asyncio.get_running_loop().run_in_executor(self.thread, read))
            lesson.add_done_callback(self._lessons.discard)

    async def share(self) -> None:
        """Take up what other processes have learned, and save what this one has."""
        for name in list(self._patterns):
            await asyncio.get_running_loop().run_in_executor(self.thread, self._share, name)

    async def aclose(self) -> None:
        try:
            await self.share()
        except OSError as error:
            log.warning("what an agent has learned lately is lost: %s", error)
        self.thread.shutdown(wait=False, cancel_futures=True)

    def _patterns_of(self, name: str) -> Patterns:
        if name not in self._patterns:
            self._patterns[name] = Patterns()
            self.thread.submit(self._catch_up, name)  # which is before anything that uses them
        return self._patterns[name]

    def _share(self, name: str) -> None:
        if not self._patterns[name].changed:
            self._catch_up(name)
            return
        with FileLock(self._data_dir / PATTERNS_LOCK, _PATIENCE, mode=0o600):
            self._catch_up(name)
            self._patterns[name].save(path := self._path(name))
            self._versions[name] = _version(path)

    def _catch_up(self, name: str) -> None:
        if (path := self._path(name)).exists() and (version := _version(path)) != self._versions.get(name):
            self._versions[name] = version
            try:
                self._patterns[name].join(path)
            except HotpoolError as error:
                log.warning("an agent learns afresh: %s", error)

    def _path(self, name: str) -> Path:
        return self._data_dir / "patterns" / f"{digest(name)[:16]}.json"


def _version(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_mtime_ns, status.st_size
