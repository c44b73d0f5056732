"""The limiter on a fake clock."""

import asyncio
import json
import time
import uuid
from datetime import UTC, datetime

import pytest
import sqlalchemy as sa
from msgspec.structs import replace

from hotpool_core.errors import ApiError
from hotpool_core.settings import parse
from hotpool_gateway.accounting.feature import AccountingFeature
from hotpool_gateway.accounting.limits.counters import MemoryCounters
from hotpool_gateway.accounting.limits.ledger import Ledger
from hotpool_gateway.accounting.limits.limit import Tokens
from hotpool_gateway.accounting.limits.limiter import Limiter, Wish
from hotpool_gateway.accounting.usage.tables import UsageRecord
from hotpool_gateway.identity.caller import Caller
from hotpool_gateway.inference.call import Call, Outcome
from hotpool_gateway.inference.formats import estimate
from hotpool_gateway.inference.formats.body import Body
from hotpool_gateway.inference.formats.dialects import DIALECTS
from hotpool_gateway.inference.formats.media import check_media
from hotpool_gateway.inference.meter import usage_record
from hotpool_gateway.routing.catalog import Catalog
from hotpool_gateway.routing.replica import Replica
from hotpool_gateway.storage.database import Database, DatabaseUnavailable, fence

JANUARY = int(datetime(2026, 1, 1, tzinfo=UTC).timestamp())


class World:
    now = datetime(2026, 1, 31, 12, tzinfo=UTC).timestamp()

    def __init__(self, limits, own="{}", projects="{}"):
        self.settings = parse(f"limits: {limits}\nprojects: {projects}\nmodels: {{m: , own: {{limits: {own}}}}}")
        self.counters = MemoryCounters(lambda: self.now)
        self.start_process()

    def start_process(self):
        self.ledger = Ledger(self.counters, uuid.uuid4().hex, lambda: self.now)
        self.limiter = Limiter(self.settings, self.ledger, lambda: self.now)

    def admit(self, tokens=1, most=0, *, groups=(), model="m", person="p"):
        caller = Caller(person=person, name=person, groups=frozenset(groups))
        return self.limiter.reserve(Wish(caller, model, lambda: Tokens(tokens, tokens, most or tokens)))

    def used(self):
        return self.limiter.use_of_limits(Caller(person="p", name="p"), [])[0][1]

    def refusal(self, *args, **options):
        with pytest.raises(ApiError) as raised:
            self.admit(*args, **options)
        assert raised.value.status == 429
        return raised.value


def test_retry_after_says_when_the_next_request_fits():
    world = World("{requests_per_minute: 2}")
    assert [world.admit().headers["x-ratelimit-remaining-requests"] for _ in range(2)] == ["1", "0"]
    headers = world.refusal().headers
    assert (headers["retry-after"], headers["x-ratelimit-limit-requests"], headers["x-ratelimit-reset-requests"]) == (
        "30",
        "2",
        "60s",
    )
    world.admit(person="another")
    world.now += 29
    world.refusal()
    world.now += 1.01
    world.admit()


async def test_tokens_are_reserved_and_then_settled():
    world = World("{tokens_per_minute: 1000}")
    reservation = world.admit(900)
    await world.ledger.sync()
    world.refusal(200)
    world.limiter.settle(reservation, 100)
    await world.ledger.sync()
    assert world.admit(200).headers["x-ratelimit-remaining-tokens"] == "700"


def test_a_refused_request_takes_nothing():
    world = World("{requests_per_minute: 1, concurrent: 1, tokens_per_minute: 10}")
    assert world.refusal(11).headers["x-should-retry"] == "false"
    world.admit(10)


async def test_a_slot_is_held_however_long_its_request_runs():
    world = World("{concurrent: 1}")
    reservation = world.admit()
    world.now += 7200
    await world.ledger.sync()
    world.refusal()
    world.limiter.settle(reservation, 0)
    world.admit()


async def test_a_budget_counts_what_the_database_knows_and_renews_with_the_month():
    world = World("{tokens_per_month: 1000}")
    start = int(datetime(2026, 1, 1, tzinfo=UTC).timestamp())
    world.limiter.restore_month(start, [("p", "m", 500), ("p", "gone", 400)])
    world.limiter.settle(world.admit(50), 100)
    world.now += 3600
    await world.ledger.sync()
    refusal = world.refusal(1)
    assert (refusal.code, "2026-02-01" in refusal.message) == ("insufficient_quota", True)
    world.now += 86400
    world.admit(1000)


