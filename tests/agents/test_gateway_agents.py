"""Tools that the gateway runs, on a real MCP server."""

import uuid
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest
from pydantic_ai import Agent, MCPServerTool
from pydantic_ai.capabilities import NativeTool
from pydantic_ai.models.openai import OpenAIResponsesModel
from pydantic_ai.providers.openai import OpenAIProvider

from tests.support.asking import ask, each_way
from tests.support.lab import ANSWER
from tests.support.waiting import eventually


def research(topic, **second):
    calls = [["get_record", {"record": f"{topic}-{n}"}] for n in (1, 2)]
    return [{"calls": [["search", {"topic": topic}]]}, {"calls": calls, **second}, {}]


@each_way
def test_a_stock_client_changes_only_the_models_name(client, way):
    outcome = ask(client, way, "librarian", research("owls"))
    assert (outcome.text, outcome.calls, outcome.model, outcome.input_tokens) == (ANSWER, [], "librarian", 3 * 37)
    assert outcome.tool_outputs == ['{"records": ["owls-1", "owls-2"]}', "Text of owls-1", "Text of owls-2"]


@each_way
def test_the_clients_own_tools_come_back_to_it_and_ours_never_do(gateway, client, way):
    record = uuid.uuid4().hex
    turns = [research("a")[0], {"calls": [["borrow", {"record": record}], ["mine", {}]]}]
    assert ask(client, way, "librarian", turns, ["mine"]).calls == ["mine"]
    assert not gateway.lab.journal("tool", record=record)


def test_an_agent_learns_to_run_its_reads_before_the_model_asks(gateway, client, tmp_path):
    ask(client, "chat", "reader", research("bats"))
    with ThreadPoolExecutor() as threads:
        answer = threads.submit(ask, client, "chat", "reader", research("newts", gate=str(tmp_path / "go")))
        eventually(
            lambda: gateway.lab.journal("tool", record="newts-1") and gateway.lab.journal("tool", record="newts-2")
        )
        (tmp_path / "go").touch()
        assert answer.result().tool_outputs[1:] == ["Text of newts-1", "Text of newts-2"]
    assert len(gateway.lab.journal("tool", record="newts-1")) == 1
    assert gateway.metric("hotpool_speculation_hits_total", agent="reader") >= 2


def test_a_drafts_reads_are_run_and_its_writes_are_not(gateway, client):
    with ThreadPoolExecutor() as threads:
        script = {"gate": str(go := gateway.lab.folder / "drafted")}
        answer = threads.submit(ask, client, "chat", "drafted", script)
        eventually(lambda: gateway.lab.journal("tool", topic="guessed"))
        go.touch()
        assert answer.result().text == ANSWER
    assert not gateway.lab.journal("tool", tool="borrow", record="guessed")


def test_a_hint_counts_only_from_a_trusted_server_and_an_agent_that_may_write_takes_no_retry(client):
    retry = {"extra_headers": {"x-stainless-retry-count": "1"}}
    assert ask(client, "chat", "reader", [{}], **retry).text == ANSWER
    with pytest.raises(openai.ConflictError, match="no automatic retry"):
        ask(client, "chat", "doubter", [{}], **retry)


def test_after_a_write_an_error_is_not_retried(gateway, client):
    turns = [{"calls": [["borrow", {"record": "once"}]]}, {"status": 500}]
    with pytest.raises(openai.InternalServerError) as failure:
        ask(client.with_options(max_retries=2), "chat", "librarian", turns)
    assert (failure.value.response.headers["x-should-retry"], len(gateway.lab.journal("tool", record="once"))) == (
        "false",
        1,
    )


def test_a_tool_that_fails_hangs_or_says_too_much_is_reported_to_the_model(client):
    calls = [
        ["misbehave", {"how": "fail"}],
        ["misbehave", {"how": "hang"}],
        ["get_record", {"record": "huge"}],
        ["nothing", {}],
        ["search", "{"],
    ]
    outcome = ask(client, "chat", "librarian", [{"calls": calls}, {}])
    failed, hung, huge, unknown, unreadable = outcome.tool_outputs
    assert (outcome.text, failed[:6], huge) == (ANSWER, "Error:", "x" * 1024 + "\n[cut at 1024 bytes]")
    assert ("no answer in 3 s" in hung, "no tool `nothing`" in unknown, "JSON object" in unreadable) == (True,) * 3


def test_in_its_last_turn_the_model_must_answer(client):
    outcome = ask(client, "chat", "librarian", research("a")[:1])
    assert (outcome.text, len(outcome.tool_outputs)) == (ANSWER, 3)


def test_an_agent_is_for_those_who_may_use_all_its_parts(gateway, client):
    assert {"librarian", "private"} & {model.id for model in client.models.list()} == {"librarian"}
    with pytest.raises(openai.PermissionDeniedError, match="physics"):
        ask(client, "chat", "private", [{}])
    confined = gateway.openai_as(
        gateway.ask(client.api_key, "POST", "/v1/keys", json={"name": "k", "models": ["reader"]}).json()["key"]
    )
    assert ask(confined, "responses", "reader", research("a")).text == ANSWER
    for other in ("m", "librarian"):
        with pytest.raises(openai.PermissionDeniedError):
            ask(confined, "responses", other, [{}])


