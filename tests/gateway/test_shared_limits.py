"""One contract for the counters, in the process and on real Redis."""

import asyncio
import signal
import time
from contextlib import suppress

import pytest
import redis.asyncio

from hotpool_core.errors import ApiError
from hotpool_core.settings import parse
from hotpool_core.tasks import every, in_background
from hotpool_gateway.accounting.limits.counters import Fill, MemoryCounters, Share
from hotpool_gateway.accounting.limits.ledger import Ledger
from hotpool_gateway.accounting.limits.limit import Tokens
from hotpool_gateway.accounting.limits.limiter import Limiter, Wish
from hotpool_gateway.accounting.limits.redis_counters import NO_RETRIES, RedisCounters
from hotpool_gateway.identity.caller import Caller
from tests.support.servers import Redis
from tests.support.waiting import eventually

CALLER = Caller(person="p", name="p")
ONE = Wish(CALLER, "m", lambda: Tokens(1, 1, 1))


@pytest.fixture(params=["memory", pytest.param("redis", marks=pytest.mark.slow)])
async def counters(request, lab):
    if request.param == "memory":
        yield MemoryCounters(lease=2)
    else:
        async with redis.asyncio.from_url(Redis(lab).url, **NO_RETRIES) as client:
            yield RedisCounters(client, "deployment", lease=2)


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


async def processes(counters, limits, count=2):
    ledgers = [Ledger(counters, str(number), is_shared=True) for number in range(count)]
    limiters = [Limiter(parse(f"limits: {limits}\nmodels: {{m: }}"), ledger) for ledger in ledgers]
    for ledger in ledgers * 2:
        await ledger.sync()
    return limiters


async def admitted(limiter, patience=60):
    wish = Wish(CALLER, "m", ONE.estimate, made_at=time.monotonic())
    with suppress(ApiError):
        return limiter.reserve(wish) or await limiter.reserve_in_turn(wish, time.monotonic() + patience)


@pytest.mark.parametrize("limit", ["concurrent", "requests_per_minute", "tokens_per_minute", "tokens_per_month"])
@pytest.mark.parametrize("shares", [(1, 1), (1, 0, 0), (1, 1, 1, 1)], ids=str)
async def test_a_burst_gets_its_limit_and_at_most_a_tenth_more(counters, limit, shares):
    limiters, began = await processes(counters, f"{{{limit}: 100}}", len(shares)), time.monotonic()

    async def ask(limiter):
        if (reservation := await admitted(limiter)) and limit == "tokens_per_month":
            limiter.settle(reservation, 1)
        return bool(reservation)

    asked = [limiter for limiter, share in zip(limiters, shares, strict=True) for _ in range(150 * share)]
    async with in_background(*(every(0.1, limiter._ledger.sync) for limiter in limiters)):
        count = sum(await asyncio.gather(*map(ask, asked)))
    refilled = (time.monotonic() - began) * 100 / 60 if "minute" in limit else 0
    assert 100 <= count <= 110 + refilled


async def test_a_slot_that_one_process_has_given_back_is_not_refused_by_another(counters):
    limiters = await processes(counters, "{concurrent: 1}")
    limiters[1].use_of_limits(CALLER, [])  # so that it follows this person's account
    for limiter, other in [limiters, limiters[::-1]] * 3:
        reservation = await admitted(limiter)
        assert reservation
        for each in (limiter, other):
            await each._ledger.sync()
        assert not await admitted(other)
        limiter.settle(reservation, 0)
        await limiter._ledger._hurrying


async def test_no_burst_waits_for_counters_that_hang():
    counters = MemoryCounters()
    [limiter] = await processes(counters, "{requests_per_minute: 100}", 1)
    counters.exchange = lambda *_: asyncio.Future()
    assert sum(map(bool, await asyncio.gather(*(admitted(limiter) for _ in range(50))))) == 50
    limiter._ledger._hurrying.cancel()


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
