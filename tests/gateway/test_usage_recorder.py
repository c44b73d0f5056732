"""On SQLite and on real PostgreSQL."""

import time
import uuid
from datetime import UTC, datetime

import pytest
from msgspec.structs import replace

from hotpool_core.settings.access import Usage
from hotpool_gateway.accounting.usage.recorder import UsageRecorder
from hotpool_gateway.accounting.usage.reports import Selection, UsageReports
from hotpool_gateway.accounting.usage.tables import UsageRecord


def record(**changes):
    plain = UsageRecord(
        time.time(), uuid.uuid4().hex, "p", "p", "", "m", "c", "/", None, 200, 10, 1, False, 0.5, 1, None
    )
    return replace(plain, **changes)


@pytest.fixture
def recorder(database):
    return UsageRecorder(database, Usage())


async def total(database, recorder, **selection):
    [row] = await UsageReports(database, recorder).sums(Selection(**selection), [])
    return row["requests"], row["input_tokens"]


async def test_one_bad_row_loses_no_other(database, recorder):
    for bad in (record(name="nul\0name", person="nul\0"), record(input_tokens=2**70), record(name="\ud800")):
        for row in (*(record() for _ in range(5)), bad):
            recorder.add(row)
    assert (await total(database, recorder), recorder.dropped) == ((16, 160), 2)


async def test_a_batch_that_is_written_again_counts_once(database, recorder):
    rows = [record() for _ in range(3)]
    for _ in range(2):
        for row in rows:
            recorder.add(row)
        await recorder.flush()
    assert await total(database, recorder) == (3, 30)


async def test_old_requests_are_pruned_and_their_hours_stay_longer(database, recorder):
    for days in (0, 31, 40, 800):
        recorder.add(record(time=time.time() - days * 86400))
    await recorder.flush()
    await recorder.prune()
    reports = UsageReports(database, recorder)
    assert [len(page) async for page in reports.requests(Selection(), 10)] == [1]
    assert len(await reports.sums(Selection(), ["day", "person"])) == 3
    assert await total(database, recorder, since=datetime.fromtimestamp(time.time() - 35 * 86400, UTC)) == (2, 20)
    assert await reports.tokens_since(int(time.time()) - 86400, []) == [("p", "", 11)]
    assert sorted(await reports.tokens_since(int(time.time()) - 86400, ["m"])) == [("p", "", 0), ("p", "m", 11)]
