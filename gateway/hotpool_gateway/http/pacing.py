"""Keeps each round of the event loop short, since every stream waits for it."""

import asyncio
import time
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

_AT_ONCE = 16
_LONGEST_PAUSE = 0.01
_steps: WeakKeyDictionary[asyncio.AbstractEventLoop, asyncio.Lock] = WeakKeyDictionary()


async def give_way() -> None:
    """Await it before each step of long work. Everyone's steps go one at a time, with pauses of half their length."""
    loop = asyncio.get_running_loop()
    step = _steps.get(loop) or _steps.setdefault(loop, asyncio.Lock())
    await step.acquire()
    began = time.monotonic()
    loop.call_soon(lambda: loop.call_later(min((time.monotonic() - began) / 2, _LONGEST_PAUSE), step.release))


class Pacer:
    """Begins a burst of requests a few at a time."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._begun = 0  # in this round of the event loop
        self._waiting: deque[Callable[[], None]] = deque()

    def begin(self, start: Callable[..., None], *arguments: Any) -> None:
        if self._begun >= _AT_ONCE:
            self._waiting.append(partial(start, *arguments))
            return
        if not self._begun:
            self._loop.call_soon(self._next_round)
        self._begun += 1
        start(*arguments)

    def _next_round(self) -> None:
        self._begun = 0
        while self._waiting and self._begun < _AT_ONCE:
            self.begin(self._waiting.popleft())
