import time
from datetime import UTC, datetime

import pytest

from hotpool_core.calendar import DAY, HOUR, day_of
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
            recorder.add(each)
        await database.change(gpu_time.insert().values(hour=day, model="m", cluster="c", gpu_seconds=4 * HOUR))
    await recorder.flush()
    return recorder, UsageReports(database, recorder)


async def test_settling_past_days_changes_no_report(usage, database):
    _, reports = usage
    second = datetime.fromtimestamp(FIRST_DAY + DAY, UTC)
    selections = [Selection(), Selection(since=second), Selection(until=second), Selection(person="b")]
    selections.append(Selection(since=second.replace(hour=1)))
    ways = [[], ["person"], ["group"], ["cluster"], ["day", "model"], ["person", "model"], ["hour"]]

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
