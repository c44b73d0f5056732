"""One life cycle for every workload manager: real Slurm, and PBS as scripted commands."""

import os
import re
import signal
import time

import pytest

from tests.support.lab import alive
from tests.support.pbs import Pbs
from tests.support.waiting import eventually

pytestmark = pytest.mark.slow

ODD_NAME = '50%j of\\n it\'s "our"; `x` *, a:b|ü\n -n'


@pytest.fixture(params=["slurm", "pbs"])
def site(request, lab):
    return request.getfixturevalue("slurm") if request.param == "slurm" else Pbs(lab)


def cluster_view(gateway, name="hpc"):
    return next(cluster for cluster in gateway.get("/admin/v1/clusters")["data"] if cluster["name"] == name)


def test_a_job_serves_survives_a_restart_and_an_outage_and_is_drained(lab, site):
    foreign = site.submit_foreign_job()
    awkward = 'it\'s $HOME; `id` "x"\nnext'
    cluster = site.settings(
        lab, queue="gpu", walltime="2h", gpus=2, setup="export FROM_SETUP=yes", container="env IN_BOX=1"
    )
    cluster["env"]["AWKWARD"] = awkward.replace("$", "$$")
    gateway = lab.serve(env={"GATEWAY_SECRET": "s"}, clusters={"hpc": cluster}, models={"m": lab.model()})
    assert gateway.chat("m").headers["x-hotpool-cluster"] == "hpc"
    env = lab.journal("started")[0]["env"]
    assert [env.get(name) for name in ("AWKWARD", "FROM_SETUP", "IN_BOX", "GATEWAY_SECRET")] == [
        awkward,
        "yes",
        "1",
        None,
    ]
    [replica] = eventually(lambda: [replica for replica in gateway.replicas() if replica["ends_at"]])
    assert replica["ends_at"] == pytest.approx(time.time() + 7200, abs=300)
    assert cluster_view(gateway)["free_nodes"] in (1, 2)

    gateway.stop()
    site.stop_controller()
    assert gateway.start().chat("m").status_code == 200
    eventually(lambda: cluster_view(gateway)["state"] == "unreachable")
    site.start_controller()
    eventually(lambda: cluster_view(gateway)["state"] == "up")
    assert [other["id"] for other in gateway.replicas()] == [replica["id"]]
    assert sorted(site.jobs()) == sorted([foreign, replica["job_id"]])

    assert gateway.http.post("/admin/v1/clusters/hpc/drain").json()["state"] == "draining"
    gateway.until_replicas("stopped")
    eventually(lambda: site.jobs() == [foreign])


def test_a_queued_job_says_why_it_waits_and_is_cancelled_when_not_wanted(lab, site):
    site.pause()
    gateway = lab.serve(hot=False, clusters={"hpc": site.settings(lab)}, models={"m": lab.model()})
    [replica] = eventually(lambda: [replica for replica in gateway.replicas("queued") if replica["job_reason"]])
    start = replica["expected_start"] or time.time()
    eventually(lambda: (gateway.get("/v1/models/m")["expected_ready_at"] or 0) > start)
    assert gateway.get("/v1/models/m")["locations"][0]["status"] == "starting"
    assert gateway.get("/resource_server/hpc/jobs")["queued"][0]["Models"] == "m"
    gateway.stop()
    gateway.configure(models={})
    gateway.start()
    eventually(lambda: not site.jobs())


def test_a_refusal_reaches_the_operator_and_another_cluster_is_tried(lab, site):
    clusters = {"hpc": site.settings(lab, queue="no-such; touch hacked"), "other": site.settings(lab)}
    gateway = lab.serve(clusters=clusters, models={"m": lab.model()})
    refused, serving = gateway.replicas()
    assert "invalid partition" in refused["message"] or "Unknown queue" in refused["message"]
    assert (serving["cluster"], site.jobs()) == ("other", [serving["job_id"]])
    assert not list(lab.folder.rglob("hacked"))


