"""Whatever one person's script does, only that person is refused."""

import json
import select
import socket
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hotpool_gateway.http.json_size import has_more_than
from tests.support import batches
from tests.support.waiting import eventually

LONG = {"tokens": ["x"], "repeat": 7000}


@pytest.fixture(scope="module")
def gateway(module_lab):
    engine = {"urls": [module_lab.engine().url]}
    models = {"m": engine, "dear": engine | {"limits": {"tokens_per_month": 10_000}}, "gone": engine}
    return module_lab.serve(models=models, max_body="1MB", max_bodies="16MB", max_open_requests=80)


@pytest.fixture
def key(gateway):
    return gateway.create_key(uuid.uuid4().hex)


def begin(gateway, key, length):
    connection = socket.create_connection(("127.0.0.1", gateway.port))
    head = f"POST /v1/chat/completions HTTP/1.1\r\nauthorization: Bearer {key}\r\ncontent-length: {length}\r\n\r\n"
    connection.sendall(head.encode() + b"{")
    return connection


def code_of(reply):
    return (reply.json().get("error") or {}).get("code")


@pytest.mark.parametrize(
    ("count", "length", "code"), [(64, 1 << 20, "too_much_held"), (90, 9, "too_many_open_requests")]
)
def test_unfinished_bodies_count_against_their_sender_until_it_leaves(gateway, key, count, length, code):
    def ask(key):
        return code_of(gateway.chat("m", key=key, padding="x" * 900_000))

    with ExitStack() as connections:
        held = []
        for _ in range(count):
            held.append(connections.enter_context(begin(gateway, key, length)))
        assert select.select(held, [], [], 60)[0][0].recv(12) == b"HTTP/1.1 429"
        assert ask(key) == code
        assert (ask(gateway.key), gateway.ask(key, "GET", "/v1/keys").status_code) == (None, 200)
    eventually(lambda: ask(key) is None)


def test_an_answer_counts_too_and_one_alone_may_pass_the_share(gateway, key):
    script = {"tokens": ["x" * 1000], "repeat": 3000}
    assert len(gateway.chat("m", key=key, script=script).json()["choices"][0]["message"]["content"]) == 3_000_000
    with begin(gateway, key, 9):
        eventually(lambda: code_of(gateway.chat("m", key=key, script=script)) == "too_much_held")
    assert gateway.ask(key, "GET", "/v1/usage").json()["estimated"] == 1


def test_a_chain_of_responses_counts_as_if_it_were_sent(gateway, key):
    link = {"model": "m", "input": "x" * 800_000}
    for _ in range(3):
        link["previous_response_id"] = gateway.ask(key, "POST", "/v1/responses", json=link).json()["id"]
    with begin(gateway, key, 9):
        eventually(
            lambda: code_of(gateway.ask(key, "POST", "/v1/responses", json=link | {"input": "?"})) == "too_much_held"
        )


def spent(gateway, key):
    usage = gateway.ask(key, "GET", "/v1/usage").json()
    assert usage["limits"][0]["used"] == usage["input_tokens"] + usage["output_tokens"]
    return usage["limits"][0]["used"]


@pytest.mark.parametrize(("script", "answered"), [(LONG | {"think": 0.1}, 2), ({}, 70)], ids=["long", "short"])
def test_chats_at_once_without_max_tokens_take_turns_at_a_small_budget(gateway, key, script, answered):
    with ThreadPoolExecutor(70) as threads:
        codes = list(threads.map(lambda _: code_of(gateway.chat("dear", key=key, script=script)), range(70)))
    assert (codes.count(None), codes.count("insufficient_quota")) == (answered, 70 - answered)
    assert spent(gateway, key) < 15_000


def test_many_answers_in_one_request_need_room_in_the_budget(gateway, key):
    assert [gateway.chat("dear", key=key, n=8, **limit).status_code for limit in ({}, {"max_tokens": 9})] == [429, 200]


def test_a_batch_stops_at_the_budget(gateway, key):
    client = gateway.openai_as(key)
    lines = [batches.request(str(number), "dear", script=LONG | {"think": 0.1}) for number in range(300)]
    counts = batches.ended(client, batches.submit(client, lines)).request_counts
    assert (counts.completed, counts.failed, spent(gateway, key)) == (2, 298, 2 * 7037)


