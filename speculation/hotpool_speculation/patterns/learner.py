"""Learns, from finished conversations, which patterns come true and when: an online logistic regression."""

import asyncio
import itertools
import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import msgspec

from hotpool_core.errors import HotpoolError
from hotpool_core.replacing import PRIVATE, replacing
from hotpool_speculation.calls import Message, ToolCall, ToolKind, calls_in
from hotpool_speculation.patterns.pattern import Binding, Pattern, calls_from, explain
from hotpool_speculation.patterns.state import DialogueState
from hotpool_speculation.patterns.values import fingerprint
from hotpool_speculation.speculator import Guess, TurnContext

FORMAT = 1
_HORIZON = 6  # turns within which a guess must come true
_RATE = 0.1
_PATTERNS_TRIED, _PATTERNS_KEPT = 12, 200  # for each tool
_WEIGHTS_KEPT = 100_000
T = TypeVar("T")

_DEEPEST, _AT_ONCE = 3, 12
_MESSAGES_READ = 200


class _Saved(msgspec.Struct):
    format: int
    patterns: list[tuple[Pattern, int]] = msgspec.field(default=[], name="recipes")
    weights: dict[str, tuple[float, float]] = {}


class Patterns:
    """They hold tools' names, paths and shapes, and never a value from a conversation."""

    def __init__(self) -> None:
        self._patterns: dict[str, Counter[Pattern]] = {}  # by tool, with how often each explained a call
        self._weights: dict[str, tuple[float, float]] = {}  # by feature, with the sum of its squared errors

    @classmethod
    def load(cls, path: str | Path) -> "Patterns":
        try:
            saved = msgspec.json.decode(Path(path).read_bytes(), type=_Saved)
        except OSError as error:
            raise HotpoolError(f"Cannot read {path}: {error.strerror}.") from None
        except msgspec.DecodeError as error:
            raise HotpoolError(f"{path} does not hold saved patterns: {error}.") from None
        if saved.format != FORMAT:
            raise HotpoolError(f"{path} was saved by a newer Hotpool. Upgrade this one.")
        loaded = cls()
        loaded._weights = saved.weights
        for pattern, count in saved.patterns:
            loaded._patterns.setdefault(pattern.tool, Counter())[pattern] = count
        return loaded

    def save(self, path: str | Path) -> None:
        patterns = [pair for counts in self._patterns.values() for pair in counts.items()]
        Path(path).parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with replacing(Path(path), new_mode=PRIVATE) as file:
            file.write(msgspec.json.encode(_Saved(FORMAT, patterns, self._weights)))

    def predict(self, state: DialogueState, kind: Callable[[str], ToolKind]) -> list[tuple[float, ToolCall]]:
        """Calls, with the chance that each is made soon and before any write. The likeliest come first."""
        chances = [(self._chance(features), call) for call, features in self._candidates(state, kind).items()]
        return sorted(chances, key=lambda pair: -pair[0])

    def learn(self, messages: Sequence[Message], kind: Callable[[str], ToolKind], *, start: int = 0) -> None:
        """From the model's turns at `start` and after."""
        state, explained = DialogueState(messages[:start]), list[Pattern]()
        for index in range(start, len(messages)):
            if messages[index].get("role") == "assistant":
                coming = set(_reads_to_come(messages[index:], kind))
                for call, features in self._candidates(state, kind).items():
                    self._adjust(features, came_true=call in coming)
                for _, call in calls_in(messages[index]):
                    explained += (
                        explain(call, state) if kind(call.name) is ToolKind.READ and call.arguments is not None else []
                    )
            state.add(messages[index])
        # Only now, or each new pattern would be credited with the very call that it was made from.
        for pattern in explained:
            counts = self._patterns.setdefault(pattern.tool, Counter())
            counts[pattern] += 1
            if len(counts) > _PATTERNS_KEPT:
                del counts[min(counts, key=counts.__getitem__)]

    def _candidates(self, state: DialogueState, kind: Callable[[str], ToolKind]) -> dict[ToolCall, list[str]]:
        """Each with the features of the pattern that speaks best for it."""
        found: dict[ToolCall, list[list[str]]] = {}
        for tool, counts in self._patterns.items():
            for pattern, count in counts.most_common(_PATTERNS_TRIED) if kind(tool) is ToolKind.READ else ():
                for call, bindings in calls_from(pattern, state):
                    features = _of_the_pattern(pattern, count, bindings, call in state.called)
                    found.setdefault(call, []).append(list(features))
        return {
            call: [*_of_the_moment(call, state, len(reasons)), *max(reasons, key=self._chance)]
            for call, reasons in found.items()
        }

    def _chance(self, features: Sequence[str]) -> float:
        total = sum(self._weights.get(feature, (0, 0))[0] for feature in features)
        return 1 / (1 + math.exp(-max(-30, min(30, total))))

    def _adjust(self, features: Sequence[str], *, came_true: bool) -> None:
        error = came_true - self._chance(features)
        for feature in features:
            weight, squares = self._weights.get(feature, (0, 0))
            squares += error**2
            self._weights[feature] = weight + _RATE * error / math.sqrt(squares + 0.1), squares
        if len(self._weights) > _WEIGHTS_KEPT:  # those that have mattered least make room
            self._weights = dict(sorted(self._weights.items(), key=lambda item: -item[1][1])[: _WEIGHTS_KEPT // 2])


def _reads_to_come(messages: Sequence[Message], kind: Callable[[str], ToolKind]) -> Iterator[ToolCall]:
    for message in [message for message in messages if message.get("role") == "assistant"][:_HORIZON]:
        for _, call in calls_in(message):
            if kind(call.name) is ToolKind.WRITE:
                return
            yield call


def _of_the_moment(call: ToolCall, state: DialogueState, votes: int) -> Iterator[str]:
    if call in state.called:
        yield from (
            "again",
            f"again|{call.name}",
            f"again|{call.name}|{state.last}",
            f"again|{min(3, state.turn - state.called[call])}",
        )
        return
    yield from (call.name, f"{call.name}|{state.last}", f"{call.name}|{state.last == 'user'}|{state.last_tool}")
    yield from (
        f"votes {_rough(votes)}",
        f"{call.name}|votes {_rough(votes)}",
        f"{len(call.arguments or ())} arguments",
    )
    yield f"{call.name}|used {min(2, state.uses[call.name])}"
    yield f"{call.name}|turn {min(5, state.turn // 2)}"


def _of_the_pattern(pattern: Pattern, count: int, bindings: Sequence[Binding], again: bool) -> Iterator[str]:
    name = pattern.tool + "".join(f"|{source.argument}<{source.origin} {source.place}" for source in pattern.sources)
    if again:
        yield f"again|{name}"
        return
    youngest = min((binding.age for binding in bindings), default=0)
    yield from (name, f"{name}|{_rough(youngest)}", f"explained {_rough(count)}")
    for (argument, origin, place), _, age, rank, among in bindings:
        source = f"{pattern.tool}|{argument}<{origin} {place}"
        yield from (f"{source}|age {_rough(age)}", f"{source}|{min(2, rank)} of {min(3, among)}")
        # These name no tool, so they carry over to tools that have been seen little.
        yield f"{origin.partition(' ')[0]}|age {_rough(age)}|{len(bindings) > 1}"
        yield f"{origin.partition(' ')[0]}|same name {place.endswith(fingerprint(argument))}|among {_rough(among)}"
    for one, other in itertools.combinations(bindings, 2):
        if one.source[1:] == other.source[1:]:
            apart = max(-2, min(2, one.rank - other.rank)) if one.age == other.age else "far"
            yield f"{one.source.argument}|{other.source.argument}|{apart}"


def _rough(age: int) -> int:
    return min(4, age.bit_length())


@dataclass(frozen=True)
class FromPatterns:
    """With an `executor`, which must have one thread, the computing leaves the event loop."""

    patterns: Patterns
    executor: Executor | None = None

    async def predict(self, turn: TurnContext) -> None:
        messages = (
            turn.messages
            if len(turn.messages) <= _MESSAGES_READ
            else turn.messages[:1] + turn.messages[-_MESSAGES_READ:]
        )
        followed: set[Guess] = set()

        async def guess_from(state: DialogueState, likelihood: float, depth: int) -> None:
            for chance, call in (await self._compute(lambda: self.patterns.predict(state, turn.kind)))[:_AT_ONCE]:
                guess = turn.guess(call, likelihood * chance)
                if guess and guess not in followed and depth < _DEEPEST:
                    followed.add(guess)
                    group.create_task(follow(guess, state, likelihood * chance, depth + 1))

        async def follow(guess: Guess, state: DialogueState, likelihood: float, depth: int) -> None:
            """A guessed result is as good a source of arguments as a real one."""
            await asyncio.wait([guess.task])
            if (output := guess.output) is not None:
                await guess_from(await self._compute(lambda: state.after(guess.call, output)), likelihood, depth)

        async with asyncio.TaskGroup() as group:
            await guess_from(await self._compute(lambda: DialogueState(messages)), 1, 1)

    async def _compute(self, work: Callable[[], T]) -> T:
        return await asyncio.get_running_loop().run_in_executor(self.executor, work) if self.executor else work()
