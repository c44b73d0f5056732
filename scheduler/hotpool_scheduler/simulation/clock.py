"""A clock that jumps from event to event."""

import heapq
import itertools
import math
from collections.abc import Callable


class Clock:
    def __init__(self, now: float) -> None:
        self.now = now
        self._events: list[tuple[float, int, Callable[[], None]]] = [(math.inf, -1, lambda: None)]
        self._numbers = itertools.count()

    def at(self, moment: float, action: Callable[[], None]) -> None:
        heapq.heappush(self._events, (moment, next(self._numbers), action))

    def run_until(self, moment: float) -> None:
        while self._events[0][0] <= moment:
            self.now, _, action = heapq.heappop(self._events)
            action()
        self.now = moment
