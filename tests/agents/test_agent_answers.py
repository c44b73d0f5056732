"""What an agent's model is shown, and what its client is told."""

import json
import uuid
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest

import hotpool
from tests.support import batches
from tests.support.asking import ask, each_way
from tests.support.bounded_engine import FIELDS
from tests.support.lab import ANSWER, QUESTION
from tests.support.waiting import eventually

SCHEMA = {"name": "record", "schema": {"type": "object", "properties": {"title": {"type": "string"}}}}
READ = {"calls": [["get_record", {"record": "A-17"}]]}


def borrowing(record):
    return [{"calls": [["borrow", {"record": record}]]}, {}]


def with_schema(way):
    if way.startswith("chat"):
        return {"response_format": {"type": "json_schema", "json_schema": SCHEMA}}
    return {"text": {"format": {"type": "json_schema", **SCHEMA}}}


def mcp(label, **fields):
    return {"type": "mcp", "server_label": label, "require_approval": "never", **fields}


def respond(client, model, turns, given="Go", **options):
    return client.responses.create(model=model, input=given, extra_body={"script": {"turns": turns}}, **options)


def shown(gateway, create, **options):
    """The conversation that the engine gets for a request."""
    reply = create(**options)
    body = gateway.lab.journal("request", id=reply.headers["x-request-id"])[-1]["body"]
    return body.get("messages") or body["input"]


def tool_outputs(conversation):
    return [e.get("output") or e["content"] for e in conversation if "output" in e or e.get("role") == "tool"]


def said(text, role="user"):
    return {"role": role, "content": text}


def next_turn(gateway, client, way, history, model="librarian"):
    if way.startswith("chat"):
        return shown(gateway, client.chat.completions.with_raw_response.create, model=model, messages=history)
    return shown(gateway, client.responses.with_raw_response.create, model=model, input=history)


def test_a_server_with_no_allow_is_reached_only_through_its_agents(gateway, client):
    record = uuid.uuid4().hex
    for model in ("physicist", "m"):
        with pytest.raises(openai.PermissionDeniedError):
            respond(client, model, borrowing(record), tools=[mcp("stacks")])
    assert not gateway.lab.journal("tool", record=record)


def test_a_key_for_one_model_reaches_no_tool_server(gateway, client):
    key = gateway.ask(client.api_key, "POST", "/v1/keys", json={"name": "k", "models": ["m"]}).json()["key"]
    with pytest.raises(openai.PermissionDeniedError, match="only for m"):
        respond(gateway.openai_as(key), "m", borrowing("x"), tools=[mcp("catalog")])


@each_way
def test_a_schema_binds_only_the_answer_that_follows_the_tools(client, way):
    outcome = ask(client, way, "clerk", [READ, {}], **with_schema(way))
    assert (outcome.tool_outputs, outcome.text, outcome.input_tokens) == (["Text of A-17"], FIELDS, 3 * 37)
    assert ask(client, way, "clerk", [{}], **with_schema(way)).text == FIELDS
    assert ask(client, way, "clerk", [{"calls": [["mine", {}]]}], ["mine"], **with_schema(way)).calls == ["mine"]


@pytest.mark.parametrize("turn", [READ, {}], ids=["a call", "text"])
def test_no_answer_is_made_up_for_a_schema_when_the_tokens_ran_out_first(client, turn):
    if not turn:
        choice = {"index": 0, "message": said("Let me", "assistant"), "finish_reason": "length"}
        turn = {
            "status": 200,
            "body": json.dumps({"id": "x", "object": "chat.completion", "created": 1, "choices": [choice]}),
        }
    options = {"max_tokens": 1, "extra_body": {"script": {"turns": [turn]}}, **with_schema("chat")}
    [choice] = client.chat.completions.create(model="clerk", messages=QUESTION, **options).choices
    assert (choice.finish_reason, choice.message.content == FIELDS) == ("length", False)
    reply = respond(client, "clerk", [READ], max_output_tokens=1, **with_schema("responses"))
    assert (reply.status, reply.output_text) == ("incomplete", "")


def test_a_schema_binds_only_the_answer_of_run_agent(client):
    tools = hotpool.Toolbox()
    tools.add(lambda record: f"Text of {record}", name="get_record")
    options = {"extra_body": {"script": {"turns": [READ, {}]}}, **with_schema("chat")}
    result = hotpool.run_agent(client, model="bounded", messages=QUESTION, tools=tools, **options)
    assert [message["content"] for message in result.messages[1:]] == [None, "Text of A-17", FIELDS]