@pytest.mark.parametrize("stream", [False, True])
def test_a_responses_mcp_tool_names_a_registered_server(gateway, client, stream):
    tools = [{"type": "mcp", "server_label": "catalog", "require_approval": "never", "allowed_tools": ["search"]}]
    options = {"model": "m", "tools": tools, "extra_body": {"script": {"turns": research("elk")[::2]}}}
    reply = client.responses.create(input="Go", stream=stream, **options)
    call, message = (reply := list(reply)[-1].response if stream else reply).output
    assert (call.type, call.name, "elk-1" in call.output, message.type) == ("mcp_call", "search", True, "message")

    again = client.responses.with_raw_response.create(input=[item.to_dict() for item in reply.output], **options)
    [seen] = gateway.lab.journal("request", id=again.headers["x-request-id"])
    assert [item["type"] for item in seen["body"]["input"]] == ["function_call", "function_call_output", "message"]
    assert [tool["name"] for tool in seen["body"]["tools"]] == ["search"]


def test_no_other_server_is_ever_called(gateway, client):
    engine = gateway.settings["models"]["draft"]["urls"][0]
    for tool, error in (
        ({"server_label": "catalog", "server_url": engine}, openai.BadRequestError),
        ({"server_label": "closed"}, openai.PermissionDeniedError),
    ):
        with pytest.raises(error):
            client.responses.create(model="m", input="Go", tools=[{"type": "mcp", **tool}])


def test_a_tool_server_that_is_down_is_an_error_for_the_model_and_patterns_survive_a_restart(lab):
    server = lab.tool_server()
    agents = {"agent": {"model": "m", "tool_servers": ["s"]}}
    gateway = lab.serve(
        models={"m": {"urls": [lab.engine().url]}},
        tool_servers={"s": {"url": server.url, "trusted": True}},
        agents=agents,
    )
    ask(gateway.openai, "chat", "agent", research("secretword"))
    server.kill()
    outcome = ask(gateway.openai, "chat", "agent", research("a"))
    assert (outcome.text, outcome.tool_outputs[0][:6]) == (ANSWER, "Error:")
    gateway.stop()
    [saved] = (lab.folder / "state" / "patterns").iterdir()
    assert ("get_record" in saved.read_text(), "secretword" in saved.read_text()) == (True, False)
    assert gateway.start().chat("agent").json()["error"]["code"] == "tool_server_unavailable"


def test_no_tool_runs_for_a_draft_and_no_more_than_max_tool_calls(gateway, client):
    turns = [{"calls": [["borrow", {"record": "capped"}]] * 2}]
    with pytest.raises(openai.BadRequestError, match="draft"):
        ask(client, "chat", "librarian", turns, extra_headers={"x-hotpool-class": "speculative"})
    assert ask(client, "responses", "librarian", turns, max_tool_calls=1).text == ANSWER
    assert len(gateway.lab.journal("tool", record="capped")) == 1


@pytest.mark.parametrize("role", ["system", "developer"])
def test_an_agents_instructions_and_the_clients_make_one_system_message(gateway, client, role):
    history = [{"role": role, "content": [{"type": "text", "text": "Be kind."}]}, {"role": "user", "content": "Hi"}]
    replies = [
        client.chat.completions.with_raw_response.create(model="librarian", messages=history),
        client.responses.with_raw_response.create(model="librarian", input=history),
    ]
    chat, response = (gateway.lab.journal("request", id=each.headers["x-request-id"])[0]["body"] for each in replies)
    assert chat["messages"] == [{"role": "system", "content": "Be brief.\n\nBe kind."}, history[1]]
    assert (response["instructions"], [item["role"] for item in response["input"]]) == (
        "Be brief.\n\nBe kind.",
        ["user"],
    )


def test_tool_choice_can_name_an_mcp_tool_or_its_server(gateway, client):
    def sent(**choice):
        choice = {"type": "mcp", "server_label": "catalog"} | choice
        options = {"tool_choice": choice, "tools": [{"type": "function", "name": "mine"}]}
        script = {"script": {"turns": research("elk")[::2]}}
        reply = client.responses.with_raw_response.create(model="librarian", input="Go", extra_body=script, **options)
        assert (reply.parse().tool_choice.to_dict(), reply.parse().output[0].name) == (choice, "search")
        first, second = (
            gateway.lab.journal("request", id=reply.headers["x-request-id"] + n)[0]["body"] for n in ("", "-2")
        )
        assert (second["tool_choice"], second["tools"][0]["name"]) == ("auto", "mine")
        return first["tool_choice"], first["tools"][0]["name"]

    assert [sent(name="search"), sent()] == [({"type": "function", "name": "search"}, "mine"), ("required", "search")]
    with pytest.raises(openai.BadRequestError, match="does not offer"):
        sent(name="serach")


@each_way
def test_with_tool_choice_none_nothing_is_guessed(gateway, client, way):
    def guesses():
        return gateway.metric("hotpool_speculation_guesses_total", agent="drafted")

    before = guesses()
    assert ask(client, way, "drafted", {"think": 0.3}, tool_choice="none").text == ANSWER
    assert guesses() == before


async def test_pydantic_ai_reads_the_stream_of_an_mcp_call(gateway, client):
    own = openai.AsyncOpenAI(base_url=client.base_url, api_key=client.api_key)
    tool = MCPServerTool(id="catalog", url=gateway.settings["tool_servers"]["catalog"]["url"])
    agent = Agent(
        OpenAIResponsesModel("m", provider=OpenAIProvider(openai_client=own)), capabilities=[NativeTool(tool)]
    )
    script = {"extra_body": {"script": {"turns": research("elk")[::2]}}}
    async with own, agent.run_stream("Go", model_settings=script) as run:
        assert await run.get_output() == ANSWER
    call, result, _ = run.all_messages()[-1].parts
    assert (call.args_as_dict()["tool_args"], "elk-1" in result.content["output"]) == ({"topic": "elk"}, True)
