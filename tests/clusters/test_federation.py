"""Real Slurm clusters that the gateway reaches only through Globus Compute."""

import json
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import psutil
import pytest

from tests.support.globus_auth import CLIENT_SECRET
from tests.support.lab import ANSWER, data_of, text_of
from tests.support.waiting import eventually


def states(gateway):
    return {cluster["name"]: cluster["state"] for cluster in gateway.get("/admin/v1/clusters")["data"]}


def test_one_model_is_served_from_two_clusters_and_losing_one_fails_no_new_request(lab, slurm, other_slurm, compute):
    clusters = {"east": slurm.settings(lab, **compute.site(0)), "west": other_slurm.settings(lab, **compute.site(1))}
    gateway = lab.serve(**compute.settings, clusters=clusters, models={"m": lab.model(replicas={"min": 2})})
    gateway.until_replicas("ready", 2)
    assert {gateway.chat("m").headers["x-hotpool-cluster"] for _ in range(4)} == {"east", "west"}
    assert (len(slurm.jobs()), len(other_slurm.jobs())) == (1, 1)

    done, replies = threading.Event(), []

    def keep_asking(stream):
        while not done.is_set():
            replies.append(gateway.chat("m", stream=stream, script={"delay": 0.05}))

    with ThreadPoolExecutor(8) as threads:
        clients = [threads.submit(keep_asking, stream) for stream in [True, False] * 4]
        try:
            eventually(lambda: len(replies) > 20)
            compute.endpoints[1].online.clear()
            for process in lab.processes():
                with suppress(psutil.NoSuchProcess):
                    if (
                        process.environ().get("SLURM_CONF") == other_slurm.env["SLURM_CONF"]
                        and "node" in process.cmdline()
                    ):
                        process.kill()
            gateway.until_replicas(None, cluster="west", connected=False)
            count = len(replies)
            eventually(lambda: len(replies) > count + 40)
        finally:
            done.set()
    assert [client.exception() for client in clients] == [None] * 8
    assert {reply.status_code for reply in replies} == {200}
    for reply in replies:
        if reply.headers["content-type"] == "text/event-stream" and data_of(reply.text)[-1] != "[DONE]":
            *begun, error = data_of(reply.text)
            assert (bool(begun), "error" in error, reply.headers["x-hotpool-cluster"]) == (True, True, "west")

    # While west's poll hangs, east goes on starting jobs.
    [east] = gateway.replicas(cluster="east")
    gateway.http.post(f"/admin/v1/replicas/{east['id']}/drain")
    eventually(
        lambda: [replica for replica in gateway.replicas("ready", cluster="east") if replica["id"] != east["id"]]
    )
    assert compute.most_calls_in_10_s() <= 20


def test_killing_the_gateway_between_a_submit_and_its_reply_leaves_exactly_one_job(lab, slurm, compute):
    functions = len(compute.functions)
    compute.withhold = lambda submitted: "sbatch" in submitted
    slurm.pause()
    cluster = slurm.settings(lab, **compute.site(), env={"CLUSTER_TOKEN": "cluster-secret"})
    model = lab.model(env={"HF_TOKEN": "model-secret"})
    gateway = lab.serve(hot=False, **compute.settings, clusters={"hpc": cluster}, models={"m": model})
    [job] = eventually(slurm.jobs)
    assert gateway.replicas()[0]["job_id"] is None
    gateway.stop(signal.SIGKILL)
    [join_file] = lab.folder.rglob("join.json")
    secrets = [json.loads(join_file.read_text())["token"], "cluster-secret", "model-secret", CLIENT_SECRET, gateway.key]
    assert (join_file.stat().st_mode & 0o077, join_file.parent.stat().st_mode & 0o077) == (0, 0)

    compute.withhold = lambda submitted: False
    gateway.start().until_replicas(None, job_id=job)
    slurm.run("scontrol", "update", "PartitionName=gpu", "State=UP")
    assert gateway.chat("m").status_code == 200
    assert (slurm.jobs(), len(gateway.replicas()), len(compute.functions)) == ([job], 1, functions + 1)

    shown = slurm.run("scontrol", "-dd", "show", "job", job) + slurm.run("squeue", "-o", "%all")
    shown += slurm.run("scontrol", "write", "batch_script", job, "-")
    shown += " ".join(" ".join(process.info["cmdline"] or ()) for process in psutil.process_iter(["cmdline"]))
    assert "join.json" in shown
    assert "Requeue=0" in shown
    assert not [secret for secret in secrets if secret in shown + lab.read(gateway.log_name)]
    assert CLIENT_SECRET not in json.dumps(lab.journal("started"))
    assert "model-secret" not in json.dumps(compute.submissions)


def test_losing_globus_stops_only_new_launches_and_strays_are_cancelled_later(lab, slurm, compute):
    gateway = lab.serve(
        **compute.settings, clusters={"hpc": slurm.settings(lab, **compute.site())}, models={"m": lab.model()}
    )
    [job] = slurm.jobs()
    compute.down = True
    eventually(lambda: states(gateway) == {"hpc": "unreachable"})
    name = slurm.run("squeue", "-h", "-o", "%j")
    slurm.run("sbatch", "--hold", f"--job-name={name}", "--comment=r-stray", "--wrap=true")
    assert text_of(gateway.chat("m", stream=True).text) == ANSWER
    compute.down = False
    eventually(lambda: slurm.jobs() == [job] and states(gateway) == {"hpc": "up"})
    assert len(gateway.replicas()) == 1


@pytest.mark.extended
def test_check_launches_a_job_and_brings_back_the_log_of_a_node_that_cannot_dial(lab, slurm, compute):
    clusters = {
        "good": slurm.settings(lab, **compute.site()),
        "walled": slurm.settings(lab, **compute.site(), proxy="http://127.0.0.1:1"),
        "offline": slurm.settings(lab, **compute.site(1)),
    }
    compute.endpoints[1].online.clear()
    gateway = lab.gateway(**compute.settings, clusters=clusters, models={})
    gateway.configure(public_url=gateway.url)
    gateway.start()
    gateway.configure(clusters=clusters | {"far": clusters["good"] | {"tunnelled": False}})
    result = lab.hotpool("check", "-c", gateway.config, "--launch", "--json", env=compute.env, timeout=200)
    findings = {finding["subject"]: finding for finding in json.loads(result.stdout)}
    failed = {subject: finding["detail"] for subject, finding in findings.items() if not finding["ok"]}
    assert failed.keys() == {"walled, a job dials back", "offline, endpoint online", "far, public_url"}
    assert "through http://127.0.0.1:1" in failed["walled, a job dials back"]
    assert findings["good, a job dials back"]["ok"]
    assert findings["good, endpoint online"]["detail"].split()[-1] in compute.functions
    assert compute.most_calls_in_10_s() <= 20  # over both processes
    eventually(lambda: not slurm.jobs())
    gateway.stop()
    assert "loopback" in lab.hotpool("serve", "-c", gateway.config, "--port", 0, env=compute.env).stderr
