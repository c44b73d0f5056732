"""Stands before one tool of somebody else's agent. A call that no guess answers runs just where it would have."""

import asyncio
import copy
import functools
import inspect
from collections.abc import Awaitable, Callable, Mapping
from concurrent.futures import Future
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

import msgspec
import pydantic

from hotpool.agent.signature import Signature
from hotpool_speculation.calls import ToolKind
from hotpool_speculation.speculator import ToolResult

Arguments = dict[str, Any] | None  # as JSON, if they can be
Contexts = Mapping[str, Any]  # by kind

# A tool that another one calls is no call of the model's.
INSIDE_A_TOOL: ContextVar[bool] = ContextVar("hotpool_inside_a_tool", default=False)

_OF_ONE_STEP = ("state", "messages", "tool_call_id", "run_step", "usage", "retry", "retries")


class ReadsTheStep(BaseException):
    """It is no `Exception`, lest the tool catch it and answer without what it wanted."""


def _uncancellable() -> "Future[Any]":
    (future := Future[Any]()).set_running_or_notify_cancel()
    return future


@dataclass
class Ticket:
    """Between the caller's thread and the one that guesses."""

    arguments: Arguments
    contexts: Contexts
    loop: asyncio.AbstractEventLoop | None = None  # of an async tool's caller
    verdict: "Future[ToolResult | None]" = field(default_factory=_uncancellable)  # a hit, or None to run the tool
    outcome: "Future[ToolResult]" = field(default_factory=_uncancellable)  # of that run

    def __enter__(self) -> "Ticket":
        self._token = INSIDE_A_TOOL.set(True)
        return self

    def __exit__(self, *_: object) -> None:
        INSIDE_A_TOOL.reset(self._token)
        if not self.outcome.done():
            self.outcome.set_result(ToolResult("", failed=True))

    def ran(self, value: Any) -> Any:
        self.outcome.set_result(as_result(value))
        return value


class Interceptor:
    def __init__(self, name: str, kind: ToolKind, submit: Callable[[str, Ticket], "Future[None]"]) -> None:
        self.name, self.kind = name, kind
        self.declared: set[str] = set()  # arguments. Any other name is a user's text, and must not be learned
        self.guess_sync: Callable[[dict[str, Any], Contexts], Any] | None = None
        self.guess_async: Callable[[dict[str, Any], Contexts], Awaitable[Any]] | None = None
        self._submit = submit

    def call(self, arguments: Arguments, contexts: Contexts, really: Callable[[], Any]) -> Any:
        if INSIDE_A_TOOL.get():
            return really()
        self._submit(self.name, ticket := Ticket(arguments, contexts))
        with ticket:
            result = hit.original if (hit := ticket.verdict.result()) else ticket.ran(really())
        if self.kind is ToolKind.WRITE and inspect.iscoroutine(result):  # it has not written yet
            return self.call_async(None, contexts, lambda: result)
        return result

    async def call_async(self, arguments: Arguments, contexts: Contexts, really: Callable[[], Awaitable[Any]]) -> Any:
        if INSIDE_A_TOOL.get():
            return await really()
        answering = self._submit(self.name, ticket := Ticket(arguments, contexts, asyncio.get_running_loop()))
        with ticket:
            try:
                hit = await asyncio.wrap_future(ticket.verdict)
            except asyncio.CancelledError:
                answering.cancel()  # and with it the guess that it waits for
                raise
            return hit.original if hit else ticket.ran(await really())

    def wrap(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """It keeps the function's name, signature and docstring, and is async if that is."""
        signature = self._signature_of(function)
        self.declared.update(signature.names if signature else ())

        def guess(arguments: dict[str, Any], contexts: Contexts) -> Any:
            assert signature
            given = {name: _for_a_later_step(contexts[kind]) for name, kind in signature.contexts.items()}
            return function(**_typed(signature, arguments), **given)

        @functools.wraps(function)
        def plain(*args: Any, **kwargs: Any) -> Any:
            return self.call(*_as_json(signature, args, kwargs), lambda: function(*args, **kwargs))

        @functools.wraps(function)
        async def awaited(*args: Any, **kwargs: Any) -> Any:
            return await self.call_async(*_as_json(signature, args, kwargs), lambda: function(*args, **kwargs))

        if inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(type(function).__call__):
            self.guess_async = guess
            return awaited
        self.guess_sync = guess
        return plain

    def _signature_of(self, function: Callable[..., Any]) -> Signature | None:
        try:
            return Signature(function, self.name, for_a_schema=False)
        except Exception:
            if self.kind is ToolKind.READ:
                raise
            return None  # of any other tool, it is enough to know when it runs


def as_result(value: Any) -> ToolResult:
    with suppress(Exception):
        return ToolResult(value if isinstance(value, str) else _encoded(value).decode(), original=value)
    return ToolResult("", original=value)


def _as_json(signature: Signature | None, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Arguments, Contexts]:
    """No arguments, unless a guess of that JSON would get just what this call has."""
    with suppress(Exception):
        if signature:
            given, contexts = signature.split(*args, **kwargs)
            plain = (
                given[signature.lone].model_dump(mode="json", by_alias=True, exclude_unset=True)
                if signature.lone
                else given
            )
            arguments: dict[str, Any] = msgspec.json.decode(_encoded(plain))
            return arguments if _typed(signature, arguments) == given else None, contexts
    return None, {}


def _typed(signature: Signature, arguments: dict[str, Any]) -> dict[str, Any]:
    return signature.typed({signature.lone: arguments} if signature.lone else arguments, with_defaults=False)


def _encoded(value: Any) -> bytes:
    """It leaves an iterator unread."""
    return msgspec.json.encode(
        value, enc_hook=lambda each: each.model_dump(mode="json") if isinstance(each, pydantic.BaseModel) else str(each)
    )


def _for_a_later_step(context: Any) -> Any:
    """A guess that reads what changes with each step fails, and the tool is then run as usual."""
    if stale := tuple(name for name in _OF_ONE_STEP if hasattr(context, name)):
        kind: Any = type(context)
        object.__setattr__(context := copy.copy(context), "__class__", _without(kind, stale))
    return context


@functools.lru_cache
def _without(kind: type, fields: tuple[str, ...]) -> type:
    def refuse(_: object) -> None:
        raise ReadsTheStep

    return type(kind.__name__, (kind,), dict.fromkeys(fields, property(refuse)))
