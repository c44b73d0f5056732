"""Guesses by the patterns: from what has been said, from the calls that run, and from what guesses return."""

import asyncio
from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from typing import TypeVar

from hotpool_speculation.calls import Message, ToolCall
from hotpool_speculation.patterns.learned import Patterns
from hotpool_speculation.patterns.state import DialogueState
from hotpool_speculation.speculator import Guess, TurnContext

T = TypeVar("T")

_DEEPEST, _AT_ONCE = 3, 16
_MESSAGES_READ = 200


class FromPatterns:
    """For one conversation. With an `executor`, which must have one thread, the computing leaves the event loop."""

    def __init__(self, patterns: Patterns, executor: Executor | None = None) -> None:
        self._patterns = patterns
        self._executor = executor
        self._read: tuple[Sequence[Message], DialogueState] = (), DialogueState()

    async def predict(self, turn: TurnContext) -> None:
        await self.guess_from(await self._compute(lambda: self._state_of(turn.messages)), turn)

    async def guess_from(self, first: DialogueState, turn: TurnContext) -> None:
        followed: set[Guess] = set()

        async def launch(state: DialogueState, likelihood: float, depth: int) -> None:
            chances = await self._compute(lambda: self._patterns.predict(state, turn.kind))
            worth = {
                call: turn.timings.worth(call.name, likelihood * soon, at_once * (depth == 1))
                for call, (soon, at_once) in chances.items()
            }
            for call in sorted(worth, key=lambda call: -worth[call])[:_AT_ONCE]:
                guess = turn.guess(call, worth[call])
                if guess and guess not in followed and depth < _DEEPEST:
                    followed.add(guess)
                    group.create_task(follow(guess, state, likelihood * chances[call].soon, depth + 1))

        async def follow(guess: Guess, state: DialogueState, likelihood: float, depth: int) -> None:
            """A guessed result is as good a source of arguments as a real one."""
            await asyncio.wait([guess.task])
            if output := guess.output:
                await launch(await after(state, guess.call, output), likelihood, depth)

        async def after(state: DialogueState, call: ToolCall, output: str) -> DialogueState:
            return await self._compute(lambda: state.after([(call, output)]))

        async with asyncio.TaskGroup() as group:
            await launch(first, 1, 1)
            # While the model's own call runs, its arguments already tell something of the next.
            await launch(await after(first, await turn.awaited.get(), ""), 1, 2)

    def _state_of(self, messages: Sequence[Message]) -> DialogueState:
        read, state = self._read
        if not read or messages[: len(read)] != read:
            read, state = messages[:1], DialogueState().then(messages[:1])
        self._read = messages, state.then(messages[len(read) :][-_MESSAGES_READ:])
        return self._read[1]

    async def _compute(self, work: Callable[[], T]) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._executor, work) if self._executor else work()
