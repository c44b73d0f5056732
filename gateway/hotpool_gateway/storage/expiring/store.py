"""The seam, and the store of a single process."""

import math
import time
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol


class StoreUnavailable(Exception):
    pass


class Item(NamedTuple):
    value: bytes
    seconds: float


class Caps(NamedTuple):
    """For each owner."""

    items: int
    size: int
    evicts: bool  # whether what expires first makes way, or the new is refused


class ExpiringStore(Protocol):
    """An owner has groups, and a group has items by key. Every method may raise `StoreUnavailable`."""

    async def put(self, owner: str, group: str, items: Mapping[str, Item], caps: Caps) -> bool:
        """All of them or, if they do not fit, none."""

    async def get(self, owner: str, group: str) -> dict[str, bytes]: ...

    async def delete(self, owner: str, group: str, keys: Collection[str]) -> None: ...


@dataclass
class _Space:
    groups: dict[str, dict[str, tuple[bytes, float]]] = field(default_factory=dict)  # with when each expires
    items: int = 0
    size: int = 0
    first_expiry: float = math.inf

    def add(self, group: str, key: str, value: bytes, expiry: float) -> None:
        self.remove(group, key)
        self.groups.setdefault(group, {})[key] = value, expiry
        self.items, self.size = self.items + 1, self.size + len(value)
        self.first_expiry = min(self.first_expiry, expiry)

    def remove(self, group: str, key: str) -> None:
        if found := self.groups.get(group, {}).pop(key, None):
            self.items, self.size = self.items - 1, self.size - len(found[0])
            if not self.groups[group]:
                del self.groups[group]

    def remove_oldest(self) -> None:
        group, items = next(iter(self.groups.items()))
        self.remove(group, next(iter(items)))

    def expire(self, now: float) -> None:
        if self.first_expiry <= now:
            everything = [
                (expiry, group, key) for group, items in self.groups.items() for key, (_, expiry) in items.items()
            ]
            for expiry, group, key in everything:
                if expiry <= now:
                    self.remove(group, key)
            self.first_expiry = min((expiry for expiry, _, _ in everything if expiry > now), default=math.inf)


class MemoryStore:
    def __init__(self, most: int) -> None:
        """Past `most` bytes in all, whoever holds most loses their oldest."""
        self._most = most
        self._spaces: dict[str, _Space] = {}
        self._size = 0  # at least the true sum

    async def put(self, owner: str, group: str, items: Mapping[str, Item], caps: Caps) -> bool:
        now, size = time.monotonic(), sum(len(item.value) for item in items.values())
        if len(items) > caps.items or size > caps.size:
            return False
        space = self._spaces.setdefault(owner, _Space())

        def fits() -> bool:
            replaced = [value for key, (value, _) in space.groups.get(group, {}).items() if key in items]
            return (
                space.items + len(items) - len(replaced) <= caps.items
                and space.size + size - sum(map(len, replaced)) <= caps.size
            )

        if not fits():
            space.expire(now)
        while not fits():
            if not caps.evicts:
                return False
            space.remove_oldest()
        for key, item in items.items():
            space.add(group, key, item.value, now + item.seconds)
        self._size += size
        if self._size > self._most:
            await self.prune()
        return True

    async def get(self, owner: str, group: str) -> dict[str, bytes]:
        items = self._spaces[owner].groups.get(group, {}) if owner in self._spaces else {}
        return {key: value for key, (value, expiry) in items.items() if expiry > time.monotonic()}

    async def delete(self, owner: str, group: str, keys: Collection[str]) -> None:
        for key in keys if owner in self._spaces else ():
            self._spaces[owner].remove(group, key)

    async def prune(self) -> None:
        for space in self._spaces.values():
            space.expire(time.monotonic())
        self._size = sum(space.size for space in self._spaces.values())
        while self._size > 0.9 * self._most:
            largest = max(self._spaces.values(), key=lambda space: space.size)
            before = largest.size
            while largest.items and before - largest.size < 0.01 * self._most:
                largest.remove_oldest()
            self._size -= before - largest.size
        self._spaces = {owner: space for owner, space in self._spaces.items() if space.items}
