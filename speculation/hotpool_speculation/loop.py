"""The agent loop."""

from collections.abc import Awaitable, Callable

from hotpool_speculation.calls import Message, calls_in, tool_message
from hotpool_speculation.speculator import Speculator

Model = Callable[[list[Message]], Awaitable[Message]]


async def converse(model: Model, speculator: Speculator, messages: list[Message], max_turns: int) -> bool:
    """Add to `messages` until the model answers without a call. Returns false if its turns ran out first."""
    start = len(messages)

    def turns() -> list[int]:
        return [index for index in range(start, len(messages)) if messages[index].get("role") == "assistant"]

    while len(turns()) < max_turns:
        speculator.begin_turn(messages)
        messages.append(reply := await model(messages))
        if surplus := turns()[max_turns:]:  # a server may take several turns in one response
            del messages[surplus[0] :]
            break
        if not (calls := calls_in(reply)):
            return True
        results = await speculator.run([call for _, call in calls])
        messages += [tool_message(call_id, each.text) for (call_id, _), each in zip(calls, results, strict=True)]
    return False
