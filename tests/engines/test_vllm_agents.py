"""Agents, and the plugin, on real vLLM with Granite. One engine serves all, so a crash fails the rest."""

import json
import secrets
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

import hotpool
from hotpool_endpoints.vllm_plugin import GUESSES, TAG_HEADER
from tests.support.frameworks import langgraph_sync
from tests.support.granite import CHAIN, CHAIN_QUESTION, OwnSocket, granite, tool
from tests.support.waiting import eventually

pytestmark = [pytest.mark.engine, pytest.mark.timeout(900)]

SLOTS, LONGEST = 4, 512
WEATHER, READ = (
    tool("get_weather", "Get the current weather in a city", "city"),
    tool("read_file", "Read a file", "path"),
)
PARIS, BOTH = "What is the weather in Paris?", "What is the weather in Paris and in Rome?"
COUNTERS = {
    "requests": "request_success_total",
    "looked up": "prefix_cache_queries_total",  # the scheduler's own: the prompt of each request that is new to it
    "drafted": "spec_decode_num_draft_tokens_total",
    "accepted": "spec_decode_num_accepted_tokens_total",
}


@pytest.fixture(scope="module")
def gateway(module_lab):
    args = ["--block-size", "32", "--max-num-seqs", str(SLOTS), "--max-model-len", str(LONGEST)]
    server = {"url": module_lab.tool_server().url, "tools": ["get_weather"], "speculate": ["get_weather"]}
    agents = {
        "tool_servers": {"weather": server, "catalog": {"url": server["url"], "tools": ["borrow"]}},
        "agents": {
            "forecaster": {"model": "m", "tool_servers": ["weather"]},
            "clerk": {"model": "m", "tool_servers": ["catalog"]},
        },
    }
    gateway = module_lab.serve(hot=False, models={"m": granite(*args, tool_cache="engine")}, **agents)
    gateway.until_hot(600)
    return gateway


@pytest.fixture(scope="module")
def engine(gateway):
    return OwnSocket(gateway, "m")


@contextmanager
def counting(engine):
    counts = {name: engine.counter(counter) for name, counter in COUNTERS.items()}
    yield counts
    eventually(
        lambda: engine.counter("kv_cache_usage_perc") == 0 and engine.counter(COUNTERS["requests"]) > counts["requests"]
    )
    counts |= {name: engine.counter(counter) - counts[name] for name, counter in COUNTERS.items()}


def output_of(value):
    return CHAIN.get(value, f"17 degrees in {value}")


def request(question, function=WEATHER, **fields):
    messages = [{"role": "user", "content": question}]
    return {"model": "m", "messages": messages, "tools": [function], "temperature": 0, "max_tokens": 120} | fields


def entries(function, *values):
    [name] = function["function"]["parameters"]["required"]
    return [{"name": function["function"]["name"], "params": {name: v}, "output": output_of(v)} for v in values]


def converse(gateway, body, cached=None):
    """An ordinary tool loop, which may post entries to the tool cache first. Returns the conversation."""
    messages, headers = list(body["messages"]), {}
    if cached is not None:
        headers["x-response-id"] = secrets.token_hex(8)
        gateway.http.post(f"/cache-tool-output/{headers['x-response-id']}", json=cached).raise_for_status()
    while True:
        reply = gateway.chat(headers=headers, **body | {"messages": messages}).raise_for_status().json()
        messages += [*reply.get("tool_turns", ()), reply["choices"][0]["message"]]
        if not (calls := messages[-1].get("tool_calls")):
            return [(m["content"], [call["function"] for call in m.get("tool_calls") or ()]) for m in messages]
        for call in calls:
            [value] = json.loads(call["function"]["arguments"]).values()
            messages.append({"role": "tool", "tool_call_id": call["id"], "content": output_of(value)})


@pytest.fixture(scope="module")
def ordinary(gateway):
    return converse(gateway, request(PARIS))


def test_the_replica_reports_both_abilities(gateway):
    assert gateway.replicas()[0]["abilities"] == {"residency": None, "early exit": None}


def test_a_hit_is_one_request_with_an_accepted_draft(gateway, engine, ordinary):
    prompt = gateway.chat(**request(PARIS, max_tokens=1)).json()["usage"]["prompt_tokens"]
    with counting(engine) as counts:
        assert converse(gateway, request(PARIS), entries(WEATHER, "Paris")) == ordinary
    # Also the hazard of a stop inside a draft: this one runs to the call's very end.
    assert (counts["requests"], counts["looked up"]) == (1, prompt)
    assert counts["accepted"] == counts["drafted"] > 15


@pytest.mark.parametrize(("cities", "requests"), [(["Rome"], 2), (["Paris", "Rome"], 1)])
def test_a_miss_or_a_wrong_draft_changes_nothing(gateway, engine, ordinary, cities, requests):
    with counting(engine) as counts:
        assert converse(gateway, request(PARIS), entries(WEATHER, *cities)) == ordinary
    assert (counts["requests"], counts["drafted"] > counts["accepted"]) == (requests, True)


