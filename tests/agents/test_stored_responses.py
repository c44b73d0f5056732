"""Stored responses last, in either database."""

import signal
import sqlite3
from contextlib import closing

import openai
import pytest
import sqlalchemy as sa
from msgspec.structs import replace

from hotpool_core.errors import ApiError
from hotpool_core.settings.agents import StoredResponses as Limits
from hotpool_gateway.agents.store import StoredTurn, TurnStore, turns
from hotpool_gateway.identity.caller import Caller
from tests.support import servers, stored
from tests.support.asking import ask
from tests.support.lab import ANSWER, QUESTION, data_of
from tests.support.waiting import eventually

ALICE = Caller(person="alice", name="alice")


@pytest.mark.slow
def test_responses_and_an_agents_turns_outlast_the_gateway_and_redis(lab):
    redis = servers.Redis(lab)
    gateway = lab.serve(
        redis=redis.url,
        models={"m": {"urls": [lab.engine().url]}},
        tool_servers={"s": {"url": lab.tool_server().url}},
        agents={"agent": {"model": "m", "tool_servers": ["s"]}},
    )
    redis.stop()
    client = gateway.openai
    first = client.responses.create(model="m", input="One")
    ask(client, "chat", "agent", [{"calls": [["borrow", {"record": "A-17"}]]}, {}])
    gateway.stop(signal.SIGKILL)
    redis.start()
    gateway.start().until_hot()
    assert client.responses.retrieve(first.id) == first
    gateway.chat("agent", messages=[*QUESTION, {"role": "assistant", "content": ANSWER}, *QUESTION])
    assert lab.journal("request")[-1]["body"]["messages"][2]["content"] == "Borrowed"


def test_the_gateway_deletes_the_text_of_expired_responses(lab):
    gateway = lab.serve(models={"m": {"urls": [lab.engine().url]}}, responses={"keep": "1s"})
    response = gateway.openai.responses.create(model="m", input="One")
    assert stored.rows_of(lab, None)["stored_turns"]
    eventually(lambda: gateway.http.get(f"/v1/responses/{response.id}").status_code == 404)
    gateway.stop()
    gateway.start()  # which spares the wait for the next round of tidying
    eventually(lambda: not stored.rows_of(lab, None)["stored_turns"])


@pytest.fixture(scope="module")
def small(module_lab):
    return module_lab.serve(models={"m": {"urls": [module_lab.engine().url]}}, responses={"max_each": "400KB"})


@pytest.mark.parametrize("linked", [True, False], ids=["by previous_response_id", "sent whole each time"])
def test_a_long_conversation_evicts_nothing(small, linked):
    client = small.openai_as(small.create_key(f"long-{linked}"))
    other, last, history = client.responses.create(model="m", input="Other"), None, []
    for turn in range(30):
        history.append({"role": "user", "content": f"{turn} " + "x" * 4000})
        given = {"input": history[-1:], "previous_response_id": last and last.id} if linked else {"input": history}
        last = client.responses.create(model="m", **given)
        history.append({"role": "assistant", "content": last.output_text})
    assert client.responses.retrieve(other.id) == other
    client.responses.create(model="m", input="End", previous_response_id=last.id)
    assert small.lab.journal("request")[-1]["body"]["input"][:-1:2] == history[::2]


@pytest.mark.parametrize("stream", [False, True])
def test_a_failure_to_store_is_told(small, stream):
    def ending(**fields):
        reply = small.http.post("/v1/responses", json={"model": "m", "input": "Go", "stream": stream, **fields})
        return data_of(reply.text)[-1] if reply.text.startswith("event") else reply.json()

    assert ending(script={"tokens": ["x" * 500_000]})["error"]["code"] == "too_large_to_store"
    before = len(small.lab.journal("request"))
    assert ending(input="x" * 500_000)["error"]["code"] == "too_large_to_store"
    assert len(small.lab.journal("request")) == before
    with closing(sqlite3.connect(small.lab.folder / "state" / "hotpool.db", timeout=30)) as database:
        database.execute("ALTER TABLE stored_turns RENAME TO away")
        failed, unstored = ending(), ending(store=False)
        database.execute("ALTER TABLE away RENAME TO stored_turns")
    assert (failed["error"]["code"], unstored.get("error")) == ("not_stored", None)


