"""Fairness and affinity through a real gateway."""

import asyncio
import random
from collections import Counter

import aiohttp
import pytest

from tests.support.lab import QUESTION
from tests.support.waiting import eventually


def session(gateway, key):
    headers = {"authorization": f"Bearer {key}"}
    return aiohttp.ClientSession(gateway.url, headers=headers, connector=aiohttp.TCPConnector(limit=0))


async def chat(client, **fields):
    async with client.post("/v1/chat/completions", json={"model": "m", "messages": QUESTION, **fields}) as response:
        assert response.status == 200, await response.text()
        return response.headers["x-hotpool-replica"]


async def test_behind_500_queued_requests_another_person_waits_for_one_slot(lab, tmp_path):
    gateway = lab.serve(models={"m": lab.model(replicas={"concurrency": 2})})

    async def until_waiting(count):
        await asyncio.to_thread(eventually, lambda: gateway.metric("hotpool_requests_waiting") == count)

    async with session(gateway, gateway.key) as greedy, session(gateway, gateway.create_key("other")) as other:
        first = asyncio.create_task(chat(greedy, script={"gate": str(tmp_path / "one")}))
        await asyncio.to_thread(eventually, lambda: lab.journal("request"))
        rest = asyncio.gather(*(chat(greedy, script={"gate": str(tmp_path / "all")}) for _ in range(501)))
        await until_waiting(500)
        modest = asyncio.create_task(chat(other, user="modest"))
        await until_waiting(501)
        (tmp_path / "one").touch()
        await modest
        assert lab.journal("request")[2]["body"]["user"] == "modest"
        (tmp_path / "all").touch()
        await asyncio.gather(first, rest)


@pytest.mark.slow
async def test_conversations_return_to_their_replicas_and_the_load_is_even(lab):
    gateway = lab.serve(models={"m": lab.model(replicas={"min": 4})})
    gateway.until_replicas("ready", 4)

    async def converse(client, number):
        draw, replicas = random.Random(number), []
        messages = [
            {"role": "system", "content": "Shared by all. " * 300},
            {"content": f"Task {number}", "role": "user"},
        ]
        for turn in range(8):
            # Half are known by their key alone, since their history is cut short at each turn.
            known_by = (
                {"messages": messages} if number % 2 else {"messages": messages[-1:], "prompt_cache_key": str(number)}
            )
            replicas.append(await chat(client, **known_by, script={"delay": draw.uniform(0.005, 0.03)}))
            messages += [{"role": "assistant", "content": "Done."}, {"role": "user", "content": f"Step {turn}"}]
        return replicas

    async with session(gateway, gateway.key) as client:
        conversations = await asyncio.gather(*(converse(client, number) for number in range(32)))
    stayed = [turns[n] == turns[n - 1] for turns in conversations for n in range(1, len(turns))]
    loads = Counter(replica for turns in conversations for replica in turns)
    assert sum(stayed) >= 0.9 * len(stayed)
    assert max(loads.values()) <= 1.5 * loads.total() / 4
