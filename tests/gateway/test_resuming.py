"""Answers whose replica ends under them, through real gateways and node agents."""

import json
import os
import signal
from concurrent.futures import ThreadPoolExecutor

import openai
import psutil
import pytest

from tests.support import batches
from tests.support.lab import ANSWER, QUESTION, data_of, text_of
from tests.support.waiting import eventually


def held(lab, **script):
    """After three tokens, until `release`."""
    return {"gate": str(lab.folder / "go"), "gate_after": 3, **script}


def release(lab):
    (lab.folder / "go").touch()


def read_until(stream, text):
    received = ""
    while text not in received:
        received += next(stream)
    return received


def record_of(gateway, response):
    def found():
        rows = gateway.get("/admin/v1/usage/requests")["data"]
        return [row for row in rows if row["id"] == response.headers["x-request-id"]]

    return eventually(found)[0]


def servers(lab, *weights):
    """The first gets the first request."""
    engines = [lab.engine("--name", f"e{n}", *(["--weights", each] if each else [])) for n, each in enumerate(weights)]
    return engines, {"urls": [engine.url for engine in engines]}


def two_servers(lab, first="w", second="w", **settings):
    engines, model = servers(lab, first, second)
    gateway = lab.serve(models={"m": model}, **settings)
    gateway.until_replicas("ready", 2)
    return gateway, engines


@pytest.mark.parametrize("fault", ["abort", "error", "exit"])
def test_a_stream_goes_on_elsewhere_and_is_charged_once(lab, fault):
    gateway, _ = two_servers(lab)
    response = gateway.chat("m", stream=True, script={"fault": fault, "fault_after": 3, "only_on": "e0"})
    assert (text_of(response.text), data_of(response.text)[-1]) == (ANSWER, "[DONE]")
    assert [(each["engine"], each["after"]) for each in lab.journal("generating")] == [("e0", 0), ("e1", 3)]
    record = record_of(gateway, response)
    assert (record["input_tokens"], record["output_tokens"], record["estimated"], record["moves"]) == (37, 7, False, 1)
    [went_on] = eventually(lambda: [line for line in gateway.log() if line["message"] == "an answer goes on here"])
    assert (went_on["request_id"], went_on["replica"] != response.headers["x-hotpool-replica"]) == (record["id"], True)
    assert 0 < record["paused"] < record["duration"]
    assert gateway.metric("hotpool_request_moves_total", model="m") == 1
    assert gateway.metric("hotpool_request_pause_seconds_count", model="m") == 1


@pytest.mark.parametrize(
    ("first", "second", "exact"),
    [("w", "other", True), ("w", None, True), (None, None, True), ("w", "w", False)],
    ids=["other weights", "another engine", "no journal", "a grammar"],
)
def test_what_cannot_be_continued_exactly_ends_in_an_error(lab, first, second, exact):
    gateway, _ = two_servers(lab, first, second, max_wait="1s")
    script = {"fault": "exit", "fault_after": 3, "only_on": "e0", "exact": exact}
    response = gateway.chat("m", stream=True, script=script)
    assert data_of(response.text)[-1]["error"]["code"] == "upstream_error"
    assert ANSWER.startswith(text_of(response.text))
    assert not lab.journal("request", engine="e1")
    record = record_of(gateway, response)
    assert (record["status"], record["output_tokens"] > 0, record["moves"]) == (502, True, 0)


def test_a_lone_replicas_refusal_is_no_cut(lab):
    gateway = lab.serve(models={"m": servers(lab, "w")[1]})
    assert gateway.chat("m", script={"status": 429}).status_code == 429
    assert len(lab.journal("request")) == 1


def test_a_client_cannot_hand_an_engine_a_journal(lab):
    gateway, _ = two_servers(lab)
    assert text_of(gateway.chat("m", headers={"x-hotpool-journal": "9"}, stream=True).text) == ANSWER
    assert lab.journal("request")[0]["headers"]["x-hotpool-journal"] == "0"


def test_a_stream_that_has_had_only_heartbeats_is_tried_again_on_any_engine(lab):
    gateway, (first, _) = two_servers(lab, None, None, stream_heartbeat="100ms")
    with gateway.stream("m", script=held(lab, gate_after=0, only_on="e0")) as response:
        read_until(stream := response.iter_text(), ": keep-alive")
        first.kill()
        assert text_of("".join(stream)) == ANSWER


