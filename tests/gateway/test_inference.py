"""Each route, through each kind of upstream, with the stock SDKs."""

import asyncio
import json
import socket

import aiohttp
import pytest

from tests.support import recordings
from tests.support.lab import ANSWER, QUESTION, data_of, text_of
from tests.support.waiting import eventually


def seen_by_engine(service, response):
    [request] = service.lab.journal("request", id=response.headers["x-request-id"])
    return request


def test_chat_answers_under_the_models_own_name(service, model):
    raw = service.openai.chat.completions.with_raw_response.create(model=model, messages=QUESTION)
    reply = raw.parse()
    assert (reply.choices[0].message.content, reply.model) == (ANSWER, f"org/{model}")
    [replica] = service.replicas(model=f"org/{model}")
    assert (raw.headers["x-hotpool-replica"], raw.headers["x-hotpool-cluster"]) == (replica["id"], replica["cluster"])


def test_chat_streams(service, model):
    chunks = list(service.openai.chat.completions.create(model=model, messages=QUESTION, stream=True))
    assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == ANSWER
    assert {chunk.model for chunk in chunks} == {f"org/{model}"}


def test_completions(service, model):
    assert service.openai.completions.create(model=model, prompt="Hi").choices[0].text == ANSWER
    # The SDK's own type wrongly requires a finish_reason in each chunk.
    lenient = service.openai_as(service.key, _strict_response_validation=False)
    assert (
        "".join(c.choices[0].text for c in lenient.completions.create(model=model, prompt="Hi", stream=True)) == ANSWER
    )


def test_responses(service, model):
    assert service.openai.responses.create(model=model, input="Hi").output_text == ANSWER
    events = list(service.openai.responses.create(model=model, input="Hi", stream=True))
    assert "".join(event.delta for event in events if event.type == "response.output_text.delta") == ANSWER
    assert events[-1].type == "response.completed"


def test_anthropics_sdk(service, model):
    messages = service.anthropic.messages
    assert messages.create(model=model, messages=QUESTION, max_tokens=9).content[0].text == ANSWER
    with messages.stream(model=model, messages=QUESTION, max_tokens=9) as stream:
        assert stream.get_final_text() == ANSWER
    assert messages.count_tokens(model=model, messages=QUESTION).input_tokens == 37


@pytest.mark.parametrize(
    ("path", "field", "answer"),
    [
        ("/v1/rerank", "results", [{"index": 0, "relevance_score": 0.9}]),
        ("/v1/score", "data", [{"index": 0, "object": "score", "score": 0.9}]),
        ("/tokenize", "tokens", recordings.reply("tokenize_chat")["tokens"]),
    ],
)
def test_vllms_own_routes(service, model, path, field, answer):
    response = service.http.post(path, json={"model": model, "query": "a", "documents": ["b"]})
    assert response.json()[field] == answer
    assert seen_by_engine(service, response)["path"] == path


@pytest.mark.parametrize("encoding", [{}, {"encoding_format": "float"}, {"encoding_format": "base64"}])
def test_embeddings_come_as_asked_and_the_request_gains_nothing(service, model, encoding):
    response = service.http.post("/v1/embeddings", json={"model": model, "input": "a", **encoding})
    vector = response.json()["data"][0]["embedding"]
    assert isinstance(vector, str if encoding.get("encoding_format") == "base64" else list)
    assert seen_by_engine(service, response)["body"].keys() - {"cache_salt"} == {"model", "input", *encoding}


def test_the_sdk_decodes_embeddings(service, model):
    lenient = service.openai_as(service.key, _strict_response_validation=False)  # its type has no base64
    assert lenient.embeddings.create(model=model, input="a").data[0].embedding == recordings.EMBEDDING


def test_every_field_reaches_the_engine_but_those_the_gateway_owns(service, model):
    passed = {"top_k": 3, "chat_template_kwargs": {"a": None}, "not_yet_invented": [1.5, "é", 2**70], "seed": None}
    owned = {"cache_salt": "theirs", "priority": 0, "request_id": "x", "kv_transfer_params": {}, "stream_options": {}}
    body = seen_by_engine(service, service.chat(model, **passed, **owned, ec_transfer_params={}))["body"]
    assert body.pop("model") == {"linked": "org/linked", "direct": "scripted"}[model]
    assert body.pop("cache_salt") != "theirs"
    assert body == {"messages": QUESTION, **passed}


def test_headers_pass_by_allow_list(service, model):
    sent = {"anthropic-beta": "b", "x-vllm-priority": "-9", "cookie": "c", "x-request-id": "chosen"}
    headers = {
        name.lower(): value for name, value in seen_by_engine(service, service.chat(model, sent))["headers"].items()
    }
    assert headers["anthropic-beta"] == "b"
    assert headers["x-request-id"] != "chosen"
    assert not headers.keys() & {"x-vllm-priority", "cookie", "authorization"}