def test_the_most_generous_group_wins_and_a_models_limit_is_counted_apart():
    groups = "{small: {concurrent: 1}, large: {concurrent: 3}, free: {concurrent: unlimited}}"
    world = World(f"{{concurrent: 2, groups: {groups}}}", own="{concurrent: 1}")

    def admitted(**options):
        for count in range(10):
            try:
                world.admit(**options)
            except ApiError:
                return count
        return "all"

    people = [(), ("small",), ("small", "large"), ("free",)]
    assert [admitted(groups=groups, person=str(groups)) for groups in people] == [2, 1, 3, "all"]
    assert (admitted(), admitted(model="own")) == (2, 1)


@pytest.mark.parametrize(
    ("fields", "output"),
    [
        ({"max_tokens": 100, "n": 8}, 800),
        ({"max_tokens": 100, "n": 2, "prompt": ["a", "b", "c"]}, 600),
        ({"max_tokens": 100, "prompt": [[1], [2]]}, 200),
        ({"max_completion_tokens": 100, "prompt": [1, 2, 3]}, 100),
        ({"max_tokens": -5, "n": -1}, 64),
    ],
)
def test_n_and_prompt_lists_count(fields, output):
    body = Body(json.dumps({"model": "m", **fields}).encode())
    assert estimate.reservation(body, DIALECTS["/v1/completions"], None).likely == len(body.raw) // 4 + output


DATA = "A" * 400_000


@pytest.mark.parametrize(
    ("part", "is_a_medium"),
    [
        ({"type": "image_url", "image_url": {"url": f"data:image/png;base64,{DATA}"}}, True),
        ({"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": DATA}}, True),
        ({"type": "input_audio", "input_audio": {"data": DATA, "format": "wav"}}, True),
        ({"type": "input_file", "file_data": DATA}, True),
        ({"type": "text", "text": f"data:image/png;base64,{DATA}"}, False),
        ({"type": "tool_use", "input": {"type": "base64", "data": DATA, "image_url": "data:,"}}, False),
    ],
    ids=range(6),
)
def test_only_a_real_medium_is_not_counted_by_its_bytes(part, is_a_medium):
    body = Body(json.dumps({"model": "m", "messages": [{"role": "user", "content": [part]}]}).encode())
    body.media = check_media(body, [])
    assert estimate.input_tokens(body) // 1000 == (1 if is_a_medium else 100)


def test_a_budget_that_only_a_group_has_on_a_model_does_not_hide_others_use_of_it():
    world = World("{tokens_per_month: 1000}", own="{groups: {g: {tokens_per_month: 5000}}}")
    world.limiter.restore_month(
        int(datetime(2026, 1, 1, tzinfo=UTC).timestamp()), [("p", "own", 2000), ("q", "own", 2000)]
    )
    world.refusal()
    world.admit(person="q", groups=["g"])


async def test_a_crashed_processs_reservation_does_not_stay_on_the_budget():
    world = World("{tokens_per_month: 1000}")
    world.admit(900)
    await world.ledger.sync()
    assert world.admit(200) is None
    world.start_process()
    world.now += 11
    world.admit(200)
    await world.ledger.sync()
    assert world.admit(200)


def test_a_plain_request_that_was_cut_is_charged_for_its_time():
    body = Body(b'{"model": "m", "max_tokens": 500, "n": 3}')
    caller, left = Caller(person="p", name="p"), Outcome(499, replica=Replica("r", "c", upstream=None))
    catalog = Catalog(parse("models: {}"), {})
    for seconds, least, most in [(10, 600, 750), (100, 1500, 1500)]:
        started = time.monotonic() - seconds
        call = Call(id="", caller=caller, dialect=DIALECTS["/v1/completions"], body=body, started=started, deadline=0)
        record = usage_record(catalog, call, "m", left)
        assert record.estimated
        assert least <= record.output_tokens <= most


def test_a_request_that_ends_after_a_reload_does_not_bring_the_old_rate_back():
    world = World("{tokens_per_minute: 600}")
    running = world.admit(100)
    world.now += 1
    world.limiter.configure(World("{tokens_per_minute: 600000}").settings)
    world.admit(590_000)
    world.limiter.settle(running, 100)
    world.now += 24
    assert int(world.admit().headers["x-ratelimit-remaining-tokens"]) > 240_000


def test_a_clock_that_jumps_into_the_next_month_and_back_renews_nothing():
    world = World("{tokens_per_month: 1000}")
    world.limiter.settle(world.admit(), 1000)
    world.now += 86400
    world.limiter.restore_month(JANUARY + 31 * 86400, [])
    assert world.admit()
    world.now -= 86400
    assert world.refusal().code == "insufficient_quota"


