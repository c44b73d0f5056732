"""What asyncio lacks for a long-running server."""

import asyncio
import gc
from collections.abc import AsyncIterator, Awaitable, Coroutine
from contextlib import asynccontextmanager
from typing import Any, TypeVar

Result = TypeVar("Result")


@asynccontextmanager
async def in_background(*work: Coroutine[Any, Any, Result]) -> AsyncIterator[list[asyncio.Task[Result]]]:
    """Run coroutines for the length of a block. By its end each has been cancelled and has finished."""
    tasks = [asyncio.create_task(coroutine) for coroutine in work]
    try:
        yield tasks
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


async def first_of(*work: Coroutine[Any, Any, Result]) -> Result:
    """The result, or the error, of the coroutine that ends first. In a tie, that of the earliest argument."""
    async with in_background(*work) as tasks:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        return next(task for task in tasks if task in done).result()


def collect_garbage_less() -> None:
    """For a server that has started: what it has loaded stays, and most of what it makes has no cycles."""
    gc.freeze()
    gc.set_threshold(20_000, 10, 10)


async def wait_for(work: Awaitable[Result], seconds: float | None) -> Result:
    """Python 3.11's own loses a cancellation that comes just as the work ends, and its task then never stops."""
    async with asyncio.timeout(seconds):
        return await work
