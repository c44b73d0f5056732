"""Learns which calls each agent makes, for guessing them. What it knows outlives reloads and restarts."""

import asyncio
import logging
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from hotpool_core.errors import HotpoolError
from hotpool_core.secrets import digest
from hotpool_speculation.budget import Budget
from hotpool_speculation.calls import Message, ToolKind
from hotpool_speculation.patterns import FromPatterns, Patterns

log = logging.getLogger(__name__)

_LESSONS_WAITING = 4


class Learner:
    """Patterns are touched by one thread only, which keeps their computing off the loop that carries tokens."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="patterns")
        self._patterns: dict[str, Patterns] = {}
        self._budgets: dict[tuple[str, float], Budget] = {}
        self._unsaved: set[str] = set()
        self._lessons: set[asyncio.Future[None]] = set()

    def predictor(self, agent: str) -> FromPatterns:
        if agent not in self._patterns:
            try:
                self._patterns[agent] = Patterns.load(path) if (path := self._path(agent)).exists() else Patterns()
            except HotpoolError as error:
                log.warning("an agent learns afresh: %s", error)
                self._patterns[agent] = Patterns()
        return FromPatterns(self._patterns[agent], self._thread)

    def budget(self, agent: str, max_launches: float) -> Budget:
        return self._budgets.setdefault((agent, max_launches), Budget(max_launches))

    def learn(self, agent: str, messages: Sequence[Message], kind: Callable[[str], ToolKind], start: int) -> None:
        """Under load, some conversations are not learned from."""
        if len(self._lessons) < _LESSONS_WAITING:
            patterns = self.predictor(agent).patterns
            lesson = asyncio.get_running_loop().run_in_executor(
                self._thread, lambda: patterns.learn(messages, kind, start=start)
            )
            self._lessons.add(lesson)
            lesson.add_done_callback(self._lessons.discard)
            self._unsaved.add(agent)

    async def save(self) -> None:
        while self._unsaved:
            agent = self._unsaved.pop()
            await asyncio.get_running_loop().run_in_executor(
                self._thread, self._patterns[agent].save, self._path(agent)
            )

    async def aclose(self) -> None:
        try:
            await self.save()
        except OSError as error:
            log.warning("what an agent has learned lately is lost: %s", error)
        self._thread.shutdown(wait=False, cancel_futures=True)

    def _path(self, agent: str) -> Path:
        return self._folder / f"{digest(agent)[:16]}.json"
