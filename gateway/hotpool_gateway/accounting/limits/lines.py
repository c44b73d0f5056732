"""The order in which undecided requests look at their limits again."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

from hotpool_gateway.identity.caller import Caller


@dataclass
class _Line:
    """One person's undecided requests. Only the first for each model looks again."""

    length: int = 0
    urgent: int = 0  # those that are no batch's lines
    first: dict[tuple[str, bool], asyncio.Lock] = field(default_factory=lambda: defaultdict(asyncio.Lock))
    waiters: list["Waiter"] = field(default_factory=list)


@dataclass(eq=False)
class Waiter:
    """A request at the front of its line."""

    line: _Line
    is_urgent: bool
    news: asyncio.Event = field(default_factory=asyncio.Event)

    @property
    def gives_way(self) -> bool:
        """A person's own request goes before the lines of their batches."""
        return bool(self.line.urgent) and not self.is_urgent


class Lines:
    """When a project's budget has room again, all who wait in that project look, and the longest waiting first.

    One for whom the room is too small holds up nobody.
    """

    def __init__(self) -> None:
        self._lines: dict[str, _Line] = {}
        self._by_project: dict[str, dict[Waiter, None]] = defaultdict(dict)  # in order

    def urgent(self, person: str) -> int:
        return line.urgent if (line := self._lines.get(person)) else 0

    def anyone_waits_in(self, project: str) -> bool:
        return bool(project and self._by_project.get(project))

    @asynccontextmanager
    async def at_the_front(self, caller: Caller, model: str, *, is_urgent: bool) -> AsyncIterator[Waiter]:
        line, members = self._lines.setdefault(caller.person, _Line()), self._by_project[caller.project]
        line.length, line.urgent = line.length + 1, line.urgent + is_urgent
        try:
            async with line.first[model, is_urgent]:
                line.waiters.append(waiter := Waiter(line, is_urgent))
                members[waiter] = None
                try:
                    yield waiter
                finally:
                    line.waiters.remove(waiter)
                    del members[waiter]
        finally:
            line.length, line.urgent = line.length - 1, line.urgent - is_urgent
            _wake(line.waiters)
            if not line.length:
                del self._lines[caller.person]

    def wake_after(self, caller: Caller) -> None:
        """Those who may have use for what a request has given back."""
        if caller.project:
            _wake(self._by_project.get(caller.project, ()))
        if line := self._lines.get(caller.person):
            _wake(line.waiters)

    def wake_everyone(self) -> None:
        for members in self._by_project.values():
            _wake(members)


def _wake(waiters: Iterable[Waiter]) -> None:
    for waiter in waiters:
        waiter.news.set()