@each_way
def test_the_model_sees_earlier_calls_though_the_client_keeps_only_text(gateway, client, way):
    ask(client, way, "librarian", borrowing("A-17"))
    history = [*QUESTION, said(ANSWER + "\n", "assistant"), said("Which one?")]
    seen = next_turn(gateway, client, way, history)
    assert (tool_outputs(seen), "A-17" in json.dumps(seen[-4]), seen[-2:]) == (["Borrowed"], True, history[1:])
    longer = [*history, said(ANSWER, "assistant"), said("Thanks")]
    assert tool_outputs(next_turn(gateway, client, way, longer)) == ["Borrowed"]
    assert tool_outputs(next_turn(gateway, gateway.openai, way, history)) == []


@pytest.mark.parametrize(("repeat", "user", "seen"), [(1, None, []), (1, "ada", ["Borrowed"]), (5, None, ["Borrowed"])])
def test_under_a_changed_system_prompt_only_a_long_answer_or_a_named_user_is_recognised(
    gateway, client, repeat, user, seen
):
    options = {"model": "librarian", "user": user or openai.omit}
    script = {"turns": [borrowing("A-17")[0], {"repeat": repeat}]}
    client.chat.completions.create(**options, messages=QUESTION, extra_body={"script": script})
    history = [said("It is noon.", "system"), *QUESTION, said(ANSWER * repeat, "assistant"), said("And?")]
    create = client.chat.completions.with_raw_response.create
    assert tool_outputs(shown(gateway, create, **options, messages=history)) == seen


@pytest.mark.parametrize("way", ["chat", "responses"])
@pytest.mark.parametrize(("records", "seen"), [("aa", ["Text of a"]), ("ab", [])])
def test_conversations_that_read_alike_are_never_shown_each_others_results(gateway, client, way, records, seen):
    for record in records:
        ask(client, way, "librarian", [{"calls": [["get_record", {"record": record}]]}, {}])
    assert tool_outputs(next_turn(gateway, client, way, [*QUESTION, said(ANSWER, "assistant"), said("And?")])) == seen


@pytest.mark.parametrize("way", ["chat", "responses"])
def test_a_write_is_remembered_though_the_user_stopped_its_answer(gateway, client, way):
    script = {"turns": [borrowing("A-17")[0], {"gate": "never", "gate_after": 5}]}
    path, given = ("/v1/chat/completions", "messages") if way == "chat" else ("/v1/responses", "input")
    body, key = {"model": "librarian", given: QUESTION, "stream": True, "script": script}, client.api_key
    with gateway.http_as(key) as http, http.stream("POST", path, json=body) as stream:
        next(line for line in stream.iter_lines() if '"The"' in line)
    history = [*QUESTION, said("The", "assistant"), said("Go on")]
    assert eventually(lambda: tool_outputs(next_turn(gateway, client, way, history))) == ["Borrowed"]


def test_a_key_for_an_agent_has_a_prefix_cache_of_its_own(gateway, client):
    key = gateway.ask(client.api_key, "POST", "/v1/keys", json={"name": "k", "models": ["drafted"]}).json()["key"]
    requests = [
        gateway.chat("drafted", key=each).raise_for_status().headers["x-request-id"] for each in (client.api_key, key)
    ]
    assert len({gateway.lab.journal("request", id=each)[0]["body"]["cache_salt"] for each in requests}) == 2


def test_conversations_that_differ_only_earlier_keep_their_own_calls(gateway, client):
    def history(customer):
        return [said(f"You serve {customer}.", "system"), *QUESTION]

    for customer in "ab":
        script = {"turns": [{"calls": [["get_record", {"record": customer}]]}, {}]}
        client.chat.completions.create(model="librarian", messages=history(customer), extra_body={"script": script})
    later = [said(ANSWER, "assistant"), said("And?")]
    seen = [tool_outputs(next_turn(gateway, client, "chat", history(customer) + later)) for customer in "abc"]
    assert seen == [["Text of a"], ["Text of b"], []]


