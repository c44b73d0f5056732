"""`/mcp/{tool_server}`, between the SDK's client and real servers."""

import asyncio
import itertools
import json
import uuid
from contextlib import suppress
from functools import partial

import httpx2
import jwt
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from mcp.shared.exceptions import MCPError

from hotpool_speculation.follower import QUIET
from tests.support.asking import ask
from tests.support.frameworks import mcp_client
from tests.support.waiting import eventually

SECRET = "shared with the tool server, and long enough"
READS = ["shelf", "count"]
each_version = pytest.mark.parametrize("mode", ["auto", "legacy"])


@pytest.fixture(scope="module")
def gateway(module_lab):
    lab = module_lab
    url, older = (lab.tool_server(*args, module="stock_server").url for args in ([], ["--sessions"]))
    stock = {"url": url, "allow": ["*"], "speculate": READS}
    return lab.serve(
        models={"m": {"urls": [lab.engine().url]}},
        limits={"groups": {"slow": {"requests_per_minute": 2}}},
        tool_servers={
            "stock": stock | {"caller_secret": SECRET},
            "eager": stock | {"max_launches": 20},
            "hasty": stock | {"timeout": "5s"},
            "plain": stock | {"max_launches": 1},
            "older": {"url": older, "allow": ["*"]},
            "few": {"url": url, "allow": ["*"], "tools": ["shelf"]},
            "closed": {"url": url, "allow": ["physics"]},
            "hidden": {"url": url},
            "down": {"url": "http://127.0.0.1:9/mcp", "allow": ["*"]},
        },
        agents={
            "keeper": {"model": "m", "tool_servers": ["stock"]},
            "joiner": {"model": "m", "tool_servers": ["older"]},
            "absent": {"model": "m", "tool_servers": ["down"]},
        },
    )


@pytest.fixture
def key(gateway):
    return gateway.create_key(uuid.uuid4().hex)


def connected(gateway, server, key, mode="auto", **headers):
    return mcp_client(f"{gateway.url}/mcp/{server}", key, mode, **headers)


async def said(client, tool, **arguments):
    result = await client.call_tool(tool, arguments)
    return "failed" if result.is_error else result.structured_content["result"]


async def take_stock(client):
    """As a model does, which thinks between its calls."""
    for item in await said(client, "shelf", name=uuid.uuid4().hex):
        await asyncio.sleep(3 * QUIET)
        await said(client, "count", item=item)
    await asyncio.sleep(3 * QUIET)


async def until_guessed(gateway, client):
    """Returns an item whose count is ready."""
    for _ in range(10):  # other tests may have spent the guesses in hand
        await take_stock(client)
        item, *_ = await said(client, "shelf", name=uuid.uuid4().hex)
        with suppress(AssertionError):
            await asyncio.to_thread(eventually, partial(gateway.lab.journal, "tool", item=item), 5)
            return item
    raise AssertionError("nothing was guessed")


@each_version
async def test_a_client_gets_the_servers_own_tools_and_results(gateway, key, mode):
    async with (
        connected(gateway, "stock", key, mode) as ours,
        mcp_client(gateway.settings["tool_servers"]["stock"]["url"], mode=mode) as theirs,
    ):
        assert ((await ours.list_tools()).tools, ours.instructions) == (
            (await theirs.list_tools()).tools,
            theirs.instructions,
        )
        for call in (("shelf", {"name": "a"}), ("photo", {}), ("count", {"item": 1})):
            results = [await client.call_tool(*call) for client in (ours, theirs)]
            assert results[0].model_dump(exclude={"meta"}) == results[1].model_dump(exclude={"meta"})
        assert set(await asyncio.gather(*(said(ours, "meet", place=mode, people=8) for _ in range(8)))) == {"met"}


@each_version
async def test_a_guess_answers_its_own_person_and_nobody_else(gateway, key, mode):
    async with (
        connected(gateway, "stock", key, mode) as own,
        connected(gateway, "stock", gateway.create_key(f"other {mode}")) as other,
    ):
        item = await until_guessed(gateway, own)
        assert (await said(other, "count", item=item), len(gateway.lab.journal("tool", item=item))) == (0, 2)
        assert (await said(own, "count", item=item), len(gateway.lab.journal("tool", item=item))) == (0, 2)
    eventually(lambda: gateway.metric("hotpool_speculation_hits_total", agent="/mcp/stock"))


