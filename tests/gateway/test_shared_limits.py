"""One contract for the counters, in the process and on real Redis."""

import signal
import time

import pytest
import redis.asyncio

from hotpool_core.errors import ApiError
from hotpool_core.settings import parse
from hotpool_gateway.accounting.limits.counters import Fill, MemoryCounters, Share
from hotpool_gateway.accounting.limits.ledger import Ledger
from hotpool_gateway.accounting.limits.limiter import Limiter
from hotpool_gateway.accounting.limits.redis_counters import NO_RETRIES, RedisCounters
from hotpool_gateway.identity.caller import Caller
from tests.support.servers import Redis
from tests.support.waiting import eventually

CALLER = Caller(person="p", name="p")


@pytest.fixture(params=["memory", pytest.param("redis", marks=pytest.mark.slow)])
async def counters(request, lab):
    if request.param == "memory":
        yield MemoryCounters(lease=1)
    else:
        async with redis.asyncio.from_url(Redis(lab).url, **NO_RETRIES) as client:
            yield RedisCounters(client, "deployment", lease=1)


async def until(counters, change, total):
    deadline = time.monotonic() + 30
    while await counters.exchange("b", [change]) != [total]:
        assert time.monotonic() < deadline


async def test_levels_add_up_respect_their_floor_and_drain(counters):
    assert await counters.exchange("a", [Fill("k", 5), Fill("other", 10**12 + 1)]) == [5, 10**12 + 1]
    assert await counters.exchange("b", [Fill("k", 2), Fill("k", 0, floor=20), Fill("k", -50)]) == [7, 20, 0]
    await counters.exchange("a", [Fill("k", 5)])
    await until(counters, Fill("k", 0, drain=100), 0)


async def test_a_dead_processs_slots_come_back(counters):
    await counters.exchange("a", [Share("k", 3)])
    assert await counters.exchange("b", [Share("k", 1), Share("k", 2)]) == [4, 5]
    await until(counters, Share("k", 2), 2)


@pytest.mark.parametrize("limit", ["concurrent", "requests_per_minute", "tokens_per_minute", "tokens_per_month"])
async def test_two_processes_share_a_limit_after_one_exchange(counters, limit):
    settings = parse(f"limits: {{{limit}: 3}}\nmodels: {{m: }}")
    ledgers = Ledger(counters, "one"), Ledger(counters, "other")
    first, second = (Limiter(settings, ledger) for ledger in ledgers)
    for limiter in (first, first, second):
        limiter.reserve(CALLER, "m", lambda: 1)
    for ledger in (*ledgers, ledgers[0]):
        await ledger.sync()
    for limiter in (first, second):
        with pytest.raises(ApiError, match="limit of 3"):
            limiter.reserve(CALLER, "m", lambda: 1)


@pytest.mark.slow
def test_a_gateway_keeps_its_counts_in_redis_and_no_request_waits_for_it(lab):
    redis = Redis(lab)
    models = {"m": {"urls": [lab.engine().url]}}
    gateway = lab.serve(redis=redis.url, limits={"requests_per_minute": 1}, models=models)
    assert gateway.chat("m").status_code == 200
    gateway.stop()
    gateway.start()
    eventually(lambda: gateway.get("/v1/usage")["limits"][0]["used"] == 1)

    redis.process.send_signal(signal.SIGSTOP)
    other = gateway.create_key("other")
    assert [gateway.chat("m", key=other).status_code for _ in range(2)] == [200, 429]
    eventually(lambda: "by itself" in lab.read(gateway.log_name))
    redis.stop()
    redis.start()
    eventually(lambda: "shared again" in lab.read(gateway.log_name))
