"""Recipes: a tool, and for each of its arguments where to copy it from."""

import itertools
import json
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from hotpool_speculation.calls import ToolCall
from hotpool_speculation.patterns.scene import Event, Scene
from hotpool_speculation.patterns.values import Value

CONSTANT = "constant"  # only true, false and null, which are nobody's data
_SOURCES_EACH, _RECIPES_A_CALL, _CANDIDATES_A_RECIPE, _MOST_ARGUMENTS = 4, 24, 16, 8
_TEXTS = ("user", "assistant")


class Source(NamedTuple):
    argument: str
    origin: str
    place: str


class Recipe(NamedTuple):
    tool: str
    sources: tuple[Source, ...]


class Pick(NamedTuple):
    """One argument's value, and how it was found."""

    source: Source
    value: Any
    age: int  # in the model's turns
    rank: int  # among the values at that place in its event
    among: int


def explain(call: ToolCall, scene: Scene) -> list[Recipe]:
    """The recipes that would have given this call: those with the fewest origins first."""
    arguments = call.arguments or {}
    if len(arguments) > _MOST_ARGUMENTS or not all(len(name) <= 64 for name in arguments):
        return []
    options = [_sources_of(name, value, scene) for name, value in sorted(arguments.items())]
    every = itertools.islice(itertools.product(*options), 20 * _RECIPES_A_CALL)
    simplest = sorted(every, key=lambda sources: len({source.origin for source in sources}))
    return [Recipe(call.name, sources) for sources in simplest[:_RECIPES_A_CALL]]


def cook(recipe: Recipe, scene: Scene) -> Iterator[tuple[ToolCall, tuple[Pick, ...]]]:
    """The calls that a recipe gives now. Over a list, it gives one for each element."""
    groups: dict[tuple[str, str], list[Source]] = {}
    for source in recipe.sources:
        # Values from one record belong together. Those in text may be spread over several messages.
        groups.setdefault((source.origin, source.argument if source.origin in _TEXTS else ""), []).append(source)
    choices = [list(itertools.islice(_choices(group, scene), _CANDIDATES_A_RECIPE)) for group in groups.values()]
    every = itertools.islice(itertools.product(*choices), 16 * _CANDIDATES_A_RECIPE)
    combined = [picks for parts in every if _distinct(picks := tuple(itertools.chain(*parts)))]
    for picks in sorted(combined, key=lambda picks: sum(pick.age for pick in picks))[:_CANDIDATES_A_RECIPE]:
        yield ToolCall.of(recipe.tool, {pick.source.argument: pick.value for pick in picks}), picks


def _sources_of(argument: str, wanted: Any, scene: Scene) -> list[Source]:
    if wanted is None or isinstance(wanted, bool):
        return [Source(argument, CONSTANT, json.dumps(wanted))]
    found = [
        (event.turn, Source(argument, origin, place))
        for origin, events in scene.events.items()
        for event in events
        for place, values in event.values.items()
        if any(value.value == wanted and not isinstance(value.value, bool) for value in values)
    ]
    return list(dict.fromkeys(source for _, source in sorted(found, reverse=True)))[:_SOURCES_EACH]


def _choices(sources: Sequence[Source], scene: Scene) -> Iterator[tuple[Pick, ...]]:
    if sources[0].origin == CONSTANT:
        yield tuple(Pick(source, json.loads(source.place), 0, 0, 1) for source in sources)
        return
    seen = set()
    for event in scene.events.get(sources[0].origin, ()):
        for picks in _within(event, sources, scene.turn - event.turn):
            if (values := repr([pick.value for pick in picks])) not in seen:
                seen.add(values)
                yield picks


def _within(event: Event, sources: Sequence[Source], age: int) -> Iterator[tuple[Pick, ...]]:
    lists = [event.values.get(source.place, []) for source in sources]
    for chosen in itertools.islice(itertools.product(*map(enumerate, lists)), 1000):
        if all(_same_element(one, other) for (_, one), (_, other) in itertools.combinations(chosen, 2)):
            yield tuple(
                Pick(source, value.value, age, rank, len(values))
                for source, values, (rank, value) in zip(sources, lists, chosen, strict=True)
            )


def _same_element(one: Value, other: Value) -> bool:
    """Two paths through the same list must take the same element of it."""
    steps = zip(one.place.split("*")[:-1], other.place.split("*")[:-1], strict=False)
    shared = len(list(itertools.takewhile(lambda pair: pair[0] == pair[1], steps)))
    return one.indices[:shared] == other.indices[:shared]


def _distinct(picks: Sequence[Pick]) -> bool:
    texts = [pick.value for pick in picks if isinstance(pick.value, str)]
    return len(texts) == len(set(texts))
