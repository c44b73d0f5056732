"""Replays recorded conversations through the real `Speculator`, on a virtual clock."""

import asyncio
import itertools
import selectors
from collections.abc import Coroutine, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from hotpool_speculation.budget import Budget
from hotpool_speculation.calls import Message, ToolCall, ToolKind, calls_in, text_of
from hotpool_speculation.patterns import FromPatterns, Patterns
from hotpool_speculation.patterns.study import Study
from hotpool_speculation.speculator import KEEP_ALIVE, Speculator

T = TypeVar("T")
Conversation = Sequence[Message]


@dataclass
class Totals:
    """Times are in seconds."""

    conversations: int = 0
    reads: int = 0
    hits: int = 0
    launches: int = 0
    wasted: int = 0
    read_wait: float = 0  # as it would be without speculation
    hidden: float = 0
    total_time: float = 0  # without speculation

    def figures(self) -> dict[str, float]:
        def ratio(part: float, whole: float) -> float:
            return round(part / whole, 4) if whole else 0

        return {
            "hit_rate": ratio(self.hits, self.reads),
            "read_wait_hidden": ratio(self.hidden, self.read_wait),
            "time_saved": ratio(self.hidden, self.total_time),
            "launches_per_read": ratio(self.launches, self.reads),
            "wasted": self.wasted,
            "conversations": self.conversations,
            "reads": self.reads,
        }


@dataclass(frozen=True)
class Replay:
    """Each generation and each tool call takes a fixed time, and users take none."""

    kinds: Mapping[str, ToolKind]
    generation: float
    tool: float
    max_launches: float = 2
    keep_alive: float = KEEP_ALIVE

    def kind(self, name: str) -> ToolKind:
        return self.kinds.get(name, ToolKind.WRITE)

    def train(self, conversations: Iterable[Conversation]) -> Patterns:
        patterns = Patterns()
        for messages in conversations:
            Study(patterns, self.kind).read(messages)
        return patterns

    def run(
        self,
        conversations: Sequence[Conversation],
        patterns: Patterns,
        totals: Totals | None = None,
        *,
        learn: bool = True,
    ) -> Totals:
        """With `learn`, the patterns learn from each conversation after it is replayed."""
        totals, budget = totals or Totals(), Budget(self.max_launches, advance=0)
        for messages in conversations:
            plain = run_in_virtual_time(self._one(messages, None, Budget(1), Totals()))
            guessed = run_in_virtual_time(self._one(messages, patterns, budget, totals))
            totals.total_time += plain
            totals.hidden += plain - guessed
            if learn:
                Study(patterns, self.kind).read(messages)
        return totals

    async def _one(self, messages: Conversation, patterns: Patterns | None, budget: Budget, totals: Totals) -> float:
        """Returns how long it took."""
        outputs, position = _outputs(messages), 0

        async def run_tool(call: ToolCall) -> str:
            # What a wrong guess would have returned was never recorded, so nothing is guessed from it.
            recorded = next((output for index, output in outputs.get(call, ()) if index >= position), "")
            await asyncio.sleep(self.tool)
            return recorded

        predictors = [FromPatterns(patterns)] if patterns else []
        async with Speculator(
            run_tool, self.kinds, predictors, budget=budget, keep_alive=self.keep_alive
        ) as speculator:
            for position, message in enumerate(messages):
                if message.get("role") == "assistant":
                    speculator.begin_turn(messages[:position])
                    await asyncio.sleep(self.generation)
                    calls = [call for _, call in calls_in(message)]
                    await speculator.run(calls)
                    totals.read_wait += self.tool * self._waits_for_reads(calls)
        counts = speculator.counts
        totals.conversations += 1
        totals.reads += counts.reads
        totals.hits += counts.hits
        totals.wasted += counts.wasted
        totals.launches += counts.guesses + counts.reads - counts.hits
        return asyncio.get_running_loop().time()

    def _waits_for_reads(self, calls: Sequence[ToolCall]) -> int:
        """Reads that run side by side make one wait."""
        groups = itertools.groupby((self.kind(call.name) for call in calls), lambda kind: kind is ToolKind.WRITE)
        return sum(ToolKind.READ in group for _, group in groups)


def _outputs(messages: Conversation) -> dict[ToolCall, list[tuple[int, str]]]:
    """What each call returned, with the position of the message that made it. Recordings may reuse ids."""
    made: dict[str, tuple[int, ToolCall]] = {}
    outputs: dict[ToolCall, list[tuple[int, str]]] = {}
    for position, message in enumerate(messages):
        made |= {call_id: (position, call) for call_id, call in calls_in(message)}
        if message.get("role") == "tool" and (found := made.get(str(message.get("tool_call_id")))):
            outputs.setdefault(found[1], []).append((found[0], text_of(message.get("content"))))
    return outputs


class _JumpingSelector(selectors.DefaultSelector):
    now = 0.0

    def select(self, timeout: float | None = None) -> list[tuple[selectors.SelectorKey, int]]:
        if timeout is None:
            raise RuntimeError("every task waits for another, or for the real world")
        self.now += timeout
        return []


class _Loop(asyncio.SelectorEventLoop):
    def __init__(self) -> None:
        self._clock = _JumpingSelector()
        super().__init__(self._clock)

    def time(self) -> float:
        return self._clock.now


def run_in_virtual_time(main: Coroutine[Any, Any, T]) -> T:
    """Its clock jumps to the next timer, so that a replay takes no time and has no noise."""
    with asyncio.Runner(loop_factory=_Loop) as runner:
        return runner.run(main)
