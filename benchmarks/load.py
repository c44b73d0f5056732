"""Load for the benchmarks. Every reply is checked."""

import asyncio
import json
import time
from dataclasses import dataclass
from itertools import pairwise

import aiohttp

from tests.support.lab import ANSWER, text_of

STREAMS, CHUNKS = 200, 200


@dataclass
class Target:
    name: str
    url: str
    key: str
    model: str
    processes: dict  # by role

    def session(self):
        headers = {"authorization": f"Bearer {self.key}", "content-type": "application/json"}
        return aiohttp.ClientSession(self.url, headers=headers, connector=aiohttp.TCPConnector(limit=0))

    def body(self, size, **fields):
        """A chat request of about this many bytes."""
        messages = [{"role": "user", "content": ("What is the capital of France? " * size)[: size - 80]}]
        return json.dumps({"model": self.model, "messages": messages, **fields}).encode()


async def post(session, body):
    async with session.post("/v1/chat/completions", data=body) as response:
        text = await response.text()
        assert response.status == 200, text
        return text


async def small_requests(target, count=6400, clients=32):
    """1 KB requests, back to back. Returns how many."""
    body = target.body(1024)

    async def client(session):
        for _ in range(count // clients):
            assert json.loads(await post(session, body))["choices"][0]["message"]["content"] == ANSWER

    async with target.session() as session:
        await asyncio.gather(*(client(session) for _ in range(clients)))
    return count


async def streams(target):
    """Streams side by side, each of 50 tokens a second. Returns how many chunks."""
    body = target.body(1024, stream=True, script={"tokens": [" word"], "repeat": CHUNKS, "delay": 0.02})
    async with target.session() as session:
        for text in await asyncio.gather(*(post(session, body) for _ in range(STREAMS))):
            assert text_of(text) == " word" * CHUNKS
            assert text.endswith("data: [DONE]\n\n")
    return STREAMS * CHUNKS


async def longest_pause_beside(target, upload_size):
    """The longest gap, in seconds, in a stream of 100 tokens a second while one large request passes."""
    upload = target.body(upload_size)
    body = target.body(1024, stream=True, script={"tokens": [" word"], "repeat": 200, "delay": 0.01})
    async with target.session() as session, session.post("/v1/chat/completions", data=body) as response:
        uploading = asyncio.create_task(post(session, aiohttp.BytesPayload(upload)))
        arrivals = [time.monotonic() async for _ in response.content.iter_any()]
        await uploading
    return max(later - earlier for earlier, later in pairwise(arrivals))
