"""Speculation for the OpenAI Agents SDK, which must be installed.

async with Speculation(toolbox) as speculation:
    result = await Runner.run(Agent(name="…", model=model, tools=speculation.tools), question, hooks=speculation)

Importing this module turns off the SDK's export of traces to OpenAI. Other trace processors stay.
"""

import asyncio
from collections.abc import Sequence
from typing import Any, Self

from hotpool.agent.toolbox import Toolbox
from hotpool_speculation.calls import Message, ToolCall, ToolKind, as_messages, calls_in
from hotpool_speculation.patterns import FromPatterns
from hotpool_speculation.speculator import Predictor, Speculator

try:
    from agents import FunctionTool, RunHooks, Tool
    from agents.tool_context import ToolContext
    from agents.tracing import add_trace_processor, remove_trace_processor
    from agents.tracing.processors import default_processor
except ModuleNotFoundError as error:  # on PyPI, `agents` is another project
    error.add_note("hotpool.openai_agents needs the OpenAI Agents SDK: pip install openai-agents")
    raise

# Given any OPENAI_API_KEY, it would send that key, and tools' arguments and outputs. A trace may begin before any
# `Speculation` is made, so this cannot wait for one.
remove_trace_processor(default_processor())


def trace_to_openai() -> None:
    """Let the SDK send its traces to OpenAI: prompts, and tools' arguments and outputs, under `OPENAI_API_KEY`."""
    remove_trace_processor(default_processor())
    add_trace_processor(default_processor())


class Speculation(RunHooks[Any]):
    """For one conversation. Guesses come from the toolbox's patterns, and from any other `predictors`."""

    def __init__(self, toolbox: Toolbox, predictors: Sequence[Predictor] = ()) -> None:
        chosen = [FromPatterns(toolbox.patterns, toolbox.thread), *predictors]
        self._speculator = Speculator(
            self._run_tool, toolbox.kinds, chosen, budget=toolbox.budget, keep_alive=toolbox.keep_alive
        )
        self.counts = self._speculator.counts
        self.tools: list[Tool] = [
            FunctionTool(f["name"], f["description"], f["parameters"], self._invoke, strict_json_schema=False)
            for f in (schema["function"] for schema in toolbox.schemas)
        ]
        self._toolbox = toolbox
        self._context: Any = None
        self._messages: list[Message] = []
        self._order: list[str] = []  # the ids of this turn's calls
        self._begun: dict[str, tuple[ToolKind, asyncio.Event]] = {}

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *error: object) -> None:
        await self._speculator.__aexit__(*error)
        await self._toolbox.learn(self._messages)

    async def on_llm_start(self, context: Any, agent: Any, system_prompt: str | None, input_items: list[Any]) -> None:
        self._context, self._messages = context, as_messages(input_items)
        self._speculator.begin_turn(self._messages)

    async def on_llm_end(self, context: Any, agent: Any, response: Any) -> None:
        items, ours = response.to_input_items(), self._toolbox.kinds
        self._messages += (said := as_messages(items))
        self._order, self._begun = [call_id for message in said for call_id, _ in calls_in(message)], {}
        harmless = (
            item.get("type") in ("message", "reasoning")
            or (item.get("type") == "function_call" and item.get("name") in ours)
            for item in items
        )
        if not all(harmless):  # another tool of the agent's, which may write
            self._speculator.discard()

    async def _run_tool(self, call: ToolCall) -> str:
        return await self._toolbox.run(call, self._context)

    async def _invoke(self, context: ToolContext[Any], arguments: str) -> str:
        """The SDK starts a turn's calls together, but for those that await approval. Here none passes a write."""
        call, own_id = ToolCall.parse(context.tool_name, arguments), context.tool_call_id
        kind, done = self._begun[own_id] = self._speculator.kind(call.name), asyncio.Event()
        try:
            await asyncio.sleep(0)
            for call_id in self._order[: self._order.index(own_id)] if own_id in self._order else ():
                if call_id in self._begun and ToolKind.WRITE in (kind, self._begun[call_id][0]):
                    await self._begun[call_id][1].wait()
            return (await self._speculator.run([call]))[0].text
        finally:
            done.set()
