"""Pools, and what jobs are charged, under real workload managers."""

import json
import math
import os
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.lab import ANSWER, data_of, text_of
from tests.support.pbs import Pbs
from tests.support.waiting import eventually

pytestmark = pytest.mark.slow

MODELS = [f"m{number}" for number in range(6)]


class Traffic:
    """A client for each model, which never retries. They pause only while the one gateway process is away."""

    def __init__(self, gateway, threads):
        self.gateway, self.replies, self.done = gateway, [], threading.Event()
        self.locks = {model: threading.Lock() for model in MODELS}
        self.clients = [threads.submit(self._keep_asking, model) for model in MODELS]

    def _keep_asking(self, model):
        while not self.done.wait(0.3):
            with self.locks[model]:
                body = {"model": model, "messages": [], "stream": True, "script": {"delay": 0.1}}
                self.replies.append((model, self.gateway.http.post("/v1/chat/completions", json=body, timeout=200)))

    def until_each_is_answered(self, times=2):
        before = len(self.replies)
        eventually(lambda: all([m for m, _ in self.replies[before:]].count(model) >= times for model in MODELS), 200)


@pytest.mark.timeout(600)
def test_six_models_take_turns_on_four_gpus_through_a_killed_engine_a_restart_and_a_hand_over(lab, slurm):
    cluster = slurm.settings(lab, walltime="1h", pool={"gpus": 4, "memory": "8GB", "max_jobs": 1})
    gateway = lab.serve(hot=False, clusters={"hpc": cluster}, models={model: lab.sleeper() for model in MODELS})
    with ThreadPoolExecutor(6) as threads:
        traffic = Traffic(gateway, threads)
        try:
            traffic.until_each_is_answered()
            [first] = gateway.jobs()
            killed = eventually(lambda: gateway.replicas("ready", running=1))[0]
            os.kill(lab.journal("started", model=killed["model"])[-1]["pid"], signal.SIGKILL)
            gateway.until_replicas("failed")
            traffic.until_each_is_answered()

            for lock in traffic.locks.values():
                lock.acquire()
            before = {replica["id"] for replica in gateway.replicas(ended_at=None)}
            gateway.stop()
            gateway.start()
            eventually(lambda: before & {replica["id"] for replica in gateway.replicas("ready", connected=True)})
            for lock in traffic.locks.values():
                lock.release()
            traffic.until_each_is_answered()

            minutes = math.ceil((time.time() - first["running_since"]) / 60 + 0.75)
            slurm.run("scontrol", "update", f"JobId={first['job_id']}", f"TimeLimit={minutes}")
            eventually(lambda: gateway.jobs("stopped"), 200)
            traffic.until_each_is_answered()
        finally:
            traffic.done.set()
    assert [client.result() for client in traffic.clients] == [None] * 6
    old, new = gateway.jobs()
    assert (old["id"], new["replaces"], new["gpus"]) == (first["id"], first["id"], 4)
    assert len(slurm.run("squeue", "-h", "--states=all", "-o", "%Z").split(str(lab.folder))) - 1 == 2
    cut = [
        r
        for _, r in traffic.replies
        if (r.status_code, text_of(r.text), data_of(r.text)[-1:]) != (200, ANSWER, ["[DONE]"])
    ]
    assert [reply.headers.get("x-hotpool-replica") for reply in cut] in ([], [killed["id"]])
    assert [replica["id"] for replica in gateway.replicas("failed")] == [killed["id"]]
    assert (len(lab.journal("wake")) > 6, lab.journal("request while asleep")) == (True, [])
    assert {sleep["running"] for sleep in lab.journal("sleep")} == {0}
    require_one_engine_at_a_time_on_each_gpu(lab)


