"""Where a tool's arguments have come from."""

import json
from collections import Counter
from collections.abc import Hashable, Iterator
from itertools import islice
from typing import Any, NamedTuple

from hotpool_speculation.calls import ToolCall
from hotpool_speculation.patterns.state import DialogueState, key_of
from hotpool_speculation.patterns.values import NEAR

_CONSTANT = "constant"
_NOBODYS = ("null", "true", "false", "0", "1", "2")  # the only values that are kept
_MOST_ARGUMENTS, _LONGEST_NAME = 8, 64
_SOURCES_A_VALUE, _SOURCES_TRIED, _FORMS_TRIED = 4, 24, 4
_VALUES_A_PLACE, _MOST_VALUES = 64, 96


class Source(NamedTuple):
    argument: str
    origin: str
    place: str


class Pattern(NamedTuple):
    """One way in which a call could have been put together."""

    tool: str
    sources: tuple[Source, ...]


def explain(call: ToolCall, state: DialogueState) -> list[Pattern]:
    """Between them, these have the best sources of each argument. One that came from nowhere has an empty origin."""
    arguments = call.arguments or {}
    if len(arguments) > _MOST_ARGUMENTS or not all(len(name) <= _LONGEST_NAME for name in arguments):
        return []
    options = [_sources_of(name, value, state) or [Source(name, "", "")] for name, value in arguments.items()]
    return [
        Pattern(call.name, tuple(sources[min(choice, len(sources) - 1)] for sources in options))
        for choice in range(max(map(len, options), default=1))
    ]


class Sources:
    """One tool's patterns, taken apart, so that a call may mix sources that were never seen together."""

    def __init__(self, patterns: Counter[Pattern]) -> None:
        forms, by_argument = Counter[tuple[str, ...]](), dict[str, Counter[Source]]()
        for pattern, count in patterns.items():
            for source in pattern.sources:
                by_argument.setdefault(source.argument, Counter())[source] += count
        for pattern, count in patterns.items():
            names = {source.argument for source in pattern.sources}
            forms[tuple(name for name in by_argument if name in names)] += count
        self.forms = [form for form, _ in forms.most_common(_FORMS_TRIED)]  # the sets of arguments that it is given
        self._sources = {name: [s for s, _ in each.most_common(_SOURCES_TRIED)] for name, each in by_argument.items()}

    def values(self, argument: str, state: DialogueState) -> dict[Hashable, Any]:
        """What they hold now. If that is too much, the newest."""
        found = sorted(self._found(argument, state), key=lambda each: -each[0])
        return dict(islice({key: value for _, key, value in found}.items(), _MOST_VALUES))

    def _found(self, argument: str, state: DialogueState) -> Iterator[tuple[int, Hashable, Any]]:
        for _, origin, place in self._sources[argument]:
            if origin == _CONSTANT:
                yield state.turn, key_of(value := json.loads(place)), value
            for step in state.steps.get(origin, ()):
                yield from ((step.turn, *pair) for pair in islice(step.at.get(place, {}).items(), _VALUES_A_PLACE))


def _sources_of(argument: str, wanted: Any, state: DialogueState) -> list[Source]:
    found = [
        Source(argument, step.origin, value.place)
        for step, values in state.mentions(key_of(wanted))
        for value in values
    ]
    if not isinstance(wanted, str | list | dict) and (text := json.dumps(wanted)) in _NOBODYS:
        found.insert(0, Source(argument, _CONSTANT, text))
    exact, near = ([each for each in dict.fromkeys(found) if (NEAR in each.place) is which] for which in (False, True))
    # Whoever asked before tells less of the next time than where they had it from.
    exact.sort(key=lambda source: source.origin.startswith(("call", "assistant")))
    return exact[:_SOURCES_A_VALUE] + near[: 1 if exact else _SOURCES_A_VALUE]