def test_a_key_for_one_model_reaches_only_the_responses_and_cache_entries_that_it_made(small):
    client = small.openai_as(small.create_key("owner"))
    key = small.ask(client.api_key, "POST", "/v1/keys", json={"name": "k", "models": ["m"]}).json()["key"]
    confined = small.openai_as(key)
    owners, its = (each.responses.create(model="m", input="Go") for each in (client, confined))
    assert confined.responses.retrieve(its.id) == client.responses.retrieve(its.id)
    for reach in (confined.responses.retrieve, confined.responses.delete):
        with pytest.raises(openai.NotFoundError):
            reach(owners.id)
    with pytest.raises(openai.NotFoundError):
        confined.responses.create(model="m", input="?", previous_response_id=owners.id)

    for number, (poster, asker, calls) in enumerate(
        [(client, confined, ["f"]), (confined, client, ["f"]), (confined, confined, [])]
    ):
        poster.post(f"/cache-tool-output/r{number}", body=[{"name": "f", "output": "1"}], cast_to=object)
        named = {"extra_headers": {"x-response-id": f"r{number}"}}
        assert ask(asker, "chat", "m", [{"calls": [["f", {}]]}, {}], ["f"], **named).calls == calls


def store_in(database, **limits):
    return TurnStore(database, Limits(**limits))


async def say(store, name, previous=None, caller=ALICE, padding=0):
    earlier = await store.chain(caller, previous) if previous else []
    turn = StoredTurn(name, [{"made": name}], response={"id": name}, given=[{"given": name + " " * padding}])
    turn.previous, turn.earlier = previous, earlier
    await store.save(caller, turn)


async def words(store, name):
    return "".join(text.strip() for entry in await store.chain(ALICE, name) for text in entry.values())


async def rows(database):
    return len(await database.read(sa.select(turns.c.id)))


async def test_a_turn_is_kept_for_as_long_as_a_later_one_needs_it_and_no_longer(database):
    store = store_in(database)
    for name, previous in (("a", None), ("b", "a"), ("c", "b"), ("d", "b")):
        await say(store, name, previous)
    await database.change(turns.update().where(turns.c.id == "a").values(expires_at=1))
    await store.delete(ALICE, "b")
    await store.delete(ALICE, "d")
    await store.prune()
    assert (await words(store, "c"), await rows(database)) == ("aabbcc", 6)
    assert [await store.response(ALICE, name) for name in "abcd"] == [None, None, b'{"id":"c"}', None]
    await database.change(turns.update().where(turns.c.id == "c").values(expires_at=1))
    await store.prune()
    assert await rows(database) == 0


async def test_a_response_is_whole_though_the_one_before_it_was_deleted_meanwhile(database):
    await say(store := store_in(database), "a")
    earlier = await store.chain(ALICE, "a")
    await store.delete(ALICE, "a")
    await store.save(ALICE, StoredTurn("b", [{"made": "b"}], response={"id": "b"}, previous="a", earlier=earlier))
    assert await words(store, "b") == "aab"


async def test_a_long_conversation_that_goes_takes_no_other_with_it(database):
    store = store_in(database, max_each="10KB")
    await say(store, "a", padding=8000)
    await say(store, "b", "a")
    await store.delete(ALICE, "a")
    await say(store, "c")
    await say(store, "d", padding=3000)
    assert [name for name in "abcd" if await store.response(ALICE, name)] == ["c", "d"]


async def test_past_the_quota_a_persons_oldest_go_but_never_for_a_key_that_did_not_make_them(database):
    store, bob = store_in(database, max_each="10KB"), Caller(person="bob", name="bob")
    await say(store, "bobs", caller=bob, padding=3000)
    for name in "abcd":
        await say(store, name, padding=3000)
    confined = Caller(person="alice", name="alice", key_id="k", models=frozenset("m"))
    for name in "wxyz":
        await say(store, name, caller=confined, padding=3000)
    await say(store, "e")
    with pytest.raises(ApiError, match="max_each"):
        await say(store, "f", caller=replace(confined, key_id="another"), padding=6000)
    kept = "".join([name for name in "abcdefwxyz" if await store.response(ALICE, name)])
    assert ("a" in kept, "w" in kept, "cde" in kept, "yz" in kept) == (False, False, True, True)
    assert await store.response(bob, "bobs")
