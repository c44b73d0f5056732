"""The predictors that learn nothing."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass

from hotpool_speculation.calls import Message, ToolKind, calls_in
from hotpool_speculation.speculator import TurnContext

_DRAFT_CHANCE = 0.7


class FromTheStream:
    """Starts each of the model's own calls while its later ones still decode."""

    async def predict(self, turn: TurnContext) -> None:
        while turn.kind((call := await turn.streamed.get()).name) is not ToolKind.WRITE:
            turn.guess(call, None)


@dataclass(frozen=True)
class DraftModel:
    """Asks a small model `samples` times: the paper's λ. `sample` also gets which one it is, counting from 0."""

    sample: Callable[[Sequence[Message], int], Awaitable[Message | None]]
    samples: int = 1

    async def predict(self, turn: TurnContext) -> None:
        async with asyncio.TaskGroup() as group:
            for number in range(self.samples):
                group.create_task(self._ask(turn, number))

    async def _ask(self, turn: TurnContext, number: int) -> None:
        for _, call in calls_in(await self.sample(turn.messages, number) or {}):
            if turn.kind(call.name) is ToolKind.WRITE:  # which would discard the rest
                return
            turn.guess(call, _DRAFT_CHANCE)
