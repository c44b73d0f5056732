"""Keeps a response's replica told of its guessed calls, for the vLLM plugin."""

import asyncio
import secrets
from collections.abc import Awaitable, Callable, Iterator
from contextlib import closing, contextmanager, suppress
from typing import Any

import msgspec

from hotpool_core.exchange import UpstreamBusy, UpstreamFailed
from hotpool_core.tasks import spawn
from hotpool_endpoints.vllm_plugin import GUESSES, MOST_GUESSES, TAG_HEADER
from hotpool_gateway.agents.turns import Turns
from hotpool_gateway.inference.call import Call
from hotpool_gateway.routing.replica import Replica, UpstreamRequest

_PATIENCE = 2

# Each has a `name` and `arguments`. The likeliest come first.
GuessedCalls = Callable[[], Awaitable[list[Any]]]


class Couriers:
    def __init__(self) -> None:
        self._couriers: set[asyncio.Task[None]] = set()

    @contextmanager
    def sent_with(self, call: Call, turns: Turns, guessed: GuessedCalls, news: asyncio.Event) -> Iterator[None]:
        """`guessed` is asked again whenever `news` is set."""
        call.headers[TAG_HEADER] = secrets.token_hex(16)
        over = asyncio.Event()
        # It outlives the response by its last message, for which the client need not wait.
        self._couriers.add(courier := spawn(_carry(call, turns, guessed, news, over)))
        courier.add_done_callback(self._couriers.discard)
        turns.on_placed = news.set
        try:
            yield
        finally:
            over.set()
            news.set()


async def _carry(call: Call, turns: Turns, guessed: GuessedCalls, news: asyncio.Event, over: asyncio.Event) -> None:
    told: dict[Replica, list[Any]] = {}
    while await news.wait() and not over.is_set():
        news.clear()
        if (replica := turns.replica) and None in replica.status.abilities.values():
            calls = (await guessed())[:MOST_GUESSES]
            if calls != told.get(replica, []) and not over.is_set():
                told[replica] = calls
                await _tell(replica, call, calls)
    for replica in told:
        await _tell(replica, call, None)  # which frees its parked sequence


async def _tell(replica: Replica, call: Call, calls: list[Any] | None) -> None:
    body = msgspec.json.encode({"tag": call.headers[TAG_HEADER], "calls": calls})
    request = UpstreamRequest(GUESSES, {}, body, call.caller.person, call.urgency)
    with suppress(UpstreamFailed, UpstreamBusy, TimeoutError):
        async with asyncio.timeout(_PATIENCE):
            with closing(await replica.upstream.send(request)) as exchange:
                await exchange.read_all()
