from datetime import UTC, datetime

import pytest

from hotpool_core.calendar import DAY
from hotpool_scheduler.fleet import Demand
from hotpool_scheduler.load_history import SLOT, LoadHistory, Slot
from tests.support.policy import NOW, decide, holds, plan, replica, seen

LIMITS = "{min: 0, max: 4, concurrency: 10}"
TUESDAY = datetime(2027, 1, 5, tzinfo=UTC).timestamp()
HOUR = 3600


def ready(count, **fields):
    return [replica("ready", id=f"r{n}", created_at=n, ready_at=1, **fields) for n in range(count)]


def busy_at(*moments, load=1, length=HOUR):
    history = LoadHistory()
    for moment in sorted(moments):
        for number in range(int(moment // SLOT), int((moment + length) // SLOT)):
            history.restore(number, Slot(load, load * SLOT), now=moment + length)
    return {"m": history}


@pytest.mark.parametrize(("running", "waiting", "starts"), [(8, 0, 0), (9, 0, 1), (10, 7, 2), (10, 500, 3)])
def test_it_scales_up_at_once_with_running_and_waiting_requests(running, waiting, starts):
    assert len(plan(LIMITS, *ready(1), demand=Demand(running, waiting, NOW))[0]) == starts


def test_replicas_on_their_way_count():
    assert plan(LIMITS, *ready(1), replica("queued"), demand=Demand(10, 6, NOW)) == ([], [])


def test_without_a_maximum_load_adds_no_replica():
    assert plan("{concurrency: 10}", *ready(1), demand=Demand(10, 500, NOW)) == ([], [])


def test_servers_that_already_run_carry_their_share():
    assert plan(LIMITS, demand=Demand(8, 0, NOW, outside_replicas=1)) == ([], [])
    assert plan(LIMITS, demand=Demand(9, 0, NOW, outside_replicas=1)) == (["a"], [])


def test_it_scales_down_only_when_the_peak_is_ten_minutes_old():
    history = LoadHistory()
    history.sample(NOW, 20, 0, NOW)

    def stops(later):
        return plan(LIMITS, *ready(3), demand=Demand(1, 0, NOW + later), history={"m": history}, now=NOW + later)[1]

    assert (stops(599), stops(601)) == ([], ["r1", "r2"])


def test_a_request_that_was_turned_away_still_warms_the_model():
    assert plan("{min: 0, idle: 0}", demand=Demand(last_request_at=NOW - 5, missed_at=NOW - 5)) == (["a"], [])


def test_a_successor_does_not_keep_an_unused_model_hot():
    successor = replica("ready", ready_at=NOW - 1, replaces="old")
    assert plan("{min: 0}", successor, demand=Demand(last_request_at=NOW - 1800)) == ([], ["ready-a"])


def test_an_override_replaces_the_settings():
    assert plan("{min: 1}", overrides={"m": {"min": 2}}) == (["a", "b"], [])


@pytest.mark.parametrize(
    ("hour", "starts"), [(8.5, 0), (8.9, 3), (11.9, 3), (12, 0), (24 + 9, 0), (7 * 24 + 9, 3)], ids=str
)
def test_a_reservation_is_ready_when_it_begins(hour, starts):
    reserved = "{min: 0, reservations: [{replicas: 3, days: Tuesday, start: '9:00', end: 12, timezone: Europe/Paris}]}"
    decisions = decide(reserved, timings=seen(a=0, load=600), now=TUESDAY + (hour - 1) * HOUR)
    assert len(decisions) == starts
    assert all("reserved for Tue 09:00 to 12:00 Europe/Paris" in decision.reason for decision in decisions)


def test_a_reservation_may_name_a_date_and_pass_midnight():
    reserved = "{min: 0, reservations: [{replicas: 1, days: [2027-01-05], start: 22, end: 2}]}"
    assert [bool(decide(reserved, now=TUESDAY + hour * HOUR)) for hour in (1, 23, 25, 27)] == [False, True, True, False]


def test_it_warms_ahead_of_a_daily_pattern():
    friday = TUESDAY + 3 * DAY
    history = busy_at(*(friday - days * DAY + 9 * HOUR for days in (1, 2, 3)), load=12)

    def starts(hour, limits=LIMITS):
        return len(plan(limits, history=history, timings=seen(a=0, load=900), now=friday + hour * HOUR)[0])

    assert [starts(hour) for hour in (8, 8.75, 9.5, 11)] == [0, 2, 2, 0]
    assert starts(9, "{min: 0, predict: false}") == 0


def test_one_day_is_no_pattern_and_weekdays_say_nothing_of_weekends():
    assert plan(LIMITS, history=busy_at(TUESDAY - DAY), now=TUESDAY) == ([], [])
    weekdays = [TUESDAY + days * DAY for days in (-4, -1, 0, 1, 2, 3)]
    assert plan(LIMITS, history=busy_at(*weekdays), now=TUESDAY + 4 * DAY) == ([], [])


def test_a_model_that_has_had_large_bursts_keeps_room_for_the_next_while_it_is_in_use():
    history = busy_at(TUESDAY - 5 * DAY + HOUR, load=25)
    assert len(plan(LIMITS, *ready(1), demand=Demand(1, 0, TUESDAY), history=history, now=TUESDAY)[0]) == 2
    assert plan(LIMITS, history=history, now=TUESDAY) == ([], [])
    brief = busy_at(TUESDAY - 5 * DAY + HOUR, load=25, length=SLOT)
    assert plan(LIMITS, *ready(1), demand=Demand(1, 0, TUESDAY), history=brief, now=TUESDAY) == ([], [])


@pytest.mark.parametrize(
    ("limits", "cluster"),
    [("{gpu_hours_per_month: 100}", ""), ("{}", "gpu_hours_per_month: 100")],
    ids=["model", "cluster"],
)
def test_a_spent_budget_stops_replicas_in_time_and_starts_none(limits, cluster):
    def spent(hours):
        return {"clusters": f"{{a: {{scheduler: slurm, gpus: 4, {cluster}}}}}", "gpu_hours": {("m", "a"): hours}}

    assert plan(limits, **spent(99)) == (["a"], [])
    assert plan(limits, *ready(1, gpus=4), **spent(99.8)) == ([], [])
    assert plan(limits, *ready(1, gpus=4), **spent(99.9)) == ([], ["r0"])
    assert "100 GPU-hours" in holds(limits, **spent(99.9))[0]


def test_replicas_that_were_started_early_for_a_reservation_stay_once_they_turn_out_to_load_quickly():
    limits, now = (
        "{min: 0, max: 2, reservations: [{replicas: 2, start: '9:00', end: '12:00'}]}",
        TUESDAY + 9 * HOUR - 120,
    )
    assert len(decide(limits, clusters="{a: {scheduler: slurm}}", now=now)) == 2
    loaded = [replica("ready", id=name, ready_at=now) for name in "xy"]
    assert decide(limits, *loaded, clusters="{a: {scheduler: slurm}}", timings=seen(a=1, load=2), now=now + 1) == []
