"""200 ordinary streams beside each careless caller, and beside all together. Name callers to run only those."""

import argparse
import asyncio
import gc
import multiprocessing
import os
import resource
import statistics
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from itertools import pairwise
from pathlib import Path

import psutil
import uvloop

from benchmarks import targets
from benchmarks.capacity import allow_many_files
from benchmarks.careless_callers import EVERYONE, Script, waiting_batches
from benchmarks.large_site import Size, fill
from benchmarks.load import STREAMS
from tests.support.lab import Lab, text_of
from tests.support.ports import free_port
from tests.support.waiting import eventually

CHUNKS, TOKEN_INTERVAL = 200, 0.05
MEMORY_CAP = 2 << 30


def misbehave(url, keys, seconds):
    """In a process that gives way, since real callers have processors of their own. Returns each one's statuses."""

    async def run():
        with ExitStack() as connections:
            scripts = {caller: Script(url, key, connections) for caller, key in keys.items()}
            tasks = [asyncio.create_task(caller(script)) for caller, script in scripts.items()]
            await asyncio.sleep(seconds)
            for task in tasks:
                task.cancel()
            for outcome in await asyncio.gather(*tasks, return_exceptions=True):
                if isinstance(outcome, Exception):
                    raise outcome
            for script in scripts.values():
                async with script.http:
                    await script.cancel_batches()
        return {caller.__name__: dict(script.statuses) for caller, script in scripts.items()}

    return uvloop.run(run())


async def prepare(url, key):
    async with (script := Script(url, key, None)).http:
        await waiting_batches(script)


async def ordinary_streams(target):
    """Returns the gaps between their chunks, and the gateway's peak memory."""
    body = target.body(1024, stream=True, script={"tokens": [" word"], "repeat": CHUNKS, "delay": TOKEN_INTERVAL})

    async def one(session, number):
        await asyncio.sleep(TOKEN_INTERVAL * number / STREAMS)
        async with session.post("/v1/chat/completions", data=body) as response:
            return [(time.perf_counter(), piece) async for piece in response.content.iter_any()]

    gaps, peak = [], 0
    async with target.session() as session:
        everyone = asyncio.gather(*(one(session, number) for number in range(STREAMS)))
        while not everyone.done():
            peak = max(peak, target.processes["gateway"].memory_info().rss)
            await asyncio.wait([everyone], timeout=0.1)
    for arrivals in everyone.result():
        text = b"".join(piece for _, piece in arrivals).decode()
        assert (text_of(text), text.endswith("data: [DONE]\n\n")) == (" word" * CHUNKS, True)
        gaps += (later - earlier for (earlier, _), (later, _) in pairwise(arrivals[1:-2]))
    return gaps, peak


def serve(lab):
    engine = lab.engine("--journal", "")
    psutil.Process(engine.pid).nice(19)
    other = {"urls": [engine.url]}
    models = {"m": lab.model(*targets.AS_VLLM, replicas={"concurrency": STREAMS}), "other": other}
    models["cold"] = {"urls": [f"http://127.0.0.1:{free_port()}/v1"]}
    models["dear"] = other | {"limits": {"tokens_per_month": 10_000}}
    models["rationed"] = other | {"limits": {"requests_per_minute": 300}}
    gateway = lab.gateway(models=models, batches={"max_active": 1000})
    fill(gateway.config, Size(keys=1000, requests=100_000, ended=1))
    gateway.start().until_replicas("ready", model="m")
    resource.prlimit(gateway.process.pid, resource.RLIMIT_DATA, (MEMORY_CAP, MEMORY_CAP))
    return gateway


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("callers", nargs="*", help=", ".join(caller.__name__ for caller in EVERYONE))
    named = parser.parse_args().callers
    chosen = [caller for caller in EVERYONE if caller.__name__ in named or not named]
    rounds = {"nobody": [], **{caller.__name__: [caller] for caller in chosen}, "all together": chosen}
    allow_many_files()
    gc.disable()  # whose pauses would count as gaps
    callers = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), os.nice, [19])
    with tempfile.TemporaryDirectory() as folder, Lab(Path(folder)) as lab, callers:
        target = targets.hotpool("Hotpool", gateway := serve(lab), "m")
        callers.submit(misbehave, gateway.url, {}, 0).result()
        print(
            "| Beside | 99th-percentile gap, ms | Longest, ms | CPU | Peak MB | MB afterwards | The caller's replies |"
        )
        print("|---|--:|--:|--:|--:|--:|---|")
        for name, present in (rounds | {"all together, again": chosen, "nobody, again": []}).items():
            keys = {caller: gateway.create_key(f"{name} {caller.__name__}", admin=True) for caller in present}
            if waiting_batches in present:
                uvloop.run(prepare(gateway.url, keys[waiting_batches]))
            careless = callers.submit(misbehave, gateway.url, keys, seconds := CHUNKS * TOKEN_INTERVAL)
            before, (gaps, peak) = target.cpu_seconds()["gateway"], uvloop.run(ordinary_streams(target))
            busy, statuses = (target.cpu_seconds()["gateway"] - before) / seconds, careless.result()
            eventually(lambda: not gateway.get("/admin/v1/batches", unfinished=True)["data"], 300)
            time.sleep(3)
            figures = statistics.quantiles(gaps, n=100)[-1] * 1000, max(gaps) * 1000
            memory = peak >> 20, target.processes["gateway"].memory_info().rss >> 20
            print(
                "",
                name,
                *map(round, figures),
                f"{busy:.0%}",
                *memory,
                statuses.get(name, ""),
                "",
                sep=" | ",
                flush=True,
            )
        failures = [line["exception"] for line in gateway.log() if "exception" in line]
        assert not failures, failures[0]


if __name__ == "__main__":
    main()
