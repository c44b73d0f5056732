"""Background responses, conversations, items, and agents in batches and on Anthropic's API."""

import asyncio
import itertools
import signal
import sqlite3
from contextlib import closing

import openai
import pytest
from openai.types.responses import Response

from hotpool_gateway.agents.turns import Clock
from tests.support import batches, recordings
from tests.support.lab import ANSWER, QUESTION, data_of
from tests.support.waiting import eventually

SEARCH = {"turns": [{"calls": [["search", {"topic": "owls"}]]}, {}]}


def sent(gateway, response):
    return gateway.lab.journal("request", id=response.id.replace("resp_", "req_"))[-1]["body"]


def until(client, response, status):
    return eventually(lambda: (now := client.responses.retrieve(response.id)).status == status and now)


def test_a_response_has_every_required_field_and_no_null_where_none_is_allowed(gateway):
    events = data_of(gateway.http.post("/v1/responses", json={"model": "m", "input": "Hi", "stream": True}).text)
    required = {"error", "completed_at", "store", "safety_identifier", "prompt_cache_key", "previous_response_id"}
    for response in (event["response"] for event in events if "response" in event):
        assert required <= response.keys()
        assert (response["text"], response["top_logprobs"], "user" in response) == (
            {"format": {"type": "text"}},
            0,
            False,
        )
    items = [event["item"] for event in events if "item" in event] + events[-1]["response"]["output"]
    parts = [event["part"] for event in events if "part" in event] + [
        part for item in items for part in item["content"]
    ]
    assert [value for each in items + parts for value in each.values() if value is None] == []
    assert [part["logprobs"] for part in parts] == [[]] * 4


def test_a_background_response_is_queued_runs_and_can_be_continued_once_it_has_ended(gateway, client, tmp_path):
    first = client.responses.create(
        model="m", input="One", background=True, extra_body={"script": {"gate": str(tmp_path / "go")}}
    )
    assert (first.status, first.background, until(client, first, "in_progress").output) == ("queued", True, [])
    with pytest.raises(openai.BadRequestError, match="has not ended"):
        client.responses.create(model="m", input="Two", previous_response_id=first.id)
    (tmp_path / "go").touch()
    done = until(client, first, "completed")
    assert (done.output_text, done.background, "background" in sent(gateway, first)) == (ANSWER, True, False)
    assert gateway.get(f"/v1/provenance/{done.provenance}")["model"] == "m"
    assert client.responses.cancel(first.id) == done
    assert (
        len(sent(gateway, client.responses.create(model="m", input="Two", previous_response_id=first.id))["input"]) == 3
    )


def test_a_background_stream_goes_on_without_its_client_and_is_resumed(client, tmp_path):
    script = {"script": {"gate": str(tmp_path / "go"), "gate_after": 6}}
    with client.responses.create(model="m", input="Hi", background=True, stream=True, extra_body=script) as stream:
        events = list(itertools.islice(stream, 6))
    (tmp_path / "go").touch()
    events += client.responses.retrieve(events[0].response.id, stream=True, starting_after=events[-1].sequence_number)
    assert [event.sequence_number for event in events] == list(range(len(events)))
    assert "".join(event.delta for event in events if event.type == "response.output_text.delta") == ANSWER
    assert events[-1].response == client.responses.retrieve(events[0].response.id)
    whole = list(client.responses.create(model="m", input="Hi", background=True, stream=True))
    assert [event.type for event in whole] == [event.type for event in events]


def test_cancelling_stops_the_engine_and_a_failure_says_why(gateway, client):
    running = client.responses.create(model="m", input="Hi", background=True, extra_body={"script": {"gate": "never"}})
    eventually(lambda: gateway.lab.journal("request", id=running.id.replace("resp_", "req_")))
    assert gateway.http.post(f"/v1/responses/{running.id}/cancel").status_code == 404
    assert client.responses.cancel(running.id).status == "cancelled"
    eventually(lambda: gateway.lab.journal("abandoned", id=running.id.replace("resp_", "req_")))
    assert client.responses.retrieve(running.id).status == "cancelled"
    script = {"script": {"status": 400, "body": '{"error": {"message": "Too warm."}}'}}
    failing = client.responses.create(model="m", input="Hi", background=True, extra_body=script)
    assert until(client, failing, "failed").error.message == "Too warm."
    with pytest.raises(openai.NotFoundError):
        client.responses.create(model="nothing", input="Hi", background=True)


