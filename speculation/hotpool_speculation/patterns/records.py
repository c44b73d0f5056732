"""If a call took all its arguments from one record of a list, the list's other records give calls too."""

from collections.abc import Iterator, Mapping
from typing import Any

from hotpool_speculation.calls import ToolCall
from hotpool_speculation.patterns import clues
from hotpool_speculation.patterns.state import DialogueState, Step, key_of
from hotpool_speculation.patterns.values import NEAR

_MOST = 20


def from_the_other_records(tool: str, state: DialogueState) -> Iterator[tuple[ToolCall, list[str]]]:
    """With their clues. The same tool's other results count as more of the list."""
    last = next((call for call in reversed(state.called) if call.name == tool), None)
    if not last or not last.arguments or len(last.arguments) < 2 or not (found := _record_of(last.arguments, state)):
        return
    own, places = found
    steps = sorted(state.steps[own.origin], key=lambda step: (step.turn < own.turn, step.turn))
    calls = {ToolCall.of(tool, record): step for step in steps for record in _records(step, places)}
    left = [call for call in calls if call not in state.called]
    for ahead, call in enumerate(left[:_MOST]):
        traits = clues.place_in_line(ahead, len(calls) - len(left)), f"same result {calls[call] is own}"
        yield call, clues.in_a_list(tool, state.turn - state.called[last], traits)


def _record_of(arguments: Mapping[str, Any], state: DialogueState) -> tuple[Step, dict[str, str]] | None:
    """The result that it is in, and each argument's place."""
    for step, found in state.mentions(key_of(next(iter(arguments.values())))):
        for indices in [first.indices for first in found if first.indices and step.kind == "result"]:
            places = {
                name: value.place
                for name, wanted in arguments.items()
                for value in step.found.get(key_of(wanted), ())
                if value.indices == indices and NEAR not in value.place
            }
            if len(places) == len(arguments):
                return step, places
    return None


def _records(step: Step, places: Mapping[str, str]) -> list[dict[str, Any]]:
    elements: dict[tuple[int, ...], dict[str, Any]] = {}
    for value in (value for found in step.found.values() for value in found):
        elements.setdefault(value.indices, {})[value.place] = value.value
    whole = [element for _, element in sorted(elements.items()) if element.keys() >= set(places.values())]
    return [{name: element[place] for name, place in places.items()} for element in whole]
