"""Batches on scripted engines: their throughput, their effect on interactive requests, and how they grow with size."""

import asyncio
import json
import random
import statistics
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import aiohttp
import psutil
import uvloop

from tests.support.batches import CHAT, echo, jsonl, submit
from tests.support.lab import QUESTION, Lab

ENGINES, CAPACITY, LINES, RUNS = 2, 32, 20_000, 3


def line(number):
    """It takes 0.1 to 0.3 s."""
    return echo(number, delay=random.Random(number).uniform(0.1, 0.3))


def finish(client, batch, count, each_look=lambda: None, pause=0.1):
    while (batch := client.batches.retrieve(batch.id)).status != "completed":
        assert batch.status in ("validating", "in_progress", "finalizing"), batch
        each_look()
        time.sleep(pause)
    each_look()
    with client.files.with_streaming_response.content(batch.output_file_id) as output:
        for number, text in zip(range(count), output.iter_lines(), strict=True):
            assert json.loads(text)["response"]["body"]["choices"][0]["message"]["content"] == str(number)


async def directly(urls):
    """A client that keeps each engine's own queue full."""
    numbers = iter(range(LINES))

    async def worker(session, url):
        for number in numbers:
            async with session.post(url.removesuffix("/v1") + CHAT, json=line(number)["body"]) as response:
                assert (await response.json())["choices"][0]["message"]["content"] == str(number)

    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:
        await asyncio.gather(*(worker(session, url) for url in urls for _ in range(CAPACITY + 4)))


async def first_token_p95(gateway):
    """Of 200 streams, 10 a second, whose first token takes the engine 50 ms."""

    async def one(session, after):
        await asyncio.sleep(after)
        body, started = (
            {"model": "m", "messages": QUESTION, "stream": True, "script": {"delay": 0.05}},
            time.monotonic(),
        )
        async with session.post(CHAT, json=body) as response:
            times = [time.monotonic() - started async for text in response.content if b'"The"' in text]
        return times[0]

    draw = random.Random(0)
    async with aiohttp.ClientSession(gateway.url, headers={"authorization": f"Bearer {gateway.key}"}) as session:
        times = await asyncio.gather(*(one(session, draw.uniform(0, 20)) for _ in range(200)))
    return statistics.quantiles(times, n=20)[-1]


def sharing(lab):
    flags = "--journal", "", "--capacity", CAPACITY
    urls = [lab.engine(*flags).url for _ in range(ENGINES)]
    gateway = lab.serve(models={"m": lab.model(*flags, replicas={"min": ENGINES, "concurrency": CAPACITY})})
    gateway.until_replicas("ready", ENGINES)
    client, content = gateway.openai, jsonl(*map(line, range(LINES)))
    for _ in range(RUNS):
        started = time.monotonic()
        uvloop.run(directly(urls))
        direct, started, looks = time.monotonic() - started, time.monotonic(), []
        finish(client, submit(client, content), LINES, lambda looks=looks: looks.append(time.monotonic()))
        batched = looks[-1] - started
        alone = uvloop.run(first_token_p95(gateway))
        batch = submit(client, content)
        while not client.batches.retrieve(batch.id).request_counts.completed:
            time.sleep(0.1)
        beside = uvloop.run(first_token_p95(gateway))
        assert client.batches.cancel(batch.id).status in ("cancelling", "cancelled")
        time.sleep(2)
        print(
            f"{LINES / batched:.0f} lines/s against {LINES / direct:.0f} directly: {direct / batched:.1%}. "
            f"First token, 95th percentile: {alone * 1000:.1f} ms alone, "
            f"{beside * 1000:.1f} ms beside it: {beside / alone - 1:+.1%}."
        )


def growth(lab, count):
    gateway = lab.serve(models={"m": lab.model("--journal", "", replicas={"concurrency": 128})})
    process, peaks = psutil.Process(gateway.process.pid), [0, 0]
    with (path := lab.folder / "in.jsonl").open("wb") as file:
        file.writelines(jsonl(echo(number)) for number in range(count))

    def look():
        validators = [child for child in process.children() if "hotpool_gateway.batches.validation" in child.cmdline()]
        peaks[:] = time.monotonic(), max(peaks[1], sum(child.memory_info().rss for child in validators))

    started, client = time.monotonic(), gateway.openai
    with path.open("rb") as file:
        uploaded = client.files.create(file=file, purpose="batch")
    finish(
        client,
        client.batches.create(input_file_id=uploaded.id, endpoint=CHAT, completion_window="24h"),
        count,
        look,
        0.25,
    )
    status = Path(f"/proc/{process.pid}/status").read_text()
    peak, seconds = int(status.partition("VmHWM:")[2].split()[0]) / 1024, peaks[0] - started
    print(
        f"{count:,} lines: {seconds:.0f} s, {seconds / count * 1e6:.0f} µs a line; "
        f"peak memory {peak:.0f} MB, and {peaks[1] >> 20} MB validating."
    )


if __name__ == "__main__":
    parts = {"sharing": [sharing], "growth": [partial(growth, count=count) for count in (100_000, 1_000_000)]}
    for measure in (measure for name in sys.argv[1:] or parts for measure in parts[name]):
        with tempfile.TemporaryDirectory() as folder, Lab(Path(folder)) as lab:
            measure(lab)
