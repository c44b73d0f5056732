"""Two real vLLM replicas. The node that serves an answer is killed, and the real SDKs get what an unbroken run gave."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest

from tests.support.granite import granite, tool
from tests.support.waiting import eventually

pytestmark = [pytest.mark.engine, pytest.mark.timeout(900)]

STORY = [{"role": "user", "content": "Count from 1 to 100, in Japanese."}]  # whose characters span tokens
GREEDY = {"model": "m", "temperature": 0}
LENGTH = 70


def chat(client, **fields):
    options = {"messages": STORY, "max_tokens": LENGTH, "stream_options": {"include_usage": True}} | fields
    return client.openai.chat.completions.create(**GREEDY, **options, stream=True)


def tool_call(client):
    note = (
        "Save this note: 'The first sample was taken at dawn, the second at noon, and the third late in the evening.'"
    )
    return chat(client, messages=[{"role": "user", "content": note}], tools=[tool("save_note", "Save a note", "text")])


def completion(client):
    options = {"prompt": "1, 2, 3, 4,", "stop": ["1, 22"], "stream_options": {"include_usage": True}}
    lenient = client.openai_as(client.key, _strict_response_validation=False)  # its type demands a `finish_reason`
    return lenient.completions.create(**GREEDY, **options, max_tokens=LENGTH, stream=True)


def response(client):
    return client.openai.responses.create(**GREEDY, input=STORY, max_output_tokens=LENGTH, stream=True, store=False)


def message(client):
    options = {"messages": STORY, "max_tokens": LENGTH, "extra_body": {"temperature": 0}}
    return client.anthropic.messages.create(model="m", **options, stream=True)


def with_a_grammar(client):
    return chat(client, max_tokens=500, extra_body={"structured_outputs": {"regex": "[a-z ]{500}"}})


def gist(events):
    """The text, the ending and the usage. How tokens are grouped into events is up to the moment."""
    text, rest = "", []
    for event in (each.to_dict() for each in events):
        for choice in event.get("choices", ()):
            delta = choice.get("delta", {})
            text += choice.get("text") or delta.get("content") or ""
            for call in delta.get("tool_calls", ()):
                text += call["function"].get("name", "") + call["function"].get("arguments", "")
            rest += filter(None, [choice["finish_reason"]])
        delta = event.get("delta", "")
        text += delta if isinstance(delta, str) else delta.get("text", "")
        if event.get("type") == "response.completed":
            assert event["response"]["output"][0]["content"][0]["text"] == text
        if usage := (event.get("response") or event).get("usage"):
            rest.append({name: count for name, count in usage.items() if name.endswith("put_tokens") or "pt_t" in name})
            rest[-1].pop("prompt_tokens_details", None)
            rest.append(usage.get("completion_tokens"))
    return text, rest


@pytest.fixture(scope="module")
def gateway(module_lab):
    gateway = module_lab.serve(hot=False, models={"m": granite(replicas={"min": 2, "max": 2})})
    gateway.until_replicas("ready", 2, timeout=600)
    return gateway


def test_killing_the_node_changes_no_answer(gateway):
    """All at once, since each kill costs the loading of a model."""
    doomed, survivor = gateway.replicas("ready")
    assert doomed["weights"] == survivor["weights"] != ""
    asks = [chat, tool_call, completion, response, message]
    assert gateway.anthropic
    with ThreadPoolExecutor(len(asks)) as threads:
        unbroken = list(threads.map(lambda ask: gist(ask(gateway)), asks))
    assert unbroken[1][0].startswith("save_note{")
    assert unbroken[1][1][0] == "tool_calls"
    assert unbroken[2][0].endswith("20, 2")
    assert unbroken[2][1][0] == "stop"

    def on_the_doomed(ask):
        while (stream := ask(gateway)).response.headers["x-hotpool-replica"] != doomed["id"]:
            others.append(stream)  # which keeps the other replica the busier one
        return stream

    others = []
    constrained = on_the_doomed(with_a_grammar)  # first, since its grammar takes seconds to compile
    with ThreadPoolExecutor(len(asks)) as threads:  # together, or the first would end before the last had begun
        streams = list(threads.map(on_the_doomed, asks))
    for stream in others:
        stream.close()
    begun = [[next(stream) for _ in range(8)] for stream in streams]
    assert begun[1][-1].choices[0].delta.tool_calls[0].function.arguments
    os.kill(int(doomed["job_id"]), signal.SIGKILL)
    gateway.until_replicas("failed")
    gateway.http.patch("/admin/v1/models/m", json={"min": 1, "max": 1}).raise_for_status()  # no third need load
    answers = [[*first, *stream] for first, stream in zip(begun, streams, strict=True)]
    assert list(map(gist, answers)) == unbroken
    with pytest.raises(openai.APIError, match="replica failed"):
        list(constrained)
    for chunks in answers[:3]:
        assert len({(chunk.id, chunk.created) for chunk in chunks}) == 1
    assert [event.sequence_number for event in answers[3]] == list(range(len(answers[3])))
    assert answers[3][0].response.id == answers[3][-1].response.id
    assert len({event.item_id for event in answers[3] if hasattr(event, "item_id")}) == 1
    for stream in streams:
        [record] = eventually(lambda stream=stream: records(gateway, stream.response.headers["x-request-id"]))
        assert (record["moves"], record["status"], record["estimated"]) == (1, 200, False)


def records(gateway, request_id):
    return [row for row in gateway.get("/admin/v1/usage/requests")["data"] if row["id"] == request_id]
