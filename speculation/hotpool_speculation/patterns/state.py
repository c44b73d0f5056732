"""A conversation so far, as the steps from which an argument may be copied."""

import copy
import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import date

from hotpool_speculation.calls import Message, ToolCall, calls_in, text_of
from hotpool_speculation.patterns.values import Value, fingerprint, in_document, in_json, in_text

_STEPS_KEPT = 8  # of each origin
_YEAR = re.compile(r"\b(\d{4})-\d\d-\d\d")


@dataclass(frozen=True, eq=False)
class Step:
    """The values in one text, call or result."""

    turn: int  # how many the model had had by then
    values: dict[str, list[Value]]  # by place


class DialogueState:
    """An origin is `user`, `assistant`, or `call` or `result` with a tool's fingerprint."""

    def __init__(self, messages: Iterable[Message]) -> None:
        self.turn = 0
        self.last = "start"  # the origin of the last message
        self.last_tool = ""
        self.steps: dict[str, tuple[Step, ...]] = {}  # by origin, the newest first
        self.called: dict[ToolCall, int] = {}  # in which turn
        self.uses: Counter[str] = Counter()  # by tool
        self._names: dict[str, str] = {}  # by call id
        self._year = date.today().year
        for message in messages:
            self.add(message)

    def add(self, message: Message) -> None:
        role, text = message.get("role"), text_of(message.get("content"))
        if role in ("system", "developer", "user") and (found := _YEAR.search(text)):
            self._year = int(found[1])
        if role == "assistant":
            self.turn += 1
            if text:
                self._note("assistant", in_text(text, self._year))
            for call_id, call in calls_in(message):
                self._names[call_id] = _label(call)
                self._note_call(call)
        elif role == "tool":
            name = self._names.get(str(message.get("tool_call_id")), "")
            self._note(f"result {name}", in_document(text, self._year))
        elif role == "user":
            self._note("user", in_text(text, self._year))

    def after(self, call: ToolCall, output: str) -> "DialogueState":
        """As it would be, had the model made this call."""
        state = copy.copy(self)
        state.steps, state.called, state.uses = dict(self.steps), dict(self.called), self.uses.copy()
        state.turn += 1
        state._note_call(call)
        state._note(f"result {_label(call)}", in_document(output, self._year))
        return state

    def _note_call(self, call: ToolCall) -> None:
        self.called[call], self.last_tool = self.turn, _label(call)
        self.uses[call.name] += 1
        self._note(f"call {_label(call)}", in_json(call.arguments))

    def _note(self, origin: str, values: list[Value]) -> None:
        step = Step(self.turn, {})
        for value in values:
            step.values.setdefault(value.place, []).append(value)
        self.steps[origin] = (step, *self.steps.get(origin, ()))[:_STEPS_KEPT]
        self.last = origin


def _label(call: ToolCall) -> str:
    """A history may name any tool at all, in words of a client's choosing."""
    return fingerprint(call.name)