def test_one_who_will_not_wait_for_the_budget_is_told_what_holds_it(gateway, key, tmp_path):
    headers = {"authorization": f"Bearer {key}"}
    with gateway.stream("dear", headers=headers, script={"gate": str(tmp_path / "never"), "gate_after": 2}):
        reply = gateway.chat("dear", {"prefer": "wait=0"}, key)
    assert (reply.status_code, code_of(reply), "x-should-retry" in reply.headers) == (429, "budget_reserved", False)


def test_what_would_take_long_to_decode_is_refused(gateway):
    many_keys = {str(number): "" for number in range(60_000)}
    bodies = {
        "/cache-tool-output/r": [{"name": "f", "output": [{}] * 200_000}],
        "/v1/batches": {"input_file_id": "f", "endpoint": "/v1/embeddings", "metadata": many_keys},
        "/v1/responses": {"model": "m", "input": "Hello", "metadata": many_keys},
        "/v1/chat/completions": {"model": "m", "messages": [{"content": [{}] * 200_000, "image_url": None}]},
    }
    assert [gateway.http.post(path, json=body).status_code for path, body in bodies.items()] == [413, 400, 400, 400]
    as_text = [{"name": "f", "output": json.dumps([{"a": "\\"}] * 40_000)}]
    assert gateway.http.post("/cache-tool-output/r", json=as_text).status_code == 200


def test_a_chain_of_responses_ends_where_one_request_would(gateway):
    previous, codes = None, []
    for _ in range(4):
        link = {"model": "m", "input": [{"role": "user", "content": "a"}] * 12_000, "previous_response_id": previous}
        reply = gateway.http.post("/v1/responses", json=link)
        previous, codes = reply.json().get("id"), [*codes, code_of(reply)]
    assert codes == [None, None, None, "context_length_exceeded"]


TEXT = st.text('\\"{[,a')
JSON = st.recursive(TEXT | st.none(), lambda inner: st.lists(inner) | st.dictionaries(TEXT, inner), max_leaves=5)


@given(JSON)
def test_what_is_inside_a_string_is_never_counted(value):
    def containers(value):
        inner = list(value.values()) if isinstance(value, dict) else value
        return 1 + sum(map(containers, inner)) if isinstance(inner, list) else 0

    text, count = json.dumps([[[[value]]]]).encode(), containers(value) + 4
    assert [has_more_than(text, values=1000, containers=most) for most in (count - 1, count)] == [True, False]


def test_keys_come_in_pages_and_can_be_searched(gateway, key):
    made = [gateway.ask(key, "POST", "/v1/keys", json={"name": f"100% {number}"}).json()["id"] for number in range(5)]
    for order, expected in (("asc", made), ("desc", made[::-1])):
        pages = [gateway.get("/admin/v1/keys", q="0% ", limit=2, order=order)]
        while pages[-1]["has_more"]:
            pages.append(gateway.get("/admin/v1/keys", q="0% ", limit=2, order=order, after=pages[-1]["last_id"]))
        assert ([each["id"] for page in pages for each in page["data"]], pages[-1]["total"]) == (expected, 5)
    assert gateway.ask(key, "GET", "/v1/keys", params={"after": gateway.get("/v1/whoami")["key_id"]}).status_code == 400


def test_a_models_metrics_go_with_it_and_a_refused_reload_is_shown(gateway):
    def problems():
        return gateway.get("/admin/v1/gateways")["data"][0]["problems"]

    models = gateway.settings["models"]
    gateway.chat("gone")
    assert gateway.metric("hotpool_requests_total", model="gone") == 1
    assert gateway.reload(models=models | {"m": {"ulrs": []}})
    assert ("Did you mean `urls`?" in problems()[0], gateway.metric("hotpool_settings_ok")) == (True, 0)
    with gateway.http_as(None) as browser:
        browser.post("/console/sign-in", json={"key": gateway.key}).raise_for_status()
        assert "ulrs" in browser.get("/console/admin").text
    assert gateway.reload(models={name: models[name] for name in ("m", "dear")}) is None
    assert (problems(), gateway.metric("hotpool_settings_ok")) == ([], 1)
    assert "gone" not in gateway.http.get("/metrics").text
