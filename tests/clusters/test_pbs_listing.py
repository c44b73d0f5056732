"""What Hotpool makes of a real PBS's output. A job that PBS still has is never taken for ended."""

import os
import re

import pytest

from hotpool_core.settings import Cluster, JobOptions
from hotpool_scheduler.launcher import Unreachable
from hotpool_scheduler.launchers.commands import CommandRunner, Result, on_this_host
from hotpool_scheduler.launchers.workload_manager import WorkloadManagerLauncher
from hotpool_scheduler.sites import WORKLOAD_MANAGERS
from tests.support.lab import ROOT
from tests.support.pbs import Pbs
from tests.support.waiting import eventually

PBS = WORKLOAD_MANAGERS["pbs"]


def recorded(name):
    text = (ROOT / "tests" / "data" / "openpbs-23.06" / f"{name}.txt").read_text()
    command, status, out, err = re.fullmatch(
        r"(.*?)\nexit: (\d+)\n--- stdout\n(.*)--- stderr\n(.*)", text, re.S
    ).groups()
    return command, int(status), out, err


def the_job(recording):
    _, status, out, err = recorded(recording)
    if "HOTPOOL_REPLICA" not in out:  # it was submitted by hand
        out = out.replace("PBS_O_LOGNAME", "HOTPOOL_REPLICA")
    [job] = PBS.read_jobs(Result(status, out, err))
    return job


async def listed(folder, recording, *, ending=()):
    """The jobs, if `qstat` answers as recorded. `qselect` lists those it was asked for, but `ending` only before it."""
    command, status, out, err = recorded(recording)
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


@pytest.mark.parametrize(
    "path", sorted((ROOT / "tests" / "data").glob("openpbs*/*-qstat-[va][ac]*")), ids=lambda path: path.stem
)
def test_a_job_is_read_whatever_its_account_and_variables_do_to_the_json(path):
    assert re.fullmatch("r-[0-9a-f]{12}", the_job(path.stem).name)


@pytest.mark.parametrize(
    ("recording", "outlook", "words", "has_a_start"),
    [
        ("qstat-held", "never", "Held", False),
        ("qstat-dependency-hold", "never", "Held", False),
        ("qstat-can-never-run", "never", "the site does not allow such a job (Can Never Run", False),
        ("qstat-max-run", "needs_room", "the account runs as much as it may", False),
        ("qstat-max-run-res", "needs_room", "the account runs as much as it may", False),
        ("qstat-nodes-offline", "will_start", "Not Running: Not enough free nodes", False),
        ("qstat-queue-not-started", "will_start", "Not Running: Queue not started", False),
        ("qstat-estimated-start", "will_start", "Not Running: Insufficient", True),
        ("qstat-waiting", "will_start", "", True),
    ],
)
def test_why_a_job_waits(recording, outlook, words, has_a_start):
    job = the_job(recording)
    assert (job.outlook, job.reason[: len(words)], bool(job.expected_start)) == (outlook, words, has_a_start)
    assert job.doomed is (recording == "qstat-can-never-run")


def test_a_job_keeps_its_place_while_a_file_system_is_out():
    _, status, out, err = recorded("qstat-can-never-run")
    out = re.sub("amount of resource: ngpus.*[)]", "amount of server resource: eagle_fs (True != False)", out)
    [job] = PBS.read_jobs(Result(status, out, err))
    assert (job.outlook, job.doomed) == ("never", False)


def test_a_suspended_job_is_known_as_such():
    jobs = map(the_job, ("qstat-suspended", "v23.06.06-qstat-suspended", "qstat-running"))
    assert [job.suspended for job in jobs] == [True, True, False]


def test_a_full_queue_is_told_from_other_refusals():
    refusals = ("qsub-max-queued", "qsub-queue-max-queued", "qsub-unknown-queue", "qsub-walltime-too-long")
    assert [PBS.is_queue_full(Result(*recorded(name)[1:])) for name in refusals] == [True, True, False, False]


def with_nodes(folder, text):
    (folder / "nodes").write_text(text)
    for name, lines in {"pbsnodes": f"echo >>{folder}/asked; cat {folder}/nodes", "qselect": ""}.items():
        (folder / name).write_text(f"#!/bin/sh\n{lines}")
        (folder / name).chmod(0o700)
    cluster = Cluster(scheduler="pbs", folder=str(folder), env={"PATH": f"{folder}:{os.defpath}"})
    return WorkloadManagerLauncher(cluster, PBS, CommandRunner(cluster, on_this_host), "hotpool")


async def test_ten_thousand_nodes_are_not_listed_at_each_poll(tmp_path):
    launcher = with_nodes(tmp_path, recorded("pbsnodes-text")[2] * 5000)
    assert [(await launcher.poll({})).free_nodes for _ in range(3)] == [5000] * 3
    assert (tmp_path / "asked").read_text() == "\n"


async def test_a_job_avoids_a_bad_node_by_naming_a_free_one_like_it(tmp_path):
    nodes = recorded("pbsnodes-text")[2]
    without_gpus = nodes.replace("pbs0", "cpu0").replace("ngpus = 4", "ngpus = 0")
    [found] = await with_nodes(tmp_path, nodes + without_gpus).runner.run(PBS.find_other_nodes(["pbs01.example.org"]))
    assert PBS.leaving_out(JobOptions(gpus=4), ["pbs01"], found.out.split()).select == "1:host=pbs02:ngpus=4"
    assert PBS.leaving_out(JobOptions(nodes=2), ["pbs01"], found.out.split()).select is None