def test_text_that_was_streamed_before_a_call_is_part_of_the_answer(gateway, client):
    call = {"index": 0, "id": "c", "type": "function", "function": {"name": "borrow", "arguments": '{"record": "A"}'}}
    head = {"id": "x", "object": "chat.completion.chunk", "created": 1, "model": "m"}
    choices = [
        {"index": 0, "delta": {"role": "assistant", "content": "One moment. "}, "finish_reason": None},
        {"index": 0, "delta": {"tool_calls": [call]}, "finish_reason": "tool_calls"},
    ]
    pieces = [f"data: {json.dumps(head | {'choices': [choice]})}\n\n" for choice in choices] + ["data: [DONE]\n\n"]
    answer = ask(client, "chat stream", "librarian", [{"pieces": pieces}, {}]).text
    seen = next_turn(gateway, client, "chat", [*QUESTION, said(answer, "assistant"), said("And?")])
    assert [message["content"] for message in seen[2:]] == [None, "Borrowed", f"One moment. {ANSWER}", "And?"]


def test_turns_that_a_client_keeps_are_shown_once_and_store_false_keeps_none(gateway, client):
    options = {"model": "librarian", "messages": QUESTION, "extra_body": {"script": {"turns": borrowing("A-17")}}}
    later = [said(ANSWER, "assistant"), said("And?")]
    client.chat.completions.create(**options, store=False)
    assert tool_outputs(next_turn(gateway, client, "chat", [*QUESTION, *later])) == []
    kept = client.chat.completions.create(**options).tool_turns
    unstored = {"model": "librarian", "messages": [*QUESTION, *later], "store": False}
    assert tool_outputs(shown(gateway, client.chat.completions.with_raw_response.create, **unstored)) == []
    assert tool_outputs(next_turn(gateway, client, "chat", [*QUESTION, *kept, *later])) == ["Borrowed"]


@pytest.mark.parametrize("kept", [["output"], ["tool_turns"], ["tool_turns", "output"], ["output", "tool_turns"]])
def test_an_agents_response_can_be_put_into_the_next_input(gateway, client, kept):
    reply = respond(client, "librarian", borrowing("A-17"), QUESTION).to_dict()
    assert [item.get("server_label") for item in reply["output"]] == ["catalog", None]
    history = [*QUESTION, *(item for part in kept for item in reply[part]), said("And?")]
    call, output = next_turn(gateway, client, "responses", history)[1:3]
    assert (call["type"], call["name"], output["call_id"]) == ("function_call", "borrow", call["call_id"])
    assert tool_outputs(next_turn(gateway, client, "responses", history)) == ["Borrowed"]


@each_way
def test_output_is_cut_to_fit_the_context(gateway, client, way):
    outcome = ask(client, way, "clerk", borrowing(record := f"wordy-{uuid.uuid4().hex}"))
    [output] = outcome.tool_outputs
    assert (outcome.text, len(gateway.lab.journal("tool", record=record))) == (ANSWER, 1)
    assert (output[:8], len(output) > 4000, output.endswith("context]")) == ("Borrowed", True, True)
    history = [*QUESTION, said(ANSWER, "assistant"), said("Why? " * 1500)]
    [earlier] = tool_outputs(next_turn(gateway, client, way, history, "clerk"))
    assert (len(earlier) < len(output), earlier.endswith("context]")) == (True, True)


@each_way
def test_an_error_after_a_write_says_what_ran(client, way):
    with pytest.raises(openai.APIError, match=r"borrow.*A-17"):
        ask(client, way, "librarian", [borrowing("A-17")[0], {"status": 400}])


def test_a_shutdown_after_a_write_says_what_ran(lab):
    gateway = lab.serve(
        drain_timeout="1s",
        models={"m": {"urls": [lab.engine().url]}},
        tool_servers={"s": {"url": lab.tool_server().url}},
        agents={"agent": {"model": "m", "tool_servers": ["s"]}},
    )
    with ThreadPoolExecutor() as threads:
        reply = threads.submit(gateway.chat, "agent", script={"turns": [borrowing("A-17")[0], {"gate": "never"}]})
        eventually(lambda: len(lab.journal("request")) == 2)
        gateway.stop()
    assert 'borrow({"record": "A-17"})' in reply.result().json()["error"]["message"]


def test_a_call_that_fails_or_is_never_run_is_a_failed_item(gateway, client):
    calls = [["misbehave", {"how": "fail"}], ["search", "{"], ["borrow", {"record": "a"}], ["borrow", {"record": "b"}]]
    options = {"tools": [mcp("catalog")], "max_tool_calls": 3}
    reply = respond(client, "m", [{"calls": calls}, {}], **options)
    items = [item for item in reply.output if item.type == "mcp_call"]
    assert [(item.status, item.error is None, item.output) for item in items] == [
        *[("failed", False, None)] * 2,
        ("completed", True, "Borrowed"),
        ("failed", False, None),
    ]
    again = [item.to_dict() for item in reply.output]
    seen = shown(gateway, client.responses.with_raw_response.create, model="m", input=again, **options)
    assert tool_outputs(seen) == tool_outputs(reply.tool_turns)