def test_a_job_that_slurm_accepts_but_can_never_start_gives_way_to_another_cluster(lab, slurm):
    clusters = {"hpc": slurm.settings(lab, walltime="24h"), "other": slurm.settings(lab)}
    doomed, serving = lab.serve(clusters=clusters, models={"m": lab.model()}).replicas()
    # Slurm gives the first reason at the submit, and the second from its next scheduling pass on.
    assert re.search(r"can never start: .*(such a job .PartitionConfig|limit .PartitionTimeLimit)", doomed["message"])
    eventually(lambda: slurm.jobs() == [serving["job_id"]])


def test_a_replica_drains_before_its_walltime_and_is_replaced(lab, site):
    cluster = site.settings(lab, walltime="1m", setup="export HOTPOOL_ENDS_AT=$((HOTPOOL_ENDS_AT - 35))")
    gateway = lab.serve(clusters={"hpc": cluster}, models={"m": lab.model()})
    [first] = gateway.until_replicas("stopped")
    assert gateway.chat("m").headers["x-hotpool-replica"] != first["id"]


def test_a_job_that_is_taken_away_fails_in_the_workload_managers_words_and_backs_off(lab, site):
    gateway = lab.serve(clusters={"hpc": site.settings(lab)}, models={"m": lab.model()})
    site.cancel(gateway.replicas()[0]["job_id"])
    first, second = gateway.until_replicas(None, 2)
    verdicts = ("Slurm says CANCELLED", "PBS says Exit_status: 271")
    eventually(lambda: any(verdict in gateway.replicas()[0]["message"] for verdict in verdicts))
    assert second["created_at"] - first["ended_at"] >= 15


def test_each_of_two_nodes_is_set_up_logged_and_stopped_in_a_folder_of_any_name(lab, site):
    model = {
        "executable": lab.fake_vllm(),
        "revision": "v2",
        "env": {"OWN": "1", "HERE": "$VLLM_HOST_IP"},
        "clusters": {"hpc": {"nodes": 2, "gpus": 4}},
    }
    # As a site's modules do, it also puts a package ahead of the one that the node agent needs.
    (old := lab.folder / "modules").mkdir()
    (old / "psutil.py").write_text("raise ImportError('too old')")
    setup = f"export VLLM_HOST_IP=ip-of-$SLURMD_NODENAME$PBS_TEST_HOST PYTHONPATH={old}:$PYTHONPATH"
    cluster = site.settings(lab, setup=setup, folder=lab.folder / ODD_NAME)
    gateway = lab.serve(clusters={"hpc": cluster}, models={"m": model})
    assert gateway.chat("m").status_code == 200
    engines = eventually(lambda: len(started := lab.journal("started")) == 2 and started)
    head, follower = sorted(engines, key=lambda engine: "--headless" in engine["argv"])

    def flags(engine, *names):
        return [engine["argv"][engine["argv"].index(f"--{name}") + 1] for name in names]

    shared = ("tensor-parallel-size", "pipeline-parallel-size", "nnodes", "revision", "master-addr", "master-port")
    assert flags(head, *shared) == flags(follower, *shared)
    assert flags(follower, "node-rank", *shared[:4]) == ["1", "4", "2", "2", "v2"]
    env = follower["env"]
    assert (env["VLLM_HOST_IP"], env["HERE"]) in [("ip-of-n2",) * 2, ("ip-of-x2",) * 2]
    assert (env["OWN"], env["HF_HUB_OFFLINE"], head["env"]["PYTHONPATH"].startswith(str(old))) == ("1", "1", True)

    [replica] = gateway.replicas()
    os.kill(head["pid"], signal.SIGKILL)
    eventually(lambda: not alive(follower["pid"]))
    gateway.until_replicas("failed")
    log = gateway.get(f"/admin/v1/replicas/{replica['id']}/log", whole=True)["text"]
    assert log.count("The scripted engine is loading.") == 2
