"""Engines that break off, and clients that leave or lag."""

import json
import socket
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest

from tests.support.lab import ANSWER, QUESTION, data_of, text_of
from tests.support.waiting import eventually

LAST_EVENTS = ("[DONE]", "response.completed", "message_stop")


@pytest.mark.parametrize("fault", ["abort", "error", "end"])
@pytest.mark.parametrize("path", ["/v1/chat/completions", "/v1/completions", "/v1/responses", "/v1/messages"])
def test_a_cut_stream_ends_with_an_error_event_and_is_not_retried(service, model, path, fault):
    script = {"fault": fault, "fault_after": 5, "delay": 0.01}
    response = service.http.post(path, json={"model": model, "stream": True, "script": script})
    *events, last = data_of(response.text)
    assert len(events) == 5
    assert last["error"]["message"]
    assert not any(ending in response.text for ending in LAST_EVENTS)
    assert len(service.lab.journal("request", id=response.headers["x-request-id"])) == 1


def test_the_sdks_raise_on_a_cut_stream(service):
    import anthropic  # here, or every worker would spend seconds on it

    cut = {"model": "linked", "stream": True, "extra_body": {"script": {"fault": "error", "fault_after": 3}}}
    for create, error in [
        (lambda: service.openai.chat.completions.create(messages=QUESTION, **cut), openai.APIError),
        (lambda: service.openai.responses.create(input="Hi", **cut), openai.APIError),
        (lambda: service.anthropic.messages.create(messages=QUESTION, max_tokens=9, **cut), anthropic.APIError),
    ]:
        stream = create()
        with pytest.raises(error, match="EngineCore died"):
            list(stream)


def test_a_stream_that_fails_before_its_first_event_gets_a_status(service, model):
    assert service.chat(model, stream=True, script={"fault": "abort"}).status_code == 502


def test_a_clean_end_after_the_usage_chunk_counts_as_whole(service, model):
    chunks = ['{"choices":[{"delta":{"content":"a"}}]}', '{"choices":[],"usage":{"prompt_tokens":1}}']
    response = service.chat(model, stream=True, script={"pieces": [f"data: {chunk}\n\n" for chunk in chunks]})
    assert data_of(response.text) == [json.loads(chunks[0]), "[DONE]"]


def raw_request(service, body):
    payload = json.dumps(body).encode()
    connection = socket.create_connection(("127.0.0.1", service.port), timeout=30)
    head = f"POST /v1/chat/completions HTTP/1.1\r\nhost: x\r\nauthorization: Bearer {service.key}\r\n"
    connection.sendall(f"{head}connection: close\r\ncontent-length: {len(payload)}\r\n\r\n".encode() + payload)
    return connection


def arrival(service, tag):
    return eventually(lambda: [seen for seen in service.lab.journal("request") if seen["body"].get("tag") == tag])[0]


@pytest.mark.parametrize(
    ("stream", "events"), [(False, 0), (True, 0), (True, 3)], ids=["plain", "before the first token", "mid-stream"]
)
def test_a_client_that_leaves_stops_its_generation_and_frees_its_slot(service, model, stream, events, tmp_path):
    script = {"gate": str(tmp_path / "never"), "gate_after": events}
    with raw_request(service, {"model": model, "stream": stream, "script": script, "tag": str(tmp_path)}):
        request = arrival(service, str(tmp_path))
        eventually(lambda: service.metric("hotpool_requests_running") == 1)
    eventually(lambda: service.lab.journal("abandoned", id=request["id"]))
    eventually(lambda: service.metric("hotpool_requests_running") == 0)
    eventually(lambda: any(line.get("request_id") == request["id"] and line["status"] == 499 for line in service.log()))


@pytest.mark.parametrize("events", [0, 3])
def test_a_silent_stream_gets_heartbeats(service, model, events, tmp_path):
    received = ""
    with service.stream(model, script={"gate": str(tmp_path / "go"), "gate_after": events}) as response:
        for text in response.iter_text():
            received += text
            if ": keep-alive\n\n" in received:
                (tmp_path / "go").touch()
    assert (text_of(received), data_of(received)[-1]) == (ANSWER, "[DONE]")


def test_a_slow_reader_holds_back_its_own_engine_request_and_no_other(service, tmp_path):
    script = {"tokens": ["x" * 65536], "repeat": 1000}
    with raw_request(service, {"model": "linked", "stream": True, "script": script, "tag": str(tmp_path)}) as slow:
        request = arrival(service, str(tmp_path))
        for _ in range(100):
            assert text_of(service.chat("linked", stream=True).text) == ANSWER
        assert not service.lab.journal("finished", id=request["id"])
        received = b"".join(iter(lambda: slow.recv(1 << 20), b""))
    assert len(received) > 65536 * 1000
    assert b"data: [DONE]" in received[-100:]


def test_a_client_that_reads_nothing_loses_its_slot(lab):
    gateway = lab.serve(stream_heartbeat="50ms", models={"m": lab.model()})
    with raw_request(gateway, {"model": "m", "stream": True, "script": {"tokens": ["x" * 65536], "repeat": 1000}}):
        eventually(lambda: lab.journal("abandoned"))
        assert gateway.metric("hotpool_requests_running") == 0


def test_requests_that_outlast_a_shutdown_get_an_explicit_error(lab, tmp_path):
    model = {"urls": [lab.engine().url], "replicas": {"concurrency": 1}}
    gateway = lab.serve(drain_timeout="100ms", max_body="1MB", max_bodies="1MB", models={"m": model})
    script = {"gate": str(tmp_path / "never"), "gate_after": 2}
    with ThreadPoolExecutor() as threads, gateway.stream("m", script=script, padding="x" * 600_000) as stream:
        assert gateway.chat("m", padding="x" * 600_000).json()["error"]["code"] == "too_much_held"
        queued = threads.submit(gateway.chat, "m")
        eventually(lambda: gateway.metric("hotpool_requests_waiting"))
        assert gateway.stop() == 0
        assert data_of(stream.read().decode())[-1]["error"]["code"] == "shutting_down"
        assert queued.result().json()["error"]["code"] == "shutting_down"


def test_a_request_that_was_running_is_not_taken_for_one_on_a_stale_connection(service):
    response = service.chat("direct", script={"fault": "abort", "delay": 0.2})
    assert response.status_code == 502
    assert len(service.lab.journal("request", id=response.headers["x-request-id"])) == 1
