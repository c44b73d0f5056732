"""A cluster's steps, against a listing and records that change at chosen moments."""

import json
from unittest.mock import create_autospec

from hotpool_core.settings import parse
from hotpool_scheduler.fleet import Fleet
from hotpool_scheduler.jobs import ClusterJobs
from hotpool_scheduler.launcher import Job, JobOutput, Launcher, Poll
from hotpool_scheduler.records import JobRecord


async def test_a_job_that_leaves_the_listing_before_its_record_ends_still_gets_its_verdict_once(tmp_path):
    fleet, launcher = create_autospec(Fleet, instance=True), create_autospec(Launcher, instance=True)
    launcher.output.return_value = JobOutput("Slurm says PREEMPTED.")
    cluster = ClusterJobs("local", fleet, "http://127.0.0.1:1")
    cluster.configure(parse(json.dumps({"models": {"m": {"path": "m"}}}), folder=tmp_path), launcher)
    listed, live = {"j": Job("7", "j", running=True)}, [JobRecord(id="j", cluster="local", created_at=0, job_id="7", joined_at=1)]

    for listing, records in [(listed, live), ({}, live), ({}, []), ({}, [])]:
        launcher.poll.return_value, fleet.live_on.return_value = Poll(listing), records
        await cluster.step()

    fleet.explain_failure.assert_awaited_once_with("j", "Slurm says PREEMPTED.")
