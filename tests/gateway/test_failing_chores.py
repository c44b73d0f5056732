"""What the gateway does in the background is begun again when it fails, or else stops the gateway."""

import asyncio
import io

import pytest

from hotpool_core.settings import parse
from hotpool_core.tasks import every, in_background, wait_for
from hotpool_gateway.identity.cache import VerdictCache
from hotpool_gateway.identity.caller import Caller, Verdict
from hotpool_gateway.links.relay import Relays
from hotpool_gateway.process import gateway as server
from hotpool_gateway.process import server as listening
from tests.support.waiting import eventually


@pytest.mark.parametrize("loop", [(Relays, "run"), (listening.Server, "main_loop")], ids=["relays", "server"])
async def test_the_gateway_does_not_go_on_without_a_loop_that_it_needs(tmp_path, monkeypatch, loop):
    async def break_down(_):
        await running.wait()
        raise ValueError("the cause")

    async def serve():
        with listening.bind("127.0.0.1", 0) as listener:
            async with server.Gateway.running(parse("models: {}", folder=tmp_path), listener, io.BytesIO()):
                running.set()
                await wait_for(asyncio.Event().wait(), 5)

    running = asyncio.Event()
    monkeypatch.setattr(*loop, break_down)
    monkeypatch.setattr(server.runtime, "tune", lambda: None)  # it would hold for the tests that follow
    with pytest.raises(ValueError, match="the cause"):
        await serve()


@pytest.mark.parametrize("error", [ValueError, asyncio.CancelledError])
async def test_a_chore_that_fails_is_logged_and_runs_again(caplog, error):
    async def chore():
        if errors:
            raise errors.pop()
        ran_again.set()

    errors, ran_again = [error], asyncio.Event()
    async with in_background(every(0, chore)):
        await wait_for(ran_again.wait(), 5)
    assert [record.exc_info[0] for record in caplog.records] == [error]


async def test_a_recheck_that_nobody_waits_for_logs_its_failure(caplog):
    async def look_up():
        if now:
            raise ValueError("the cause")
        return Verdict(Caller(person="p", name="p"), now)

    now = 0
    cache = VerdictCache(recheck=100, grace=1000, clock=lambda: now)
    await cache.get("key", look_up)
    now = 90
    await cache.get("key", look_up)
    await asyncio.to_thread(eventually, lambda: "the cause" in caplog.text)
