"""pydantic-ai's tools."""

import contextvars
import copy
from collections.abc import Hashable
from dataclasses import replace
from typing import Any

from pydantic_ai import RunContext, Tool

from hotpool.agent.frameworks import Described
from hotpool.agent.interception import Contexts, Interceptor
from hotpool.agent.plain import described_function
from hotpool.agent.signature import PYDANTIC_CONTEXT

TOOL = Tool


def is_guarded(tool: Tool[Any]) -> bool:
    return bool(tool.requires_approval or tool.args_validator or tool.prepare)


def described(tool: Tool[Any]) -> Described:
    return described_function(tool.function, tool.name)._replace(description=tool.description or "")


def intercepted(tool: Tool[Any], interceptor: Interceptor) -> Tool[Any]:
    twin = copy.copy(tool)
    twin.function = interceptor.wrap(tool.function)
    twin.function_schema = replace(tool.function_schema, function=twin.function)
    return twin


def current_run(given: Contexts) -> tuple[Hashable, dict[str, Any]] | None:
    for value in contextvars.copy_context().values():
        if isinstance(value, RunContext) and value.run_id:
            return value.run_id, {PYDANTIC_CONTEXT: value}
    return None