@pytest.mark.slow
def test_a_background_response_that_its_gateway_cannot_finish_fails(lab):
    gateway = lab.serve(models={"m": {"urls": [lab.engine().url]}}, drain_timeout="1s", drain_notice="0s")
    running = gateway.openai.responses.create(model="m", background=True, extra_body={"script": {"gate": "never"}})
    gateway.stop(signal.SIGTERM)
    assert "has stopped" in gateway.start().openai.responses.retrieve(running.id).error.message


def test_a_reference_stands_for_its_persons_stored_item(gateway, client):
    [item] = client.responses.create(model="m", input="One").output
    again = {"model": "m", "input": [{"type": "item_reference", "id": item.id}, {"id": item.id}, *QUESTION]}
    assert sent(gateway, client.responses.create(**again))["input"] == [item.to_dict(), item.to_dict(), *QUESTION]
    refusal = gateway.ask(gateway.create_key("stranger"), "POST", "/v1/responses", json=again)
    assert refusal.json()["error"]["code"] == "item_not_found"


def test_a_responses_input_is_listed_and_counted(gateway, client):
    first = client.responses.create(model="m", input="One")
    second = client.responses.create(model="m", input="Two", previous_response_id=first.id)
    listed = client.responses.input_items.list(second.id, limit=1)
    assert [item.content[0].text for item in listed] == ["Two", ANSWER, "One"]
    count = client.responses.input_tokens.with_raw_response.count(
        model="m", input="Two", instructions="Be brief.", previous_response_id=first.id
    )
    [asked] = gateway.lab.journal("request", id=count.headers["x-request-id"])
    assert [message["content"] for message in asked["body"]["messages"]] == ["Be brief.", "One", ANSWER, "Two"]
    assert (asked["path"], count.parse().input_tokens > 0) == ("/tokenize", True)


def test_a_conversation_gathers_each_responses_input_and_output(gateway, client):
    conversations, items = client.conversations, client.conversations.items
    made = conversations.create(items=[{"role": "user", "content": "Zero"}], metadata={"topic": "owls"})
    assert client.responses.create(model="m", input="One", conversation=made.id).conversation.id == made.id
    [added] = items.create(made.id, items=[{"role": "user", "content": "Oops"}]).data
    assert items.retrieve(added.id, conversation_id=made.id) == added
    items.delete(added.id, conversation_id=made.id)
    second = client.responses.create(model="m", input="Two", conversation={"id": made.id}, store=False)
    assert (sent(gateway, second)["input"][0], "conversation" in sent(gateway, second)) == (
        {"role": "user", "content": "Zero"},
        False,
    )
    assert [item.content[0].text for item in items.list(made.id, order="asc", limit=2)] == [
        "Zero",
        "One",
        ANSWER,
        "Two",
        ANSWER,
    ]
    assert conversations.update(made.id, metadata={"topic": "bats"}) == conversations.retrieve(made.id) != made
    assert conversations.delete(made.id).deleted
    with pytest.raises(openai.NotFoundError):
        client.responses.create(model="m", input="Three", conversation=made.id)


def test_a_batchs_lines_reach_agents_tools_and_earlier_responses(gateway, client):
    first, url = client.responses.create(model="m", input="One"), "/v1/responses"
    tools = [{"type": "mcp", "server_label": "annex", "require_approval": "never"}]
    lines = [
        batches.request("agent", "reader", url, input="Go", script=SEARCH),
        batches.request("mcp", "m", url, input="Go", tools=tools, script=SEARCH),
        batches.request("next", "m", url, input="Two", previous_response_id=first.id),
    ]
    batch = batches.ended(client, batches.submit(client, lines, url))
    agent, mcp, following = (
        Response(**line["response"]["body"]) for line in batches.lines_of(client, batch.output_file_id)
    )
    assert [[item.type for item in each.output] for each in (agent, mcp)] == [["mcp_call", "message"]] * 2
    assert (len(sent(gateway, following)["input"]), following.store) == (3, False)
    assert (batch.usage.input_tokens, client.get("/usage", cast_to=object)["input_tokens"]) == (5 * 37, 6 * 37)


def test_a_line_whose_agent_has_written_is_not_run_again(gateway, client):
    script = {"turns": [{"calls": [["borrow", {"record": "in a batch"}]]}, {"status": 500}]}
    batch = batches.ended(client, batches.submit(client, [batches.request("a", "librarian", script=script)]))
    [line] = batches.lines_of(client, batch.error_file_id)
    assert ("borrow(" in line["error"]["message"], len(gateway.lab.journal("tool", record="in a batch"))) == (True, 1)


