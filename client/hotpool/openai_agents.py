"""Speculation for the OpenAI Agents SDK, which must be installed.

async with Speculation(toolbox) as speculation:
    result = await Runner.run(Agent(name="…", model=model, tools=speculation.tools), question, hooks=speculation)
"""

import asyncio
from collections.abc import Sequence
from typing import Any, Self

from agents import FunctionTool, RunHooks, Tool
from agents.tool_context import ToolContext

from hotpool.agent.toolbox import Toolbox
from hotpool_core.speculation.calls import Kind, Message, ToolCall, calls_in
from hotpool_core.speculation.items import as_messages
from hotpool_core.speculation.patterns import FromPatterns
from hotpool_core.speculation.speculator import Predictor, Speculator


class Speculation(RunHooks[Any]):
    """For one conversation. Guesses come from the toolbox's patterns, and from any other `predictors`."""

    def __init__(self, toolbox: Toolbox, predictors: Sequence[Predictor] = ()) -> None:
        chosen = [FromPatterns(toolbox.patterns, toolbox.thread), *predictors]
        self._speculator = Speculator(
            toolbox.run, toolbox.kinds, chosen, budget=toolbox.budget, keep_alive=toolbox.keep_alive
        )
        self.counts = self._speculator.counts
        self.tools: list[Tool] = [
            FunctionTool(f["name"], f["description"], f["parameters"], self._invoke, strict_json_schema=False)
            for f in (schema["function"] for schema in toolbox.schemas)
        ]
        self._toolbox = toolbox
        self._messages: list[Message] = []
        self._made: list[tuple[str, ToolCall]] = []  # in this turn, with their ids
        self._done: dict[str, asyncio.Event] = {}

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *error: object) -> None:
        await self._speculator.__aexit__(*error)
        await self._toolbox.learn(self._messages)

    async def on_llm_start(self, context: Any, agent: Any, system_prompt: str | None, input_items: list[Any]) -> None:
        self._messages = as_messages(input_items)
        self._speculator.begin_turn(self._messages)

    async def on_llm_end(self, context: Any, agent: Any, response: Any) -> None:
        said = as_messages(response.to_input_items())
        self._messages += said
        self._made = [pair for message in said for pair in calls_in(message)]
        ours = self._toolbox.kinds
        self._done = {call_id: asyncio.Event() for call_id, call in self._made if call.name in ours}
        if len(self._done) < len(self._made):  # another tool of the agent's, which may write
            self._speculator.discard()

    async def _invoke(self, context: ToolContext[Any], arguments: str) -> str:
        """The SDK starts a turn's calls together. Here none passes a write."""
        call, kind = ToolCall.parse(context.tool_name, arguments), self._speculator.kind
        done = self._done.get(context.tool_call_id)
        try:
            for call_id, earlier in self._made if done else ():
                if call_id == context.tool_call_id:
                    break
                if call_id in self._done and Kind.WRITE in (kind(earlier.name), kind(call.name)):
                    await self._done[call_id].wait()
            return (await self._speculator.run([call]))[0]
        finally:
            if done:
                done.set()
