"""Runs one conversation's tool calls, some ahead of time. What the model is shown is the same either way."""

import asyncio
import itertools
import logging
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol, Self

from hotpool_speculation.budget import Budget, Counts
from hotpool_speculation.calls import Message, ToolCall, ToolKind

log = logging.getLogger(__name__)

KEEP_ALIVE = 60
_MOST_RUNNING, _MOST_KEPT = 16, 128


class ToolFailed(Exception):
    """Its message is what the model is told."""


class ToolResult(NamedTuple):
    text: str  # what the model is shown
    failed: bool = False


RunTool = Callable[[ToolCall], Awaitable[str]]


@dataclass(eq=False)
class Guess:
    call: ToolCall
    task: "asyncio.Task[ToolResult | None]"  # None if it is to be run again
    started_at: float
    on_budget: bool
    ended_at: float | None = None

    @property
    def output(self) -> str | None:
        result = self.task.result() if self.task.done() and not self.task.cancelled() else None
        return result.text if result else None


class TurnContext:
    """What a predictor gets: from the start of one generation until the next, or until a write."""

    def __init__(self, messages: Sequence[Message], speculator: "Speculator") -> None:
        self.messages = tuple(messages)
        self.kind = speculator.kind
        self.guess = speculator.guess
        self.streamed: asyncio.Queue[ToolCall] = asyncio.Queue()  # the model's own calls, as each is complete


class Predictor(Protocol):
    async def predict(self, turn: TurnContext) -> None:
        """Suggest calls with `turn.guess`. It is cancelled when the turn is over, and its errors cost nothing."""


