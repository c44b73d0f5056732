"""LangChain's tools, which LangGraph uses too."""

import sys
from collections.abc import Hashable
from contextlib import suppress
from typing import Any

from langchain_core.runnables.config import var_child_runnable_config
from langchain_core.tools import BaseTool, StructuredTool, Tool
from langchain_core.utils.function_calling import convert_to_openai_function

from hotpool.agent.frameworks import Described, surroundings
from hotpool.agent.interception import Contexts, Interceptor

TOOL = BaseTool


def is_guarded(tool: BaseTool) -> bool:
    return False  # its approvals are an agent's middleware, of which a tool knows nothing


def described(tool: BaseTool) -> Described:
    parameters = convert_to_openai_function(tool)["parameters"]
    return Described(tool.description, parameters, lambda arguments, _: tool.ainvoke(arguments))


def intercepted(tool: BaseTool, interceptor: Interceptor) -> BaseTool:
    """Only its function is wrapped, so its checks, callbacks and handling of errors are as they were."""
    interceptor.declared.update(tool.args)
    if isinstance(tool, StructuredTool | Tool):
        functions = {"func": tool.func, "coroutine": tool.coroutine}
        return tool.model_copy(update={name: interceptor.wrap(each) for name, each in functions.items() if each})
    twin = tool.model_copy()
    for method in ("_run", "_arun"):  # which is what a subclass defines
        if getattr(type(tool), method) is not getattr(BaseTool, method):
            object.__setattr__(twin, method, interceptor.wrap(getattr(tool, method)))
    return twin


def current_run(given: Contexts) -> tuple[Hashable, dict[str, Any]] | None:
    if run := _run_of_a_graph():
        return run, {}
    if config := var_child_runnable_config.get():  # which is new at each call, unlike what the program put in it
        settings = [*config.get("configurable", {}).items(), *config.get("metadata", {}).items()]
        own = frozenset((name, value if isinstance(value, str | int) else id(value)) for name, value in settings)
        return (own, surroundings(but_for=lambda value: value is config)), {}
    return None


def _run_of_a_graph() -> Hashable:
    if "langgraph.runtime" not in sys.modules:
        return None
    from langgraph.runtime import get_runtime

    with suppress(RuntimeError, KeyError):  # outside a graph
        if (runtime := get_runtime()) and runtime.control:
            return runtime.control, id(runtime.context), runtime.execution_info and runtime.execution_info.thread_id
    return None
