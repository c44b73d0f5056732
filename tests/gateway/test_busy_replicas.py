"""A replica whose slots another gateway holds. The node's own half of the link refuses, in this event loop."""

import asyncio
import json
import time
from types import SimpleNamespace

import pytest

from hotpool_core.link.frames import Request, Status
from hotpool_core.replicas import State
from hotpool_core.settings import parse
from hotpool_endpoints.engine_client import EngineClient
from hotpool_endpoints.node.streams import Slots, Streams
from hotpool_gateway.accounting.feature import AccountingFeature
from hotpool_gateway.accounting.limits.counters import MemoryCounters
from hotpool_gateway.batches.context import Allowance
from hotpool_gateway.batches.feeder import Feeder
from hotpool_gateway.batches.lines import Line
from hotpool_gateway.identity.caller import Caller
from hotpool_gateway.inference.admit import Inference
from hotpool_gateway.inference.call import Call, Listener
from hotpool_gateway.inference.formats.body import Body
from hotpool_gateway.inference.formats.dialects import DIALECTS
from hotpool_gateway.inference.meter import Meter
from hotpool_gateway.inference.owned_fields import OwnedFields
from hotpool_gateway.links.streams import LinkUpstream
from hotpool_gateway.routing.catalog import Catalog
from hotpool_gateway.routing.replica import Replica
from hotpool_gateway.routing.replica_set import ReplicaSet
from tests.support.lab import QUESTION

CHAT, CALLER = DIALECTS["/v1/chat/completions"], Caller(person="someone", name="someone", groups=frozenset())
BODY = json.dumps({"model": "m", "messages": QUESTION}).encode()


class FullReplica:
    def __init__(self, folder, engine):
        self.settings = parse("models: {m: {}}", folder=folder)
        self.slots, self.replica_set, self.asked = Slots(), ReplicaSet("m", max_waiting=1000), 0
        self.slots.limit = 1
        self.slots.take("the other gateway")
        upstream = LinkUpstream(self._carry)
        self._node = Streams(upstream.handle, {"": SimpleNamespace(client=lambda: engine, slots=self.slots)})
        self.replica_set.add(Replica("r", "c", upstream, status=Status(State.READY, concurrency=1)))
        self.catalog = Catalog(self.settings, {"m": self.replica_set})
        self.agent_loop = lambda call, listener: None
        accounting = AccountingFeature(self.settings, None, MemoryCounters(), "process")
        meter = Meter(self.catalog, accounting.limiter, accounting.recorder, accounting.metrics)
        self.charged = accounting.metrics.interactive
        self.inference = Inference(self.catalog, None, accounting.limiter, meter, OwnedFields(b"key"), [])

    def _carry(self, frame):
        self.asked += isinstance(frame, Request)
        asyncio.get_running_loop().call_soon(self._node.handle, frame)

    async def until(self, condition):
        async with asyncio.timeout(60):
            while not condition():
                await asyncio.sleep(0)


@pytest.fixture(scope="module")
def engine(module_lab):
    return module_lab.engine()


@pytest.fixture
async def full(engine, tmp_path):
    client = EngineClient(engine.url.removesuffix("/v1"))
    yield FullReplica(tmp_path, client)
    await client.aclose()


@pytest.mark.parametrize("moment", ["in the queue", "while the node is asked again"])
async def test_a_client_that_leaves_is_not_charged(full, moment):
    now = time.monotonic()
    call = Call(id="1", caller=CALLER, dialect=CHAT, body=Body(BODY), started=now, deadline=now + 60)
    task = asyncio.create_task(full.inference.run(call, Listener()))
    await full.until(lambda: full.asked == 2 and (full.replica_set.waiting or moment != "in the queue"))
    task.cancel()
    await asyncio.wait([task])
    assert task.cancelled()
    assert [(each.status, each.input_tokens, each.cluster) for each in full.charged] == [(499, 0, "")]


async def test_a_stream_that_a_bug_ends_is_charged_for_what_the_engine_made(full):
    class Faulty(Listener):
        async def send(self, events):
            raise KeyError

    full.slots.give_back()
    body, now = Body(json.dumps({"model": "m", "messages": QUESTION, "stream": True}).encode()), time.monotonic()
    with pytest.raises(KeyError):
        await full.inference.run(
            Call(id="1", caller=CALLER, dialect=CHAT, body=body, started=now, deadline=now), Faulty()
        )
    [record] = full.charged
    assert (record.status, record.cluster, record.output_tokens > 0) == (500, "c", True)


async def test_a_batch_spends_no_attempt_and_keeps_only_a_few_lines_in_the_queue(full, monkeypatch):
    monkeypatch.setattr("hotpool_gateway.batches.feeder._PATIENCE", 0.01)
    monkeypatch.setattr("hotpool_gateway.batches.feeder._FIRST_PAUSE", 0.001)
    results, taken = [], []
    journal = SimpleNamespace(has_room=asyncio.Event(), add=results.append)
    journal.has_room.set()

    async def lines():
        for number in range(40):
            taken.append(number)
            yield Line(number, b"m", b'"id"', BODY)

    async def owner():
        return CALLER

    feeding = asyncio.create_task(Feeder("batch_1", CHAT, full, owner, journal, Allowance()).run(lines()))
    await full.until(lambda: full.asked > 20 or results)
    assert len(taken) < 12
    full.slots.give_back()
    await feeding
    assert [result.ok for result in results] == [True] * 40