def require_one_engine_at_a_time_on_each_gpu(lab):
    """By the engines' own word. Between two requests of one engine, no other on its GPU has one unless it has slept."""
    gpu_of = {e["pid"]: (e["env"]["SLURM_JOB_ID"], e["env"]["CUDA_VISIBLE_DEVICES"]) for e in lab.journal("started")}
    events = sorted(
        (e for kind in ("started", "wake", "request", "sleep") for e in lab.journal(kind)), key=lambda e: e["time"]
    )
    holder = {}
    for event in events:
        gpu = gpu_of[event["pid"]]
        if event["event"] in ("started", "wake"):
            earlier = holder.get(gpu)
            assert not any(e["pid"] == earlier and e["time"] > event["time"] for e in events), event
            holder[gpu] = event["pid"]
        else:
            assert holder[gpu] == event["pid"], event
            holder[gpu] = None if event["event"] == "sleep" else event["pid"]


@pytest.mark.parametrize("way", ["pbs", "relay through Globus Compute"])
def test_a_pool_works_by_each_way_to_a_cluster(request, lab, way):
    options, settings = {"pool": {"gpus": 1, "max_jobs": 1}}, {}
    if way == "pbs":
        cluster = Pbs(lab).settings(lab, **options)
    else:
        compute = request.getfixturevalue("compute")
        cluster = request.getfixturevalue("slurm").settings(lab, **compute.site(), transport="relay", **options)
        settings = compute.settings
    gateway = lab.serve(
        hot=False, **settings, clusters={"hpc": cluster}, models={"a": lab.sleeper(), "b": lab.sleeper()}
    )
    gateway.http.timeout = 200
    replicas = [gateway.chat(model).raise_for_status().headers["x-hotpool-replica"] for model in "aba"]
    [job] = gateway.jobs()
    assert (replicas[0], sorted(job["replicas"]), len(lab.journal("wake"))) == (replicas[2], sorted(replicas[:2]), 1)
    assert "is loading" in next(lab.folder.rglob(f"{job['id']}/{replicas[1]}.log")).read_text()
    if way == "pbs":
        gateway.http.post(f"/admin/v1/jobs/{job['id']}/drain")
        eventually(lambda: gateway.jobs("stopped"))
        [successor] = gateway.jobs("running")
        assert sorted(replica["model"] for replica in gateway.replicas(job=successor["id"], ended_at=None)) == [
            "a",
            "b",
        ]


def test_a_job_that_gets_a_whole_node_is_charged_for_it_and_check_suggests_a_pool(lab, slurm):
    gateway = lab.serve(clusters={"hpc": slurm.settings(lab, queue="whole", gpus=1)}, models={"m": lab.model()})
    findings = json.loads(lab.hotpool("check", "-c", gateway.config, "--json").stdout)
    assert [finding["subject"] for finding in findings if "`pool: {gpus: 4}`" in finding["detail"]] == [
        "hpc, GPUs of m"
    ]
    gateway.http.patch("/admin/v1/models/m", json={"min": 0, "max": 0})
    [job] = eventually(lambda: gateway.jobs("stopped"))
    assert "JOB_GRES=gpu:a100:4" in slurm.run("scontrol", "-d", "show", "job", job["job_id"])
    allocated = pytest.approx(4 * (job["ended_at"] - job["running_since"]) / 3600, abs=4 / 3600)  # a second
    assert (job["gpus"], job["gpu_hours"]) == (4, allocated)
    eventually(lambda: sum(row["gpu_hours"] for row in gateway.get("/admin/v1/usage/gpu-hours")["data"]) == allocated)


@pytest.mark.parametrize("pool", [{}, {"pool": {"gpus": 4}}], ids=["alone", "in a pool"])
def test_a_preemption_is_not_called_a_walltime(lab, slurm, pool):
    cluster = slurm.settings(lab, queue="spare", walltime="1h", gpus=4, **pool)
    gateway = lab.serve(clusters={"hpc": cluster}, models={"m": lab.model()})
    [replica] = eventually(lambda: [replica for replica in gateway.replicas() if replica["ends_at"]])
    slurm.run("sbatch", "--partition=gpu", "--nodelist=n1", "--exclusive", "--output=/dev/null", "--wrap=sleep 600")
    [reason] = eventually(lambda: gateway.reasons("stop", replica=replica["id"]))
    assert "preempt" in reason.lower()