async def test_a_persons_write_by_an_agent_outdates_their_clients_guesses(gateway, key):
    async with connected(gateway, "stock", key) as client:
        item = await until_guessed(gateway, client)
        ask(gateway.openai_as(key), "chat", "keeper", [{"calls": [["add", {"item": item}]]}, {}])
        assert await said(client, "count", item=item) == 1


steps = st.tuples(st.sampled_from(["count", "count", "add", "add elsewhere"]), st.integers(0, 2))


def test_the_conversation_is_the_same_with_guesses_and_no_write_runs_on_one(gateway):
    keys = {server: gateway.create_key(f"plays at {server}") for server in ("eager", "plain")}

    async def play(server, turns):
        name, heard = uuid.uuid4().hex, []
        async with connected(gateway, server, keys[server]) as own, connected(gateway, "stock", keys[server]) as other:

            def take(step):
                tool, _, elsewhere = step[0].partition(" ")
                return said(other if elsewhere else own, tool, item=f"{name}-{step[1]}")

            await said(own, "shelf", name=name)
            for turn in turns:
                await asyncio.sleep(2 * QUIET)
                for reads, group in itertools.groupby(turn, lambda step: step[0] == "count"):
                    calls = list(map(take, group))
                    heard += await asyncio.gather(*calls) if reads else [await call for call in calls]
        return heard, [entry["item"][-1] for entry in gateway.lab.journal("tool", tool="add") if name in entry["item"]]

    async def both(turns):
        return await asyncio.gather(play("eager", turns), play("plain", turns))

    @settings(max_examples=20)
    @given(st.lists(st.lists(steps, min_size=1, max_size=3), min_size=2, max_size=4))
    def check(turns):
        guessed, plain = asyncio.run(both(turns))
        assert guessed == plain
        assert plain[1] == [str(item) for turn in turns for tool, item in turn if tool != "count"]

    for _ in range(3):
        asyncio.run(both([[("count", item)] for item in range(3)]))
    check()
    eventually(lambda: gateway.metric("hotpool_speculation_hits_total", agent="/mcp/eager") > 10)
    assert not gateway.metric("hotpool_speculation_guesses_total", agent="/mcp/plain")


@each_version
async def test_each_client_of_a_server_with_sessions_has_its_own(gateway, key, mode):
    async with connected(gateway, "older", key, mode) as one, connected(gateway, "older", key, mode) as other:
        await said(one, "drawer", put="a pen")
        assert [await said(client, "drawer") for client in (one, other)] == ["a pen", "nothing"]


def test_a_session_that_has_ended_gets_a_404(gateway, key):
    headers = {"authorization": f"Bearer {key}", "accept": "application/json, text/event-stream", "mcp-session-id": "1"}
    call = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "drawer"}}
    methods, url = ("POST", "DELETE", "POST"), f"{gateway.url}/mcp/older"
    assert [httpx2.request(each, url, json=call, headers=headers).status_code for each in methods] == [200, 204, 404]


async def test_after_a_write_that_got_no_answer_no_client_of_its_person_gets_a_guess(gateway, key):
    async with connected(gateway, "hasty", key) as one, connected(gateway, "stock", key) as other:
        await until_guessed(gateway, other)
        assert await said(one, "meet", place="nowhere", people=2) == "failed"
        for item in await said(other, "shelf", name=uuid.uuid4().hex):
            await asyncio.sleep(3 * QUIET)
            assert not gateway.lab.journal("tool", item=item)
            await said(other, "count", item=item)


def test_an_agents_response_has_one_session_and_the_next_another(gateway, key):
    put, look = ({"calls": [["drawer", arguments]]} for arguments in ({"put": "a pen"}, {}))
    client = gateway.openai_as(key)
    assert ask(client, "responses", "joiner", [put, look, {}]).tool_outputs == ["a pen", "a pen"]
    assert ask(client, "responses", "joiner", [look, {}]).tool_outputs == ["nothing"]


async def test_a_client_goes_on_when_its_server_has_restarted(lab):
    server = lab.tool_server("--sessions", module="stock_server")
    gateway = lab.serve(
        models={"m": {"urls": [lab.engine().url]}}, tool_servers={"s": {"url": server.url, "allow": ["*"]}}
    )
    async with connected(gateway, "s", gateway.key) as client:
        assert await said(client, "add", item="a") == 1
        server.kill()
        assert "server failed" in (await client.call_tool("add", {"item": "a"})).content[0].text
        lab.tool_server("--sessions", module="stock_server", port=httpx2.URL(server.url).port)
        assert await said(client, "add", item="a") == 1


