"""What the scheduler stores, on both databases."""

import time
from types import SimpleNamespace

import pytest

from hotpool_core.gpus import IDLE
from hotpool_core.replicas import State
from hotpool_core.settings.access import Usage
from hotpool_gateway.accounting.usage.recorder import UsageRecorder
from hotpool_gateway.accounting.usage.reports import Period, Selection, UsageReports
from hotpool_gateway.accounting.usage.tables import UsageRecord
from hotpool_gateway.control.gpu_hours import GpuHours
from hotpool_gateway.control.jobs import JobRecords
from hotpool_gateway.control.load import LoadLog
from hotpool_gateway.control.overrides import OverrideStore
from hotpool_gateway.control.peers import Peers, Report, gateways
from hotpool_gateway.control.replicas import ReplicaRecords
from hotpool_gateway.control.tables import jobs, replicas
from hotpool_gateway.identity import audit
from hotpool_scheduler.fleet import Demand

EAST = frozenset(["east"])


@pytest.fixture
def processes(database):
    return [
        SimpleNamespace(load=LoadLog(database), gpu_hours=GpuHours(database), overrides=OverrideStore(database))
        for _ in range(2)
    ]


async def test_demand_is_added_up_over_processes_and_only_its_times_outlive_one(database):
    ours, theirs, later = Peers(database), Peers(database), Peers(database)
    own = {"m": Demand(1, 0, 50, {EAST: 40})}
    await theirs.exchange(Report(), {"m": Demand(2, 3, 60, {EAST: None})})
    await ours.exchange(Report(), own)
    assert ours.with_others(own) == {"m": Demand(3, 3, 60, {EAST: None})}

    await database.change(gateways.update().values(seen_at=70))
    for _ in range(2):
        await ours.exchange(Report(), own)
        assert ours.with_others(own) == {"m": Demand(1, 0, 60, {EAST: 70})}
    assert [row.id for row in await database.read(gateways.select())] == [ours.id]

    await ours.mark_gone(ours.id)
    for demand in ({}, {}, {"m": Demand()}):  # a process that joins has no demand of its own yet
        await later.exchange(Report(), demand)
    await (last := Peers(database)).read()
    assert last.with_others({"m": Demand()}) == {"m": Demand(0, 0, 60, {EAST: 70})}


async def test_load_survives_a_restart(processes):
    before, after = processes
    await before.load.restore()
    for running in (9, 2):
        before.load.sample({"m": Demand(running, 1, time.time())})
        await before.load.flush()
    await after.load.restore()
    assert after.load.histories["m"].slots == before.load.histories["m"].slots
    assert after.load.histories["m"].peak(time.time() - 600) == 10


async def test_gpu_time_is_charged_once_and_shared_out_with_the_idle_hours(database, processes):
    midnight = 20_000 * 86400
    replica = await ReplicaRecords(database).add("m", "east", gpus=4)
    times = {"joined_at": midnight + 1800, "ends_at": midnight + 3 * 3600, "ended_at": midnight + 9 * 3600}
    await database.change(jobs.update().where(jobs.c.id == replica).values(times))
    for records in processes * 2:
        await records.gpu_hours.charge()

    recorder = UsageRecorder(database, Usage())
    for person, tokens, hour in (("a", 299, 1), ("b", 99, 2)):
        recorder.add(
            UsageRecord(
                midnight + hour * 3600,
                person,
                person,
                person,
                "",
                "m",
                "east",
                "/",
                None,
                200,
                tokens,
                0,
                False,
                0,
                1,
                None,
            )
        )
    reports = UsageReports(database, recorder)
    assert [row["gpu_hours"] for row in await reports.gpu_hours(Period())] == [10]
    assert [row["gpu_hours"] for row in await reports.sums(Selection(), ["person"])] == [7.5, 2.5]
    assert [row["gpu_hours"] for row in await reports.sums(Selection(since=midnight + 7200), ["day"])] == [2.5]


async def test_overrides_are_kept_apart_by_setting(processes):
    ours, theirs = processes
    entry = audit.entry(audit.OPERATOR, "model.override", "org/m")
    await ours.overrides.override("org/m", {"min": 0, "max": 2}, entry)
    await theirs.overrides.override("org/m", {"max": None, "idle": 5.0}, entry)
    assert (await ours.overrides.read()).overrides == {"org/m": {"min": 0, "idle": 5}}


async def test_a_pools_job_is_charged_to_its_replicas_while_they_are_awake_and_the_rest_as_idle(database):
    start, records = 20_000 * 86400, ReplicaRecords(database)
    job = await JobRecords(database).add("east", pooled=True, gpus=4)
    lives = {
        "sleeps": {"gpus": 2, "loading_at": 0, "ready_at": 600, "switched_at": 1800, "wanted_asleep": True},
        "wakes": {"gpus": 0.5, "loading_at": -9000, "ready_at": -8000, "switched_at": 3600},
        "never loads": {"gpus": 1},
    }
    for model, life in lives.items():
        times = {name: start + value for name, value in life.items() if name.endswith("_at")}
        await records.add_to(job, model, [0], **life | times)
    await database.change(jobs.update().values(joined_at=start, ended_at=start + 7200))
    await database.change(replicas.update().values(state=State.STOPPED, ended_at=start + 7200))
    await GpuHours(database).charge()
    rows = await UsageReports(database, UsageRecorder(database, Usage())).gpu_hours(Period())
    assert {row["model"]: row["gpu_hours"] for row in rows} == {"sleeps": 1, "wakes": 0.5, IDLE: 6.5}
