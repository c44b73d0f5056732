"""A tool turn on real vLLM with Granite, in four ways, and what the plugin costs requests without tools."""

import argparse
import asyncio
import random
import re
import statistics
import tempfile
import time
from collections import deque
from itertools import chain
from pathlib import Path

import openai

import hotpool
from hotpool_speculation.calls import ToolCall
from tests.support.granite import OwnSocket, granite
from tests.support.lab import Lab

CITIES = re.findall(
    r"\w+",
    "Paris Rome Berlin Madrid Lisbon Vienna Oslo Dublin Prague Athens Cairo Tokyo "
    "London Moscow Sydney Toronto Chicago Boston Dubai Delhi Seoul Bangkok Warsaw Helsinki",
)
WAYS = {
    "ordinary loop": ("plain", {"speculate": False}),
    "client-side speculation": ("plain", {"tool_cache": False}),
    "tool cache at the gateway": ("plain", {"tool_cache": True}),
    "plugin": ("plugged", {}),
}
SYSTEM = {"role": "system", "content": "You are a weather service. Use your tools, and answer in one short sentence."}


class Guessing:
    """Right for four turns in five, at once and at no cost."""

    def __init__(self, number, city):
        self.call = ToolCall.of("get_weather", {"city": "Lima" if number % 5 == 4 else city})

    async def predict(self, turn):
        if turn.messages[-1]["role"] == "user":
            turn.guess(self.call, 0.8)


async def task(client, way, agents, number, tool_time):
    """From a question, through one call, to the end of the answer."""
    (model, options), city, tools = (
        WAYS[way],
        CITIES[number % len(CITIES)] if number >= 0 else "Denver",
        hotpool.Toolbox(),
    )

    @tools.add(speculate=True)
    async def get_weather(city: str):
        """Get the current weather in a city"""
        await asyncio.sleep(tool_time)
        return f"It is 17 degrees and raining in {city}."

    messages = [SYSTEM, {"role": "user", "content": f"What is the weather in {city}?"}]
    options = options | {"predictors": [Guessing(number, city)], "temperature": 0, "max_tokens": 100}
    # Or it would find earlier answers in the prefix cache.
    options["extra_body"] = {"cache_salt": f"{way} {agents} {max(0, number) // len(CITIES)}"}
    began = time.monotonic()
    result = await hotpool.run_agent(client, model=model, messages=messages, tools=tools, **options)
    assert [message["role"] for message in result.messages[2:]] == ["assistant", "tool", "assistant"], result.messages
    return time.monotonic() - began, result.text, result.cache_hits


def with_interval(ours, theirs):
    """The share of time saved, and its 95% interval by the bootstrap. Agents of one round are not independent."""

    def saved(rounds):
        return 1 - sum(ours[n] for n in rounds) / sum(theirs[n] for n in rounds)

    rounds, draw = range(len(ours)), random.Random(0)
    low, *_, high = statistics.quantiles((saved(draw.choices(rounds, k=len(rounds))) for _ in range(5000)), n=40)
    return f"{saved(rounds):+.1%} saved ({low:+.1%} to {high:+.1%})"


async def compare(client, agents, options):
    results, ways = {way: [] for way in WAYS}, deque(WAYS)
    for number in range(options.rounds):  # the ways take turns, so that a slow minute slows them all
        ways.rotate()
        for way in ways:
            tasks = (task(client, way, agents, number * agents + n, options.tool_time) for n in range(agents))
            results[way].append(await asyncio.gather(*tasks))
    means = {way: [statistics.mean(each[0] for each in found) for found in rounds] for way, rounds in results.items()}
    for way, rounds in results.items():
        found, plain = list(chain(*rounds)), chain(*results["ordinary loop"])
        same = sum(ours[1] == theirs[1] for ours, theirs in zip(found, plain, strict=True))
        saved, hits = with_interval(means[way], means["client-side speculation"]), sum(hit for *_, hit in found)
        print(f"{agents} agents, {way:28} {statistics.mean(means[way]):6.2f} s  {saved}", end="  ")
        print(f"{hits} cache hits  {same} of {len(found)} the same", flush=True)


async def without_tools(client, streams):
    async def seconds(model):
        options = {"messages": [SYSTEM], "max_tokens": 24, "temperature": 0, "extra_body": {"ignore_eos": True}}
        began = time.monotonic()
        await asyncio.gather(*(client.chat.completions.create(model=model, **options) for _ in range(streams)))
        return time.monotonic() - began

    ratios = [await seconds("plugged") / await seconds("plain") for _ in range(5)]
    low, middle, high = min(ratios), statistics.median(ratios), max(ratios)
    print(f"{streams} requests without tools take {middle:.3f} times as long ({low:.3f} to {high:.3f})")


async def measure(gateway, engine, options):
    async with openai.AsyncOpenAI(base_url=f"{gateway.url}/v1", api_key=gateway.key) as client:
        for agents in options.agents:
            for way in WAYS:  # which warms each prefix cache
                await task(client, way, agents, -1, 0)
            before = engine.counter("request_success_total")
            await compare(client, agents, options)
            print(f"The plugin's turns were {engine.counter('request_success_total') - before:.0f} requests to vLLM")
            await without_tools(client, agents)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tool-time", type=float, default=1)
    parser.add_argument("--agents", type=int, nargs="+", default=[1, 8])
    parser.add_argument("--rounds", type=int, default=12)
    parser.add_argument("--no-drafts", action="store_true", help="residency alone")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, Lab(Path(folder)) as lab:
        args = ["--block-size", "32"]
        plugged = granite(*args, tool_cache="engine", **({"draft_tokens": 0} if options.no_drafts else {}))
        gateway = lab.serve(hot=False, models={"plain": granite(*args), "plugged": plugged})
        gateway.until_hot(600)
        abilities, engine = gateway.replicas(model="plugged")[0]["abilities"], OwnSocket(gateway, "plugged")
        assert abilities["residency"] is None, abilities
        print("Off:", {ability: why for ability, why in abilities.items() if why} or "nothing")
        asyncio.run(measure(gateway, engine, options))
        accepted, drafted = (engine.counter(f"spec_decode_num_{n}_tokens_total") for n in ("accepted", "draft"))
        print(f"vLLM accepted {accepted:.0f} of {drafted:.0f} draft tokens")


if __name__ == "__main__":
    main()
