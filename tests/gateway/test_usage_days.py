import itertools
import time
from datetime import UTC, datetime

import pytest
from msgspec.structs import replace

from hotpool_core.calendar import DAY, HOUR, day_of, month_start
from hotpool_core.settings.access import Usage
from hotpool_gateway.accounting.usage.recorder import UsageRecorder
from hotpool_gateway.accounting.usage.reports import Selection, UsageReports
from hotpool_gateway.accounting.usage.tables import UsageRecord, days, gpu_time

FIRST_DAY = day_of(time.time()) - 5 * DAY


def record(moment, person, tokens, model="m"):
    return UsageRecord(
        moment, f"{person}{model}", person, person.title(), "g", model, "c", "/", None, 200, tokens, 0, False, 1, 4, 2
    )


@pytest.fixture
async def usage(database):
    recorder = UsageRecorder(database, Usage())
    for day in range(FIRST_DAY, FIRST_DAY + 6 * DAY, DAY):
        for each in (record(day, "a", 29), record(day + HOUR, "b", 9), record(day, "b", 5, "other")):
            recorder.add(replace(each, project="p" * (each.model == "m")))
        await database.change(gpu_time.insert().values(hour=day, model="m", cluster="c", gpu_seconds=4 * HOUR))
    await recorder.flush()
    return recorder, UsageReports(database, recorder)


async def test_settling_past_days_changes_no_report(usage, database):
    _, reports = usage
    second = datetime.fromtimestamp(FIRST_DAY + DAY, UTC)
    selections = [Selection(), Selection(since=second), Selection(until=second), Selection(person="B")]
    selections += [Selection(model="m"), Selection(group="g", until=second.replace(hour=1))]
    selections.append(Selection(since=second.replace(hour=1)))
    ways = [[], ["person"], ["group"], ["cluster"], ["day", "model"], ["person", "model"], ["hour"]]
    ways += [["group", "model"], ["person", "group"], ["hour", "model"]]
    ways += [
        ["project"],
        ["project", "person"],
        ["project", "cluster"],
        ["month"],
        ["month", "person"],
        ["month", "hour"],
    ]
    selections.append(Selection(project="p"))

    async def everything():
        return [await reports.sums(selection, by) for selection in selections for by in ways]

    before = await everything()
    await reports.charging.settle()
    assert len({row.day for row in await database.read(days.select())}) >= 4
    assert await everything() == before
    assert [(row["name"], row["requests"], row["gpu_hours"]) for row in before[1]] == [("A", 6, 18), ("B", 12, 6)]


async def test_usage_that_comes_after_its_day_was_settled_is_counted(usage):
    recorder, reports = usage
    await reports.charging.settle()
    recorder.add(record(FIRST_DAY + DAY, "late", 39))
    for _ in range(2):
        rows = await reports.sums(Selection(), ["person"])
        assert [row["gpu_hours"] for row in rows] == [16.5, 5.5, 2]
        await reports.charging.settle()


async def test_summing_months_changes_no_report(database):
    recorder, start = UsageRecorder(database, Usage()), month_start(month_start(FIRST_DAY) - 40 * DAY)
    reports, days_used = UsageReports(database, recorder), range(start - 3 * DAY, FIRST_DAY, 9 * DAY)
    edges = [None, start - DAY, start, start + 10 * DAY + HOUR, month_start(FIRST_DAY), FIRST_DAY]
    periods = [Selection(since=since, until=until) for since, until in itertools.combinations(edges, 2)]
    for tokens, used in enumerate([days_used[:5], days_used[5:], days_used[1:2]], 1):
        for day in used:
            recorder.add(record(day + tokens, "a", tokens))
        expected = [await reports.sums(period, ["person", "hour"]) for period in periods]
        await reports.charging.settle()
        for period, by_hour in zip(periods, expected, strict=True):
            found = await reports.sums(period, ["person"])
            assert sum(row["input_tokens"] for row in found) == sum(row["input_tokens"] for row in by_hour)
    assert len(await database.read(days.select().where(days.c.kind == "person by month"))) >= 3


async def test_a_clock_that_was_ahead_does_not_close_today(usage, monkeypatch):
    recorder, reports = usage
    with monkeypatch.context() as ahead:
        ahead.setattr(time, "time", lambda: FIRST_DAY + 40 * DAY)
        await reports.charging.settle()
    recorder.add(record(time.time(), "later", 1))
    await reports.charging.settle()
    assert "later" in [row["person"] for row in await reports.sums(Selection(), ["person"])]


async def test_pages_of_requests_neither_repeat_nor_drop_those_of_one_moment(database):
    recorder = UsageRecorder(database, Usage())
    for number in range(1300):
        recorder.add(record(FIRST_DAY + number // 700, f"p{number}", 1))
    pages = UsageReports(database, recorder).requests(Selection(), 1200)
    found = [(row["time"], row["id"]) async for page in pages for row in page]
    assert (len(set(found)), [moment for moment, _ in found]) == (1200, [FIRST_DAY + 1] * 600 + [FIRST_DAY] * 600)


async def test_an_adapter_and_a_call_that_is_charged_by_time_get_their_share_of_gpu_hours(usage):
    recorder, reports = usage
    reports.charging.bases = {"adapter": "m"}
    recorder.add(record(FIRST_DAY, "tuner", 39, "adapter"))
    recorder.add(replace(record(FIRST_DAY, "listener", 0), seconds=0.79))
    for _ in range(2):
        for by in (["person"], ["person", "hour"]):
            rows = await reports.sums(Selection(until=FIRST_DAY + DAY), by)
            assert {row["person"]: row["gpu_hours"] for row in rows} == {
                "a": 0.75,
                "b": 0.25,
                "tuner": 1,
                "listener": 2,
            }
        await reports.charging.settle()
