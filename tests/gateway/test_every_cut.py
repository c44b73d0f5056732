"""Streams cut at every byte, once and twice. The attempt loop and the engines' journals are real, and in one loop."""

import asyncio
import json
import random
import re
import time
from functools import lru_cache
from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from hotpool_core.exchange import Exchange, UpstreamBusy, UpstreamFailed
from hotpool_core.link.frames import Status
from hotpool_core.replicas import State
from hotpool_endpoints.vllm_hooks import JOURNAL_HEADER, answer
from hotpool_gateway.inference import progress
from hotpool_gateway.inference.attempts import Attempts
from hotpool_gateway.inference.call import Call, Listener
from hotpool_gateway.inference.formats.body import Body
from hotpool_gateway.inference.formats.dialects import DIALECTS, Usage
from hotpool_gateway.routing.replica import Claim, Replica
from hotpool_gateway.routing.replica_set import ReplicaSet
from tests.support import recordings, tool_calls
from tests.support.journalled import answer_with_journal

CHAT, COMPLETIONS, RESPONSES, MESSAGES = "/v1/chat/completions", "/v1/completions", "/v1/responses", "/v1/messages"
TOKENS = ["東", ' "id":', "\n\n"]
CALLS = [("get_weather", {"city": "Paris"}), ("get_time", {"id": "1"})]
SHAPES = [(path, False) for path in (CHAT, COMPLETIONS, RESPONSES, MESSAGES)]
SHAPES += [(path, True) for path in (CHAT, RESPONSES, MESSAGES)]


class Scripted:
    """An answer, made once since it is given thousands of times."""

    def __init__(self, path, calls=False, tokens=TOKENS, stream=True):
        self.path, self.streams = path, stream
        self.request = {"model": "m", "stream": stream, "stream_options": {"include_usage": True}}
        made = (
            tool_calls.Calling(path, self.request, CALLS, 37)
            if calls
            else recordings.Answer(path, self.request, tokens, 37)
        )
        self.plain, parts = made.plain, list(map(list, made.stream()))
        self.stream = lambda: parts
        self.runs = {}

    async def run(self, attempt, earlier):
        """Its ASGI messages, and the tokens that it generated. Many cuts leave the same journal."""
        if (attempt, earlier) not in self.runs:
            messages, generated = self.runs[attempt, earlier] = [], []

            async def collect(message):
                messages.append(message)

            async def generate(number):
                generated.append(number)

            await answer_with_journal(self, earlier, collect, generate, streams=self.streams)
        return self.runs[attempt, earlier]


class Arrived(Exchange):
    def close(self):
        pass


class Engine:
    """Its answer breaks off after the next of `cuts` bytes."""

    def __init__(self, scripted, cuts):
        self.scripted, self.cuts, self.sizes, self.generated = scripted, list(cuts), [], []

    async def send(self, request):
        earlier, exchange = request.body[: int(request.headers[JOURNAL_HEADER])], Arrived(asyncio.get_running_loop())
        messages, generated = await self.scripted.run(len(self.generated), earlier)
        self.generated.append(generated)
        exchange.status = messages[0]["status"]
        exchange.headers["content-type"] = dict(messages[0]["headers"])[b"content-type"].decode()
        body = b"".join(message["body"] for message in messages[1:])
        self.sizes.append(len(body))
        cut = self.cuts.pop(0) % len(body) if self.cuts else None
        exchange.feed(body[:cut], last=cut is None)
        self.ends_with(exchange)
        return exchange

    def ends_with(self, exchange):
        exchange.fail(UpstreamFailed, "cut")


class Client(Listener):
    def __init__(self):
        self.received = b""

    async def send(self, events):
        self.received += b"".join(event.encode() for event in events)


def fleet(*engines):
    replica_set = ReplicaSet("m", max_waiting=1)
    for number, engine in enumerate(engines):
        replica_set.add(Replica(f"r{number}", "c", engine, status=Status(State.READY, concurrency=1, weights="same")))
    return replica_set


async def ask_of(replica_set, scripted, client=None, age=0):
    """Returns the outcome, and all that the client got."""
    body, client, began = Body(json.dumps(scripted.request).encode()), client or Client(), time.monotonic() - age
    caller, dialect = SimpleNamespace(person="p"), DIALECTS[scripted.path]
    call = Call(id="req", caller=caller, dialect=dialect, body=body, started=began, deadline=began + 60)
    outcome = await Attempts(
        call, SimpleNamespace(name="m", adapter=None, replica_set=replica_set), Claim("p"), {}, None, client
    ).run()
    assert replica_set.running == 0
    return outcome, client.received + (outcome.reply.body if outcome.reply else b"")


async def ask(scripted, *cuts):
    engine = Engine(scripted, cuts)
    return *await ask_of(fleet(*[engine] * 4), scripted), engine