async def test_what_a_crash_kept_from_the_records_is_taken_back_from_the_counter():
    world = World("{tokens_per_month: 100000}")
    world.limiter.settle(world.admit(), 76_000)
    await world.ledger.sync()
    world.start_process()
    seen = []
    for _ in range(6):
        world.limiter.restore_month(JANUARY, [("p", "", 66_000)])
        world.used()
        await world.ledger.sync()
        seen.append(world.used())
        world.now += 30
    assert (seen[0], seen[-1], min(seen)) == (76_000, 66_000, 66_000)


async def test_what_is_not_yet_in_the_records_stays_on_the_counter():
    world = World("{tokens_per_month: 100000}")
    for minute in range(5):
        world.limiter.settle(world.admit(), 1000)
        await world.ledger.sync()
        world.now += 1
        world.limiter.restore_month(JANUARY, [("p", "", 1000 * minute)])
        assert world.used() == 1000 * (minute + 1)
        world.now += 50


async def test_a_stream_counts_towards_the_minute_while_it_is_written():
    world = World("{tokens_per_minute: 1000}")
    world.limiter.follow(running := world.admit(100, 16_000), lambda: 900)
    for _ in range(2):
        await world.limiter.count_streams()
    world.refusal()
    world.limiter.settle(running, 950)
    assert world.used() == 950


async def test_those_who_wait_for_the_budget_count_as_running_and_go_before_a_batchs_lines():
    world = World("{tokens_per_month: 1000, concurrent: 2}")
    running, wish = world.admit(1, 1000), Wish(Caller(person="p", name="p"), "m", lambda: Tokens(1, 1, 1000))
    line, own, further = (
        asyncio.create_task(world.limiter.reserve_in_turn(each, world.now + 60))
        for each in (replace(wish, only_budgets=True), wish, wish)
    )
    with pytest.raises(ApiError, match="2 requests at once"):
        await further
    world.limiter.settle(running, 0)
    running = await own
    assert not line.done()
    world.limiter.settle(running, 0)
    assert await line


def a_member(person, tokens=600):
    return Wish(Caller(person=person, name=person, project="lab"), "m", lambda: Tokens(tokens, tokens, tokens))


def asks(world, wish):
    async def ask():
        return world.limiter.reserve(wish) or await world.limiter.reserve_in_turn(wish, world.now + 60)

    return asyncio.create_task(ask())


async def admitted(tasks):
    """Those that are, once each has had time to look."""
    for _ in range(10):
        await asyncio.sleep(0)
    return [task for task in tasks if task.done()]


async def test_members_get_room_in_their_projects_budget_in_the_order_they_asked():
    world = World("{}", projects="{lab: {members: [g], tokens_per_month: 1000}}")
    running, waiting = world.limiter.reserve(a_member("a")), [asks(world, a_member(person)) for person in "bcade"]
    assert await admitted(waiting) == []
    waiting.pop(1).cancel()
    for newcomer in "vwxyz":
        waiting.append(asks(world, a_member(newcomer)))  # it runs before those who are woken below
        world.limiter.settle(running, 1)
        assert await admitted(waiting) == waiting[:1]
        running = waiting.pop(0).result()
    for task in waiting:
        task.cancel()


@pytest.mark.parametrize(("person", "tokens"), [("b", 10), ("c", 10), ("c", 0)])
async def test_a_request_that_is_too_large_for_now_holds_up_no_other_in_its_project(person, tokens):
    world = World("{}", projects="{lab: {members: [g], tokens_per_month: 1000}}")
    running, large = world.limiter.reserve(a_member("a")), asks(world, a_member("b"))
    assert await admitted([large]) == []
    assert await admitted([large, small := asks(world, a_member(person, tokens))]) == [small]
    world.limiter.settle(running, 1)
    assert await large


async def test_records_that_cannot_be_written_renew_no_budget(tmp_path):
    settings = parse("{limits: {tokens_per_month: 1000}, models: {m: }}", folder=tmp_path)
    async with Database.open(settings) as database:
        accounting = AccountingFeature(settings, database, MemoryCounters(), "process")
        accounting.recorder.add(UsageRecord(time.time(), *"ippgmcr", None, 200, 1000, 0, False, 0, 0, None))
        token = fence.set(sa.select(1).where(sa.false()))
        with pytest.raises(DatabaseUnavailable):
            await accounting.restore_budgets()
        fence.reset(token)
        await accounting.restore_budgets()
    assert accounting.limiter.is_spent(Caller(person="p", name="p"), "m")
