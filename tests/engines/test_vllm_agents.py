"""Tool tasks on real vLLM with Granite."""

import pytest

import hotpool
from tests.support.granite import granite

pytestmark = [pytest.mark.engine, pytest.mark.timeout(900)]

QUESTION = [{"role": "user", "content": "What is the weather in Paris?"}]
CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
WEATHER = {"name": "get_weather", "description": "Get the current weather in a city", "parameters": CITY}
ENTRY = {"name": "get_weather", "params": {"city": "Paris"}, "output": "It is 17 degrees and raining in Paris."}


@pytest.fixture(scope="module")
def gateway(module_lab):
    model = granite()
    server = {"url": module_lab.tool_server().url, "tools": ["get_weather"], "speculate": ["get_weather"]}
    agents = {"forecaster": {"model": "m", "tool_servers": ["weather"]}}
    gateway = module_lab.serve(hot=False, models={"m": model}, tool_servers={"weather": server}, agents=agents)
    gateway.until_hot(600)
    return gateway


def test_run_agent_learns_and_its_guess_is_answered_from_the_tool_cache(gateway):
    tools = hotpool.Toolbox()

    @tools.add(speculate=True)
    def get_weather(city: str):
        """Get the current weather in a city"""
        return f"It is 17 degrees and raining in {city}."

    for city in ("Paris", "Rome"):
        question = [{"role": "user", "content": f"What is the weather in {city}?"}]
        result = hotpool.run_agent(
            gateway.openai, model="m", messages=question, tools=tools, temperature=0, max_tokens=80
        )
        assert "17" in result.text, result.messages
    assert (result.counts.hits, result.cache_hits) == (1, 1)


@pytest.mark.parametrize("stream", [False, True])
def test_a_response_goes_on_from_the_tool_cache_and_can_be_followed(gateway, stream):
    gateway.http.post("/cache-tool-output/mine", json=[ENTRY]).raise_for_status()
    options = {"model": "m", "tools": [{"type": "function", **WEATHER}], "temperature": 0, "max_output_tokens": 80}
    reply = gateway.openai.responses.create(
        input=QUESTION, stream=stream, extra_headers={"x-response-id": "mine"}, **options
    )
    reply = list(reply)[-1].response if stream else reply
    assert ("17" in reply.output_text, len(reply.tool_turns)) == (True, 2)
    followed = gateway.openai.responses.create(
        input="Thank you.", previous_response_id=reply.id, **options | {"max_output_tokens": 2}
    )
    assert followed.usage.input_tokens > reply.usage.input_tokens / 2


def test_an_mcp_agent_finishes_its_task_and_then_guesses_it(gateway):
    for city in ("Paris", "Rome"):
        question = [{"role": "user", "content": f"What is the weather in {city}?"}]
        reply = gateway.openai.chat.completions.create(
            model="forecaster", messages=question, temperature=0, max_tokens=80
        )
        assert "17" in reply.choices[0].message.content
    assert gateway.metric("hotpool_speculation_hits_total") == 1