@pytest.mark.parametrize("asked", [True, False])
def test_usage_is_always_recorded_but_forwarded_only_if_asked(service, model, asked):
    before = service.metric("hotpool_tokens_total", kind="input")
    response = service.chat(model, stream=True, stream_options={"include_usage": asked}, script={"prompt_tokens": 11})
    assert seen_by_engine(service, response)["body"]["stream_options"] == {"include_usage": True}
    *chunks, last = data_of(response.text)
    assert last == "[DONE]"
    assert [chunk["usage"]["prompt_tokens"] for chunk in chunks if not chunk["choices"]] == ([11] if asked else [])
    assert service.metric("hotpool_tokens_total", kind="input") == before + 11


@pytest.mark.parametrize("stream", [True, False])
@pytest.mark.parametrize("path", ["/v1/chat/completions", "/v1/completions", "/v1/responses", "/v1/messages"])
def test_the_log_has_each_dialects_usage_and_no_prompt(service, path, stream):
    response = service.http.post(path, json={"model": "linked", "stream": stream, "messages": QUESTION})
    identity = response.headers["x-request-id"]
    [line] = eventually(lambda: [line for line in service.log() if line.get("request_id") == identity])
    assert (line["status"], line["model"], line["input_tokens"], line["output_tokens"]) == (200, "org/linked", 37, 7)
    log = json.dumps(service.log())
    assert "France" not in log
    assert service.key not in log


@pytest.mark.parametrize(
    ("name", "path"),
    [
        ("granite_tool_parallel_stream", "/v1/chat/completions"),
        ("granite_messages_tool_stream", "/v1/messages"),
    ],
)
def test_a_recorded_stream_of_tool_calls_passes_byte_for_byte(service, model, name, path):
    recorded = recordings.recorded(name)
    script = {"pieces": [recorded.decode("latin-1")]}
    answer = service.http.post(path, json={"model": model, "stream": True, "tools": [], "script": script})
    assert answer.content == recorded


def test_a_stream_with_crlf_that_arrives_a_byte_at_a_time_keeps_its_text(service, model):
    stream = 'data: {"choices":[{"delta":{"content":"é€😀"}}]}\r\n\r\ndata: [DONE]\r\n\r\n'.encode()
    response = service.chat(model, stream=True, script={"pieces": list(stream.decode("latin-1")), "delay": 0.001})
    assert (text_of(response.text), data_of(response.text)[-1]) == ("é€😀", "[DONE]")


@pytest.mark.parametrize("stream", [True, False])
def test_a_megabyte_in_one_line_arrives_whole(service, model, stream):
    text = "é" * (1 << 20)
    response = service.chat(model, stream=stream, script={"tokens": [text]})
    assert (text_of(response.text) if stream else response.json()["choices"][0]["message"]["content"]) == text


async def test_500_streams_run_at_once(service, model):
    body = {"model": model, "stream": True, "script": {"gather": 500}}
    headers = {"authorization": f"Bearer {service.key}"}
    async with aiohttp.ClientSession(service.url, headers=headers, connector=aiohttp.TCPConnector(limit=0)) as session:

        async def ask():
            async with session.post("/v1/chat/completions", json=body) as response:
                return text_of(await response.text())

        assert await asyncio.gather(*(ask() for _ in range(500))) == [ANSWER] * 500


@pytest.mark.parametrize("path", ["org/linked", "org%2Flinked", "linked"])
def test_a_model_is_found_however_its_name_is_written(service, path):
    card = service.get(f"/v1/models/{path}")
    assert (card["id"], card["status"], card["context_length"]) == ("org/linked", "hot", 4096)


def test_models_are_listed(service):
    assert [model.id for model in service.openai.models.list()] == ["org/linked", "org/direct"]


def test_status_routes_and_docs_need_no_key(service):
    nobody = service.http_as(None)
    for path in ("/health", "/ready", "/docs", "/docs/static/swagger-ui-bundle.js"):
        assert nobody.get(path).status_code == 200, path
    assert "https://" not in nobody.get("/docs").text
    assert {"/v1/chat/completions", "/tokenize", "/v1/models"} <= nobody.get("/openapi.json").json()["paths"].keys()


def test_a_client_that_waits_for_leave_to_send_its_body_gets_it(service):
    body = json.dumps({"model": "linked", "messages": QUESTION}).encode()
    head = f"POST /v1/chat/completions HTTP/1.1\r\nhost: x\r\nauthorization: Bearer {service.key}\r\n"
    with socket.create_connection(("127.0.0.1", service.port), timeout=30) as client:
        client.sendall(f"{head}expect: 100-continue\r\ncontent-length: {len(body)}\r\n\r\n".encode())
        assert client.recv(100).startswith(b"HTTP/1.1 100")
        client.sendall(body)
        assert client.recv(100).startswith(b"HTTP/1.1 200")


def test_a_body_whose_chunks_arrive_together_is_read_whole(service):
    body = json.dumps({"model": "linked", "messages": QUESTION}).encode()
    chunks = b"".join(b"1\r\n%c\r\n" % byte for byte in body)
    head = f"POST /v1/chat/completions HTTP/1.1\r\nhost: x\r\nauthorization: Bearer {service.key}\r\n"
    with socket.create_connection(("127.0.0.1", service.port), timeout=30) as client:
        client.sendall(f"{head}transfer-encoding: chunked\r\n\r\n".encode() + chunks + b"0\r\n\r\n")
        assert client.recv(100).startswith(b"HTTP/1.1 200")
