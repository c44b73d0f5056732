"""The gateway's and the node's halves of the link, joined in memory so that frames can be watched."""

import asyncio
from types import SimpleNamespace

import pytest

from hotpool_core.exchange import UpstreamBusy, UpstreamFailed
from hotpool_core.link import frames
from hotpool_endpoints.node.streams import Slots, Streams
from hotpool_gateway.links.streams import LinkUpstream
from hotpool_gateway.routing.replica import UpstreamRequest, Urgency
from tests.support.in_memory import SilentEngine, settle


def request(body):
    return UpstreamRequest("/v1/completions", {}, body, "someone", Urgency.INTERACTIVE)


async def test_a_30_mb_request_puts_at_most_one_window_ahead_of_the_next_request():
    wire = []
    upstream = LinkUpstream(wire.append)
    sends = [asyncio.create_task(upstream.send(request(b"x" * (30 << 20))))]
    await settle()
    sends.append(asyncio.create_task(upstream.send(request(b"small"))))
    await settle()
    assert wire[-1].body == b"small"
    assert sum(len(frame.body) for frame in wire[:-1]) == frames.WINDOW
    upstream.fail_all()
    for send in sends:
        with pytest.raises(UpstreamFailed):
            await send


async def test_a_full_node_says_busy_and_a_cancel_frees_its_slot_at_once():
    slots = Slots()
    slots.limit = 1
    upstream = LinkUpstream(lambda frame: node.handle(frame))
    node = Streams(upstream.handle, {"": SimpleNamespace(client=SilentEngine, slots=slots)})
    first = asyncio.create_task(upstream.send(request(b"1")))
    await settle()
    with pytest.raises(UpstreamBusy):
        await upstream.send(request(b"2"))
    first.cancel()
    await settle()
    assert slots.taken == 0
