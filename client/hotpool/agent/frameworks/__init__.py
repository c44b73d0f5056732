"""The tools of other agent frameworks. A module here is loaded only if the program has imported its framework."""

import contextvars
import decimal
import sys
from collections.abc import Awaitable, Callable, Hashable, Iterator
from importlib import import_module
from typing import Any, NamedTuple, Protocol, cast

from hotpool.agent.interception import Contexts, Interceptor

_MODULES = {
    "agents.tool": "openai_agents",
    "langchain_core.tools.base": "langchain",
    "pydantic_ai.tools": "pydantic_ai",
}


class Described(NamedTuple):
    """A tool as `run_agent` needs it. `run` takes the model's arguments and the Agents SDK's context, or None."""

    description: str
    parameters: dict[str, Any]
    run: Callable[[dict[str, Any], Any], Awaitable[Any]]


class Framework(Protocol):
    TOOL: type  # whose instances have a `name`

    def is_guarded(self, tool: Any) -> bool:
        """Whether the framework asks or checks before it runs the tool. Nothing else may run it then."""

    def described(self, tool: Any) -> Described: ...

    def intercepted(self, tool: Any, interceptor: Interceptor) -> Any:
        """A copy of the tool, whose calls go through the interceptor."""

    def current_run(self, given: Contexts) -> tuple[Hashable, dict[str, Any]] | None:
        """What tells the agent's run that is calling from all others, and what contexts it has beside those `given`."""


def loaded() -> Iterator[Framework]:
    for theirs, ours in _MODULES.items():
        if theirs in sys.modules:
            yield cast(Framework, import_module(f"{__name__}.{ours}"))


def framework_of(tool: object) -> Framework | None:
    return next((framework for framework in loaded() if isinstance(tool, framework.TOOL)), None)


def surroundings(but_for: Callable[[Any], bool] = lambda value: False) -> Hashable:
    """The same for calls whose context variables are the same, as they are in one web request.

    A run keeps its variables, so their ids stay theirs. `decimal` sets one of its own at its first use.
    """
    variables = contextvars.copy_context().items()
    return frozenset(
        (name, id(value)) for name, value in variables if not (isinstance(value, decimal.Context) or but_for(value))
    )
