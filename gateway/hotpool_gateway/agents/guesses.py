"""The calls that the tool cache has outputs for, kept apart from those, for replicas with the vLLM plugin."""

import asyncio
import secrets
import time
from collections.abc import AsyncIterator, Callable, Collection, Mapping
from contextlib import asynccontextmanager, closing, suppress
from typing import Any

import msgspec

from hotpool_core.exchange import UpstreamBusy, UpstreamFailed
from hotpool_core.secrets import digest
from hotpool_core.tasks import spawn
from hotpool_endpoints.vllm_plugin import GUESSES, MOST_GUESSES, TAG_HEADER
from hotpool_gateway.agents.turns import Turns
from hotpool_gateway.inference.call import Call
from hotpool_gateway.routing.replica import Replica, UpstreamRequest
from hotpool_gateway.storage.expiring.notifications import Notifications
from hotpool_gateway.storage.expiring.store import Caps, ExpiringStore, Item, StoreUnavailable
from hotpool_speculation.calls import ToolCall

_CAPS = Caps(items=4096, size=4 << 20, evicts=True)
_LONGEST = 4096
_PATIENCE = 2


class Guesses:
    """When its store is down it holds nothing, which costs only time."""

    def __init__(self, store: ExpiringStore, notifications: Notifications) -> None:
        self._store = store
        self._notifications = notifications
        self._couriers: set[asyncio.Task[None]] = set()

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

    @asynccontextmanager
    async def passed_on(self, call: Call, turns: Turns, ids: Callable[[], Collection[str]]) -> AsyncIterator[None]:
        """Keeps the response's replica told of its guesses."""
        call.headers[TAG_HEADER] = secrets.token_hex(16)
        news, over = asyncio.Event(), asyncio.Event()
        # It outlives the response by its last message, for which the client need not wait.
        self._couriers.add(courier := spawn(self._carry(call, turns, ids, news, over)))
        courier.add_done_callback(self._couriers.discard)
        try:
            with self._notifications.watch(digest(call.caller.person), news):
                turns.on_placed = news.set
                yield
        finally:
            over.set()
            news.set()

    async def _carry(
        self, call: Call, turns: Turns, ids: Callable[[], Collection[str]], news: asyncio.Event, over: asyncio.Event
    ) -> None:
        told: dict[Replica, list[Any]] = {}
        while await news.wait() and not over.is_set():
            news.clear()
            if (replica := turns.replica) and None in replica.status.abilities.values():
                calls = await self._newest(call.caller.person, ids())
                if calls != told.get(replica, []) and not over.is_set():
                    told[replica] = calls
                    await _tell(replica, call, calls)
        for replica in told:
            await _tell(replica, call, None)  # which frees its parked sequence

    async def _newest(self, person: str, response_ids: Collection[str]) -> list[Any]:
        found: list[Any] = []
        with suppress(StoreUnavailable):
            for response_id in response_ids:
                found += map(msgspec.json.decode, (await self._store.get(person, response_id)).values())
        return [call for *_, call in sorted(found, key=lambda each: each[:2], reverse=True)[:MOST_GUESSES]]


async def _tell(replica: Replica, call: Call, calls: list[Any] | None) -> None:
    body = msgspec.json.encode({"tag": call.headers[TAG_HEADER], "calls": calls})
    request = UpstreamRequest(GUESSES, {}, body, call.caller.person, call.urgency)
    with suppress(UpstreamFailed, UpstreamBusy, TimeoutError):
        async with asyncio.timeout(_PATIENCE):
            with closing(await replica.upstream.send(request)) as exchange:
                await exchange.read_all()
