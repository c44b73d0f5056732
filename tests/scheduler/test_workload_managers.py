import json
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hotpool_core.settings import parse
from hotpool_scheduler.launcher import Job, Unreachable
from hotpool_scheduler.launchers.commands import Result
from hotpool_scheduler.sites import WORKLOAD_MANAGERS

SLURM, PBS = WORKLOAD_MANAGERS["slurm"], WORKLOAD_MANAGERS["pbs"]


def options(cluster, placement="{}"):
    return parse(f"clusters:\n  c: {cluster}\nmodels: {{m: {{clusters: {{c: {placement}}}}}}}").job("m", "c")


def qstat(**jobs):
    listed = {f"{n}.pbs": {"Variable_List": {"HOTPOOL_REPLICA": r}, **job} for n, (r, job) in enumerate(jobs.items())}
    return json.dumps({"pbs_version": "2022.1", "Jobs": listed})


def test_a_model_replaces_the_clusters_options_and_each_value_is_one_argument():
    directives = "['#SBATCH -C \"a b\" # x']"
    cluster = f"{{scheduler: slurm, queue: a, account: my lab, walltime: 36h, gpus: 8, directives: {directives}}}"
    argv = SLURM.submit("name", "r-1", options(cluster, "{queue: b, gpus: 2}"))
    assert {"--partition=b", "--account=my lab", "--time=36:00:00", "--gres=gpu:2", "a b", "--no-requeue"} <= set(argv)
    assert "x" not in argv


@pytest.mark.parametrize(
    ("placement", "select"),
    [
        ("{nodes: 2, gpus: 4, cpus: 32}", "2:ncpus=32:ngpus=4"),
        ("{select: 8}", "8"),
        ("{select: '{gpus}', gpus: 4}", "4"),
        ("{memory: 2GB}", "1:mem=2048mb"),
    ],
)
def test_pbs_selects_nodes_and_never_reruns(placement, select):
    argv = " ".join(PBS.submit("name", "r-1", options("{scheduler: pbs, walltime: 90m}", placement)))
    assert f"-l select={select} " in argv
    assert ("walltime=01:30:00" in argv, "-r n" in argv) == (True, True)


def test_pbs_gets_the_operators_variables_with_ours():
    argv = PBS.submit("name", "r-1", options("{scheduler: pbs, directives: [-v RUN=1, -vB=2 -m n]}"))
    assert ([word for word in argv if "=" in word][-1], argv.count("-v")) == ("HOTPOOL_REPLICA=r-1,RUN=1,B=2", 1)


def test_bad_nodes_are_excluded_with_the_operators_own():
    given = options("{scheduler: slurm, directives: ['-x n[8-9]']}")
    assert SLURM.leaving_out(given, ["n1"], []).directives[-1] == "'--exclude=n[8-9],n1'"


@pytest.mark.parametrize(
    ("outlook", "doomed", "reasons"),
    [
        ("will_start", False, "Priority Resources BeginTime PartitionDown QOSGrpGRES ReqNodeNotAvail"),
        ("needs_room", False, "QOSMaxJobsPerUserLimit AssocMaxJobsLimit QOSMaxGRESPerUser MaxJobsPerAccount"),
        ("needs_room", False, "AssocGrpGRES AssocGrpGRESRunMinutes"),
        ("never", False, "AssocGrpGRESMinutes AssocGrpWallLimit JobHeldAdmin PartitionNodeLimit"),
        ("never", True, "PartitionTimeLimit InvalidQOS QOSMaxWallDurationPerJobLimit"),
    ],
)
def test_why_a_slurm_job_waits(outlook, doomed, reasons):
    jobs = SLURM.read_jobs(Result(0, "".join(f"1|PENDING|N/A|N/A|{reason}|/r-1//\n" for reason in reasons.split())))
    assert {(job.outlook, job.doomed) for job in jobs} == {(outlook, doomed)}


def test_slurms_listing():
    lines = """1|RUNNING|100|200|None|/my jobs/r-1
2|PENDING|300|N/A|Resources|/my jobs/r-2
5|SUSPENDED|1|2|None|/my|jobs/r-5
3|TIMEOUT|1|2|TimeLimit|/my jobs/r-3
4|HIBERNATING|N/A|N/A|None|/my jobs/r-4
"""
    assert SLURM.read_jobs(Result(0, lines.replace("\n", "//\n"))) == [
        Job("1", "r-1", running=True, ends_at=200),
        Job("2", "r-2", running=False, reason="Resources", expected_start=300),
        Job("5", "r-5", running=False, suspended=True),
        Job("4", "r-4", running=False, reason="HIBERNATING"),
    ]


def test_pbss_listing_even_if_a_job_ended_meanwhile():
    running = {"job_state": "R", "stime": "Thu Jan  1 00:01:00 1970", "Resource_List": {"walltime": "100:00:00"}}
    queued = {"job_state": "Q", "estimated": {"start_time": "Thu Jan  1 01:00:00 1970"}, "comment": "Not Running"}
    assert PBS.read_jobs(Result(35, qstat(a=running, b=queued, c={"job_state": "F"}))) == [
        Job("0.pbs", "a", running=True, ends_at=360_060),
        Job("1.pbs", "b", running=False, reason="Not Running", expected_start=3600),
    ]


@pytest.mark.parametrize("manager", [SLURM, PBS], ids=["slurm", "pbs"])
@pytest.mark.parametrize(
    "listed",
    [
        Result(1, err="cannot connect"),
        Result(35),
        Result(0, "Welcome to the cluster"),
        Result(0, "{}"),
        Result(0, qstat(a={})),
    ],
)
def test_a_listing_that_fails_or_says_something_new_means_unknown_not_empty(manager, listed):
    with pytest.raises(Unreachable):
        manager.read_jobs(listed)


@given(st.text(min_size=1).filter(str.strip))
def test_no_text_is_taken_for_an_empty_queue_or_crashes_a_parser(text):
    for manager in (SLURM, PBS):
        with suppress(Unreachable):
            assert manager.read_jobs(Result(0, text))


def test_job_ids_are_found_among_a_sites_own_lines():
    assert SLURM.job_id("Charging 12 hours\n4711;cluster\n") == "4711"
    assert PBS.job_id("Your balance is low\n4711.pbs-01.example.org\n") == "4711.pbs-01.example.org"
    assert SLURM.job_id("no") is PBS.job_id("no") is None
