"""Careless scripts. Each takes a `Script`, and goes on until it is cancelled."""

import asyncio
import gzip
import json
import os
from collections import Counter
from contextlib import suppress
from functools import cache

import aiohttp

from tests.support.batches import CHAT, jsonl, request
from tests.support.lab import QUESTION

LONG = {"tokens": ["x"], "repeat": 7000, "think": 0.1}


class Script:
    def __init__(self, url, key, connections):
        headers = {"authorization": f"Bearer {key}", "content-type": "application/json"}
        self.http = aiohttp.ClientSession(url, headers=headers, connector=aiohttp.TCPConnector(limit=0))
        self.statuses = Counter()
        self._address, self._key, self._connections = url.removeprefix("http://").split(":"), key, connections

    async def ask(self, path, data=None, **options):
        data = json.dumps(data).encode() if isinstance(data, dict | list) else data
        with suppress(aiohttp.ClientError):  # a refusal may come while it still sends
            sent = aiohttp.BytesPayload(data) if isinstance(data, bytes) else data
            async with self.http.request("POST" if data else "GET", path, data=sent, **options) as reply:
                self.statuses[reply.status] += 1
                body = await reply.read()
                assert reply.status < 500 or reply.status == 503, body[:300]
                return body

    async def chat(self, model="other", **fields):
        return await self.ask(CHAT, {"model": model, "messages": QUESTION, **fields})

    async def begin(self, length, start):
        """A request whose reply is never read."""
        _, writer = await asyncio.open_connection(*self._address)
        self._connections.callback(lambda: writer.transport.abort())  # a writer that nothing refers to closes
        writer.write(
            f"POST {CHAT} HTTP/1.1\r\nauthorization: Bearer {self._key}\r\ncontent-length: {length}\r\n\r\n".encode()
        )
        writer.write(start)
        self.statuses["unread"] += 1

    async def submit(self, content, times=1):
        form = aiohttp.FormData({"purpose": "batch"})
        form.add_field("file", content, filename="in.jsonl")
        file = json.loads(await self.ask("/v1/files", form := form(), headers={"content-type": form.content_type}))
        for _ in range(times):
            await self.ask("/v1/batches", {"input_file_id": file["id"], "endpoint": CHAT})

    async def cancel_batches(self):
        for batch in (await (await self.http.get("/v1/batches?limit=1000")).json())["data"]:
            (await self.http.post(f"/v1/batches/{batch['id']}/cancel")).release()


async def at_once(count, work):
    await asyncio.gather(*(work() for _ in range(count)))


async def again_and_again(work, pause=0.2):
    while True:
        await work()
        await asyncio.sleep(pause)


@cache
def spaces(size):
    return b" " * size


async def unfinished_bodies(script):
    await at_once(64, lambda: script.begin(32 << 20, spaces(30 << 20)))


async def unread_replies(script):
    body = json.dumps({"model": "other", "messages": [], "script": {"tokens": ["x" * 1000], "repeat": 20_000}}).encode()
    await at_once(20, lambda: script.begin(len(body), body))


async def large_bodies(script):
    body = '{"model": "other", "messages": [{"role": "user", "content": "é%s"}]}'.encode() % spaces(30_000_000)
    await again_and_again(lambda: script.ask(CHAT, body), 1)


async def past_the_budget(script):
    await script.submit(jsonl(*(request(str(number), "dear", script=LONG) for number in range(300))))
    await again_and_again(lambda: at_once(70, lambda: script.chat("dear", script=LONG)), 1)


async def base64_in_text(script):
    messages = [{"role": "user", "content": ";base64," + os.urandom(200_000).hex()}]

    async def leave_early():
        with suppress(TimeoutError):
            await asyncio.wait_for(script.chat(messages=messages, n=4, script={"think": 5}), 0.2)
        script.statuses["left"] += 1

    await again_and_again(leave_early)


async def blank_batches(script):
    await script.submit(gzip.compress(b"\n" * (1 << 20)) * 1000, times=2)


async def waiting_batches(script):
    """They are submitted before the streams begin, since that takes longer than those last."""
    if not json.loads(await script.ask("/v1/batches"))["data"]:
        await script.submit(jsonl(request("0", "cold")), times=878)


async def usage_exports(script):
    await again_and_again(lambda: script.ask("/admin/v1/usage/requests?limit=100000&format=csv"))


async def tool_cache_posts(script):
    posts = [json.dumps([{"name": "f", "output": [{}] * count}], separators=",:").encode() for count in (340_000, 9000)]
    await again_and_again(lambda: asyncio.gather(*(script.ask("/cache-tool-output/r", post) for post in posts)))


async def response_chains(script):
    async def chain(items):
        previous = None
        for _ in range(10):
            reply = await script.ask(
                "/v1/responses", {"model": "other", "input": items, "previous_response_id": previous}
            )
            if not (previous := json.loads(reply).get("id")):
                return

    links = [[{"role": "user", "content": "a" * (560_000 // count - 32)}] * count for count in (1, 2000, 16_000)]
    await again_and_again(lambda: chain(links[script.statuses.total() % 3]))


async def large_metadata(script):
    metadata = dict.fromkeys(map(str, range(75_000)), 0)
    bodies = {
        "/v1/batches": {"input_file_id": "f", "endpoint": CHAT},
        "/v1/responses": {"model": "other", "input": "a"},
    }
    bodies = {path: json.dumps(body | {"metadata": metadata}).encode() for path, body in bodies.items()}
    await again_and_again(lambda: asyncio.gather(*map(script.ask, bodies, bodies.values())))


async def compressed_bombs(script):
    bomb = gzip.compress(spaces(1 << 20)) * 1000
    await again_and_again(lambda: script.ask(CHAT, bomb, headers={"content-encoding": "gzip"}))


async def bursts(script):
    await again_and_again(lambda: at_once(900, lambda: script.chat("rationed")), 3)


async def followers(script):
    first = json.loads(await script.ask("/v1/responses", {"model": "other", "input": "Hello"}))
    body = {"model": "other", "input": "More", "previous_response_id": first["id"]}
    await again_and_again(lambda: at_once(256, lambda: script.ask("/v1/responses", body)), 3)


async def listings(script):
    await again_and_again(lambda: at_once(200, lambda: script.ask("/admin/v1/keys")), 1)


EVERYONE = [
    *(unfinished_bodies, unread_replies, large_bodies, past_the_budget, base64_in_text, blank_batches),
    *(waiting_batches, usage_exports, tool_cache_posts, response_chains, large_metadata, compressed_bombs),
    *(bursts, followers, listings),
]
