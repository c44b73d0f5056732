"""Python functions as tools."""

import asyncio
import copy
import inspect
import logging
import re
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any, TypeVar, overload

import pydantic
from pydantic.json_schema import GenerateJsonSchema
from pydantic_core import to_jsonable_python

from hotpool.agent.threads import in_own_thread
from hotpool_core.errors import HotpoolError
from hotpool_speculation.budget import Budget
from hotpool_speculation.calls import Message, ToolCall, ToolKind, as_output
from hotpool_speculation.patterns import Patterns
from hotpool_speculation.speculator import KEEP_ALIVE, ToolFailed

log = logging.getLogger(__name__)

Function = TypeVar("Function", bound=Callable[..., Any])

_BY_NAME = (inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY)


@dataclass(frozen=True)
class _Tool:
    function: Callable[..., Any]
    arguments: type[pydantic.BaseModel]
    description: str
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

        `speculate=True` says that it changes nothing, is cheap, and may run at any time, beside others.
        `pure=True` says that it changes nothing, but is not worth guessing. Any other tool counts as a write.
        """

        def register(function: Function) -> Function:
            own_name = name or getattr(function, "__name__", "")
            if not re.fullmatch(r"[\w-]{1,64}", own_name, re.ASCII) or own_name in self._tools:
                raise HotpoolError(f"`{own_name}` is taken, or cannot name a tool. Give another, as `name=`.")
            kind = ToolKind.READ if speculate else ToolKind.PURE if pure else ToolKind.WRITE
            self._tools[own_name] = _Tool(
                function, _arguments_of(function, own_name), inspect.getdoc(function) or "", kind, timeout
            )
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
                    "description": tool.description,
                    "parameters": tool.arguments.model_json_schema(schema_generator=_Untitled),
                },
            }
            for name, tool in self._tools.items()
        ]

    async def learn(self, messages: Sequence[Message], *, start: int = 0) -> None:
        """From the model's turns in a conversation, at `start` and after."""
        kinds = self.kinds
        lesson = partial(self.patterns.learn, messages, lambda name: kinds.get(name, ToolKind.WRITE), start=start)
        try:
            await asyncio.get_running_loop().run_in_executor(self.thread, lesson)
        except Exception as error:  # which must not cost a finished run
            log.warning("nothing was learned from a conversation: %s", type(error).__name__)

    async def run(self, call: ToolCall) -> str:
        if not (tool := self._tools.get(call.name)):
            raise ToolFailed(f"there is no tool `{call.name}`. There are: {', '.join(self._tools)}.")
        try:
            checked = tool.arguments.model_validate(copy.deepcopy(call.arguments))
        except pydantic.ValidationError as invalid:
            problems = (f"`{'.'.join(map(str, error['loc']))}`: {error['msg']}" for error in invalid.errors())
            raise ToolFailed(f"wrong arguments. {'; '.join(problems)}.") from None
        arguments = {str(field.alias): getattr(checked, key) for key, field in tool.arguments.model_fields.items()}
        try:
            async with asyncio.timeout(tool.timeout) as limit:
                call_it = partial(tool.function, **arguments)
                result = call_it() if inspect.iscoroutinefunction(tool.function) else await in_own_thread(call_it)
                result = await result if inspect.isawaitable(result) else result
            return as_output(to_jsonable_python(result, fallback=str))
        except Exception as error:  # the model is told, and may try something else
            raise ToolFailed(
                f"the tool gave no answer in {tool.timeout:g} s."
                if limit.expired()
                else f"{type(error).__name__}: {error}"
            ) from error


class _Untitled(GenerateJsonSchema):
    """Titles only repeat the names, at the cost of tokens."""

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def generate(self, schema: Any, mode: Any = "validation") -> dict[str, Any]:
        return {key: value for key, value in super().generate(schema, mode).items() if key != "title"}


def _arguments_of(function: Callable[..., Any], name: str) -> type[pydantic.BaseModel]:
    fields: dict[str, Any] = {}
    for number, parameter in enumerate(inspect.signature(function, eval_str=True).parameters.values()):
        if parameter.kind not in _BY_NAME:
            raise HotpoolError(f"A model passes arguments by name, so `{name}` cannot take `{parameter}`.")
        kind = Any if parameter.annotation is parameter.empty else parameter.annotation
        default = ... if parameter.default is parameter.empty else parameter.default
        # By alias, because a model's field cannot have every name that a parameter can.
        fields[f"p{number}"] = Annotated[kind, pydantic.Field(alias=parameter.name)], default
    return pydantic.create_model(name, __config__=pydantic.ConfigDict(extra="forbid"), **fields)