async def test_a_server_is_told_who_asks_and_a_client_cannot_say_otherwise(gateway):
    key = gateway.create_key("asker", groups=["physics"])
    async with (
        connected(gateway, "stock", key, **{"x-hotpool-caller": "forged"}) as told,
        connected(gateway, "plain", key, **{"x-hotpool-caller": "forged"}) as untold,
    ):
        tokens = [await said(told, "caller")]
        assert await said(untold, "caller") == "nobody"
    tokens += ask(gateway.openai_as(key), "chat", "keeper", [{"calls": [["caller", {}]]}, {}]).tool_outputs
    person = gateway.ask(key, "GET", "/v1/whoami").json()["person"]
    for token in tokens:
        claims = jwt.decode(token, SECRET, ["HS256"], audience="stock", issuer="hotpool", options={"require": ["exp"]})
        assert (claims["sub"], claims["groups"], claims["username"]) == (person, ["physics"], None)


async def test_each_write_is_in_the_audit_log_without_its_arguments(gateway):
    key, item = gateway.create_key("writer"), "very-private"
    async with connected(gateway, "stock", key) as client:
        await said(client, "count", item=item)
        await said(client, "add", item=item)
    ask(gateway.openai_as(key), "chat", "keeper", [{"calls": [["add", {"item": item}]]}, {}])
    entries = [entry for entry in gateway.get("/admin/v1/audit")["data"] if entry["actor"] == "writer"]
    assert [(entry["action"], entry["target"]) for entry in entries] == [("tool.write", "stock/add")] * 2
    requests = {entry["details"]["request"] for entry in entries}
    eventually(lambda: requests <= {line.get("request_id") for line in gateway.log()})
    assert item not in json.dumps([entries, gateway.log()])


async def test_calls_count_towards_limits_and_usage(gateway):
    key = gateway.create_key("hasty", groups=["slow"])
    async with connected(gateway, "plain", key) as client:
        assert [await said(client, "count", item="a") for _ in range(2)] == [0, 0]
        with pytest.raises(MCPError, match="limit of 2 requests a minute") as refusal:
            await said(client, "add", item="past the limit")
    assert (refusal.value.code, gateway.lab.journal("tool", item="past the limit")) == (429, [])
    [row] = gateway.get("/admin/v1/usage", by="model", person="hasty")["data"]
    assert (row["model"], row["requests"], row["failed"]) == ("/mcp/plain", 3, 1)


@pytest.mark.parametrize(
    ("server", "status", "words"),
    [
        ("closed", 403, "physics"),
        ("hidden", 403, "only for agents"),
        ("stok", 404, "`stock`"),
        ("down", 503, "not answer"),
    ],
)
def test_a_refusal_is_in_the_protocols_form_and_says_why(gateway, key, server, status, words):
    reply = gateway.ask(key, "POST", f"/mcp/{server}", json={"jsonrpc": "2.0", "id": 1, "method": "tools/list"})
    assert (reply.status_code, reply.json()["jsonrpc"], words in reply.json()["error"]["message"]) == (
        status,
        "2.0",
        True,
    )


@pytest.mark.parametrize("body", [b"", b"[]", b"{", b'{"method": 1}', b"[" * 5000, b"\xff"])
def test_a_body_that_is_no_request_gets_a_400(gateway, body):
    headers = {"content-type": "application/json", "accept": "application/json"}
    assert gateway.http.post("/mcp/stock/", content=body, headers=headers).status_code == 400


async def test_a_tool_that_is_not_offered_does_not_run(gateway, key):
    async with connected(gateway, "few", key) as client:
        with pytest.raises(MCPError, match="no tool `add`"):
            await said(client, "add", item="unoffered")
    confined = gateway.ask(key, "POST", "/v1/keys", json={"name": "k", "models": ["m"]}).json()["key"]
    assert gateway.ask(confined, "POST", "/mcp/few", json={}).status_code == 403


def test_cards_and_the_command_list_the_tools(gateway, key):
    def tools_of(agent):
        return gateway.ask(key, "GET", f"/v1/models/{agent}").json()["tools"]

    assert eventually(lambda: tools_of("keeper"))[1:3] == [
        {"name": "count", "description": "Say how many of an item there are.", "read_only": True},
        {"name": "add", "description": "Add one of an item.", "read_only": False},
    ]
    assert tools_of("absent") is tools_of("m") is None
    listed = gateway.lab.hotpool("tools", env={"HOTPOOL_URL": gateway.url, "HOTPOOL_API_KEY": key}).stdout
    assert (f"{gateway.url}/mcp/few" in listed, "shelf" in listed, "closed" in listed) == (True, True, False)