def test_the_model_gets_every_part_of_a_tools_answer(client):
    calls = [["describe", {"record": "A-17"}], ["describe", {"record": "17"}]]
    answer, refusal = ask(client, "chat", "librarian", [{"calls": calls}, {}]).tool_outputs
    assert [
        part for part in ("One record.", '"shelf": 42', "Owls hoot.", "file:///scan.pdf") if part not in answer
    ] == []
    assert ("must begin with A-" in refusal, "may have run" in refusal) == (True, False)


@pytest.mark.parametrize("model", ["m", "both"])
def test_two_servers_tools_of_one_name_are_both_offered(lab, model):
    first, second = lab.tool_server().url, lab.tool_server().url
    gateway = lab.serve(
        models={"m": {"urls": [lab.engine().url]}},
        tool_servers={n: {"url": u, "tools": ["search"], "allow": ["*"]} for n, u in (("a", first), ("b", second))},
        agents={"both": {"model": "m", "tool_servers": ["a", "b"]}},
    )
    tools = [mcp("a"), mcp("b")] if model == "m" else []
    turns = [{"calls": [["search", {"topic": "one"}], ["b__search", {"topic": "two"}]]}, {}]
    reply = respond(gateway.openai, model, turns, tools=tools)
    assert [(item.server_label, item.name) for item in reply.output[:-1]] == [("a", "search"), ("b", "search")]
    assert [f"http://127.0.0.1:{call['port']}/mcp" for call in lab.journal("tool")] == [first, second]
    again = {"model": model, "tools": tools, "input": [item.to_dict() for item in reply.output]}
    seen = shown(gateway, gateway.openai.responses.with_raw_response.create, **again)
    assert [item["name"] for item in seen if "name" in item] == ["search", "b__search"]


@pytest.mark.parametrize(
    ("fields", "named"),
    [
        ({"conversation": "conv_1", "previous_response_id": "resp_1"}, "not both"),
        ({"context_management": [{"type": "compaction"}]}, "context_management"),
        ({"max_tokens": 5}, "max_output_tokens"),
        ({"response_format": {"type": "json_object"}}, "text.format"),
        ({"tools": [{"type": "web_search"}]}, "web_search"),
        ({"tools": [{"type": "file_search", "vector_store_ids": ["a"]}]}, "file_search"),
        ({"tools": [{"type": "namespace", "name": "n", "tools": [{"type": "custom", "name": "c"}]}]}, "namespace"),
        ({"tools": [mcp("catalog", authorization="secret")]}, "authorization"),
        ({"tools": [mcp("catalog")], "tool_choice": {"type": "allowed_tools", "tools": []}}, "allowed_tools"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_a_response_would_ignore_is_refused(gateway, fields, named):
    refusal = gateway.http.post("/v1/responses", json={"model": "m", "input": "Go", **fields})
    assert (refusal.status_code, named in refusal.text) == (400, True)


def test_what_a_batchs_response_would_ignore_fails_its_line(client):
    tools = {"web_search": {"type": "web_search"}, "authorization": mcp("catalog", authorization="secret")}
    lines = [batches.request(name, "m", "/v1/responses", input="Go", tools=[tool]) for name, tool in tools.items()]
    batch = batches.ended(client, batches.submit(client, lines, "/v1/responses"))
    assert batch.request_counts.failed == 2
    assert all(f"`{line['custom_id']}`" in json.dumps(line) for line in batches.lines_of(client, batch.error_file_id))


def test_hints_and_the_clients_own_kinds_of_tool_reach_the_engine(gateway):
    tools = [{"type": "custom", "name": "patch"}, {"type": "namespace", "name": "n", "description": "", "tools": []}]
    hints = {"prompt_cache_key": "k", "include": ["reasoning.encrypted_content"], "conversation": None, "n": 1}
    reply = gateway.http.post("/v1/responses", json={"model": "m", "input": "Go", "tools": tools, **hints})
    assert gateway.lab.journal("request", id=reply.headers["x-request-id"])[0]["body"]["tools"] == tools
