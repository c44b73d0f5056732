"""Requests of which half are abandoned, on two gateways with PostgreSQL and Redis. Nothing may grow."""

import argparse
import asyncio
import itertools
import random
import tempfile
import time
from collections import Counter
from pathlib import Path

import aiohttp
import psutil

from tests.support.lab import ANSWER, QUESTION, Lab, text_of
from tests.support.nginx import Nginx
from tests.support.servers import Redis, postgres

CLIENTS, SAMPLES = 48, 10


async def one_request(session, chance):
    stream, stays = chance.random() < 0.7, chance.random() < 0.5
    body = {"model": "m", "messages": QUESTION, "stream": stream, "script": {"delay": 0.1}}
    body |= {"tools": []} if chance.random() < 0.2 else {}
    try:  # in the queue, before the first token, or in the middle
        async with (
            asyncio.timeout(60 if stays else chance.uniform(0, 0.9)),
            session.post("/v1/chat/completions", json=body) as reply,
        ):
            text = await reply.text()
            assert ANSWER in (text_of(text) if stream else text), text
            return "whole"
    except TimeoutError:
        assert not stays
        return "abandoned"


async def load(nginx, keys, seconds, outcomes):
    async def client(seed, key):
        chance, headers = random.Random(seed), {"authorization": f"Bearer {key}"}
        async with aiohttp.ClientSession(
            nginx.url, headers=headers, connector=aiohttp.TCPConnector(ssl=nginx.trust)
        ) as session:
            while time.monotonic() < end:
                outcomes[await one_request(session, chance)] += 1

    end = time.monotonic() + seconds
    await asyncio.gather(*(client(outcomes.total() + n, key) for n, key in zip(range(CLIENTS), itertools.cycle(keys))))


def standing(gateways):
    """At rest, so that only what has leaked is counted."""
    time.sleep(6)
    names = {each["pid"]: each["id"] for each in gateways[0].get("/admin/v1/gateways")["data"]}
    nodes = [int(replica["job_id"]) for replica in gateways[0].replicas("ready")]
    for pid in [*(gateway.process.pid for gateway in gateways), *nodes]:
        process = psutil.Process(pid)
        tasks = f" {gateways[0].metric('hotpool_tasks', gateway=names[pid]):3.0f} tasks" if pid in names else ""
        yield f"{process.memory_info().rss / 2**20:6.1f} MB {process.num_fds():3} fds{tasks}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=30)
    minutes, outcomes = parser.parse_args().minutes, Counter()
    with tempfile.TemporaryDirectory() as folder, Lab(Path(folder)) as lab, postgres(lab) as database:
        nginx = Nginx(lab)
        settings = {"public_url": nginx.url, "database": database.url, "redis": Redis(lab).url}
        settings |= {
            "limits": {"concurrent": 100, "tokens_per_minute": 10**9},
            "clusters": {"local": {"ca_file": nginx.ca_file}},
        }
        settings["models"] = {"m": lab.model("--journal", "", "--weights", "w", replicas={"min": 2, "concurrency": 20})}
        gateways = [lab.gateway(**settings).start() for _ in range(2)]
        nginx.start(*gateways)
        for gateway in gateways:
            gateway.until_replicas("ready", 2, connected=True)
        keys = [gateways[0].create_key(f"user{number}") for number in range(8)]
        print("minute | the two gateways | the two node agents | requests")
        for sample in range(1, SAMPLES + 1):
            asyncio.run(load(nginx, keys, 60 * minutes / SAMPLES, outcomes))
            print(f"{minutes * sample / SAMPLES:6.0f}", *standing(gateways), dict(outcomes), sep=" | ", flush=True)
        assert gateways[0].metric("hotpool_requests_running") == gateways[0].metric("hotpool_requests_waiting") == 0


if __name__ == "__main__":
    main()
