"""What speaks for a value, a pair of values or a call. A clue is a text that holds no value, and has a weight.

Tools and arguments are only told apart: no clue depends on how they are spelled. Clues that name none carry over to
tools that have been seen little.
"""

from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import takewhile
from typing import Any

from hotpool_speculation.calls import ToolCall
from hotpool_speculation.patterns.state import DialogueState, Mention, Step, key_of
from hotpool_speculation.patterns.values import NEAR, Value, words_of

_MENTIONS_READ, _PLACES_READ, _CLOSE = 10, 6, 8
_TEXTS = ("system", "user", "assistant")


class Argument:
    """A value, as it might be given to one of a tool's arguments."""

    def __init__(self, tool: str, name: str, value: Any, used: Mapping[Hashable, int], state: DialogueState) -> None:
        """`used` has the values that this argument has had, each with the turn."""
        self.name, self.value, self.key = name, value, key_of(value)
        self.label = f"{tool}|{name}"
        self.mentions = state.mentions(self.key)[:_MENTIONS_READ]
        self._used, self._state = used, state

    @cached_property
    def traits(self) -> list[str]:
        """The clues that need no source, without the tool's name."""
        newest: dict[str, int] = {}
        for step, found in self.mentions:
            kind = step.kind + NEAR * all(NEAR in value.place for value in found)
            newest.setdefault(kind, rough(self._state.turn - step.turn))
        used = self.key in self._used
        traits = [f"{kind}|age {age}|{used}" for kind, age in newest.items()]
        traits.append(f"in {sorted(newest)}")
        results = [] if used else [mention for mention in self.mentions if mention.step.kind == "result"]
        return [*traits, *(self._as_a_result(results[0]) if results else ())]

    @cached_property
    def as_next_in_a_list(self) -> list[str]:
        """If the model is going through a list that has it, little else matters. Otherwise these are empty."""
        for mention in () if self.key in self._used else self.mentions:
            others = mention.step.at[mention.found[0].place]
            latest = max((self._used[other] for other in others if other in self._used), default=0)
            if mention.step.kind == "result" and latest > mention.step.turn:
                asked_for = [trait for trait in self.traits if trait.startswith("user|")]
                return in_a_list(self.label, self._state.turn - latest, [*self._as_a_result(mention), *asked_for])
        return []

    def clues(self) -> list[str]:
        clues = [self.label, *self.traits, *(f"{self.label}|{trait}" for trait in self.traits)]
        seen = set()
        for step, found in self.mentions:
            for value in found[:_PLACES_READ]:
                if (source := f"{self.label}<{step.origin} {value.place}") not in seen:
                    seen.add(source)
                    others = list(step.at[value.place])
                    clues += (source, f"{source}|age {rough(self._state.turn - step.turn)}")
                    clues.append(f"{source}|{min(2, others.index(self.key))} of {min(3, len(others))}")
        return clues

    def _as_a_result(self, mention: Mention) -> Iterator[str]:
        """Its place in its list, and whether the conversation is about its record."""
        step, found = mention
        others = list(step.at[found[0].place])
        done = [other in self._used for other in others]
        ahead = done[: others.index(self.key)].count(False)
        yield place_in_line(ahead, sum(done))
        yield f"among {rough(len(others))}|{min(2, sum(done))} done"
        beside = [words for text in found[0].beside if text != self.value and (words := words_of(text))]
        share = max((len(words & self._state.users_words) / len(words) for words in beside), default=None)
        yield f"user names it {share and (1 if share == 1 else 0.5)}"
        for role, said in self._state.last_words.items():
            yield f"{role} last named {rough(sum(words <= said for words in beside))}"


def of_a_pair(one: Argument, other: Argument, state: DialogueState) -> list[str]:
    """Where the two have stood together."""
    pair, theirs = f"{one.label}|{other.name}", dict(other.mentions)
    links = {
        (step, link): None
        for step, found in one.mentions
        if step in theirs
        for first in found[:_PLACES_READ]
        for second in theirs[step][:_PLACES_READ]
        if (link := _link(step, first, second))
    }
    kinds = dict.fromkeys(step.kind for step, _ in links) or ["nowhere"]
    return [
        *dict.fromkeys(f"{pair}|{link}" for _, link in links),
        *(f"together|age {rough(state.turn - step.turn)}" for step, _ in list(links)[:1]),
        *(clue for kind in kinds for clue in (f"together in {kind}", f"{pair}|together in {kind}")),
    ]


def of_a_call(call: ToolCall, arguments: Sequence[Argument], state: DialogueState) -> Iterator[str]:
    tool = call.name
    if (turn := state.called.get(call)) is not None:
        news = {step.origin: None for each in arguments for step, _ in each.mentions if step.turn > turn}
        yield from ("again", f"again|{tool}", f"again|{tool}|{state.last}", f"again|{min(3, state.turn - turn)}")
        yield from (f"again|{tool}|named by {origin}" for origin in news)
        return
    yield from (tool, f"{tool}|{state.last}", f"{tool}|{state.last == 'user'}|{state.last_tool}")
    yield from (f"{len(arguments)} arguments", f"{tool}|used {min(2, state.uses[tool])}")
    yield from arguments[0].clues() if len(arguments) == 1 else _beside_earlier_calls(call, arguments, state)


def in_a_list(label: str, pause: int, traits: Iterable[str]) -> list[str]:
    """`pause` is the turns since the model last took something from it."""
    clues = [f"in a list|{min(2, pause)}", *(f"in a list|{pause > 0}|{trait}" for trait in traits)]
    return [*clues, *(f"{label}|{clue}" for clue in clues)]


def place_in_line(ahead: int, done: int) -> str:
    return f"{min(3, ahead)} ahead|{min(2, done)} done"


def rough(count: int) -> int:
    return min(4, count.bit_length())


def _beside_earlier_calls(call: ToolCall, arguments: Sequence[Argument], state: DialogueState) -> Iterator[str]:
    """Which argument of the last call of its size each value was: the same search elsewhere, the way back."""
    for earlier in reversed(state.called):
        if arguments and earlier.arguments and len(earlier.arguments) > 1:
            keys = list(map(key_of, earlier.arguments.values()))
            moves = [keys.index(each.key) if each.key in keys else -1 for each in arguments]
            if max(moves) >= 0:
                same, age = earlier.name == call.name, rough(state.turn - state.called[earlier])
                yield from (f"moved {moves}|{same}", f"{call.name}|moved {moves}|{same}", f"moved {moves}|age {age}")
                return


def _link(step: Step, one: Value, other: Value) -> str | None:
    if step.kind in _TEXTS:
        apart = other.offset - one.offset
        return f"{step.kind} {apart > 0} {rough(abs(apart))}" if abs(apart) <= _CLOSE else None
    # Two paths through the same list belong together only in the same element of it.
    parts = zip(one.place.split("*")[:-1], other.place.split("*")[:-1], strict=False)
    shared = len(list(takewhile(lambda pair: pair[0] == pair[1], parts)))
    together = one.indices[:shared] == other.indices[:shared]
    return f"{step.origin} {one.place} {other.place}" if together else None
