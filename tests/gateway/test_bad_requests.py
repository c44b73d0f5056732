import json
import socket

import pytest

from tests.support import recordings
from tests.support.lab import QUESTION


def error_of(response, status):
    assert response.status_code == status, response.text
    assert response.headers["x-request-id"]
    error = response.json()["error"]
    assert error.keys() == {"message", "type", "param", "code"}
    assert error["code"] is None or isinstance(error["code"], str)
    return error


@pytest.mark.parametrize("key", [None, "hp_wrong", "not-a-key"])
@pytest.mark.parametrize(
    "route", [("POST", "/v1/chat/completions"), ("GET", "/v1/models"), ("GET", "/admin/v1/replicas")]
)
def test_no_key_or_a_wrong_one_gets_401(service, key, route):
    assert error_of(service.http_as(key).request(*route), 401)["type"] == "authentication_error"


def test_admin_routes_refuse_other_keys(service):
    user = service.http_as(service.create_key("user"))
    assert user.get("/v1/models").status_code == 200
    error_of(user.get("/admin/v1/replicas"), 403)


@pytest.mark.parametrize("name", ["org/linkde", "ORG/Linked", "link"])
def test_an_unknown_model_gets_404_naming_close_ones(service, name):
    assert "linked`" in error_of(service.chat(name), 404)["message"]
    assert "linked`" in error_of(service.http.get(f"/v1/models/{name}"), 404)["message"]


@pytest.mark.parametrize(
    ("body", "words"),
    [
        (b"", "not valid JSON"),
        (b'{"model":', "not valid JSON"),
        (b'{"model": "linked", "temperature": NaN}', "not valid JSON"),
        (b'["linked"]', "JSON object"),
        (b'{"model": "linked", "prompt": "\xff"}', "UTF-8"),
        pytest.param(b'{"model": "linked", "a": ' + b"[" * 200_000 + b"]" * 200_000 + b"}", "too deeply", id="deep"),
        (b'{"model": "linked", "model": "direct"}', "twice"),
        (b'{"model": "linked", "mod\\u0065l": "direct"}', "twice"),
        pytest.param(json.dumps(dict.fromkeys(range(5000))).encode(), "more than 1000 fields", id="wide"),
        pytest.param(
            json.dumps({"model": "linked", "messages": [["url"]] * 40_000}).encode(), "too many parts", id="long"
        ),
        (b"{}", "`model` is required"),
        (b'{"model": 7}', "`model` is not valid"),
        (b'{"model": "linked", "stream": "yes"}', "`stream` is not valid"),
        (b'{"model": "linked", "stream": true, "stream_options": 1}', "`stream_options` is not valid"),
    ],
)
def test_a_malformed_body_gets_400(service, body, words):
    assert words in error_of(service.http.post("/v1/chat/completions", content=body), 400)["message"]


def test_a_body_with_a_byte_order_mark_is_served(service):
    assert service.http.post("/tokenize", content='{"model": "linked"}'.encode("utf-8-sig")).status_code == 200


@pytest.mark.parametrize("chunked", [False, True])
def test_a_body_over_the_limit_gets_413_before_it_has_all_been_sent(service, chunked):
    framing = "transfer-encoding: chunked" if chunked else f"content-length: {64 << 20}"
    head = f"POST /v1/chat/completions HTTP/1.1\r\nhost: x\r\nauthorization: Bearer {service.key}\r\n{framing}\r\n\r\n"
    with socket.create_connection(("127.0.0.1", service.port), timeout=30) as connection:
        connection.sendall(head.encode())
        if chunked:
            connection.sendall((b"100000\r\n" + b" " * (1 << 20) + b"\r\n") * 33)
        assert connection.recv(4096).startswith(b"HTTP/1.1 413")


def test_the_sdk_sees_the_413(service):
    assert error_of(service.chat("linked", padding="x" * (33 << 20)), 413)["code"] == "request_too_large"


def test_errors_on_messages_have_anthropics_shape(service):
    import anthropic  # here, or every worker would spend seconds on it

    with pytest.raises(anthropic.NotFoundError) as raised:
        service.anthropic.messages.create(model="nope", messages=QUESTION, max_tokens=5)
    assert (raised.value.body["type"], raised.value.body["error"]["type"]) == ("error", "not_found_error")
    assert service.http_as(None).post("/v1/messages").json()["type"] == "error"


def test_unknown_routes_methods_and_clusters_get_openais_shape(service):
    error_of(service.http.post("/v1/audio/speech"), 404)
    error_of(service.http.get("/v1/chat/completions"), 405)
    assert error_of(service.http.get("/admin/v1/replicas?ended_within=x"), 400)["param"] == "ended_within"
    assert "local" in error_of(service.chat("linked", {"x-hotpool-cluster": "nowhere"}), 404)["message"]


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    "body",
    [
        recordings.recorded("error_context_overflow").decode(),
        json.dumps({"object": "error", "message": "maximum context length", "code": 400}),
        json.dumps({"detail": "maximum context length"}),
        json.dumps({"error": "maximum context length"}),
        "maximum context length",
    ],
    ids=["vllm", "flat", "detail", "string", "text"],
)
def test_an_engines_400_is_relayed_once_in_openais_shape(service, model, body, stream):
    response = service.chat(model, stream=stream, script={"status": 400, "body": body})
    assert "maximum context length" in error_of(response, 400)["message"]
    assert len(service.lab.journal("request", id=response.headers["x-request-id"])) == 1


def test_an_error_inside_a_200_becomes_an_error(service, model):
    body = json.dumps({"error": {"message": "out of memory", "code": 500}})
    assert error_of(service.chat(model, script={"status": 200, "body": body}), 500)["message"] == "out of memory"


def with_image(url):
    return {"messages": [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": url}}]}]}


@pytest.mark.parametrize(
    "url", ["data:image/png;base64,AAAA", "https://images.example.org/a.png", "https://eu.cdn.example.org/a?b=c"]
)
def test_media_may_come_as_data_or_from_a_listed_host(service, url):
    assert service.chat("linked", **with_image(url)).status_code == 200


@pytest.mark.parametrize(
    "fields",
    [
        with_image("http://storage.cluster.test/a.png"),
        with_image("file:///scratch/a.png"),
        with_image("https://images.example.org@storage.cluster.test/"),
        with_image("https://storage.cluster.test\\.cdn.example.org/"),
        with_image("https://images.example.org:9000/"),
        {"messages": [{"role": "user", "content": [{"video_url": "http://storage.cluster.test"}]}]},
        {"input": [{"output": [{"type": "input_image", "image_url": "http://storage.cluster.test"}]}]},
        {"messages": [{"content": [{"content": [{"source": {"type": "url", "url": "http://storage.cluster.test"}}]}]}]},
        {"documents": {"content": [{"image_url": {"url": "http://storage.cluster.test"}}]}},
    ],
)
@pytest.mark.parametrize("spelling", ['url"', 'ur\\u006c"'])
def test_media_from_any_other_address_is_refused(service, fields, spelling):
    body = json.dumps({"model": "linked", **fields}).replace('url"', spelling)
    assert error_of(service.http.post("/v1/chat/completions", content=body), 400)["code"] == "media_url_not_allowed"


def test_a_url_in_a_tools_arguments_is_not_media(service):
    use = {"type": "tool_use", "input": {"image_url": "http://storage.cluster.test"}}
    assert service.chat("linked", messages=[{"role": "assistant", "content": [use]}]).status_code == 200
