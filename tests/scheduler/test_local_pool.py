"""A pool with a real node agent, and scripted engines."""

import json
import os
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from hotpool_core.errors import SettingsError
from hotpool_core.gpus import IDLE
from hotpool_core.settings import parse
from tests.support.lab import ANSWER, alive, text_of
from tests.support.waiting import eventually


def pool(gpus, **more):
    return {"local": {"pool": {"gpus": gpus, "min_jobs": 1}, **more}}


def started(lab, model):
    return lab.journal("started", model=model)


def test_engines_in_one_job_have_their_own_gpus_and_logs_and_fail_alone(lab):
    def vllm(gpus):
        return {
            "executable": lab.fake_vllm(),
            "clusters": {"local": {"gpus": gpus}},
            "env": {"CUDA_VISIBLE_DEVICES": "7"},
        }

    clusters = pool(4, env={"CUDA_VISIBLE_DEVICES": "GPU-a,GPU-b,GPU-c,GPU-d"})
    gateway = lab.serve(clusters=clusters, models={"wide": vllm(2), "half": vllm(0.5), "quarter": vllm(0.25)})
    [job], replicas = gateway.jobs(), {replica["model"]: replica for replica in gateway.replicas()}
    assert (job["state"], job["gpus"], job["idle_gpus"]) == ("running", 4, 1.25)
    assert sorted(job["replicas"]) == sorted(replica["id"] for replica in replicas.values())
    assert {replica["job_id"] for replica in replicas.values()} == {job["job_id"]}

    def given(model):
        [engine] = started(lab, model)
        share = engine["argv"][engine["argv"].index("--gpu-memory-utilization") + 1]
        return (
            replicas[model]["gpu_ids"],
            engine["env"]["CUDA_VISIBLE_DEVICES"],
            share,
            "--enable-sleep-mode" in engine["argv"],
        )

    assert list(map(given, replicas)) == [
        *(([0, 1], "GPU-a,GPU-b", "0.9", True), ([2], "GPU-c", "0.45", True), ([2], "GPU-c", "0.225", True))
    ]
    for path in ("/sleep", "/wake_up", "/collective_rpc", "/v1/../sleep", "/resource_server/local/vllm/v1/sleep"):
        assert gateway.http.post(path, json={"model": "wide"}).status_code in (404, 405)
    assert not lab.journal("sleep")

    gate = lab.folder / "go"
    with gateway.stream("wide", script={"gate": str(gate), "gate_after": 2}) as stream:
        assert gateway.chat("half", script={"fault": "exit"}).status_code == 502
        failed = {each["model"] for each in gateway.until_replicas("failed")}  # its retry may kill a successor too
        gate.touch()
        assert text_of(stream.read().decode()) == ANSWER
    logs = {
        model: gateway.get(f"/admin/v1/replicas/{replica['id']}/log")["text"] for model, replica in replicas.items()
    }
    assert [model for model, log in logs.items() if "illegal memory access" in log] == [*failed] == ["half"]
    assert gateway.chat("half").status_code == 200
    assert ([each["id"] for each in gateway.jobs()], len(started(lab, "wide"))) == ([job["id"]], 1)


