"""The runs of the agents that share some wrapped tools. Their guesses are kept by one thread of Hotpool's."""

import asyncio
import contextvars
import inspect
import logging
import os
import secrets
import threading
import time
from collections import Counter
from collections.abc import Callable, Hashable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache, partial
from pathlib import Path
from typing import Any

from hotpool.agent import frameworks
from hotpool.agent.interception import INSIDE_A_TOOL, Interceptor, Ticket, as_result
from hotpool.agent.threads import in_own_thread
from hotpool_speculation.budget import Budget, Counts
from hotpool_speculation.calls import ToolCall, ToolKind
from hotpool_speculation.follower import Follower
from hotpool_speculation.patterns import Patterns
from hotpool_speculation.patterns.study import Study
from hotpool_speculation.speculator import ToolFailed, ToolResult

log = logging.getLogger(__name__)

_MOST_RUNS = 256
_ALWAYS = 5  # failed guesses in a row, after which the program is told
_SEEMS_OVER = 1.5  # turns without a call


@cache
def _loop_of(process: int) -> asyncio.AbstractEventLoop:
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="hotpool-speculate", daemon=True).start()
    return loop


@cache
def _thread_of(process: int) -> ThreadPoolExecutor:
    """For the patterns, whose computing would hold up real calls on the loop."""
    return ThreadPoolExecutor(1, thread_name_prefix="hotpool-patterns")


class _Run:
    """A guess runs as the run's last call did: with its context variables and contexts, and on its event loop."""

    def __init__(self, tools: Mapping[str, Interceptor], follower: Callable[["_Run"], Follower]) -> None:
        self.follower = follower(self)
        self.called_at = 0.0
        self._tools = tools
        self._variables = contextvars.Context()
        self._contexts: dict[str, Any] = {}
        self._loop: asyncio.AbstractEventLoop | None = None

    def note(self, name: str, ticket: Ticket, variables: contextvars.Context) -> None:
        earlier = self._contexts
        others = any(_owner(now) is not _owner(earlier.get(kind, now)) for kind, now in ticket.contexts.items())
        # A plain call may be blocking the very loop on which its async guess would have to finish.
        loop = ticket.loop if self._tools[name].guess_async else ticket.loop or self._loop
        if others or (self._loop and loop is not self._loop):
            self.follower.speculator.discard()
        self._variables, self._contexts = variables, {**earlier, **ticket.contexts}
        self._loop, self.called_at = loop, time.monotonic()

    async def guess(self, call: ToolCall) -> ToolResult:
        tool, arguments, contexts, variables = (
            self._tools[call.name],
            call.arguments or {},
            self._contexts,
            self._variables.copy(),
        )
        variables.run(INSIDE_A_TOOL.set, True)

        async def awaited() -> ToolResult:
            assert tool.guess_async
            return as_result(await tool.guess_async(arguments, contexts))

        def plain() -> ToolResult:
            assert tool.guess_sync
            if inspect.iscoroutine(result := tool.guess_sync(arguments, contexts)):
                result.close()
                raise TypeError("a plain function returned a coroutine")
            return as_result(result)

        if tool.guess_async and self._loop and self._loop.is_running():
            return await asyncio.wrap_future(variables.run(asyncio.run_coroutine_threadsafe, awaited(), self._loop))
        return await in_own_thread(lambda: variables.run(plain))


