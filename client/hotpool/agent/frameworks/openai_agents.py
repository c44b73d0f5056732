"""The OpenAI Agents SDK's function tools."""

import copy
import json
from collections.abc import Hashable, Mapping
from typing import Any

from agents import FunctionTool, get_current_trace
from agents.tool import set_function_tool_failure_error_function
from agents.tool_context import ToolContext

from hotpool.agent.frameworks import Described, surroundings
from hotpool.agent.interception import Contexts, Interceptor
from hotpool.agent.signature import AGENTS_CONTEXT
from hotpool_speculation.calls import ToolCall

TOOL = FunctionTool


def is_guarded(tool: FunctionTool) -> bool:
    return bool(tool.needs_approval or tool.tool_input_guardrails or callable(tool.is_enabled) or not tool.is_enabled)


def described(tool: FunctionTool) -> Described:
    # The SDK would turn an exception into a text for the model, which a failed guess must not pass for.
    raising = set_function_tool_failure_error_function(copy.copy(tool), None)

    async def run(arguments: dict[str, Any], context: Any) -> Any:
        text = json.dumps(arguments)
        own = ToolContext(context and context.context, tool_name=tool.name, tool_call_id="", tool_arguments=text)
        return await raising.on_invoke_tool(own, text)

    return Described(tool.description, tool.params_json_schema, run)


def intercepted(tool: FunctionTool, interceptor: Interceptor) -> FunctionTool:
    run = described(tool).run

    async def guess(arguments: dict[str, Any], contexts: Mapping[str, Any]) -> Any:
        return await run(arguments, contexts[AGENTS_CONTEXT])

    async def invoke(context: ToolContext[Any], text: str) -> Any:
        arguments = ToolCall.parse(tool.name, text).arguments
        contexts = {AGENTS_CONTEXT: context}
        return await interceptor.call_async(arguments, contexts, lambda: tool.on_invoke_tool(context, text))

    interceptor.guess_async = guess
    interceptor.declared.update(tool.params_json_schema.get("properties", ()))
    twin = copy.copy(tool)
    twin.on_invoke_tool = invoke
    return twin


def current_run(given: Contexts) -> tuple[Hashable, dict[str, Any]] | None:
    """A run has a trace even if tracing is off, but runs may share one. Each has its own `usage`."""
    if not (trace := get_current_trace()):
        return None
    usage = getattr(given.get(AGENTS_CONTEXT), "usage", None)
    return (trace, id(usage), surroundings(but_for=lambda value: type(value).__module__.startswith("agents."))), {}
