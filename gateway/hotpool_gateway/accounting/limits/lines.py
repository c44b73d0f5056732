"""The order in which undecided requests look at their limits again."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

from hotpool_gateway.identity.caller import Caller


@dataclass
class _Line:
    """One person's undecided requests. Only the first for each model looks again."""

    length: int = 0
    urgent: int = 0  # those that are no batch's lines
    first: dict[tuple[str, bool], asyncio.Lock] = field(default_factory=lambda: defaultdict(asyncio.Lock))
    news: asyncio.Event = field(default_factory=asyncio.Event)


@dataclass(eq=False)
class Place:
    caller: Caller
    is_urgent: bool
    line: _Line

    @property
    def gives_way(self) -> bool:
        """A person's own request goes before the lines of their batches."""
        return bool(self.line.urgent) and not self.is_urgent


class Lines:
    """Each person has a line, and the members of a project take turns at its budget.

    Without turns, a member whose request has just ended would be the first to know of the room that it left.
    """

    def __init__(self) -> None:
        self._lines: dict[str, _Line] = {}
        self._turns: dict[str, dict[Place, None]] = {}  # by project, in order

    def urgent(self, person: str) -> int:
        return line.urgent if (line := self._lines.get(person)) else 0

    @asynccontextmanager
    async def at_the_front(self, caller: Caller, model: str, *, is_urgent: bool) -> AsyncIterator[Place]:
        line = self._lines.setdefault(caller.person, _Line())
        place, line.length, line.urgent = Place(caller, is_urgent, line), line.length + 1, line.urgent + is_urgent
        try:
            async with line.first[model, is_urgent]:
                yield place
        finally:
            line.length, line.urgent = line.length - 1, line.urgent - is_urgent
            line.news.set()
            self._give_up_turn(place)
            if not line.length:
                del self._lines[caller.person]

    async def news_for(self, place: Place, *, claims_a_turn: bool) -> None:
        if claims_a_turn:
            self._turns.setdefault(place.caller.project, {}).setdefault(place)
        else:
            self._give_up_turn(place)
        place.line.news.clear()
        await place.line.news.wait()

    def is_anothers_turn(self, caller: Caller) -> bool:
        turns = self._turns.get(caller.project)
        return turns is not None and next(iter(turns)).caller.person != caller.person

    def wake_after(self, caller: Caller) -> None:
        """Those who may have use for what a request has given back."""
        if line := self._lines.get(caller.person):
            line.news.set()
        if turns := self._turns.get(caller.project):
            next(iter(turns)).line.news.set()

    def wake_everyone(self) -> None:
        for line in self._lines.values():
            line.news.set()

    def _give_up_turn(self, place: Place) -> None:
        if place not in (turns := self._turns.get(place.caller.project, {})):
            return
        del turns[place]
        if turns:
            next(iter(turns)).line.news.set()
        else:
            del self._turns[place.caller.project]
            self.wake_everyone()
