"""Each SDK gets its own shapes, however it spells its key and its path, and outside servers keep their addresses."""

import json
from itertools import pairwise

import anthropic
import openai
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hotpool_gateway.inference.formats.arguments import ArgumentMender
from tests.support import recordings
from tests.support.lab import ANSWER, QUESTION, data_of

FIRSTS = "/resource_server/local/vllm"


@pytest.mark.parametrize(
    "path",
    [
        *("/chat/completions", "/v1/chat/completions/", "/v1//chat/completions", "/v1/v1/chat/completions"),
        *("/openai/v1/chat/completions", f"{FIRSTS}/v1/chat/completions/", "/models/org/linked/v1/chat/completions"),
    ],
)
def test_a_path_may_be_spelt_in_any_usual_way(service, path):
    assert ANSWER in service.http.post(path, json={"model": "linked", "messages": QUESTION}).text


def test_azures_sdk(service):
    with openai.AzureOpenAI(azure_endpoint=service.url, api_key=service.key, api_version="2024-10-21") as client:
        assert client.chat.completions.create(model="org/linked", messages=QUESTION).model == "org/linked"
        assert client.responses.retrieve(client.responses.create(model="linked", input="Hi").id).output_text == ANSWER
        assert "org/linked" in [model.id for model in client.models.list()]
    with service.http_as(None) as http:
        assert http.get("/models", headers={"api-key": service.key}).status_code == 200


def test_anthropics_sdk_gets_its_own_models_and_errors(service):
    models = service.anthropic.with_options(_extra_kwargs={"_strict_response_validation": True}).models
    assert [(each.type, each.id) for each in models.list(limit=1)] == [("model", "org/linked"), ("model", "org/direct")]
    assert [each.id for each in models.list(before_id="org/direct")] == ["org/linked"]
    assert models.retrieve("linked").max_input_tokens == 4096
    for ask in (lambda: models.retrieve("nothing"), service.anthropic.beta.files.list):
        with pytest.raises(anthropic.NotFoundError) as refusal:
            ask()
        assert (refusal.value.body["type"], refusal.value.request_id[:4]) == ("error", "req_")


def test_firsts_urls_lead_to_stored_responses_and_to_one_models_card(service):
    made = service.http.post(f"{FIRSTS}/v1/responses", json={"model": "linked", "input": "Hi"}).json()
    assert service.get(f"{FIRSTS}/v1/responses/{made['id']}") == made
    [card] = service.get("/resource_server/local/models", model_id="linked")
    assert (card["id"], card["max_model_len"], card["capabilities"]["context_window_tokens"]) == (
        "org/linked",
        4096,
        4096,
    )


def test_an_overflow_has_openais_code(service):
    script = {"status": 400, "body": recordings.recorded("error_context_overflow").decode()}
    assert service.chat("linked", script=script).json()["error"]["code"] == "context_length_exceeded"


def test_an_outside_servers_address_works_as_its_documentation_writes_it(lab):
    root = lab.engine("--prefix", "/v1beta/openai", "--health", "/other").url.removesuffix("/v1")
    urls = {"base": f"{root}/v1beta/openai/", "route": f"{root}/v1beta/openai/chat/completions?api-version=1"}
    old = lab.tool_server("sse").url.replace("/mcp", "/sse")
    gateway = lab.serve(
        models={name: {"urls": [url]} for name, url in urls.items()},
        tool_servers={"old": {"url": old}},
        agents={"agent": {"model": "base", "tool_servers": ["old"]}},
    )
    assert [gateway.chat(name).status_code for name in urls] == [200, 200]
    assert [each["query"] for each in lab.journal("request")] == ["", "api-version=1"]
    assert "Borrowed" in gateway.chat("agent", script={"turns": [{"calls": [["borrow", {"record": "A"}]]}, {}]}).text


@pytest.mark.parametrize("path", ["/v1/chat/completions", "/v1/responses", "/v1/messages"])
@pytest.mark.parametrize("stream", [False, True])
def test_arguments_that_are_encoded_twice_reach_the_client_as_an_object(service, path, stream):
    def arguments(text):
        body = {"model": "linked", "stream": stream, "tools": [], "script": {"calls": [["weather", text]]}}
        reply = service.http.post(path, json=body)
        found = data_of(reply.text) if stream else [reply.json()]
        return "".join(map(json.dumps, found))

    once = '{"city": "Paris"}'
    plain, mended = arguments(once), arguments(json.dumps(once))
    assert ("city" in mended, mended.count("\\"), "\\\\" in mended) == (True, plain.count("\\"), False)


@given(st.dictionaries(st.text(), st.text()), st.booleans(), st.lists(st.integers(0, 60)))
def test_streamed_arguments_come_out_as_an_objects_json_wherever_they_are_cut(arguments, twice, cuts):
    text = json.dumps(json.dumps(arguments, ensure_ascii=False)) if twice else json.dumps(arguments)
    mend, places, joined = ArgumentMender(), [0, *sorted(cuts), len(text) + 60], ""
    for start, end in pairwise(places):
        call = {"index": 0, "function": {"arguments": text[start:end]}}
        chunk = json.dumps({"choices": [{"index": 0, "delta": {"tool_calls": [call]}}]}).encode()
        mended = mend(chunk)
        assert twice or mended is chunk
        joined += json.loads(mended)["choices"][0]["delta"]["tool_calls"][0]["function"]["arguments"]
    assert json.loads(joined) == arguments
