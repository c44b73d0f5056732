"""An agent as each framework's users write one. Each returns the tools' outputs and the answer, in order."""

from contextlib import asynccontextmanager

import httpx2
import mcp
import openai
from mcp.client.streamable_http import streamable_http_client


def _langgraph_agent(client, tools, options):
    from langchain.agents import create_agent
    from langchain_openai import ChatOpenAI

    model = ChatOpenAI(model="m", base_url=str(client.base_url), api_key=client.api_key, **options)
    return create_agent(model, tools)


def langgraph_sync(client, tools, question, **options):
    state = _langgraph_agent(client, tools, options).invoke({"messages": [("user", question)]})
    return [message.text for message in state["messages"][1:] if message.text]


async def langgraph(client, tools, question, **options):
    async with httpx2.AsyncClient() as http:  # or it would share one among event loops
        agent = _langgraph_agent(client, tools, options | {"http_async_client": http})
        state = await agent.ainvoke({"messages": [("user", question)]})
    return [message.text for message in state["messages"][1:] if message.text]


async def pydantic_ai(client, tools, question, context=None, **options):
    from pydantic_ai import Agent
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    async with openai.AsyncOpenAI(base_url=client.base_url, api_key=client.api_key) as own:
        agent = Agent(OpenAIChatModel("m", provider=OpenAIProvider(openai_client=own)), tools=tools)
        result = await agent.run(question, deps=context, model_settings=options)
    parts = [part for message in result.all_messages() for part in message.parts]
    return [*(part.model_response_str() for part in parts if part.part_kind == "tool-return"), result.output]


async def agents_sdk(client, tools, question, context=None, **options):
    import agents

    agents.set_tracing_disabled(True)
    async with openai.AsyncOpenAI(base_url=client.base_url, api_key=client.api_key) as own:
        model, settings = agents.OpenAIChatCompletionsModel("m", own), agents.ModelSettings(**options)
        agent = agents.Agent(name="a", model=model, tools=tools, model_settings=settings)
        result = await agents.Runner.run(agent, question, context=context)
    outputs = [item["output"] for item in result.to_input_list() if item.get("type") == "function_call_output"]
    return [*outputs, result.final_output]


@asynccontextmanager
async def mcp_client(url, key=None, mode="auto", **headers):
    async with (
        httpx2.AsyncClient(headers=headers | ({"authorization": f"Bearer {key}"} if key else {}), timeout=60) as http,
        mcp.Client(streamable_http_client(url, http_client=http), mode=mode) as client,
    ):
        yield client