@pytest.mark.parametrize(
    ("question", "function", "values", "calls_by_turn"),
    [(BOTH, WEATHER, ["Paris", "Rome"], [2]), (CHAIN_QUESTION, READ, list(CHAIN), [1, 1, 1])],
)
def test_parallel_calls_and_three_turns_stay_in_one_request(gateway, engine, question, function, values, calls_by_turn):
    expected = converse(gateway, request(question, function))
    assert [len(calls) for _, calls in expected if calls] == calls_by_turn
    with counting(engine) as counts:
        assert converse(gateway, request(question, function), entries(function, *values)) == expected
    assert (counts["requests"], counts["accepted"] > 15 * len(values)) == (1, True)


def test_an_entry_that_arrives_during_a_stream_reaches_the_engine(gateway, engine, ordinary):
    with counting(engine) as counts:
        stream = gateway.openai.chat.completions.create(**request(PARIS), stream=True)
        gateway.http.post(f"/cache-tool-output/{next(stream).id}", json=entries(WEATHER, "Paris")).raise_for_status()
        text = "".join(chunk.choices[0].delta.content or "" for chunk in stream if chunk.choices)
    assert (text, counts["requests"], counts["accepted"] > 0) == (ordinary[-1][0], 1, True)


def test_one_persons_drafts_are_never_offered_to_another(gateway, engine):
    gateway.http.post("/cache-tool-output/same", json=entries(WEATHER, "Paris"))
    guess(engine, "known")
    claims = {"vllm_xargs": {"hotpool_tag": "known"}, "max_tokens": 4, "key": gateway.create_key("other")}
    with counting(engine) as counts:
        for headers in ({"x-response-id": "same", TAG_HEADER: "known"}, {}):
            gateway.chat(headers=headers, **request(PARIS) | claims).raise_for_status()
    assert counts["drafted"] == 0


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
def test_a_response_goes_on_from_the_tool_cache_and_can_be_followed(gateway, engine, stream):
    before = engine.counter(COUNTERS["accepted"])
    gateway.http.post("/cache-tool-output/mine", json=entries(WEATHER, "Paris")).raise_for_status()
    options = {
        "model": "m",
        "tools": [{"type": "function", **WEATHER["function"]}],
        "temperature": 0,
        "max_output_tokens": 80,
    }
    reply = gateway.openai.responses.create(
        input=PARIS, stream=stream, extra_headers={"x-response-id": "mine"}, **options
    )
    reply = list(reply)[-1].response if stream else reply
    assert ("17" in reply.output_text, len(reply.tool_turns)) == (True, 2)
    assert engine.counter(COUNTERS["accepted"]) > before
    followed = gateway.openai.responses.create(
        input="Thank you.", previous_response_id=reply.id, **options | {"max_output_tokens": 2}
    )
    assert followed.usage.input_tokens > reply.usage.input_tokens / 2


def test_an_mcp_agent_finishes_its_task_and_then_guesses_it_with_the_plugin(gateway, engine):
    for city in ("Paris", "Rome"):
        question = [{"role": "user", "content": f"What is the weather in {city}?"}]
        with counting(engine) as counts:
            reply = gateway.openai.chat.completions.create(
                model="forecaster", messages=question, temperature=0, max_tokens=80
            )
        assert "17" in reply.choices[0].message.content
    assert gateway.metric("hotpool_speculation_hits_total") == 1
    assert (counts["requests"], counts["accepted"] > 15) == (1, True)


def test_a_langgraph_agent_gets_a_hit_and_the_same_conversation(gateway):
    def read_file(path: str) -> str:
        """Read a file"""
        return CHAIN[path]

    tools, options = hotpool.speculate([read_file], read_only=[read_file]), {"temperature": 0, "max_tokens": 60}
    plain, guessed = (langgraph_sync(gateway.openai, each, CHAIN_QUESTION, **options) for each in ([read_file], tools))
    assert (guessed, guessed[:3], tools.counts.hits) == (plain, list(CHAIN.values()), 1)


def test_with_a_schema_an_agent_uses_its_tools_and_then_answers_in_it(gateway):
    properties = {"degrees": {"type": "integer"}}
    schema = {"type": "object", "properties": properties, "required": ["degrees"], "additionalProperties": False}
    format_, client, tools = {"name": "weather", "schema": schema}, gateway.openai, hotpool.Toolbox()

    @tools.add
    def get_weather(city: str):
        """Get the current weather in a city"""
        return f"It is 17 degrees and raining in {city}."

    chat = {"messages": [{"role": "user", "content": PARIS}], "temperature": 0, "max_tokens": 80}
    chat["response_format"] = {"type": "json_schema", "json_schema": format_}
    options = {"temperature": 0, "max_output_tokens": 80, "text": {"format": {"type": "json_schema", **format_}}}
    *_, completed = client.responses.create(model="forecaster", input=PARIS, stream=True, **options)
    answers = [
        client.chat.completions.create(model="forecaster", **chat).choices[0].message.content,
        completed.response.output_text,
        hotpool.run_agent(client, model="m", tools=tools, **chat).text,
    ]
    assert list(map(json.loads, answers)) == [{"degrees": 17}] * 3