def test_an_agents_turn_goes_on_in_the_middle_of_its_call_and_the_tool_runs_once(lab):
    server = {"url": lab.tool_server().url, "tools": ["get_weather"]}
    agents = {"tool_servers": {"weather": server}, "agents": {"a": {"model": "m", "tool_servers": ["weather"]}}}
    gateway, _ = two_servers(lab, **agents)
    calling = {"calls": [["get_weather", {"city": "Paris"}]], "fault": "exit", "fault_after": 2, "fails_on": "e0"}
    chunks = gateway.openai.chat.completions.create(
        model="a", messages=QUESTION, stream=True, extra_body={"script": {"turns": [calling, {}]}}
    )
    assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks if chunk.choices) == ANSWER
    assert [(each["engine"], each["after"]) for each in lab.journal("generating")] == [("e0", 0), ("e1", 2), ("e1", 0)]
    *_, called, result = lab.journal("request")[-1]["body"]["messages"]
    assert json.loads(called["tool_calls"][0]["function"]["arguments"]) == {"city": "Paris"}
    assert (result["tool_call_id"], len(lab.journal("tool"))) == (called["tool_calls"][0]["id"], 1)


@pytest.mark.slow
def test_with_no_replica_left_a_stream_waits_with_heartbeats_and_goes_before_new_requests(lab):
    (loaded := lab.folder / "loaded").touch()
    model = lab.model("--weights", "w", "--healthy-when", loaded, replicas={"min": 1, "max": 1, "concurrency": 1})
    gateway = lab.serve(stream_heartbeat="100ms", models={"m": model})
    other = gateway.create_key("other")
    with ThreadPoolExecutor() as threads, gateway.stream("m", script=held(lab)) as response:
        received = read_until(stream := response.iter_text(), '" of"')
        earlier = threads.submit(gateway.chat, "m", key=other)
        eventually(lambda: gateway.metric("hotpool_requests_waiting") == 1)
        loaded.unlink()
        os.kill(lab.journal("started")[0]["pid"], signal.SIGKILL)
        eventually(lambda: gateway.metric("hotpool_requests_waiting") == 2)
        received += read_until(stream, ": keep-alive")
        release(lab)
        loaded.touch()
        received += "".join(stream)
        assert (text_of(received), earlier.result().status_code) == (ANSWER, 200)
    ids = [each.headers["x-request-id"] for each in (response, response, earlier.result())]
    assert [each["id"] for each in lab.journal("request")] == ids


@pytest.mark.slow
def test_a_request_that_kills_engines_gets_three_of_them(lab):
    engines, model = servers(lab, *["w"] * 5)
    gateway = lab.serve(models={"m": model})
    gateway.until_replicas("ready", 5)
    poison = {"script": {"fault": "exit", "fault_after": 3}}
    with pytest.raises(openai.APIError, match="replica failed"):
        list(gateway.openai.chat.completions.create(model="m", messages=QUESTION, stream=True, extra_body=poison))
    eventually(lambda: sum(engine.poll() is None for engine in engines) == 2)
    assert len(lab.journal("request")) == 3


@pytest.mark.slow
def test_a_stream_moves_before_its_drain_runs_out(lab):
    gateway = lab.serve(max_drain="25s", models={"m": lab.model("--weights", "w", replicas={"min": 2, "max": 2})})
    gateway.until_replicas("ready", 2)
    with gateway.stream("m", script=held(lab)) as response:
        received = read_until(stream := response.iter_text(), '" of"')
        [leaving] = gateway.replicas(id=response.headers["x-hotpool-replica"])
        os.kill(int(leaving["job_id"]), signal.SIGUSR1)
        eventually(lambda: lab.journal("generating", after=3))
        release(lab)
        assert text_of(received + "".join(stream)) == ANSWER
    # It was not cut, and so has no warning.
    assert not [line for line in gateway.log() if line["level"] == "warning" and "request_id" in line]
    eventually(lambda: gateway.metric("hotpool_requests_running") == 0)


@pytest.mark.slow
def test_a_stream_with_nowhere_to_go_stays_through_a_preemptions_grace(lab, slurm):
    cluster = slurm.settings(lab, queue="spare", gpus=4)
    gateway = lab.serve(clusters={"hpc": cluster}, models={"m": lab.model("--weights", "w", replicas={"max": 1})})
    with gateway.stream("m", script=held(lab)) as response:
        received = read_until(stream := response.iter_text(), '" of"')
        psutil.Process(lab.journal("started")[0]["pid"]).parent().parent().terminate()
        gateway.until_replicas("draining")
        release(lab)
        assert text_of(received + "".join(stream)) == ANSWER
    assert len(lab.journal("request")) == 1


@pytest.mark.slow
def test_a_long_batch_line_keeps_its_progress(lab):
    gateway, _ = two_servers(lab)
    script = {"tokens": ["a "], "repeat": 70, "delay": 0.1, "fault": "exit", "fault_after": 65, "fails_on": "e0"}
    line = batches.request("long", model="m", script=script)
    batch = batches.ended(gateway.openai, batches.submit(gateway.openai, [line]))
    assert batches.answers(gateway.openai, batch) == [("long", "a " * 70)]
    first, second = lab.journal("generating")
    assert (first["after"], second["after"] > 0, batch.usage.output_tokens) == (0, True, 70)
