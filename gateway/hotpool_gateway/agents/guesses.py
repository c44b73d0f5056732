"""The calls that the tool cache has outputs for, kept apart from those, for replicas with the vLLM plugin."""

import asyncio
import time
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

import msgspec

from hotpool_core.secrets import digest
from hotpool_gateway.agents.couriers import Couriers
from hotpool_gateway.agents.turns import Turns
from hotpool_gateway.inference.call import Call
from hotpool_gateway.storage.expiring.notifications import Notifications
from hotpool_gateway.storage.expiring.store import Caps, ExpiringStore, Item, StoreUnavailable
from hotpool_speculation.calls import ToolCall

_CAPS = Caps(items=4096, size=4 << 20, evicts=True)
_LONGEST = 4096


class Guesses:
    """When its store is down it holds nothing, which costs only time."""

    def __init__(self, store: ExpiringStore, notifications: Notifications, couriers: Couriers) -> None:
        self._store = store
        self._notifications = notifications
        self._couriers = couriers

    async def add(self, person: str, response_id: str, calls: Mapping[ToolCall, float]) -> None:
        """Each with the seconds for which it is kept. The last is the newest."""
        items = {}
        for index, (call, seconds) in enumerate(calls.items()):
            text = msgspec.json.encode([time.time(), index, {"name": call.name, "arguments": call.arguments}])
            if len(text) <= _LONGEST:
                items[digest(call.key)] = Item(text, seconds)
        with suppress(StoreUnavailable):
            await self._store.put(person, response_id, items, _CAPS)
        await self._notifications.publish(digest(person))

    async def forget(self, person: str, response_id: str, keys: Collection[str]) -> None:
        await self._store.delete(person, response_id, keys)

    @contextmanager
    def passed_on(self, call: Call, turns: Turns, ids: Callable[[], Collection[str]]) -> Iterator[None]:
        """Keeps the response's replica told of its guesses."""
        person, news = call.caller.person, asyncio.Event()
        with (
            self._couriers.sent_with(call, turns, lambda: self._newest(person, ids()), news),
            self._notifications.watch(digest(person), news),
        ):
            yield

    async def _newest(self, person: str, response_ids: Collection[str]) -> list[Any]:
        found: list[Any] = []
        with suppress(StoreUnavailable):
            for response_id in response_ids:
                found += map(msgspec.json.decode, (await self._store.get(person, response_id)).values())
        return [call for *_, call in sorted(found, key=lambda each: each[:2], reverse=True)]
