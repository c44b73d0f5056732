"""A pattern: a tool, and for each of its arguments where to copy it from."""

import itertools
import json
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from hotpool_speculation.calls import ToolCall
from hotpool_speculation.patterns.state import DialogueState, Step
from hotpool_speculation.patterns.values import Value

CONSTANT = "constant"  # only true, false and null, which are nobody's data
_SOURCES_EACH, _PATTERNS_A_CALL, _CANDIDATES_A_PATTERN, _MOST_ARGUMENTS = 4, 24, 16, 8
_TEXTS = ("user", "assistant")


class Source(NamedTuple):
    argument: str
    origin: str
    place: str


class Pattern(NamedTuple):
    tool: str
    sources: tuple[Source, ...]


class Binding(NamedTuple):
    """One argument's value, and how it was found."""

    source: Source
    value: Any
    age: int  # in the model's turns
    rank: int  # among the values at that place in its step
    among: int


def explain(call: ToolCall, state: DialogueState) -> list[Pattern]:
    """The patterns that would have given this call: those with the fewest origins first."""
    arguments = call.arguments or {}
    if len(arguments) > _MOST_ARGUMENTS or not all(len(name) <= 64 for name in arguments):
        return []
    options = [_sources_of(name, value, state) for name, value in sorted(arguments.items())]
    every = itertools.islice(itertools.product(*options), 20 * _PATTERNS_A_CALL)
    simplest = sorted(every, key=lambda sources: len({source.origin for source in sources}))
    return [Pattern(call.name, sources) for sources in simplest[:_PATTERNS_A_CALL]]


def calls_from(pattern: Pattern, state: DialogueState) -> Iterator[tuple[ToolCall, tuple[Binding, ...]]]:
    """The calls that a pattern gives now. Over a list, it gives one for each element."""
    groups: dict[tuple[str, str], list[Source]] = {}
    for source in pattern.sources:
        # Values from one record belong together. Those in text may be spread over several messages.
        groups.setdefault((source.origin, source.argument if source.origin in _TEXTS else ""), []).append(source)
    choices = [list(itertools.islice(_choices(group, state), _CANDIDATES_A_PATTERN)) for group in groups.values()]
    every = itertools.islice(itertools.product(*choices), 16 * _CANDIDATES_A_PATTERN)
    combined = [bindings for parts in every if _distinct(bindings := tuple(itertools.chain(*parts)))]
    combined.sort(key=lambda bindings: sum(binding.age for binding in bindings))
    for bindings in combined[:_CANDIDATES_A_PATTERN]:
        yield ToolCall.of(pattern.tool, {binding.source.argument: binding.value for binding in bindings}), bindings


def _sources_of(argument: str, wanted: Any, state: DialogueState) -> list[Source]:
    if wanted is None or isinstance(wanted, bool):
        return [Source(argument, CONSTANT, json.dumps(wanted))]
    found = [
        (step.turn, Source(argument, origin, place))
        for origin, steps in state.steps.items()
        for step in steps
        for place, values in step.values.items()
        if any(value.value == wanted and not isinstance(value.value, bool) for value in values)
    ]
    return list(dict.fromkeys(source for _, source in sorted(found, reverse=True)))[:_SOURCES_EACH]


def _choices(sources: Sequence[Source], state: DialogueState) -> Iterator[tuple[Binding, ...]]:
    if sources[0].origin == CONSTANT:
        yield tuple(Binding(source, json.loads(source.place), 0, 0, 1) for source in sources)
        return
    seen = set()
    for step in state.steps.get(sources[0].origin, ()):
        for bindings in _within(step, sources, state.turn - step.turn):
            if (values := repr([binding.value for binding in bindings])) not in seen:
                seen.add(values)
                yield bindings


def _within(step: Step, sources: Sequence[Source], age: int) -> Iterator[tuple[Binding, ...]]:
    lists = [step.values.get(source.place, []) for source in sources]
    for chosen in itertools.islice(itertools.product(*map(enumerate, lists)), 1000):
        if all(_same_element(one, other) for (_, one), (_, other) in itertools.combinations(chosen, 2)):
            yield tuple(
                Binding(source, value.value, age, rank, len(values))
                for source, values, (rank, value) in zip(sources, lists, chosen, strict=True)
            )


def _same_element(one: Value, other: Value) -> bool:
    """Two paths through the same list must take the same element of it."""
    parts = zip(one.place.split("*")[:-1], other.place.split("*")[:-1], strict=False)
    shared = len(list(itertools.takewhile(lambda pair: pair[0] == pair[1], parts)))
    return one.indices[:shared] == other.indices[:shared]


def _distinct(bindings: Sequence[Binding]) -> bool:
    texts = [binding.value for binding in bindings if isinstance(binding.value, str)]
    return len(texts) == len(set(texts))
