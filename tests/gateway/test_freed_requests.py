"""The servers seldom collect garbage, so a request that has ended must be freed without that."""

import asyncio
import gc
import sys
import weakref
from contextlib import suppress
from types import SimpleNamespace

import pytest

from hotpool_core.exchange import UpstreamBusy
from hotpool_endpoints.node.streams import Slots, Streams
from hotpool_gateway.http.connection import CONNECTION, ClientConnection
from hotpool_gateway.inference.responder import Responder
from hotpool_gateway.links.streams import LinkUpstream
from hotpool_gateway.routing.replica import UpstreamRequest, Urgency
from tests.support.in_memory import SilentEngine, settle


@pytest.fixture(autouse=True)
def no_collector():
    gc.disable()
    yield
    gc.enable()


@pytest.mark.parametrize("free_slots", [0, 1], ids=["refused", "abandoned"])
async def test_neither_end_of_a_link_keeps_a_requests_body(free_slots):
    slots, body = Slots(), bytes(100)
    slots.limit, references = free_slots, sys.getrefcount(body)
    upstream = LinkUpstream(lambda frame: node.handle(frame))
    node = Streams(upstream.handle, {"": SimpleNamespace(client=SilentEngine, slots=slots)})
    with suppress(UpstreamBusy, TimeoutError):
        async with asyncio.timeout(0.01):
            await upstream.send(UpstreamRequest("/v1/completions", {}, body, "someone", Urgency.INTERACTIVE))
    await settle()
    assert sys.getrefcount(body) == references


async def test_keeping_a_stream_alive_keeps_nothing_afterwards():
    beaten, connection = asyncio.Event(), ClientConnection()

    async def send(message):
        beaten.set()

    responder = Responder({"state": {CONNECTION: connection}}, send, "id", asyncio.current_task())
    with responder:
        responder.keep_alive(heartbeat=60, begin_within=0.001)
        await beaten.wait()
    responder = weakref.ref(responder)
    await settle()
    assert responder() is None
