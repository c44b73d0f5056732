"""Sequences that stay in the engine between a response's turns.

A turn's prompt is always rendered afresh, by vLLM. It is appended only if the parked tokens are exactly its start,
so the model sees what it would have seen anyway, whatever its template does to earlier turns.
"""

import asyncio
from collections.abc import AsyncIterator, Callable
from typing import Any, Protocol

PARKED_FOR = 2.0  # the gateway comes back, or lets go, within a round trip
_SHARE_OF_SLOTS = 4


class Turn(Protocol):
    @property
    def prompt(self) -> list[int]: ...

    @property
    def setup(self) -> object:
        """What must stay the same for a sequence's whole life."""


class Sequence(Protocol):
    setup: object
    computed: list[int]  # the tokens that have KV; none if the last turn did not end at a stop token

    def run(self, turn: Any) -> AsyncIterator[Any]:
        """Append the rest of the turn's prompt, and yield its outputs. The last one is `finished`."""

    async def end(self) -> None: ...


class Residents:
    def __init__(self, slots: int, in_engine: Callable[[], int], has_guesses: Callable[[str], bool]) -> None:
        self._slots = slots
        self._in_engine = in_engine  # requests, with the parked and the waiting ones
        self._has_guesses = has_guesses
        self._parked: dict[str, tuple[Sequence, asyncio.TimerHandle]] = {}  # by tag, oldest first
        self._ending: set[asyncio.Task[None]] = set()

    async def run(self, tag: str, turn: Turn, begin: Callable[[], Sequence]) -> AsyncIterator[Any]:
        sequence = self._take(tag)
        if sequence and not _continues(turn, sequence):
            self._end(sequence)
            sequence = None
        if sequence is None:
            self.make_room()
            sequence = begin()
        try:
            async for output in sequence.run(turn):
                # Before the last output leaves, since the next turn may follow it at once.
                if output.finished and sequence and self._park(tag, sequence):
                    sequence = None
                yield output
        finally:
            if sequence:
                self._end(sequence)

    def release(self, tag: str) -> None:
        if sequence := self._take(tag):
            self._end(sequence)

    def make_room(self) -> None:
        """For a new request. A parked sequence holds a slot, and nobody may have to wait for that."""
        if self._parked and self._in_engine() >= self._slots:
            self.release(next(iter(self._parked)))

    def _park(self, tag: str, sequence: Sequence) -> bool:
        full = len(self._parked) >= max(1, self._slots // _SHARE_OF_SLOTS) or self._in_engine() > self._slots
        if full or not sequence.computed or not self._has_guesses(tag):
            return False
        self.release(tag)
        self._parked[tag] = sequence, asyncio.get_running_loop().call_later(PARKED_FOR, self.release, tag)
        return True

    def _take(self, tag: str) -> Sequence | None:
        if tag not in self._parked:
            return None
        sequence, timer = self._parked.pop(tag)
        timer.cancel()
        return sequence

    def _end(self, sequence: Sequence) -> None:
        self._ending.add(task := asyncio.create_task(sequence.end()))
        task.add_done_callback(self._ending.discard)


def _continues(turn: Turn, sequence: Sequence) -> bool:
    known = len(sequence.computed)
    return turn.setup == sequence.setup and len(turn.prompt) > known and turn.prompt[:known] == sequence.computed