class Runs:
    def __init__(self, patterns: Patterns, max_launches: float, keep_alive: float) -> None:
        self.counts = Counts()
        self.tools: dict[str, Interceptor] = {}
        self._patterns, self._budget, self._keep_alive = patterns, Budget(max_launches), keep_alive
        self._runs: dict[Hashable, _Run] = {}  # the one that has called last comes last
        self._lock = threading.Lock()
        self._failures = Counter[str]()  # of each tool's guesses, since one succeeded

    def submit(self, name: str, ticket: Ticket) -> "Future[None]":
        """From the caller's thread."""
        found = [run for framework in frameworks.loaded() if (run := framework.current_run(ticket.contexts))]
        key = os.getpid(), tuple(run for run, _ in found) or frameworks.surroundings()
        ticket.contexts = {kind: each for _, contexts in found for kind, each in contexts.items()} | {**ticket.contexts}
        return self._in_own_loop(self._answer(name, ticket, key, contextvars.copy_context()))

    def save(self, path: str | Path) -> None:
        async def save() -> None:
            for run in self._runs.values():
                run.follower.rest()
            await asyncio.wrap_future(_thread_of(os.getpid()).submit(self._patterns.save, path))

        self._in_own_loop(save()).result()

    def _in_own_loop(self, work: Any) -> "Future[None]":
        with self._lock:
            loop = _loop_of(os.getpid())
        return contextvars.Context().run(asyncio.run_coroutine_threadsafe, work, loop)

    async def _answer(self, name: str, ticket: Ticket, key: Hashable, variables: contextvars.Context) -> None:
        async def really(call: ToolCall) -> ToolResult:
            writes = self.tools[name].kind is ToolKind.WRITE
            self._discard_all(writes)
            ticket.verdict.set_result(None)
            try:
                return await asyncio.wrap_future(ticket.outcome)
            finally:
                self._discard_all(writes)

        hit = None
        try:
            (run := self._run_of(key)).note(name, ticket, variables)
            unlike_any = ToolCall(secrets.token_hex(), name, {})
            call = unlike_any if ticket.arguments is None else ToolCall.of(name, ticket.arguments)
            hit = await run.follower.answer(call, really)
        finally:
            if not ticket.verdict.done():
                ticket.verdict.set_result(hit)

    def _discard_all(self, writes: bool) -> None:
        """Of every run, since two of them may be one conversation."""
        for run in self._runs.values() if writes else ():
            run.follower.speculator.discard()

    def _run_of(self, key: Hashable) -> _Run:
        if not (run := self._runs.pop(key, None)):
            self._tidy()
            run = _Run(self.tools, self._follower_of)
        self._runs[key] = run
        return run

    def _tidy(self) -> None:
        """No framework says when a run is over."""
        for key, run in list(self._runs.items()):
            idle = 0 if run.follower.running else time.monotonic() - run.called_at
            if idle > self._keep_alive or (idle and len(self._runs) >= _MOST_RUNS):
                self._runs.pop(key).follower.close()
            elif idle > _SEEMS_OVER * (self._budget.timings.turn or 0):
                run.follower.rest()

    def _follower_of(self, run: _Run) -> Follower:
        kinds = {name: tool.kind for name, tool in self.tools.items()}
        study = Study(
            self._patterns,
            lambda name: kinds.get(name, ToolKind.WRITE),
            lambda call: self.tools[call.name].declared.issuperset(call.arguments or ()),
        )
        guess, thread = partial(self._guess, run), _thread_of(os.getpid())
        return Follower(
            guess, kinds, study, thread, budget=self._budget, keep_alive=self._keep_alive, counts=self.counts
        )

    async def _guess(self, run: _Run, call: ToolCall) -> ToolResult:
        try:
            result = await run.guess(call)
        except BaseException as error:  # whatever the tool raises, even `SystemExit`, it will raise again when called
            if (task := asyncio.current_task()) and task.cancelling():
                raise
            self._failures[call.name] += 1
            if self._failures[call.name] == _ALWAYS:
                log.warning(
                    "Guesses of `%s` keep failing, the last with %s. If it cannot run in another thread, or reads the "
                    "state of the present step, make it `pure`.",
                    call.name,
                    type(error).__name__,
                )
            raise ToolFailed from None
        del self._failures[call.name]
        return result


def _owner(context: Any) -> Any:
    """What the program gave its framework for this run, such as the user."""
    return getattr(context, "deps", getattr(context, "context", None))
