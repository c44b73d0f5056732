"""A what-if on two weeks of load: how long it takes, and what it does to streams that run beside it.

It takes the settings of a centre, and a trace as `hotpool simulate` does. No job is started.
"""

import argparse
import asyncio
import json
import statistics
import tempfile
import time
from itertools import pairwise
from pathlib import Path

import aiohttp
import uvloop
from ruamel.yaml import YAML

from hotpool_scheduler.simulation import trace
from tests.support import history
from tests.support.lab import QUESTION, Lab

STREAMS = 100


async def gaps_while(gateway, work):
    """Returns what the work does, its seconds, and the gaps between the streams' tokens."""
    moments = [[] for _ in range(STREAMS)]

    async def stream(http, own):
        body = {
            "model": "streaming",
            "messages": QUESTION,
            "stream": True,
            "script": {"tokens": ["a"] * 5000, "delay": 0.1},
        }
        async with http.post(
            f"{gateway.url}/v1/chat/completions", json=body, headers={"x-api-key": gateway.key}
        ) as reply:
            async for _ in reply.content.iter_any():
                own.append(time.monotonic())

    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0), timeout=aiohttp.ClientTimeout()) as http:
        streams = [asyncio.create_task(stream(http, own)) for own in moments]
        await asyncio.sleep(2)
        began, result = time.monotonic(), await asyncio.to_thread(work)
        seconds = time.monotonic() - began
        assert not any(each.done() for each in streams)
        for each in streams:
            each.cancel()
    return result, seconds, [b - a for own in moments for a, b in pairwise(own) if a > began]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("settings", type=Path)
    parser.add_argument("trace", type=Path)
    options = parser.parse_args()
    settings, arrivals = YAML(typ="safe").load(options.settings), trace.read(options.trace)
    shift, model = time.time() - arrivals[-1].time - 600, next(iter(settings["models"]))
    with tempfile.TemporaryDirectory() as folder, Lab(Path(folder)) as lab:
        settings["models"]["streaming"] = {"urls": [lab.engine("--journal", "").url]}
        gateway = history.record(lab.gateway(**settings), (each._replace(time=each.time + shift) for each in arrivals))
        gateway.start().http.timeout = None
        gateway.chat("streaming").raise_for_status()
        print(f"{len(arrivals):,} requests")
        works = {
            "nothing": lambda: time.sleep(10),
            "what-if": lambda: gateway.http.post("/admin/v1/what-if", json={"models": {model: {"min": 2}}}).json(),
            "proposals": lambda: gateway.http.post("/admin/v1/proposals", json={}).json(),
        }
        began = time.monotonic()
        works["what-if"]()
        print(f"what-if without streams: {time.monotonic() - began:.1f} s", flush=True)
        for name, work in works.items():
            result, seconds, gaps = uvloop.run(gaps_while(gateway, work))
            nearly = statistics.quantiles(gaps, n=100)[-1]
            worst = f"99th percentile {nearly * 1000:.0f} ms, longest {max(gaps) * 1000:.0f} ms"
            print(f"{name}: {seconds:.1f} s. Gaps between tokens: {worst}", flush=True)
            for outcome in result["data"] if result else ():
                print("  ", outcome["change"], outcome["now"], outcome["changed"])
        print(
            "simulate:",
            json.loads(lab.hotpool("simulate", "-c", gateway.config, "--usage", "14", "--json", timeout=600).stdout)[0],
        )


if __name__ == "__main__":
    main()
