"""A job that PBS still has is never taken for ended."""

import os
import re

import pytest

from hotpool_core.settings import Cluster
from hotpool_scheduler.launcher import Unreachable
from hotpool_scheduler.launchers.commands import CommandRunner, on_this_host
from hotpool_scheduler.sites import WORKLOAD_MANAGERS
from tests.support.lab import ROOT
from tests.support.pbs import Pbs
from tests.support.waiting import eventually

PBS = WORKLOAD_MANAGERS["pbs"]


async def listed(folder, recording, *, ending=()):
    """The jobs, if `qstat` answers as recorded. `qselect` lists those it was asked for, but `ending` only before it."""
    text = (ROOT / "tests" / "data" / "openpbs-23.06" / f"{recording}.txt").read_text()
    command, status, out, err = re.fullmatch(
        r"(.*?)\nexit: (\d+)\n--- stdout\n(.*)--- stderr\n(.*)", text, re.S
    ).groups()
    ids = re.findall(r"\d+\.pbs01", command)
    files = {
        "out": out,
        "err": err,
        "ids": "".join(f"{job}\n" for job in ids),
        "later": "".join(f"{job}\n" for job in ids if job not in ending),
        "qselect": f"#!/bin/sh\ncat {folder}/ids",
        "qstat": f"#!/bin/sh\ncd {folder}; cp later ids; cat out; cat err >&2; exit {status}",
    }
    for name, content in files.items():
        (folder / name).write_text(content)
        (folder / name).chmod(0o700)
    cluster = Cluster(scheduler="pbs", folder=str(folder), env={"PATH": f"{folder}:{os.defpath}"})
    [result] = await CommandRunner(cluster, on_this_host).run(PBS.list_jobs("hotpool"))
    return {job.id: job.running for job in PBS.read_jobs(result)}


@pytest.mark.parametrize(
    ("recording", "ending", "running"),
    [
        ("master-qstat-E-several-ids", [], {"22.pbs01": True, "24.pbs01": False, "25.pbs01": False}),
        ("master-qstat-E-with-unknown", ["10.pbs01"], {"22.pbs01": True, "24.pbs01": False}),
        ("master-qstat-E-all-unknown", ["9.pbs01", "10.pbs01"], {}),
        ("master-qstat-E-all-finished", ["37.pbs01", "38.pbs01"], {}),
        ("v23.06.06-qstat-E-several-ids", ["37.pbs01"], {"22.pbs01": True, "36.pbs01": False}),
    ],
)
async def test_a_real_listing_is_read_though_jobs_end_meanwhile(tmp_path, recording, ending, running):
    assert await listed(tmp_path, recording, ending=ending) == running


@pytest.mark.parametrize(
    ("recording", "words"),
    [
        ("master-qstat-several-ids", "24.pbs01, 25.pbs01"),
        ("master-qstat-E-all-unknown", "9.pbs01"),
        ("qstat-server-down", "cannot connect"),
    ],
)
async def test_a_listing_that_leaves_out_a_selected_job_is_not_believed(tmp_path, recording, words):
    with pytest.raises(Unreachable, match=words):
        await listed(tmp_path, recording)


def test_a_second_models_job_waits_beside_the_first(lab):
    pbs = Pbs(lab)
    pbs.pause()
    gateway = lab.serve(hot=False, clusters={"hpc": pbs.settings(lab)}, models={"a": lab.model(), "b": lab.model()})
    eventually(lambda: sum(bool(r["job_reason"]) or r["state"] == "failed" for r in gateway.replicas()) >= 2)
    assert [replica["state"] for replica in gateway.replicas()] == ["queued", "queued"]
    assert len(pbs.jobs()) == 2
