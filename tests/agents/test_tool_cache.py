import asyncio
import uuid

import openai
import pytest
from redis.asyncio import Redis

from hotpool_gateway.storage.expiring.redis_store import RedisStore
from hotpool_gateway.storage.expiring.store import Caps, Item, MemoryStore
from tests.support import servers
from tests.support.asking import ask, each_way
from tests.support.lab import ANSWER, data_of, text_of

TOOLS = [{"type": "function", "function": {"name": "f"}}]
F1, F2 = ["f", {"n": 1, "of": "x"}], ["f", {"n": 2}]
ENTRIES = [
    {"name": "f", "params": {"of": "x", "n": 1.0}, "output": "one"},
    {"name": "f", "params": {"n": 2}, "output": {"two": 2}},
]


def posted(client, entries=ENTRIES):
    """The header for a request that may use them."""
    name = uuid.uuid4().hex
    assert client.post(f"/cache-tool-output/{name}", body=entries, cast_to=object) == {"cached": len(entries)}
    return {"x-response-id": name}


@each_way
def test_a_response_goes_on_through_its_hits_on_one_replica(gateway, client, way):
    user = uuid.uuid4().hex
    turns = [{"calls": [F1]}, {"calls": [F2]}, {}]
    outcome = ask(
        client, way, "m", turns, ["f"], limit=100, extra_headers=posted(client), user=user, tool_choice="required"
    )
    assert (outcome.text, outcome.calls, outcome.tool_outputs) == (ANSWER, [], ["one", '{"two": 2}'])
    assert outcome.input_tokens == 3 * 37
    seen = [entry for entry in gateway.lab.journal("request") if entry["body"].get("user") == user]
    assert len({entry["engine"] for entry in seen}) == 1
    assert [entry["body"].get("max_tokens") or entry["body"]["max_output_tokens"] for entry in seen] == [100, 98, 96]
    assert [entry["body"]["tool_choice"] for entry in seen] == ["required", "auto", "auto"]
    assert "one" in (seen[1]["body"].get("messages") or seen[1]["body"]["input"])[-1].values()


@each_way
@pytest.mark.parametrize(
    ("turns", "limit", "calls", "outputs"),
    [
        ([{"calls": [F1, ["g", {}]]}], None, ["f", "g"], []),
        ([{"calls": [F1]}, {"calls": [F1]}], None, ["f"], ["one"]),
        ([{"calls": [F1]}, {}], 2, ["f"], []),
        ([{"calls": [F1]}, {"status": 400}], None, ["f"], []),
    ],
    ids=["one of two misses", "asked again", "no tokens left", "the next turn fails"],
)
def test_otherwise_the_client_gets_all_of_a_turns_calls(client, way, turns, limit, calls, outputs):
    outcome = ask(client, way, "m", turns, ["f", "g"], limit, extra_headers=posted(client))
    assert (outcome.calls, outcome.tool_outputs) == (calls, outputs)


def test_entries_may_be_posted_under_a_streams_own_id_while_it_runs(gateway, tmp_path):
    turns = [{"calls": [["f", {}]], "gate": str(tmp_path / "go"), "gate_after": 1}, {}]
    with gateway.stream("m", tools=TOOLS, script={"turns": turns}) as stream:
        pieces = stream.iter_text()
        [first] = data_of(next(pieces))
        assert gateway.http.post(f"/cache-tool-output/{first['id']}", json=[{"name": "f", "output": None}]).json() == {
            "cached": 1
        }
        (tmp_path / "go").touch()
        rest = "".join(pieces)
    assert (text_of(rest), {chunk["id"] for chunk in data_of(rest)[:-1]}) == (ANSWER, {first["id"]})


def test_with_no_entries_calls_are_not_held(gateway):
    with gateway.stream("m", tools=TOOLS, script={"calls": [F1], "gate": "never", "gate_after": 2}) as stream:
        assert any("tool_calls" in line for line in stream.iter_lines())


