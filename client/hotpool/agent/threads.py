"""Blocking work, awaited."""

import asyncio
import contextvars
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

T = TypeVar("T")


async def in_own_thread(work: Callable[[], T]) -> T:
    """Not a pool's: a wrong guess that hangs must hold up neither other calls nor the program's exit."""
    future: Future[T] = Future()

    def run() -> None:
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(work())
            except StopIteration as error:  # which an asyncio future refuses
                future.set_exception(RuntimeError(repr(error)))
            except BaseException as error:
                future.set_exception(error)

    threading.Thread(target=contextvars.copy_context().run, args=(run,), daemon=True).start()
    return await asyncio.wrap_future(future)
