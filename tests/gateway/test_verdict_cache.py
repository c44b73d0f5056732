import asyncio
import math

import pytest

from hotpool_core.errors import ApiError
from hotpool_gateway.identity.cache import VerdictCache
from hotpool_gateway.identity.caller import Caller, IdentityUnavailable, Verdict

CALLER = Caller(person="p", name="p")


class World:
    now, lookups, failure, expires_at = 1000, 0, None, math.inf

    def __init__(self):
        self.cache = VerdictCache(recheck=300, grace=3600, clock=lambda: self.now)

    async def lookup(self):
        self.lookups += 1
        if self.failure:
            raise self.failure
        return Verdict(CALLER, self.now, self.expires_at)

    async def after(self, seconds):
        self.now += seconds
        caller = await self.cache.get("key", self.lookup)
        await asyncio.sleep(0)
        return caller


async def test_a_steady_caller_is_rechecked_in_the_background_before_the_verdict_is_stale():
    world = World()
    for seconds, lookups in [(0, 1), (239, 1), (2, 2), (239, 2)]:
        assert (await world.after(seconds), world.lookups) == (CALLER, lookups)


async def test_a_revocation_holds_from_the_recheck_time_and_is_remembered():
    world = World()
    await world.after(0)
    world.failure = ApiError(401, "revoked")
    for seconds in (300, 1):
        with pytest.raises(ApiError, match="revoked"):
            await world.after(seconds)
    assert world.lookups == 2


@pytest.mark.parametrize(("expires_at", "lasts"), [(math.inf, 3600), (1500, 500), (1010, 10)])
async def test_an_outage_is_bridged_for_the_grace_but_never_past_the_tokens_expiry(expires_at, lasts):
    world = World()
    world.expires_at = expires_at
    await world.after(0)
    world.failure = IdentityUnavailable()
    assert await world.after(lasts - 1) == CALLER
    with pytest.raises(IdentityUnavailable):
        await world.after(1)


async def test_an_outage_long_past_excuses_no_recheck():
    world = World()
    await world.after(0)
    world.failure = IdentityUnavailable()
    await world.after(300)
    world.failure = ApiError(401, "revoked")
    with pytest.raises(ApiError):
        await world.after(60)
