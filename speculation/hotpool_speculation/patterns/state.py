"""A conversation so far, as the steps from which an argument may be taken."""

import copy
import re
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator
from datetime import date
from itertools import islice
from typing import Any, NamedTuple

from hotpool_speculation.calls import Message, ToolCall, calls_in, text_of
from hotpool_speculation.patterns.values import Value, fingerprint, in_document, in_json, in_text, words_of

_STEPS_KEPT = 8  # of each origin
_CALLS_KEPT, _ORIGINS_KEPT, _WORDS_KEPT = 256, 64, 4000
_LONGEST_CALL, _SHORT = 4000, 300  # characters
_YEAR = re.compile(r"\b(\d{4})-\d\d-\d\d")


def key_of(value: Any) -> Hashable:
    """Unlike the value it is hashable, and tells `true` from 1."""
    return value if isinstance(value, str) else (repr(value),)


class Step:
    """The values in one text, call or result."""

    def __init__(self, origin: str, turn: int, values: Iterable[Value]) -> None:
        self.origin = origin
        self.kind = origin.partition(" ")[0]
        self.turn = turn  # how many the model had had by then
        self.at: dict[str, dict[Hashable, Any]] = {}  # the different values at each place, in order
        self.found: dict[Hashable, list[Value]] = {}
        for value in values:
            key = key_of(value.value)
            self.at.setdefault(value.place, {})[key] = value.value
            self.found.setdefault(key, []).append(value)


class Mention(NamedTuple):
    step: Step
    found: list[Value]


class DialogueState:
    """It never changes. An origin is `system`, `user`, `assistant`, or `call` or `result` with a tool's fingerprint."""

    def __init__(self) -> None:
        self.turn = 0
        self.last = "start"  # the origin of the last message
        self.last_tool = ""
        self.steps: dict[str, tuple[Step, ...]] = {}  # by origin, the newest first
        self.called: dict[ToolCall, int] = {}  # in which turn, the newest last
        self.uses: Counter[str] = Counter()  # by tool
        self.users_words: frozenset[str] = frozenset()
        self.last_words: dict[str, frozenset[str]] = {}  # by role
        self._labels: dict[str, str] = {}  # of the last turn's calls, by id
        self._year = date.today().year

    def then(self, messages: Iterable[Message]) -> "DialogueState":
        state = self._copy()
        for message in messages:
            state._add(message)
        return state

    def after(self, results: Iterable[tuple[ToolCall, str]]) -> "DialogueState":
        """As it would be after a turn with these calls and outputs."""
        state = self._copy()
        state.turn += 1
        for call, output in results:
            state._note_call(call)
            state._note(f"result {_label(call)}", in_document(output, self._year))
        return state

    def mentions(self, key: Hashable) -> list[Mention]:
        """The newest first."""
        found = [Mention(step, step.found[key]) for step in self._all_steps() if key in step.found]
        return sorted(found, key=lambda mention: -mention.step.turn)

    def _all_steps(self) -> Iterator[Step]:
        return (step for steps in self.steps.values() for step in steps)

    def _copy(self) -> "DialogueState":
        state = copy.copy(self)
        state.steps, state.called, state.uses = dict(self.steps), dict(self.called), self.uses.copy()
        return state

    def _add(self, message: Message) -> None:
        role, text = message.get("role"), text_of(message.get("content"))
        if role in ("system", "developer", "user") and (found := _YEAR.search(text)):
            self._year = int(found[1])
        if role == "assistant":
            self.turn += 1
            if text:
                self._note_text(role, text)
            self._labels = {call_id: _label(call) for call_id, call in calls_in(message)}
            for _, call in calls_in(message):
                self._note_call(call)
        elif role == "tool":
            label = self._labels.get(str(message.get("tool_call_id")), "")
            self._note(f"result {label}", in_document(text, self._year))
        elif role == "user":
            self._note_text(role, text)
            earlier = self.users_words if len(self.users_words) < _WORDS_KEPT else frozenset()
            self.users_words = earlier | self.last_words[role]
        elif role in ("system", "developer"):
            self._note("system", in_text(text, self._year))

    def _note_text(self, role: str, text: str) -> None:
        self.last_words = self.last_words | {role: words_of(text)}
        self._note(role, in_text(text, self._year))

    def _note_call(self, call: ToolCall) -> None:
        if len(call.key) > _LONGEST_CALL:  # such as a file's whole text
            short = ((name, each) for name, each in (call.arguments or {}).items() if len(f"{name}{each}") < _SHORT)
            call = ToolCall.of(call.name[:_SHORT], dict(islice(short, _LONGEST_CALL // _SHORT)))
        self.called.pop(call, None)
        self.called[call], self.last_tool = self.turn, _label(call)
        if len(self.called) > _CALLS_KEPT:
            del self.called[next(iter(self.called))]
        self.uses[call.name] += 1
        self._note(f"call {_label(call)}", in_json(call.arguments))

    def _note(self, origin: str, values: list[Value]) -> None:
        self.steps[origin] = (Step(origin, self.turn, values), *self.steps.pop(origin, ()))[:_STEPS_KEPT]
        if len(self.steps) > _ORIGINS_KEPT:
            del self.steps[next(iter(self.steps))]
        self.last = origin


def _label(call: ToolCall) -> str:
    """A history may name any tool at all, in words of a client's choosing."""
    return fingerprint(call.name)
