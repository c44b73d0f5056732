"""A cluster's steps, against a listing and records that change at chosen moments."""

import json
from datetime import UTC, datetime, timedelta
from unittest.mock import create_autospec

from hotpool_core.settings import parse
from hotpool_scheduler.fleet import Fleet
from hotpool_scheduler.jobs import ClusterJobs
from hotpool_scheduler.launcher import Job, JobOutput, Launcher, Poll
from hotpool_scheduler.records import JobRecord


def cluster_of(folder, **settings):
    fleet, launcher = create_autospec(Fleet, instance=True), create_autospec(Launcher, instance=True)
    cluster = ClusterJobs("c", fleet, "http://127.0.0.1:1")
    given = {"clusters": {"c": {"scheduler": "pbs", **settings}}, "models": {}}
    cluster.configure(parse(json.dumps(given), folder=folder), launcher)
    return cluster, fleet, launcher


async def test_a_job_that_leaves_the_listing_before_its_record_ends_still_gets_its_verdict_once(tmp_path):
    cluster, fleet, launcher = cluster_of(tmp_path)
    launcher.output.return_value = JobOutput("Slurm says PREEMPTED.")
    listed, live = (
        {"j": Job("7", "j", running=True)},
        [JobRecord(id="j", cluster="c", created_at=0, job_id="7", joined_at=1)],
    )

    for listing, records in [(listed, live), ({}, live), ({}, []), ({}, [])]:
        launcher.poll.return_value, fleet.live_on.return_value = Poll(listing), records
        await cluster.step()

    fleet.explain_failure.assert_awaited_once_with("j", "Slurm says PREEMPTED.")


async def test_a_walltime_is_not_cut_below_what_sites_take_for_maintenance(tmp_path):
    start = datetime.now(UTC) + timedelta(minutes=4)
    window = {"start": start.isoformat(), "end": (start + timedelta(hours=1)).isoformat()}
    cluster, fleet, launcher = cluster_of(tmp_path, walltime="1h", pool={"gpus": 1}, maintenance=[window])
    launcher.poll.return_value, fleet.has_link.return_value = Poll({}), False
    fleet.live_on.return_value = [JobRecord(id="j", cluster="c", created_at=0, pooled=True)]
    await cluster.step()
    assert launcher.submit.await_args.args[0].options.walltime == 300
