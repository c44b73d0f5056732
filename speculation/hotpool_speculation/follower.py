"""Speculation for an agent whose loop is somebody else's, so that only its tool calls are seen."""

import asyncio
from collections.abc import Callable, Mapping
from concurrent.futures import Executor

from hotpool_speculation.budget import Budget, Counts
from hotpool_speculation.calls import ToolCall, ToolKind
from hotpool_speculation.patterns import FromPatterns
from hotpool_speculation.patterns.state import DialogueState
from hotpool_speculation.patterns.study import Study
from hotpool_speculation.speculator import RunTool, Speculator, ToolResult, TurnContext

QUIET = 0.05  # seconds without a call, after which the model is taken to be thinking again
_OVERTAKING = 0.01  # by which a read may arrive before a write that the model put first
_MOST_A_TURN = 64


class Follower:
    """One conversation. Calls that come together are a turn, and when they have ended the next turn's are guessed.

    It leaves the order of calls as it is. `executor` has the one thread that touches the study's patterns.
    """

    def __init__(
        self,
        guess: RunTool,
        kinds: Mapping[str, ToolKind],
        study: Study,
        executor: Executor,
        *,
        budget: Budget,
        keep_alive: float,
        counts: Counts,
        may_guess: Callable[[], bool] = lambda: True,
    ) -> None:
        self.speculator = Speculator(
            guess, kinds, [self], budget=budget, keep_alive=keep_alive, may_guess=may_guess, counts=counts
        )
        self.running = 0
        self._is_off = budget.is_off
        self._may_write = ToolKind.WRITE in kinds.values()
        self._study, self._executor = study, executor
        self._loop = asyncio.get_running_loop()
        self._results: list[tuple[ToolCall, str]] = []  # of this turn
        self._state: asyncio.Future[DialogueState] | None = None
        self._timer: asyncio.TimerHandle | None = None

    async def answer(self, call: ToolCall, really: RunTool) -> ToolResult:
        """From a guess, or else by `really`."""
        self._stop_timer()
        self.running += 1
        try:
            if self._may_write and call in self.speculator.guessed:
                await asyncio.sleep(_OVERTAKING)
            result = await self.speculator.run_one(call, really)
            if len(self._results) < _MOST_A_TURN and not self._is_off:
                self._results.append((call, result.text))
            return result
        finally:
            self.running -= 1
            if not (self.running or self._is_off):
                self._timer = self._loop.call_later(QUIET, self._begin_turn)

    async def predict(self, turn: TurnContext) -> None:
        assert self._state
        state = await asyncio.shield(self._state)
        await FromPatterns(self._study.patterns, self._executor).guess_from(state, turn)

    def rest(self) -> None:
        """Learn from the last turns, as if no more were to come."""
        self._executor.submit(self._study.finish)

    def close(self) -> None:
        self._stop_timer()
        self.speculator.discard()
        self.rest()

    def _begin_turn(self) -> None:
        results, self._results = self._results, []
        if self._state is None or self._state.done():  # or else the thread is behind, and this turn is left out
            self._state = self._loop.run_in_executor(self._executor, self._study.follow, results)
        self.speculator.begin_turn(())
        self._timer = self._loop.call_later(self.speculator.keep_alive, self.close)

    def _stop_timer(self) -> None:
        if self._timer:
            self._timer.cancel()