def test_an_idle_replica_finishes_its_requests_sleeps_and_is_woken_by_the_next(lab):
    models = {"a": lab.sleeper(replicas={"min": 0, "idle": "1s"}), "b": lab.sleeper()}
    gateway = lab.serve(hot=False, clusters=pool(1), models=models)
    first = gateway.chat("a").headers["x-hotpool-replica"]
    [replica] = gateway.until_replicas("asleep")
    assert (replica["weights_size"] > 10 << 20, lab.journal("sleep")[0]["query"]) == (True, "level=1")
    eventually(lambda: gateway.get("/v1/models/a")["progress"] == "asleep on local")
    eventually(
        lambda: (
            gateway.metric("hotpool_replicas_asleep", model="a") == gateway.metric("hotpool_gpus", state="idle") == 1
        )
    )

    gate = lab.folder / "go"
    with gateway.stream("a", script={"gate": str(gate), "gate_after": 2}) as stream, ThreadPoolExecutor() as threads:
        assert stream.headers["x-hotpool-replica"] == first
        other = threads.submit(gateway.chat, "b")
        gateway.until_replicas("draining", model="a")
        gateway.until_replicas("queued", model="b")
        assert (len(lab.journal("sleep")), started(lab, "b")) == (1, [])
        gate.touch()
        assert text_of(stream.read().decode()) == ANSWER
    assert other.result().status_code == 200
    assert [(sleep["running"], sleep["time"] < started(lab, "b")[0]["time"]) for sleep in lab.journal("sleep")] == [
        (0, True)
    ] * 2
    assert (len(started(lab, "a")), lab.journal("request while asleep")) == (1, [])
    assert gateway.reasons("sleep") == ["it had no request for 1 s", "it yields its GPUs to b"]

    env = {"HOTPOOL_URL": gateway.url, "HOTPOOL_API_KEY": gateway.key}
    assert "a (asleep)" in lab.hotpool("admin", "jobs", env=env).stdout
    assert first in lab.hotpool("admin", "replicas", env=env).stdout
    [job] = gateway.jobs()

    def charged():
        rows = gateway.get("/admin/v1/usage/gpu-hours")["data"]
        return {row["model"] for row in rows if row["gpu_hours"]} == {"a", "b", IDLE} and rows

    eventually(charged)
    assert "idle GPU-hours" in lab.hotpool("admin", "usage", env=env).stderr
    assert json.loads(lab.hotpool("admin", "drain", job["id"], "--json", env=env).stdout)[0]["state"] == "draining"
    [ended] = eventually(lambda: gateway.jobs("stopped"))
    assert (ended["message"], gateway.chat("a").status_code) == ("an admin drained its job", 200)
    assert not any(alive(engine["pid"]) for engine in lab.journal("started")[:2])


@pytest.mark.parametrize("step", ["sleep", "wake"])
def test_an_engine_that_fails_to_sleep_or_wake_is_loaded_afresh_while_its_requests_wait(lab, step):
    gateway = lab.serve(
        hot=False, clusters=pool(1), models={"m": lab.sleeper("--fail", step, replicas={"min": 0, "idle": "1s"})}
    )
    first = gateway.chat("m").headers["x-hotpool-replica"]
    gateway.until_replicas("failed" if step == "sleep" else "asleep")
    assert gateway.chat("m").raise_for_status().headers["x-hotpool-replica"] != first
    [failed] = gateway.replicas("failed", id=first)
    assert f"did not {'go to sleep' if step == 'sleep' else 'wake'}: it answered 500" in failed["message"]
    assert (alive(started(lab, "m")[0]["pid"]), len(gateway.jobs())) == (False, 1)


def test_a_frozen_sleeper_is_given_up_after_stuck_after(lab):
    model = lab.sleeper(replicas={"min": 0, "idle": "1s"}, stuck_after="1s")
    gateway = lab.serve(hot=False, clusters=pool(1), models={"m": model})
    gateway.chat("m")
    gateway.until_replicas("asleep")
    os.kill(pid := started(lab, "m")[0]["pid"], signal.SIGSTOP)
    with ThreadPoolExecutor() as threads:
        asked = threads.submit(gateway.chat, "m")
        eventually(lambda: "did not wake: no answer in 1 s" in gateway.replicas()[0]["message"])
        os.kill(pid, signal.SIGCONT)
    assert asked.result().status_code == 200


def test_the_jobs_of_a_local_pool_divide_the_machines_gpus(lab):
    lab.serve(clusters=pool(2, max_jobs=2), models={name: lab.model() for name in "abc"})
    assert sorted(engine["env"]["CUDA_VISIBLE_DEVICES"] for engine in lab.journal("started")) == ["0", "1", "2"]