def test_a_long_output_is_cut_to_fit_and_the_model_sees_it_in_the_next_turn(gateway):
    question = [{"role": "user", "content": "Borrow the record wordy-1."}]
    options = {"model": "clerk", "temperature": 0, "max_output_tokens": 40}
    reply = gateway.openai.responses.create(input=question, **options)
    assert (reply.output[0].type, reply.output[0].output.endswith("context]")) == ("mcp_call", True)
    answer = [{"role": "assistant", "content": reply.output_text}]

    def prompt_tokens(kept):
        history = [*question, *kept, {"role": "user", "content": "Thanks."}]
        return gateway.openai.responses.create(input=history, tool_choice="none", **options).usage.input_tokens

    ways = [answer, [item.to_dict() for item in reply.output], reply.tool_turns + answer]
    assert len(counts := set(map(prompt_tokens, ways))) == 1
    assert counts.pop() > prompt_tokens([]) + 100


# The gateway sends a response's turns alike, so most hazards can be reached only at the engine's own socket.


def guess(engine, tag):
    engine.http.post(GUESSES, json={"tag": tag, "calls": [{"name": "get_weather", "arguments": {"city": "Paris"}}]})


def park(engine, first=None, output="17 degrees in Paris"):
    """Runs a turn that ends in a call. Returns what sends the next one, with a tag or without."""
    guess(engine, tag := secrets.token_hex(8))
    body = request(PARIS, max_tokens=24)
    reply = engine.http.post("/v1/chat/completions", json=body | (first or {}), headers={TAG_HEADER: tag})
    message = reply.raise_for_status().json()["choices"][0]["message"]
    messages = [
        *body["messages"],
        message,
        {"role": "tool", "tool_call_id": message["tool_calls"][0]["id"], "content": output},
    ]

    def follow(tagged=True, **fields):
        later = body | {"messages": messages, "max_tokens": 5} | fields
        return engine.http.post("/v1/chat/completions", json=later, headers={TAG_HEADER: tag} if tagged else {})

    return follow


def said(reply):
    return [(c["message"]["content"], bool(c["logprobs"])) for c in reply.raise_for_status().json()["choices"]]


@pytest.mark.parametrize(
    ("first", "later"),
    [
        ({}, {"logprobs": True, "top_logprobs": 2}),
        ({}, {"structured_outputs": {"choice": ["warm", "cold"]}}),
        ({}, {"stop": [" in"]}),
        ({}, {"n": 2, "temperature": 0.001}),
        ({}, {"tools": [READ]}),  # as with a template that rewrites earlier turns, the parked tokens are not its start
        ({"logprobs": True}, {}),
        ({"tool_choice": "required", "max_tokens": 60}, {}),
    ],
    ids=str,
)
def test_a_turn_that_cannot_be_appended_runs_as_an_ordinary_one(engine, first, later):
    follow = park(engine, first)
    assert said(follow(**later)) == said(follow(tagged=False, **later))


def test_appending_up_to_and_past_the_context_length_harms_nothing(engine):
    assert park(engine, output="word " * LONGEST)().status_code == 400
    used = park(engine, output="word" + " word" * 200)().json()["usage"]["prompt_tokens"]
    last = park(engine, output="word" + " word" * (200 + LONGEST - used - 2))(max_tokens=None).json()
    assert (last["choices"][0]["finish_reason"], last["usage"]["total_tokens"]) == ("length", LONGEST)


def test_parked_sequences_end_by_themselves_and_hold_up_nobody(gateway, engine):
    with counting(engine) as counts, ThreadPoolExecutor(SLOTS) as threads:
        list(threads.map(lambda _: park(engine), range(SLOTS)))
        assert gateway.chat("m", max_tokens=1).status_code == 200
        eventually(lambda: engine.counter("kv_cache_usage_perc") == 0)
    assert counts["requests"] == SLOTS + 1


def test_a_client_that_leaves_ends_its_resident_sequence(gateway, engine):
    gateway.http.post("/cache-tool-output/left", json=entries(WEATHER, "Paris"))
    with gateway.stream(headers={"x-response-id": "left"}, **request(PARIS, ignore_eos=True, max_tokens=300)) as reply:
        next(reply.iter_lines())
    before = engine.counter("generation_tokens_total")
    eventually(lambda: engine.counter("kv_cache_usage_perc") == 0)
    assert engine.counter("generation_tokens_total") - before < 100
    assert [replica["state"] for replica in gateway.replicas()] == ["ready"]
