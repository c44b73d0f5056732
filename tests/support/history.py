"""Gives a deployment a past, before its gateway starts."""

import asyncio
import itertools
from concurrent.futures import ThreadPoolExecutor

from hotpool_core.settings import load
from hotpool_gateway.accounting.usage.recorder import store_usage
from hotpool_gateway.accounting.usage.tables import UsageRecord
from hotpool_gateway.storage.database import Database


def record(gateway, arrivals, **fields):
    """Each of them is a time, a model and a duration."""

    async def store():
        who = {"person": "service:a", "name": "a", "group": "", "key_id": None, "route": "/v1/chat/completions"}
        what = {"cluster": "local", "status": 200, "input_tokens": 9, "output_tokens": 9, "estimated": False}
        common = who | what | {"waited": 0, "first_token_after": None} | fields
        records = (
            UsageRecord(time=start + took, id=f"{number} {fields}", model=model, duration=took, **common)
            for number, (start, model, took) in enumerate(arrivals)
        )
        async with Database.open(load(gateway.config)) as database:
            while some := list(itertools.islice(records, 20_000)):
                async with database.write() as connection:
                    await store_usage(database, connection, some)

    with ThreadPoolExecutor() as thread:
        thread.submit(asyncio.run, store()).result()
    return gateway
