"""The patterns as a `Predictor`."""

import asyncio
from collections.abc import Callable
from concurrent.futures import Executor
from dataclasses import dataclass
from typing import TypeVar

from hotpool_speculation.patterns.learner import Patterns
from hotpool_speculation.patterns.state import DialogueState
from hotpool_speculation.speculator import Guess, TurnContext

T = TypeVar("T")

_DEEPEST, _AT_ONCE = 3, 12
_MESSAGES_READ = 200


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
