import json
import threading
from typing import Annotated, Literal

import agents
import langchain_core.tools
import openai
import pydantic
import pydantic_ai
import pytest

import hotpool
from hotpool.openai_agents import Speculation
from hotpool_speculation.calls import ToolCall
from tests.support.lab import ANSWER, QUESTION
from tests.support.waiting import eventually

LOOK = ["look", {"shelf": "A1"}]


def toolbox(ran, on_look=lambda: None):
    tools = hotpool.Toolbox()

    @tools.add(speculate=True)
    def look(shelf: str):
        ran.append(shelf)
        on_look()
        return {"books": [f"{shelf}-x", f"{shelf}-y"]}

    @tools.add(speculate=True)
    async def read(book: str):
        ran.append(book)
        return f"Text of {book}"

    @tools.add
    def burn():
        ran.append("burn")

    return tools


def run(client, tools, turns, draft=None, **options):
    script = {"turns": turns, "models": {"draft": {"turns": [draft, {}]} if draft else {}}}
    return hotpool.run_agent(
        client, model="m", messages=QUESTION, tools=tools, extra_body={"script": script}, **options
    )


def outputs(result):
    return [message["content"] for message in result.messages if message["role"] == "tool"]


async def test_a_signature_becomes_a_schema_and_checks_the_arguments():
    tools = hotpool.Toolbox()

    @tools.add
    def order(schema: Annotated[int, pydantic.Field(description="How many")], size: Literal["s", "l"] = "s"):
        """Order some."""
        return schema * size

    [function] = [entry["function"] for entry in tools.schemas]
    assert (function["description"], function["parameters"]["required"]) == ("Order some.", ["schema"])
    assert function["parameters"]["properties"]["schema"] == {"type": "integer", "description": "How many"}
    assert await tools.run(ToolCall.of("order", {"schema": 2.0})) == "ss"
    with pytest.raises(Exception, match="`size`: Input should be 's' or 'l'"):
        await tools.run(ToolCall.of("order", {"schema": 1, "size": "m"}))
    with pytest.raises(hotpool.HotpoolError, match="is taken"):
        tools.add(order)


def test_against_any_server_a_drafts_call_runs_while_the_model_thinks(lab, tmp_path):
    client, ran, go = openai.OpenAI(base_url=lab.engine().url, api_key="none"), [], tmp_path / "go"
    result = run(
        client,
        toolbox(ran, go.touch),
        [{"calls": [LOOK], "gate": str(go)}, {}],
        {"calls": [LOOK]},
        draft_model="draft",
        draft_samples=3,
    )
    assert [message["role"] for message in result.messages] == ["user", "assistant", "tool", "assistant"]
    assert (result.text, ran, result.counts.hits, result.cache_hits) == (ANSWER, ["A1"], 1, 0)


def test_by_default_nothing_goes_to_the_tool_cache_of_a_model_without_the_plugin(gateway, client):
    def posts():
        return sum("cache-tool-output" in line.get("path", "") for line in gateway.log())

    before, turns = posts(), [{"calls": [LOOK], "delay": 0.3}, {}]
    result = run(client, toolbox([]), turns, {"calls": [LOOK]}, draft_model="draft")
    assert (result.text, result.cache_hits, posts()) == (ANSWER, 0, before)


@pytest.mark.parametrize("kind", [openai.OpenAI, openai.AsyncOpenAI])
async def test_against_hotpool_a_hit_is_answered_from_the_tool_cache(gateway, client, kind, tmp_path):
    def posts():
        return sum("cache-tool-output" in line.get("path", "") for line in gateway.log())

    ran, before, own = [], posts(), kind(base_url=client.base_url, api_key=client.api_key)
    threading.Thread(target=lambda: eventually(lambda: posts() > before) and (tmp_path / "go").touch()).start()
    turns = [{"calls": [LOOK], "gate": str(tmp_path / "go"), "gate_after": 1}, {"calls": [["burn", {}]]}, {}]
    result = run(own, toolbox(ran), turns, {"calls": [LOOK]}, draft_model="draft", tool_cache=True)
    result = await result if kind is openai.AsyncOpenAI else result
    assert (result.text, ran, result.cache_hits) == (ANSWER, ["A1", "burn"], 1)
    assert outputs(result) == ['{"books": ["A1-x", "A1-y"]}', "null"]
    assert [message["role"] for message in result.messages] == ["user", *["assistant", "tool"] * 2, "assistant"]


def test_a_call_starts_while_later_ones_still_decode(client, tmp_path):
    turns = [{"calls": [LOOK, ["read", {"book": "b"}]], "gate": str(tmp_path / "go"), "gate_after": 4}, {}]
    assert run(client, toolbox([], (tmp_path / "go").touch), turns).text == ANSWER


