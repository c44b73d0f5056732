"""Runs one conversation's tool calls, some ahead of time. What the model is shown is the same either way."""

import asyncio
import itertools
import logging
import math
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, Self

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
    original: Any = None  # for a caller that wants more than the text


RunTool = Callable[[ToolCall], Awaitable[str | ToolResult]]


@dataclass(eq=False)
class Guess:
    call: ToolCall
    task: "asyncio.Task[ToolResult | None]"  # None if it is to be run again
    started_at: float
    on_budget: bool
    ended_at: float | None = None

    def seconds(self, now: float) -> float:
        return (now if self.ended_at is None else self.ended_at) - self.started_at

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
        self.timings = speculator.timings
        self.streamed: asyncio.Queue[ToolCall] = asyncio.Queue()  # the model's own calls, as each is complete
        self.awaited: asyncio.Queue[ToolCall] = asyncio.Queue()  # those of its reads that it has to wait for


class Predictor(Protocol):
    async def predict(self, turn: TurnContext) -> None:
        """Suggest calls with `turn.guess`. It is cancelled when the turn is over, and its errors cost nothing."""


@dataclass
class _Wait:
    """For calls that run side by side: when it ends, and when it would have without guesses."""

    ends_at: float = 0
    would_end_at: float = 0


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
        counts: Counts | None = None,
    ) -> None:
        self.counts = counts or Counts()
        self.keep_alive = keep_alive
        self.timings = budget.timings
        self.changed = asyncio.Event()  # set when a guess has begun or finished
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
        self._thinking_since: float | None = None
        self._wait = _Wait()
        self._unsettled_until = -math.inf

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
        self._thinking_since, self._wait = self._now(), _Wait()
        if ToolKind.READ in self._kinds.values():
            self._predicting = [asyncio.create_task(_harmless(each, self._turn)) for each in self._predictors]

    def streamed(self, call: ToolCall) -> None:
        if self._turn:
            self._turn.streamed.put_nowait(call)

    def guess(self, call: ToolCall, worth: float | None) -> Guess | None:
        """Start a call, unless it runs already, is unsafe or is not worth it. The model's own has no `worth`."""
        if (
            self._turn is None
            or call.arguments is None
            or self.kind(call.name) is not ToolKind.READ
            or call in self._made
            or self._now() < self._unsettled_until
        ):
            return None
        self._expire()
        if known := self._guesses.get(call):
            return known
        running = sum(not guess.task.done() for guess in self._guesses.values())
        if running >= _MOST_RUNNING or len(self._guesses) >= _MOST_KEPT:
            return None
        if worth is not None and not (self._may_guess() and self._budget.spend(worth)):
            return None
        on_budget = worth is not None
        self.counts.guesses += on_budget
        # The model's own call is only early, so its failure stands.
        work = self._try(call) if on_budget else self._really(call, self._run_tool)
        guess = Guess(call, asyncio.create_task(work), self._now(), on_budget)
        guess.task.add_done_callback(lambda _: self._note_end(guess))
        self.changed.set()
        return self._guesses.setdefault(call, guess)

    @property
    def guessed(self) -> list[ToolCall]:
        """What is running or ready, and has not been asked for: the latest turn's first, and of those the likeliest."""
        guesses = [guess for guess in self._guesses.values() if guess.on_budget]
        began = self._thinking_since or 0
        return [guess.call for guess in sorted(guesses, key=lambda guess: guess.started_at < began)]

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
                results += [await self.run_one(call) for call in group]
            else:
                results += await asyncio.gather(*map(self.run_one, group))
        return results

    async def run_one(self, call: ToolCall, really: RunTool | None = None) -> ToolResult:
        """`really` runs it, in place of `run_tool`, if no guess does."""
        called_at, kind, run_tool = self._now(), self.kind(call.name), really or self._run_tool
        if self._thinking_since is not None:
            self.timings.note_turn(called_at - self._thinking_since)
            self._thinking_since = None
        if kind is ToolKind.WRITE:
            # With no turn, nothing is guessed while it runs, so there is nothing to discard at its end.
            self.discard()
            self._wait = _Wait()
            return await self._write(call, run_tool)
        guess = self._claim(call) if kind is ToolKind.READ else None
        if guess and (result := await guess.task):
            seconds = guess.seconds(self._now())
        else:
            self.counts.wasted += guess is not None
            guess, began = None, self._now()
            result = await self._really(call, run_tool)
            seconds = self._now() - began
        if kind is ToolKind.READ:
            self._count_read(call, guess, seconds)
        self._count_wait(called_at, seconds)
        return result

    def used_elsewhere(self, call: ToolCall) -> bool:
        """The server has answered a call: with our guess from its tool cache, or else with a tool of its own."""
        if self.kind(call.name) is not ToolKind.READ:
            self.discard()
            return False
        guess = self._guesses.pop(call, None)
        seconds = guess.seconds(self._now()) if guess else 0
        self._count_read(call, guess, seconds)
        self._count_wait(self._now(), seconds)
        return guess is not None

    def discard(self) -> None:
        """All that is guessed so far; and nothing more is, until the next turn."""
        self._stop_predicting()
        for call in list(self._guesses):
            self._drop(call)

    def _claim(self, call: ToolCall) -> Guess | None:
        """A guess serves one call: a model that asks again wants to know what has changed."""
        self._expire()
        self._made.add(call)
        guess = self._guesses.pop(call, None)
        if self._turn and not (guess and guess.task.done()):
            self._turn.awaited.put_nowait(call)
        return guess

    async def _really(self, call: ToolCall, run_tool: RunTool) -> ToolResult:
        if call.arguments is None:
            return ToolResult("Error: the arguments must be a JSON object.", failed=True)
        try:
            result = await run_tool(call)
        except ToolFailed as failure:
            return ToolResult(f"Error: {failure}", failed=True)
        return ToolResult(result) if isinstance(result, str) else result

    async def _write(self, call: ToolCall, run_tool: RunTool) -> ToolResult:
        """One that failed or was given up may yet take effect, as somebody else's might."""
        result = None
        try:
            result = await self._really(call, run_tool)
        finally:
            if not result or result.failed:
                self._unsettled_until = self._now() + self.keep_alive
        return result

    async def _try(self, call: ToolCall) -> ToolResult | None:
        result = await self._really(call, self._run_tool)
        return None if result.failed else result

    def _note_end(self, guess: Guess) -> None:
        guess.ended_at = self._now()
        self.changed.set()

    def _count_read(self, call: ToolCall, guess: Guess | None, seconds: float) -> None:
        hit = guess is not None and guess.on_budget
        self.counts.reads += 1
        self.counts.hits += hit
        self.counts.early += guess is not None and not hit
        self._budget.earn(refund=hit)
        self.timings.note_tool(call.name, seconds)

    def _count_wait(self, called_at: float, seconds: float) -> None:
        """For a call that has just been answered, and whose tool took so long. A guess that failed late is a loss."""
        wait = self._wait
        counted = wait.would_end_at - wait.ends_at
        wait.ends_at, wait.would_end_at = self._now(), max(wait.would_end_at, called_at + seconds)
        self.counts.seconds_saved += wait.would_end_at - wait.ends_at - counted

    def _expire(self) -> None:
        """Someone else may have written meanwhile."""
        for call in [call for call, guess in self._guesses.items() if self._now() - guess.started_at > self.keep_alive]:
            self._drop(call)

    def _drop(self, call: ToolCall) -> None:
        guess = self._guesses.pop(call)
        guess.task.cancel()
        self.counts.wasted += guess.on_budget

    def _stop_predicting(self) -> None:
        for task in self._predicting:
            task.cancel()
        self._turn = None


async def _harmless(predictor: Predictor, turn: TurnContext) -> None:
    try:
        await predictor.predict(turn)
    except Exception as error:  # its text may quote the conversation, so only its kind is logged
        log.warning("%s failed with %s", type(predictor).__name__, type(error).__name__)
