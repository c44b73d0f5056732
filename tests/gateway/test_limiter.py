"""The limiter on a fake clock."""

import json
import time
import uuid
from datetime import UTC, datetime

import pytest

from hotpool_core.errors import ApiError
from hotpool_core.settings import parse
from hotpool_gateway.accounting.limits.counters import MemoryCounters
from hotpool_gateway.accounting.limits.ledger import Ledger
from hotpool_gateway.accounting.limits.limiter import Limiter
from hotpool_gateway.identity.caller import Caller
from hotpool_gateway.inference.call import Call, Outcome
from hotpool_gateway.inference.formats import estimate
from hotpool_gateway.inference.formats.body import Body
from hotpool_gateway.inference.formats.dialects import DIALECTS
from hotpool_gateway.inference.meter import usage_record
from hotpool_gateway.routing.catalog import Catalog
from hotpool_gateway.routing.replica import Replica


class World:
    now = datetime(2026, 1, 31, 12, tzinfo=UTC).timestamp()

    def __init__(self, limits, own="{}"):
        self.settings = parse(f"limits: {limits}\nmodels: {{m: , own: {{limits: {own}}}}}")
        self.counters = MemoryCounters(lambda: self.now)
        self.start_process()

    def start_process(self):
        self.ledger = Ledger(self.counters, uuid.uuid4().hex, lambda: self.now)
        self.limiter = Limiter(self.settings, self.ledger, lambda: self.now)

    def admit(self, tokens=1, *, groups=(), model="m", person="p"):
        return self.limiter.reserve(Caller(person=person, name=person, groups=frozenset(groups)), model, lambda: tokens)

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
    assert estimate.reservation(body, DIALECTS["/v1/completions"]) == len(body.raw) // 4 + output


def test_an_image_is_not_counted_by_its_bytes():
    body = Body(json.dumps({"model": "m", "image_url": "data:image/png;base64," + "A" * 4_000_000}).encode())
    assert 1000 <= estimate.input_tokens(body) < 1100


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
    world.refusal(200)
    world.start_process()
    world.now += 11
    world.admit(200)
    await world.ledger.sync()
    world.admit(200)


def test_a_plain_request_that_was_cut_is_charged_for_its_time():
    body = Body(b'{"model": "m", "max_tokens": 500}')
    caller, left = Caller(person="p", name="p"), Outcome(499, replica=Replica("r", "c", upstream=None))
    catalog = Catalog(parse("models: {}"), {})
    for seconds, least, most in [(10, 200, 250), (100, 500, 500)]:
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