class Speculator:
    """Use it in `async with`. `run_tool` raises `ToolFailed` for whatever goes wrong."""

    def __init__(
        self,
        run_tool: RunTool,
        kinds: Mapping[str, ToolKind],
        predictors: Sequence[Predictor],
        *,
        budget: Budget,
        keep_alive: float,
        may_guess: Callable[[], bool] = lambda: True,
    ) -> None:
        self.counts = Counts()
        self.keep_alive = keep_alive
        self.changed = asyncio.Event()  # set when a guess has finished
        self._run_tool = run_tool
        self._kinds = kinds
        self._predictors = predictors
        self._budget = budget
        self._may_guess = may_guess
        self._now = asyncio.get_running_loop().time
        self._guesses: dict[ToolCall, Guess] = {}
        self._predicting: list[asyncio.Task[None]] = []
        self._turn: TurnContext | None = None
        self._made: set[ToolCall] = set()  # by the model, in this turn

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        tasks = [*self._predicting, *(guess.task for guess in self._guesses.values())]
        self.discard()
        await asyncio.gather(*tasks, return_exceptions=True)

    def kind(self, name: str) -> ToolKind:
        return self._kinds.get(name, ToolKind.WRITE)

    def begin_turn(self, messages: Sequence[Message]) -> None:
        """The model is about to answer these."""
        self._stop_predicting()
        self._turn, self._made = TurnContext(messages, self), set()
        if ToolKind.READ in self._kinds.values():
            self._predicting = [asyncio.create_task(_harmless(each, self._turn)) for each in self._predictors]

    def streamed(self, call: ToolCall) -> None:
        if self._turn:
            self._turn.streamed.put_nowait(call)

    def guess(self, call: ToolCall, chance: float | None) -> Guess | None:
        """Start a call, unless it runs already, is unsafe or is not worth it. The model's own has no `chance`."""
        if (
            self._turn is None
            or call.arguments is None
            or self.kind(call.name) is not ToolKind.READ
            or call in self._made
        ):
            return None
        self._expire()
        if known := self._guesses.get(call):
            return known
        running = sum(not guess.task.done() for guess in self._guesses.values())
        if running >= _MOST_RUNNING or len(self._guesses) >= _MOST_KEPT:
            return None
        if chance is not None and not (self._may_guess() and self._budget.spend(chance)):
            return None
        self.counts.guesses += 1
        # The model's own call is only early, so its failure stands.
        guess = Guess(
            call,
            asyncio.create_task(self._really(call) if chance is None else self._try(call)),
            self._now(),
            on_budget=chance is not None,
        )
        guess.task.add_done_callback(lambda _: self._note_end(guess))
        return self._guesses.setdefault(call, guess)

    def finished(self) -> Iterator[tuple[Guess, float]]:
        """The guesses that have an output, each with the seconds for which it may still be used."""
        for guess in list(self._guesses.values()):
            if guess.output is not None and (left := guess.started_at + self.keep_alive - self._now()) > 0:
                yield guess, left

    async def run(self, calls: Sequence[ToolCall]) -> list[ToolResult]:
        """One message's calls. Reads run side by side, but none passes a write."""
        results: list[ToolResult] = []
        for writes, group in itertools.groupby(calls, lambda call: self.kind(call.name) is ToolKind.WRITE):
            if writes:
                results += [await self._write(call) for call in group]
            else:
                results += await asyncio.gather(*map(self._read, group))
        return results

    def used_elsewhere(self, call: ToolCall) -> bool:
        """The server has answered a call: with our guess from its tool cache, or else with a tool of its own."""
        if self.kind(call.name) is not ToolKind.READ:
            self.discard()
            return False
        self._count_read(guess := self._guesses.pop(call, None), self._now())
        return guess is not None

    def discard(self) -> None:
        """All that is guessed so far; and nothing more is, until the next turn."""
        self._stop_predicting()
        for call in list(self._guesses):
            self._drop(call)

    async def _write(self, call: ToolCall) -> ToolResult:
        # With no turn, nothing is guessed while it runs, so there is nothing to discard at its end.
        self.discard()
        return await self._really(call)

    async def _read(self, call: ToolCall) -> ToolResult:
        if self.kind(call.name) is ToolKind.PURE:
            return await self._really(call)
        self._expire()
        self._made.add(call)
        # A guess serves one call: a model that asks again wants to know what has changed.
        guess, called_at = self._guesses.pop(call, None), self._now()
        if guess and (result := await guess.task):
            self._count_read(guess, called_at)
            return result
        self.counts.wasted += guess is not None
        self._count_read(None, called_at)
        return await self._really(call)

    async def _really(self, call: ToolCall) -> ToolResult:
        if call.arguments is None:
            return ToolResult("Error: the arguments must be a JSON object.", failed=True)
        try:
            return ToolResult(await self._run_tool(call))
        except ToolFailed as failure:
            return ToolResult(f"Error: {failure}", failed=True)

    async def _try(self, call: ToolCall) -> ToolResult | None:
        try:
            return ToolResult(await self._run_tool(call))
        except ToolFailed:
            return None

    def _note_end(self, guess: Guess) -> None:
        guess.ended_at = self._now()
        self.changed.set()

    def _count_read(self, guess: Guess | None, called_at: float) -> None:
        self.counts.reads += 1
        self._budget.earn(refund=guess is not None and guess.on_budget)
        if guess:
            self.counts.hits += 1
            self.counts.seconds_saved += min(called_at, guess.ended_at or called_at) - guess.started_at

    def _expire(self) -> None:
        """Someone else may have written meanwhile."""
        for call in [call for call, guess in self._guesses.items() if self._now() - guess.started_at > self.keep_alive]:
            self._drop(call)

    def _drop(self, call: ToolCall) -> None:
        self._guesses.pop(call).task.cancel()
        self.counts.wasted += 1

    def _stop_predicting(self) -> None:
        for task in self._predicting:
            task.cancel()
        self._turn = None


async def _harmless(predictor: Predictor, turn: TurnContext) -> None:
    try:
        await predictor.predict(turn)
    except Exception as error:  # its text may quote the conversation, so only its kind is logged
        log.warning("%s failed with %s", type(predictor).__name__, type(error).__name__)