@lru_cache(maxsize=1000)
def numbered(text):
    """With each id and time as its place among them, so that one which changes midway shows."""
    seen = {}
    made_up = rb'(?<=[-_])[0-9a-f]{16}(?=")|(?<="created":)\d+|(?<="created_at":)\d+'
    return re.sub(made_up, lambda found: b"%d" % seen.setdefault(found[0], len(seen)), text)


@pytest.mark.parametrize(("path", "calls"), SHAPES)
@pytest.mark.parametrize("step", [pytest.param(1, marks=pytest.mark.slow), 53])
async def test_a_stream_that_is_cut_anywhere_once_or_twice_is_whole_and_the_same(path, calls, step, caplog):
    caplog.set_level("ERROR")
    scripted, chance = Scripted(path, calls), random.Random(1)
    unbroken, expected, engine = await ask(scripted)
    assert (unbroken.status, unbroken.moves, b"id: " in expected) == (200, 0, False)
    for cut in range(0, engine.sizes[0], step):
        for cuts in ([cut], [cut, chance.randrange(1 << 20)]):
            outcome, received, _ = await ask(scripted, *cuts)
            assert (numbered(received), outcome.usage) == (numbered(expected), unbroken.usage), cuts


async def test_a_token_that_the_client_has_is_not_generated_again():
    scripted = Scripted(CHAT, tokens=["word"] * 100)
    outcome, _, engine = await ask(scripted, 10_000)
    first, second = engine.generated
    assert 30 < second[0] < 50
    assert (second, outcome.moves, outcome.usage) == (first[second[0] :], 1, Usage(37, 100))


async def test_an_answer_that_is_cut_a_third_time_tries_no_fourth_replica():
    outcome, received, engine = await ask(Scripted(CHAT, tokens=["word"] * 100), 1000, 1000, 1000)
    assert (outcome.error.code, len(engine.sizes), b"[DONE]" in received) == ("upstream_error", 3, False)


async def test_an_engine_that_would_have_worded_it_differently_adds_nothing():
    first, other = Scripted(CHAT, tokens=["one"] * 9), Scripted(CHAT, tokens=["other"] * 9)
    outcome, received = await ask_of(fleet(Engine(first, [1500]), Engine(other, [])), first)
    assert (b"one" in received, b"other" in received, outcome.status) == (True, False, 502)
    assert "cannot continue" in outcome.error.message
    outcome, received = await ask_of(fleet(Engine(first, [1500]), Engine(other, []), Engine(first, [])), first)
    assert (received.count(b'"one"'), b"other" in received, outcome.status) == (9, False, 200)


class Stalling(Engine):
    """Its answer stops, and is not broken off."""

    def ends_with(self, exchange):
        pass


class BusyAtFirst(Engine):
    async def send(self, request):
        self.send = super().send
        raise UpstreamBusy


@pytest.mark.parametrize("target", ["takes it", "is busy at first", "goes"])
async def test_an_old_stream_moves_off_a_replica_that_ends_soon(target):
    scripted = Scripted(CHAT, tokens=["word"] * 20)
    others = [BusyAtFirst(scripted, [])] if target == "is busy at first" else [Engine(scripted, []) for _ in range(2)]
    replica_set = fleet(Stalling(scripted, [2000]), *others)
    leaving, chosen = replica_set.replicas[:2]

    class Witness(Client):
        async def send(self, events):
            await super().send(events)
            if leaving.ready:
                replica_set.update(leaving, replace(leaving.status, state=State.DRAINING, ends_soon=True))
                assert chosen.running == 1
                if target == "goes":
                    replica_set.remove(chosen)

    outcome, received = await ask_of(replica_set, scripted, Witness(), age=600)
    assert (outcome.status, outcome.moves, received.count(b'"word"')) == (200, 1, 20)


async def test_an_answer_past_the_limit_on_held_tokens_is_not_continued(monkeypatch):
    monkeypatch.setattr(progress, "LONGEST_JOURNAL", 300)
    scripted = Scripted(CHAT, tokens=["word"] * 100)
    assert [(await ask(scripted, cut))[0].status for cut in (3000, 20_000)] == [200, 502]


@pytest.mark.parametrize("path", [CHAT, COMPLETIONS, RESPONSES, MESSAGES])
async def test_a_long_plain_request_keeps_its_progress(path, monkeypatch):
    monkeypatch.setattr(answer, "_FIRST_REPORT", 0)
    monkeypatch.setattr(answer, "_REPORT_EVERY", 0)
    scripted = Scripted(path, tokens=["word"] * 20, stream=False)
    _, expected, engine = await ask(scripted)
    assert json.loads(expected)["usage"]
    for cut in range(0, engine.sizes[0], 7):
        outcome, received, engine = await ask(scripted, cut)
        assert (numbered(received), outcome.usage, outcome.reply.streamed) == (numbered(expected), Usage(37, 20), False)
    assert engine.generated == [list(range(20)), []]