def test_a_job_with_fewer_gpus_than_its_pool_says_so(lab):
    models = {"m": lab.model(clusters={"local": {"gpus": 2}})}
    gateway = lab.serve(hot=False, clusters=pool(2, env={"CUDA_VISIBLE_DEVICES": "3"}), models=models)
    assert "fewer GPUs than the `pool` says" in gateway.until_replicas("failed")[0]["message"]


@pytest.mark.parametrize(
    ("cluster", "model", "problem"),
    [
        (
            "pool: {gpus: 4}",
            "clusters: {c: {gpus: 8}}",
            "models.m.clusters.c: needs 8 GPUs, and a job of this cluster's `pool` has 4",
        ),
        ("", "clusters: {c: {gpus: 0.5}}", "can share a GPU only in a `pool`"),
        ("pool: {gpus: 4}", "clusters: {c: {gpus: 1.5}}", "must be a whole number, or a share of one GPU"),
        ("pool: {gpus: 4, min_jobs: 2}, max_gpus: 7", "", "needs more GPUs than the cluster's `max_gpus`"),
        ("pool: {gpus: 4}, nodes: 2", "", "a pool's job has one node"),
        ("pool: {gpus: 4}", "engine: transformers, sleep: true", "needs vLLM"),
    ],
)
def test_settings_that_no_pool_could_run_are_refused_by_name(cluster, model, problem):
    with pytest.raises(SettingsError, match=problem):
        parse(f"clusters: {{c: {{scheduler: slurm, {cluster}}}}}\nmodels: {{m: {{{model}}}}}")


def test_check_names_sleepers_and_minimums_that_do_not_fit(lab):
    models = {name: lab.model(sleep=True, weights_size=size) for name, size in (("small", "60GB"), ("huge", "1TB"))}
    models["last"] = lab.model(replicas={"min": 0})
    gateway = lab.gateway(clusters={"local": {"pool": {"gpus": 1, "memory": "100GB"}}}, models=models)
    checked = lab.hotpool("check", "-c", gateway.config, "--json")
    findings = {finding["subject"]: finding for finding in json.loads(checked.stdout)}
    assert (checked.returncode, [subject for subject in findings if not findings[subject]["ok"]]) == (
        1,
        ["local, huge asleep", "local, last"],
    )
    assert "1084 GB" in findings["local, sleepers"]["detail"]
    assert "needs 2 GPUs" in findings["local, models"]["detail"]


def test_an_admins_drain_is_a_decision_that_names_its_replica(lab):
    gateway = lab.serve(models={"m": lab.model()})
    [replica] = gateway.replicas()
    gateway.http.post(f"/admin/v1/replicas/{replica['id']}/drain")
    gateway.until_replicas("stopped")
    assert gateway.reasons("stop", replica=replica["id"]) == ["an admin drained it"]
    assert [job["id"] for job in eventually(lambda: gateway.jobs("stopped"))] == [replica["id"]]


def test_a_vllm_that_cannot_sleep_serves_without_and_is_loaded_only_once_to_find_that_out(lab):
    idle = {"executable": lab.fake_vllm("--no-sleep-mode"), "replicas": {"min": 0, "idle": "1s"}}
    gateway = lab.serve(hot=False, clusters=pool(1), models={"m": idle})
    assert gateway.chat("m").status_code == 200
    gateway.until_replicas("stopped")
    gateway.reload(models={"m": idle | {"args": ["--new"]}})
    second = gateway.until_replicas("stopped", 2)[1]
    eventually(lambda: gateway.reasons("stop", replica=second["id"]) == ["its engine cannot sleep"])
    gateway.reload(models={"m": idle | {"args": ["--new"]}, "later": lab.model()})
    gateway.until_replicas("ready", model="later")
    assert (len(gateway.replicas(model="m")), lab.journal("sleep")) == (2, [])