def test_someone_elses_post_changes_nothing(gateway, client):
    assert ask(client, "chat", "m", [{"calls": [F1]}, {}], ["f"], extra_headers=posted(gateway.openai)).calls == ["f"]


@pytest.mark.parametrize(
    ("body", "status", "problem"),
    [
        ({"name": "f"}, 400, "JSON array"),
        ([ENTRIES[0], {"name": "f"}], 400, "Entry 1 is not valid: Object missing required field `output`"),
        ([{"name": "f", "output": 1, "params": []}], 400, "Entry 0"),
        ([{"name": "f", "output": 1, "keep_alive": -1}], 400, "keep_alive"),
        ([{"name": "f", "output": "x" * (2 << 20)}], 413, "over the limit"),
    ],
    ids=["object", "no output", "params", "keep_alive", "large"],
)
def test_a_bad_post_is_explained(gateway, body, status, problem):
    refused = gateway.http.post("/v1/cache-tool-output/x", json=body)
    assert (refused.status_code, problem in refused.text) == (status, True)


def test_a_stored_response_is_followed_retrieved_and_deleted(gateway, client):
    first = client.responses.create(model="m", input="One", instructions="Not carried over")
    second = list(client.responses.create(model="m", input="Two", previous_response_id=first.id, stream=True))[
        -1
    ].response
    client.responses.delete(first.id)
    third = client.responses.with_raw_response.create(
        model="m", input="Three", previous_response_id=second.id, store=False
    )
    [seen] = gateway.lab.journal("request", id=third.headers["x-request-id"])
    assert [item["role"] for item in seen["body"]["input"]] == ["user", "assistant"] * 2 + ["user"]
    assert seen["body"].keys().isdisjoint({"previous_response_id", "instructions"})
    assert (client.responses.retrieve(second.id), second.previous_response_id) == (second, first.id)
    for asker, gone in ((client, first.id), (client, third.parse().id), (gateway.openai, second.id)):
        with pytest.raises(openai.NotFoundError):
            asker.responses.create(model="m", input="?", previous_response_id=gone)


@pytest.fixture(params=["memory", pytest.param("redis", marks=pytest.mark.slow)])
async def store(request, lab):
    if request.param == "memory":
        yield MemoryStore(1 << 20)
        return
    async with Redis.from_url(servers.Redis(lab).url) as redis:
        yield RedisStore(redis, "test", "deployment", 1 << 20)


async def test_a_store_keeps_owners_and_groups_apart_within_its_caps(store):
    refusing, evicting = Caps(3, 10, evicts=False), Caps(3, 10, evicts=True)
    assert await store.put("a", "g", {"k": Item(b"1234", 50), "l": Item(b"", 60)}, refusing)
    assert await store.put("a", "g1", {"k": Item(b"5678", 70)}, refusing)
    assert await store.put("a", "g1", {"k": Item(b"567890", 70)}, refusing)
    assert not await store.put("a", "h", {"k": Item(b"", 80)}, refusing)
    assert await store.put("b", "g", {"k": Item(b"theirs", 80)}, refusing)
    assert await store.get("a", "g") == {"k": b"1234", "l": b""}
    assert await store.put("a", "h", {"k": Item(b"new", 80)}, evicting)
    assert not await store.put("a", "h", {"k": Item(b"x" * 11, 80)}, evicting)
    await store.delete("a", "g", ["l"])
    assert [await store.get("a", group) for group in ("g", "g1", "h")] == [{}, {"k": b"567890"}, {"k": b"new"}]


@pytest.mark.timeout(30)
async def test_what_has_expired_is_gone_and_leaves_its_room(store):
    caps = Caps(1, 10, evicts=False)
    await store.put("a", "g", {"k": Item(b"1", 0.05)}, caps)
    while await store.get("a", "g"):
        await asyncio.sleep(0.02)
    assert await store.put("a", "h", {"k": Item(b"2", 60)}, caps)
