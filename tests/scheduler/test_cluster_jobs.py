"""A cluster's steps, against a listing and records that change at chosen moments."""

import json
import time
from datetime import UTC, datetime, timedelta
from unittest.mock import create_autospec

from hotpool_core.replicas import Outlook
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


async def test_a_job_that_is_past_a_limit_with_none_of_ours_running_will_never_start(tmp_path):
    cluster, fleet, launcher = cluster_of(tmp_path)
    launcher.poll.return_value = Poll({"j": Job("7", "j", running=False, outlook=Outlook.NEEDS_ROOM)})
    fleet.live_on.return_value = [JobRecord(id="j", cluster="c", created_at=time.time() + 1, job_id="7")]
    await cluster.step()
    assert fleet.note_job.await_args.args[0].outlook is Outlook.NEVER
    fleet.end.assert_not_awaited()


async def test_a_job_does_not_wait_long_for_a_node_that_we_chose(tmp_path):
    cluster, fleet, launcher = cluster_of(tmp_path)
    launcher.poll.return_value = Poll({name: Job(name, name, running=False, pinned=True) for name in ("old", "new")})
    ages = {"old": 200, "new": 20}
    fleet.live_on.return_value = [JobRecord(id=n, cluster="c", created_at=time.time() - age) for n, age in ages.items()]
    await cluster.step()
    assert [(call.args[0], call.kwargs) for call in fleet.end.await_args_list] == [("old", {"failed": False})]