@pytest.mark.parametrize("streams", [False, True])
def test_an_agent_answers_on_anthropics_api(gateway, streams):
    def ask(messages, script):
        tools = [{"name": "ring", "input_schema": {"type": "object"}}]
        asked = {"model": "reader", "max_tokens": 99, "system": "Be kind.", "messages": messages, "tools": tools}
        if not streams:
            return gateway.anthropic.messages.create(**asked, extra_body={"script": script})
        with gateway.anthropic.messages.stream(**asked, extra_body={"script": script}) as stream:
            return stream.get_final_message()

    calling = ask(QUESTION, {"turns": [SEARCH["turns"][0], {"calls": [["ring", {"bell": 1}]]}]})
    [call] = calling.content
    assert (call.name, call.input, calling.stop_reason, calling.usage.input_tokens) == (
        "ring",
        {"bell": 1},
        "tool_use",
        74,
    )
    result = {"role": "user", "content": [{"type": "tool_result", "tool_use_id": call.id, "content": "Rung"}]}
    done = ask([*QUESTION, {"role": "assistant", "content": [call.to_dict()]}, result], {})
    assert (done.content[0].text, done.model) == (ANSWER, "reader")
    seen = gateway.lab.journal("request")[-1]["body"]["messages"]
    assert [message["role"] for message in seen] == ["system", "user", "assistant", "tool", "assistant", "tool"]


def test_a_cancelled_lines_finished_turns_are_charged_and_a_forbidden_tool_server_fails_its_line_at_once(
    gateway, client
):
    closed = [{"type": "mcp", "server_label": "closed"}]
    script, url = {"turns": [SEARCH["turns"][0], {"gate": "for ever"}]}, "/v1/responses"
    lines = [
        batches.request("a", "m", url, tools=closed),
        batches.request("b", "reader", url, input="Go", script=script),
    ]
    batch = batches.until(client, batches.submit(client, lines, url), lambda now: now.request_counts.failed)
    eventually(lambda: sum(each["body"].get("script") == script for each in gateway.lab.journal("request")) == 2)
    batches.ended(client, client.batches.cancel(batch.id))
    assert client.get("/usage", cast_to=object)["input_tokens"] == 37


def test_half_a_character_in_a_conversation_is_refused(gateway):
    headers = {"content-type": "application/json"}
    refusal = gateway.http.post("/v1/conversations", content=rb'{"items": [{"content": "\ud83d"}]}', headers=headers)
    assert (refusal.status_code, "half of a character" in refusal.text) == (400, True)


async def test_an_agents_clock_stands_still_while_it_waits_for_a_slot():
    async with asyncio.timeout(600) as limit:
        (clock := Clock(limit)).stop()
        assert limit.when() is None
        clock.start()
        assert 0 < limit.when() - asyncio.get_running_loop().time() <= 600


def test_a_background_response_that_is_not_to_be_stored_is_kept_only_until_it_can_be_fetched(gateway, client):
    done = until(client, client.responses.create(model="m", input="Hi", background=True, store=False), "completed")
    with closing(sqlite3.connect(gateway.lab.folder / "state" / "hotpool.db")) as database:
        [(expires_at,)] = database.execute("SELECT expires_at FROM stored_turns WHERE id = ?", [done.id])
    assert (done.store, expires_at - done.created_at < 3600) == (False, True)


def test_a_count_keeps_a_messages_parts_apart_and_streamed_logprobs_have_their_bytes(gateway):
    parts = [{"type": "input_text", "text": text} for text in ("One", "Two")]
    count = gateway.http.post(
        "/v1/responses/input_tokens", json={"model": "m", "input": [{"role": "user", "content": parts}]}
    )
    [asked] = gateway.lab.journal("request", id=count.headers["x-request-id"])
    assert "OneTwo" not in str(asked["body"]["messages"])
    events = recordings.events("responses_stream")
    events[4]["logprobs"] = [{"token": "é", "logprob": -1.0, "top_logprobs": []}]
    script = {"pieces": [b"".join(map(recordings.sse, events)).decode("latin-1")]}
    body = {"model": "m", "stream": True, "include": ["message.output_text.logprobs"], "script": script}
    assert data_of(gateway.http.post("/v1/responses", json=body).text)[4]["logprobs"][0]["bytes"] == [*"é".encode()]
