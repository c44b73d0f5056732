"""Agents of other frameworks, by the clock, before and after a change of one line. The model is scripted."""

import asyncio
import json
import statistics
import tempfile
import time
from functools import partial
from pathlib import Path

import agents
import langchain_core.tools
import openai

import hotpool
from tests.support import frameworks
from tests.support.frameworks import mcp_client
from tests.support.lab import Lab

TURN, READ, TASKS = 0.5, 1, 5


async def shelf(name: str) -> str:
    """List the items on a shelf."""
    await asyncio.sleep(READ)
    return json.dumps([f"{name}-{number}" for number in range(3)])


async def count(item: str) -> str:
    """Say how many of an item there are."""
    await asyncio.sleep(READ)
    return f"None of {item}"


def script(name):
    calls = [["shelf", {"name": name}], *(["count", {"item": f"{name}-{number}"}] for number in range(3))]
    return {"script": {"turns": [*({"calls": [call], "think": TURN} for call in calls), {"think": TURN}]}}


async def with_mcp(client, url, question, extra_body):
    """The loop that users of the MCP SDK write."""
    messages = [{"role": "user", "content": question}]
    async with (
        mcp_client(url, client.api_key) as server,
        openai.AsyncOpenAI(base_url=client.base_url, api_key=client.api_key) as own,
    ):
        listed = (await server.list_tools()).tools
        tools = [{"type": "function", "function": {"name": t.name, "parameters": t.input_schema}} for t in listed]
        ask = partial(own.chat.completions.create, model="m", tools=tools, extra_body=extra_body)
        while (reply := (await ask(messages=messages)).choices[0].message).tool_calls:
            messages.append(reply.to_dict())
            for call in reply.tool_calls:
                result = await server.call_tool(call.function.name, json.loads(call.function.arguments))
                messages.append({"role": "tool", "tool_call_id": call.id, "content": str(result.structured_content)})
    return [*(message["content"] for message in messages if message["role"] == "tool"), reply.content]


async def compare(name, run, before, after, counts):
    async def timed(tools, task):
        began = time.monotonic()
        return await run(tools, "Take stock.", extra_body=script(f"s{task}")), time.monotonic() - began

    await timed(before, 0)  # imports and connections
    tasks = [await asyncio.gather(timed(before, task), timed(after, task)) for task in range(TASKS)]
    assert all(plain[0] == guessed[0] for plain, guessed in tasks), "the conversations differ"
    plain, guessed = ([task[side][1] for task in tasks] for side in range(2))
    await asyncio.sleep(1.5)  # for the gateway's counts
    figures = statistics.median(plain), guessed[0], statistics.median(guessed[1:]), sum(plain) - sum(guessed)
    cells = [name, *(f"{figure:.1f}" for figure in (*figures, counts()["seconds_saved"])), str(counts()["wasted"])]
    print(f"| {' | '.join(cells)} |", flush=True)


async def measure(gateway, direct):
    print("| Agent | Before, s | First task, s | Later tasks, s | Saved by the clock, s | Reported, s | Wasted calls |")
    print("|---|" + "--:|" * 6)
    for name, run, wrap in (
        ("LangGraph", frameworks.langgraph, langchain_core.tools.tool),
        ("pydantic-ai", frameworks.pydantic_ai, lambda function: function),
        ("OpenAI Agents SDK", frameworks.agents_sdk, agents.function_tool),
    ):
        tools = [wrap(shelf), wrap(count)]
        speculated = hotpool.speculate(tools, read_only=["shelf", "count"])
        await compare(name, partial(run, gateway.openai), tools, speculated, partial(vars, speculated.counts))

    def counts():
        return next(row for row in gateway.get("/admin/v1/speculation")["data"] if row["agent"] == "/mcp/stock")

    await compare("MCP SDK's client", partial(with_mcp, gateway.openai), direct, f"{gateway.url}/mcp/stock", counts)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, Lab(Path(folder)) as lab:
        url = lab.tool_server("--delay", READ, module="stock_server").url
        stock = {"url": url, "allow": ["*"], "speculate": ["shelf", "count"]}
        asyncio.run(measure(lab.serve(models={"m": {"urls": [lab.engine().url]}}, tool_servers={"stock": stock}), url))
