"""Load for the benchmarks. Every reply is checked."""

import asyncio
import json
import ssl
import statistics
import time
from dataclasses import dataclass
from itertools import pairwise

import aiohttp

from tests.support.lab import ANSWER, text_of

STREAMS, CHUNKS, TOKEN_INTERVAL = 200, 300, 0.02


@dataclass
class Target:
    name: str
    url: str
    key: str
    model: str
    processes: dict  # by role
    slow: bool = False  # it gets less work, and no streams
    trust: ssl.SSLContext | bool = True

    def session(self):
        headers = {"authorization": f"Bearer {self.key}", "content-type": "application/json"}
        return aiohttp.ClientSession(self.url, headers=headers, connector=aiohttp.TCPConnector(limit=0, ssl=self.trust))

    def cpu_seconds(self):
        """By role, to the nanosecond, over all of a process's threads."""
        return {role: time.clock_gettime((~process.pid << 3) | 2) for role, process in self.processes.items()}

    def body(self, size, **fields):
        """A chat request of about this many bytes."""
        messages = [{"role": "user", "content": ("What is the capital of France? " * size)[: size - 80]}]
        return json.dumps({"model": self.model, "messages": messages, **fields}).encode()


async def post(session, body):
    async with session.post("/v1/chat/completions", data=body) as response:
        text = await response.text()
        assert response.status == 200, text
        return text


async def requests(target, body, count, clients):
    """Back to back. Returns each one's seconds."""
    times = []

    async def client(session):
        for _ in range(count // clients):
            began = time.perf_counter()
            text = await post(session, body)
            times.append(time.perf_counter() - began)
            assert json.loads(text)["choices"][0]["message"]["content"] == ANSWER

    async with target.session() as session:
        await asyncio.gather(*(client(session) for _ in range(clients)))
    return times


async def small_requests(target, count=16_000, clients=32):
    return len(await requests(target, target.body(1024), count // 100 if target.slow else count, clients))


async def agent_requests(target):
    """200 KB: 20 tools, and a history of 40 calls with their results."""
    schema = {
        "type": "object",
        "properties": {name: {"type": "string", "description": "A field. " * 8} for name in "abcd"},
    }
    tools = [
        {"type": "function", "function": {"name": f"tool{n}", "description": "It reads. " * 20, "parameters": schema}}
        for n in range(20)
    ]
    messages = [{"role": "user", "content": "Find the bug."}]
    for number in range(40):
        call = {
            "id": f"call{number}",
            "type": "function",
            "function": {"name": "tool1", "arguments": '{"a": "main.py"}'},
        }
        result = (
            'def mean(values):\n    """The sum, divided by the count."""\n    return sum(values) / len(values)\n' * 44
        )
        messages += [
            {"role": "assistant", "tool_calls": [call]},
            {"role": "tool", "tool_call_id": call["id"], "content": result},
        ]
    body = json.dumps({"model": target.model, "messages": messages, "tools": tools}).encode()
    assert 195_000 < len(body) < 215_000, len(body)
    return len(await requests(target, aiohttp.BytesPayload(body), 64 if target.slow else 2400, 16))


async def streams(target, gaps=None):
    """Streams side by side, each of 50 tokens a second. Returns how many chunks, and notes the gaps between them."""
    body = target.body(1024, stream=True, script={"tokens": [" word"], "repeat": CHUNKS, "delay": TOKEN_INTERVAL})

    async def one(session):
        async with session.post("/v1/chat/completions", data=body) as response:
            return [(time.perf_counter(), piece) async for piece in response.content.iter_any()]

    async with target.session() as session:
        for arrivals in await asyncio.gather(*(one(session) for _ in range(STREAMS))):
            text = b"".join(piece for _, piece in arrivals).decode()
            assert (text_of(text), text.endswith("data: [DONE]\n\n")) == (" word" * CHUNKS, True)
            if gaps is not None:
                gaps += (later - earlier for (earlier, _), (later, _) in pairwise(arrivals[1:-2]))
    return STREAMS * CHUNKS


async def cpu_per_unit(target, workload):
    """Microseconds, by role. It waits for the usage records, whose writing is part of the cost."""
    before, units = target.cpu_seconds(), await workload(target)
    await asyncio.sleep(1.1 if target.name.startswith("Hotpool") else 0)
    return {role: (seconds - before[role]) / units * 1e6 for role, seconds in target.cpu_seconds().items()}


async def longest_pause_beside(target, upload_size):
    """The longest gap, in seconds, in a stream of 100 tokens a second while one large request passes."""
    upload = target.body(upload_size)
    body = target.body(1024, stream=True, script={"tokens": [" word"], "repeat": 200, "delay": 0.01})
    async with target.session() as session, session.post("/v1/chat/completions", data=body) as response:
        uploading = asyncio.create_task(post(session, aiohttp.BytesPayload(upload)))
        arrivals = [time.monotonic() async for _ in response.content.iter_any()]
        await uploading
    return max(later - earlier for earlier, later in pairwise(arrivals))


def spread(values, digits=2):
    return f"{statistics.median(values):.{digits}f} ({min(values):.{digits}f} to {max(values):.{digits}f})"
