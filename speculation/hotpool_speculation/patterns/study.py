"""Learns from one conversation, while it goes on or when it is over."""

from collections import deque
from collections.abc import Callable, Iterable, Sequence
from itertools import takewhile
from typing import NamedTuple

from hotpool_speculation.calls import Message, ToolCall, ToolKind, calls_in
from hotpool_speculation.patterns.candidates import Candidates
from hotpool_speculation.patterns.learned import Kinds, Patterns
from hotpool_speculation.patterns.sources import explain
from hotpool_speculation.patterns.state import DialogueState

_HORIZON = 6  # turns within which a guess must come true


class _Moment(NamedTuple):
    found: list[Candidates]
    turns: list[list[ToolCall]]  # the reads that have followed


class Study:
    """A call's sources are learned at once, and a moment's chances when enough has followed it.

    `is_declared` says whether a call has only arguments that its tool names. Any other's name is a user's text.
    """

    def __init__(
        self, patterns: Patterns, kind: Kinds, is_declared: Callable[[ToolCall], bool] = lambda call: True
    ) -> None:
        self.patterns = patterns
        self._kind, self._is_declared = kind, is_declared
        self._state = DialogueState()
        self._open: deque[_Moment] = deque()

    def read(self, messages: Sequence[Message], *, start: int = 0) -> None:
        """A whole conversation, of which the model's turns at `start` and after are new."""
        self._state = self._state.then(messages[:start])
        for message in messages[start:]:
            if message.get("role") == "assistant":
                self._note_turn([call for _, call in calls_in(message)])
            self._state = self._state.then([message])
        self.finish()

    def follow(self, results: Sequence[tuple[ToolCall, str]]) -> DialogueState:
        """One more turn, of which only the calls and their outputs are known. Returns the state after it."""
        self._note_turn(call for call, _ in results)
        self._state = self._state.after(results)
        return self._state

    def finish(self) -> None:
        while self._open:
            self._close(self._open.popleft())

    def _note_turn(self, calls: Iterable[ToolCall]) -> None:
        calls = list(calls)
        harmless = list(takewhile(lambda call: self._kind(call.name) is not ToolKind.WRITE, calls))
        reads = [call for call in harmless if self._kind(call.name) is ToolKind.READ and call.arguments is not None]
        for call in filter(self._is_declared, reads):
            self.patterns.add(explain(call, self._state))
        self._open.append(_Moment(self.patterns.candidates(self._state, self._kind), []))
        for moment in self._open:
            moment.turns.append(reads)
        if len(harmless) < len(calls):
            self.finish()
        elif len(self._open) == _HORIZON:
            self._close(self._open.popleft())

    def _close(self, moment: _Moment) -> None:
        for found in moment.found:
            self.patterns.correct(found, moment.turns)
