"""An engine that gives an answer up, as vLLM does at shutdown and sleep, but ends its reply in good order."""

import pytest

from tests.support.batches import answers, ended, request, submit
from tests.support.lab import ANSWER, QUESTION, data_of
from tests.support.waiting import eventually

PATHS = ["/v1/chat/completions", "/v1/completions", "/v1/responses", "/v1/messages"]
HALF = {"given_up": True, "tokens": ["The", " cap"]}


@pytest.fixture(scope="module")
def gateway(module_lab):
    urls = [module_lab.engine("--name", name).url for name in "ab"]
    return module_lab.serve(
        models={"two": {"urls": urls}, "one": {"urls": urls[:1]}},
        tool_servers={"catalog": {"url": module_lab.tool_server().url}},
        agents={"librarian": {"model": "one", "tool_servers": ["catalog"]}},
    )


def until_a_is_tried(gateway, step):
    """A server that has just failed is passed over for a while."""
    before = len(gateway.lab.journal("request", engine="a"))
    eventually(lambda: step() or len(gateway.lab.journal("request", engine="a")) > before)


@pytest.mark.parametrize("path", PATHS)
def test_a_plain_request_runs_again_elsewhere_or_fails_and_the_half_answer_is_not_charged(gateway, path):
    gateway.until_replicas("ready", 3)

    def ask():
        assert ANSWER in gateway.http.post(path, json={"model": "two", "script": HALF | {"only_on": "a"}}).text

    until_a_is_tried(gateway, ask)
    before = gateway.metric("hotpool_tokens_total")
    assert before
    response = gateway.http.post(path, json={"model": "one", "script": HALF})
    assert response.status_code == 502
    assert "gave up" in response.json()["error"]["message"]
    assert gateway.metric("hotpool_tokens_total") == before


@pytest.mark.parametrize("path", PATHS)
def test_a_stream_ends_with_an_error_and_no_last_event(gateway, path):
    response = gateway.http.post(path, json={"model": "one", "stream": True, "script": HALF})
    assert "gave up" in data_of(response.text)[-1]["error"]["message"]
    assert not any(ending in response.text for ending in ("[DONE]", "response.completed", "message_stop"))


def test_an_answer_may_speak_of_aborting(gateway):
    script = {"tokens": ["abort", '"finish_reason":"abort"']}
    assert gateway.chat("one", script=script).status_code == 200
    assert data_of(gateway.chat("one", stream=True, script=script).text)[-1] == "[DONE]"


def test_a_batchs_line_runs_again(gateway):
    gateway.until_replicas("ready", 3)
    lines = [request(str(number), "two", script=HALF | {"only_on": "a"}) for number in range(20)]

    def run():
        batch = ended(gateway.openai, submit(gateway.openai, lines))
        assert answers(gateway.openai, batch) == [(str(number), ANSWER) for number in range(20)]

    until_a_is_tried(gateway, run)


@pytest.mark.parametrize("stream", [False, True])
def test_an_agent_runs_no_tool_of_such_a_turn(gateway, stream):
    turns = [{"calls": [["borrow", {"record": "half"}]], "given_up": True}, {}]
    body = {"model": "librarian", "messages": QUESTION, "stream": stream, "script": {"turns": turns}}
    assert "gave up" in gateway.http.post("/v1/chat/completions", json=body).text
    assert not gateway.lab.journal("tool", record="half")
