"""Speculative tool calls: the paper's grid through a real gateway, and learned patterns on recorded conversations."""

import argparse
import asyncio
import json
import statistics
import tempfile
import time
from pathlib import Path

import openai
import uvloop

import hotpool
from hotpool_core.charts import Panel, svg
from hotpool_speculation.calls import ToolKind
from hotpool_speculation.replay import Replay, Totals
from tests.support.lab import ANSWER, QUESTION, Lab

GENERATION, DRAFT, TURNS = 1.0, 0.2, 5
AGENTS, TOOL_TIMES = (1, 8, 32), (0, 0.5, 1, 2, 3)


async def one_agent(client, tools, number, hit_rate, *, speculate):
    """The seconds of its tool turns. The answer after them takes none."""
    await asyncio.sleep(number / 32 * GENERATION)
    wrong = {(number + n) % TURNS for n in range(round(TURNS * (1 - hit_rate)))}
    turns = [{"calls": [["look", {"n": n}]], "delay": GENERATION / 3} for n in range(TURNS)]
    drafts = [{"calls": [["look", {"n": -1 - n if n in wrong else n}]], "think": DRAFT} for n in range(TURNS)]
    script = {"turns": [*turns, {}], "models": {"draft": {"turns": [*drafts, {}]}}}
    options = {"draft_model": "draft", "predictors": [], "speculate": speculate, "extra_body": {"script": script}}
    started = time.monotonic()
    result = await hotpool.run_agent(client, model="m", messages=QUESTION, tools=tools, **options)
    assert (result.text, result.counts.hits) == (ANSWER, round(TURNS * hit_rate) * speculate), result.counts
    return time.monotonic() - started


async def speed_up(gateway, agents, tool_time, hit_rate):
    async def look(n: int):
        await asyncio.sleep(tool_time)
        return n

    async def mean_time(speculate):
        boxes = [hotpool.Toolbox() for _ in range(agents)]
        for tools in boxes:
            tools.add(look, speculate=True)
        runs = (one_agent(client, tools, number, hit_rate, speculate=speculate) for number, tools in enumerate(boxes))
        return statistics.fmean(await asyncio.gather(*runs))

    async with openai.AsyncOpenAI(base_url=f"{gateway.url}/v1", api_key=gateway.key) as client:
        return await mean_time(False) / await mean_time(True)


def by_formula(tool, hit_rate):
    """The speed-up of one turn when only the next call is guessed, from Nichols et al., arXiv 2512.15834."""
    plain = GENERATION + tool
    return plain / (hit_rate * max(GENERATION, DRAFT + tool) + (1 - hit_rate) * plain)


async def grid(gateway, chart):
    await speed_up(gateway, 1, 0, 0.8)  # imports and connections
    lines = {"formula": [(tool, by_formula(tool, 0.8)) for tool in TOOL_TIMES]}
    for agents in AGENTS:
        lines[f"{agents} agent{'s' * (agents > 1)}"] = [
            (tool, await speed_up(gateway, agents, tool, 0.8)) for tool in TOOL_TIMES
        ]
    print("| Tool time | " + " | ".join(f"{tool} s" for tool in TOOL_TIMES) + " |\n|---|" + "--:|" * len(TOOL_TIMES))
    for name, line in lines.items():
        print(f"| {name} | " + " | ".join(f"{value:.3f}" for _, value in line) + " |")
    errors = [
        abs(ours / formula - 1)
        for line in lines.values()
        for (_, ours), (_, formula) in zip(line, lines["formula"], strict=True)
    ]
    print(f"The largest difference from the formula is {max(errors):.1%}.")
    for agents in AGENTS:
        print(f"With no hits, {agents} agents are {1 / await speed_up(gateway, agents, 1, 0) - 1:+.1%} slower.")
    panel = Panel("Speed-up, by the tool's time", lines)
    chart.write_text(
        svg("Simulated: a scripted engine, and 80% hits", [panel], {tool: f"{tool} s" for tool in TOOL_TIMES})
    )


def cross_validate(path, read_only, pure, folds):
    """Each line has a `task` and `messages`. Tasks are dealt to the folds in the order in which they first appear."""
    lines = [json.loads(line) for line in path.read_text().splitlines()]
    fold_of = {task: number % folds for number, task in enumerate(dict.fromkeys(line["task"] for line in lines))}
    kinds = dict.fromkeys(read_only.split(","), ToolKind.READ) | dict.fromkeys(pure.split(","), ToolKind.PURE)
    replays = [(Replay(kinds, 1, tool_time), Totals()) for tool_time in (1, 3)]
    for fold in range(folds):
        patterns = replays[0][0].train(line["messages"] for line in lines if fold_of[line["task"]] != fold)
        for replay, totals in replays:
            held_out = [line["messages"] for line in lines if fold_of[line["task"]] == fold]
            replay.run(held_out, patterns, totals, learn=False)
    for replay, totals in replays:
        print(f"T = {replay.tool}G: {totals.figures()}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--conversations", type=Path, help="replay these, in place of the grid")
    parser.add_argument("--read-only", default="")
    parser.add_argument("--pure", default="")
    parser.add_argument("--folds", type=int, default=5)
    parser.add_argument("--chart", type=Path, default=Path("docs/speculation.svg"))
    options = parser.parse_args()
    if options.conversations:
        cross_validate(options.conversations, options.read_only, options.pure, options.folds)
    else:
        with tempfile.TemporaryDirectory() as folder, Lab(Path(folder)) as lab:
            models = {name: lab.model("--journal", "") for name in ("m", "draft")}
            uvloop.run(grid(lab.serve(models=models), options.chart))
