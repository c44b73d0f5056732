"""What asyncio lacks for a long-running server."""

import asyncio
import gc
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Coroutine
from contextlib import asynccontextmanager
from typing import Any, TypeVar

from hotpool_core.errors import Outage

log = logging.getLogger(__name__)

Result = TypeVar("Result")
Chore = Callable[[], Awaitable[None]]
Chores = list[tuple[float, Chore]]  # each with the seconds between its runs


def spawn(work: Coroutine[Any, Any, Result]) -> asyncio.Task[Result]:
    """A task that nobody need await: its failure is logged as it happens. The caller must keep a reference to it."""
    task = asyncio.create_task(work)
    task.add_done_callback(_log_failure)
    return task


@asynccontextmanager
async def in_background(*work: Coroutine[Any, Any, Result]) -> AsyncIterator[list[asyncio.Task[Result]]]:
    """Run coroutines that a block cannot do without. The first to fail interrupts the block, which raises its error.

    By the block's end each has been cancelled and has finished, and every failure has been logged.
    """
    block, failure = asyncio.current_task(), None

    def interrupt(task: asyncio.Task[Result]) -> None:
        nonlocal failure
        if block and failure is None and (failure := _failure_of(task)):
            block.cancel()

    tasks = [spawn(coroutine) for coroutine in work]
    for task in tasks:
        task.add_done_callback(interrupt)
    try:
        yield tasks
    finally:
        cancelled_only_by_us = block and failure and not block.uncancel()
        block = None
        await _end(tasks)
        if failure and cancelled_only_by_us:
            raise failure


async def first_of(*work: Coroutine[Any, Any, Result], expected: type[BaseException] | None = None) -> Result:
    """The result, or the error, of the coroutine that ends first. In a tie, that of the earliest argument.

    An error that nobody gets is logged, unless it is `expected`.
    """
    tasks, told = [asyncio.create_task(coroutine) for coroutine in work], expected

    def log_unless_told(task: asyncio.Task[Result]) -> None:
        if type(_failure_of(task)) not in (told, expected):  # one cause often ends several alike
            _log_failure(task)

    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        first = next(task for task in tasks if task in done)
        if error := _failure_of(first):
            told = type(error)
            raise error
        return first.result()
    finally:
        for task in tasks:
            task.add_done_callback(log_unless_told)
        await _end(tasks)


async def every(seconds: float, chore: Chore) -> None:
    """Also for a loop that should never end: it is begun again, `seconds` after it fails."""
    task = asyncio.current_task()
    while task and not task.cancelling():  # a driver may have swallowed the cancellation
        try:
            await chore()
        except Outage:
            pass  # the scheduler logs the outage, and each chore catches up after it
        except (Exception, asyncio.CancelledError) as error:
            if isinstance(error, asyncio.CancelledError) and task.cancelling():
                raise  # otherwise it is only something that the chore awaited
            log.exception("a background task failed, and will be tried again")
        await asyncio.sleep(0 if task.cancelling() else seconds)


async def _end(tasks: Collection[asyncio.Task[Any]]) -> None:
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)


def _failure_of(task: asyncio.Task[Any]) -> BaseException | None:
    if not task.cancelled():
        return task.exception()
    return None if task.cancelling() else RuntimeError("It awaited something that was cancelled.")


def _log_failure(task: asyncio.Task[Any]) -> None:
    if error := _failure_of(task):
        log.error("the background task %s failed", getattr(task.get_coro(), "__qualname__", "?"), exc_info=error)


def collect_garbage_less() -> None:
    """For a program that has started: what it has loaded stays, and most of what it makes has no cycles."""
    gc.freeze()
    gc.set_threshold(5000, 4, 100)  # small rounds, since each holds the event loop


async def wait_for(work: Awaitable[Result], seconds: float | None) -> Result:
    """Python 3.11's own loses a cancellation that comes just as the work ends, and its task then never stops."""
    async with asyncio.timeout(seconds):
        return await work
