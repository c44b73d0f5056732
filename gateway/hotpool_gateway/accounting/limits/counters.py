"""Counters that gateway processes share: the seam, and its form for a single process."""

import time
from collections.abc import Callable, Sequence
from typing import Protocol

from msgspec import Struct

LEASE = 10  # seconds after which a silent process's share lapses


class CountersUnavailable(Exception):
    pass


class Fill(Struct, gc=False):
    """Adds to a level that drains at a steady rate, and is never below `floor`."""

    key: str
    amount: float
    drain: float = 0  # a second
    floor: float = 0
    keep: int = 300  # seconds, after the last change


class Share(Struct, gc=False):
    """Sets this process's part of a total. It is a lease: it must be set again within `LEASE` seconds."""

    key: str
    amount: float


class Counters(Protocol):
    async def exchange(self, process: str, changes: Sequence[Fill | Share]) -> list[float]:
        """Make the changes, and return each one's total over all processes. Raises `CountersUnavailable`."""


class MemoryCounters:
    def __init__(self, clock: Callable[[], float] = time.monotonic, lease: int = LEASE) -> None:
        self._lease = lease
        self._clock = clock
        self._levels: dict[str, tuple[float, float, float]] = {}  # level, when it was measured, expiry
        self._shares: dict[str, dict[str, tuple[float, float]]] = {}  # by process: amount, expiry
        self._sweep_at = 0.0

    async def exchange(self, process: str, changes: Sequence[Fill | Share]) -> list[float]:
        now = self._clock()
        if now > self._sweep_at:
            self._sweep_at = now + 60
            self._levels = {key: level for key, level in self._levels.items() if level[2] > now}
            self._shares = {key: held for key, held in self._shares.items() if any(s[1] > now for s in held.values())}
        return [self._fill(c, now) if isinstance(c, Fill) else self._share(process, c, now) for c in changes]

    def _fill(self, change: Fill, now: float) -> float:
        level, measured_at, _ = self._levels.get(change.key, (0, now, now))
        level = max(change.floor, max(0, level - change.drain * (now - measured_at)) + change.amount)
        self._levels[change.key] = level, now, now + change.keep
        return level

    def _share(self, process: str, change: Share, now: float) -> float:
        shares = self._shares.setdefault(change.key, {})
        shares[process] = change.amount, now + self._lease
        return sum(amount for amount, expiry in shares.values() if expiry > now)