@pytest.mark.parametrize(
    ("draft_model", "draft"),
    [
        ("cold", None),
        ("absent", None),
        ("draft", {"calls": [["look", "{{"], ["what", {}], ["burn", {}]]}),
        ("draft", {"gate": "never"}),
    ],
    ids=["cold", "absent", "nonsense", "hangs"],
)
def test_a_useless_draft_changes_nothing(client, draft_model, draft):
    ran = []
    result = run(client, toolbox(ran), [{"calls": [LOOK]}, {}], draft, draft_model=draft_model)
    assert (result.text, ran) == (ANSWER, ["A1"])


def test_the_loop_ends_at_max_turns_and_goes_on_with_a_user(client):
    assert not run(client, toolbox([]), [{"calls": [LOOK]}], max_turns=2).finished
    replies = iter(["More", None])
    assert len(run(client, toolbox([]), [{}], user=lambda history: next(replies)).messages) == 4


@pytest.mark.parametrize("api", [agents.OpenAIResponsesModel, agents.OpenAIChatCompletionsModel])
async def test_the_agents_sdk_gains_from_what_its_earlier_runs_taught(client, api):
    agents.set_tracing_disabled(True)
    ran = []
    tools, model = toolbox(ran), api("m", openai.AsyncOpenAI(base_url=client.base_url, api_key=client.api_key))
    for shelf in ("A1", "B2"):
        calls = [
            ["read", {"book": f"{shelf}-x"}],
            ["read", {"book": f"{shelf}-y"}],
            ["burn", {}],
            ["read", {"book": f"{shelf}-x"}],
        ]
        script = {"turns": [{"calls": [["look", {"shelf": shelf}]]}, {"calls": calls, "think": 0.5}, {}]}
        async with Speculation(tools) as speculation:
            agent = agents.Agent(
                name="a",
                model=model,
                tools=speculation.tools,
                model_settings=agents.ModelSettings(extra_body={"script": script}),
            )
            assert (await agents.Runner.run(agent, "Go", hooks=speculation)).final_output == ANSWER
    _, before_the_write, after_it = " ".join(ran).split("burn")
    assert (speculation.counts.hits, before_the_write.count("B2-x"), "B2-x" in after_it) == (2, 1, True)


def test_a_call_that_was_cut_off_does_not_run(client):
    call = {"index": 0, "id": "c", "type": "function", "function": {"name": "burn", "arguments": ""}}
    choice = {"index": 0, "delta": {"tool_calls": [call]}, "finish_reason": "length"}
    chunk = {"id": "x", "object": "chat.completion.chunk", "created": 1, "model": "m", "choices": [choice]}
    ran = []
    result = run(client, toolbox(ran), [{"pieces": [f"data: {json.dumps(chunk)}\n\ndata: [DONE]\n\n"]}])
    assert (ran, result.finished) == ([], False)


async def test_a_default_that_is_a_field_is_passed_as_its_value():
    tools = hotpool.Toolbox()

    @tools.add
    def count(limit: int = pydantic.Field(5, description="At most")):
        return limit

    assert await tools.run(ToolCall.of("count", {})) == "5"


def lookup(shelf: str) -> str:
    """Look at a shelf."""
    return f"Books of {shelf}"


def with_context(ctx: agents.RunContextWrapper, shelf: str) -> str:
    """Look at a shelf."""
    return f"{ctx.context or 'Books'} of {shelf}"


@pytest.mark.parametrize(
    "tool",
    [
        agents.function_tool(lookup),
        agents.function_tool(with_context),
        with_context,
        langchain_core.tools.tool(lookup),
        pydantic_ai.Tool(lookup),
    ],
    ids=["Agents SDK", "Agents SDK with a context", "a context", "LangChain", "pydantic-ai"],
)
def test_a_toolbox_takes_other_frameworks_tools(client, tool):
    (tools := hotpool.Toolbox()).add(tool, speculate=True)
    [function] = [entry["function"] for entry in tools.schemas]
    assert (function["description"], [*function["parameters"]["properties"]]) == ("Look at a shelf.", ["shelf"])
    assert outputs(run(client, tools, [{"calls": [[function["name"], {"shelf": "A1"}]]}, {}])) == ["Books of A1"]


async def test_in_the_agents_sdk_a_toolboxs_tool_gets_the_runs_context(client):
    agents.set_tracing_disabled(True)
    (tools := hotpool.Toolbox()).add(with_context, name="look")
    model = agents.OpenAIResponsesModel("m", openai.AsyncOpenAI(base_url=client.base_url, api_key=client.api_key))
    settings = agents.ModelSettings(extra_body={"script": {"turns": [{"calls": [LOOK]}, {}]}})
    async with Speculation(tools) as speculation:
        agent = agents.Agent(name="a", model=model, tools=speculation.tools, model_settings=settings)
        result = await agents.Runner.run(agent, "Go", hooks=speculation, context="Maps")
    assert result.new_items[1].output == "Maps of A1"
