"""Python functions as tools."""

import asyncio
import copy
import logging
import re
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar, cast, overload

from pydantic_core import to_jsonable_python

from hotpool.agent.frameworks import Described, framework_of
from hotpool.agent.plain import described_function
from hotpool_core.errors import HotpoolError
from hotpool_speculation.budget import Budget
from hotpool_speculation.calls import Message, ToolCall, ToolKind, as_output
from hotpool_speculation.patterns import Patterns
from hotpool_speculation.patterns.study import Study
from hotpool_speculation.speculator import KEEP_ALIVE, ToolFailed

log = logging.getLogger(__name__)

Function = TypeVar("Function")  # or another framework's tool


@dataclass(frozen=True)
class _Tool:
    described: Described
    kind: ToolKind
    timeout: float | None


class Toolbox:
    """It also keeps what its runs have learned, in `patterns`, and their common budget for guesses.

    `max_launches` is how often tools may be run for each read that the model asks for; 1 turns guessing off.
    A guess is used for at most `keep_alive` seconds after it began.
    """

    def __init__(
        self, *, patterns: Patterns | None = None, max_launches: float = 2, keep_alive: float = KEEP_ALIVE
    ) -> None:
        self.patterns = patterns or Patterns()
        self.budget = Budget(max_launches)
        self.keep_alive = keep_alive
        self.thread = ThreadPoolExecutor(1, thread_name_prefix="patterns")  # the only one that touches them
        self._tools: dict[str, _Tool] = {}

    @overload
    def add(
        self,
        function: Function,
        /,
        *,
        speculate: bool = ...,
        pure: bool = ...,
        name: str | None = ...,
        timeout: float | None = ...,
    ) -> Function: ...

    @overload
    def add(
        self, /, *, speculate: bool = ..., pure: bool = ..., name: str | None = ..., timeout: float | None = ...
    ) -> Callable[[Function], Function]: ...

    def add(
        self,
        function: Function | None = None,
        /,
        *,
        speculate: bool = False,
        pure: bool = False,
        name: str | None = None,
        timeout: float | None = 600,
    ) -> Function | Callable[[Function], Function]:
        """A decorator for a plain or async function. Its signature is the schema, and its docstring the description.

        It also takes a tool of the Agents SDK's, LangChain's or pydantic-ai's.

        `speculate=True` says that it changes nothing, is cheap, and may run at any time, beside others.
        `pure=True` says that it changes nothing, but is not worth guessing. Any other tool counts as a write.
        """

        def register(function: Function) -> Function:
            framework = framework_of(function)
            own_name = name or getattr(function, "name" if framework else "__name__", "")
            if not (framework or callable(function)):
                raise HotpoolError(f"A {type(function).__name__} is not a function, nor a tool that wraps one.")
            if not re.fullmatch(r"[\w-]{1,64}", own_name, re.ASCII) or own_name in self._tools:
                raise HotpoolError(f"`{own_name}` is taken, or cannot name a tool. Give another, as `name=`.")
            if framework and framework.is_guarded(function):
                raise HotpoolError(f"`{own_name}` needs an approval or a check, which a toolbox would skip.")
            described = (
                framework.described(function) if framework else described_function(cast(Any, function), own_name)
            )
            kind = ToolKind.READ if speculate else ToolKind.PURE if pure else ToolKind.WRITE
            self._tools[own_name] = _Tool(described, kind, timeout)
            return function

        return register(function) if function else register

    @property
    def kinds(self) -> dict[str, ToolKind]:
        return {name: tool.kind for name, tool in self._tools.items()}

    @property
    def schemas(self) -> list[dict[str, Any]]:
        """For `tools=` in a chat completion."""
        return [
            {
                "type": "function",
                "function": {
                    "name": name,
                    "description": tool.described.description,
                    "parameters": tool.described.parameters,
                },
            }
            for name, tool in self._tools.items()
        ]

    async def learn(self, messages: Sequence[Message], *, start: int = 0) -> None:
        """From the model's turns in a conversation, at `start` and after."""
        kinds = self.kinds
        study = Study(self.patterns, lambda name: kinds.get(name, ToolKind.WRITE), self._declares)
        lesson = partial(study.read, messages, start=start)
        try:
            await asyncio.get_running_loop().run_in_executor(self.thread, lesson)
        except Exception as error:  # which must not cost a finished run
            log.warning("nothing was learned from a conversation: %s", type(error).__name__)

    async def run(self, call: ToolCall, context: Any = None) -> str:
        """`context` is the Agents SDK's, for the tools that take it."""
        if not (tool := self._tools.get(call.name)):
            raise ToolFailed(f"there is no tool `{call.name}`. There are: {', '.join(self._tools)}.")
        try:
            async with asyncio.timeout(tool.timeout) as limit:
                result = await tool.described.run(copy.deepcopy(call.arguments or {}), context)
            return as_output(to_jsonable_python(result, fallback=str))
        except ToolFailed:
            raise
        except Exception as error:  # the model is told, and may try something else
            raise ToolFailed(
                f"the tool gave no answer in {tool.timeout:g} s."
                if limit.expired()
                else f"{type(error).__name__}: {error}"
            ) from error

    def _declares(self, call: ToolCall) -> bool:
        return set(call.arguments or ()) <= set(self._tools[call.name].described.parameters.get("properties", ()))
