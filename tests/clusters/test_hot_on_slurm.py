"""Users do not notice the batch scheduler: on real Slurm."""

import threading
from concurrent.futures import ThreadPoolExecutor

from tests.support.batches import echo, ended, submit
from tests.support.lab import ANSWER, QUESTION, text_of
from tests.support.waiting import eventually


def test_steady_streams_cross_two_hand_overs_at_one_minute_walltimes(lab, slurm):
    model = lab.model(replicas={"min": 1, "max": 1})
    gateway = lab.serve(clusters={"hpc": slurm.settings(lab, walltime="1m")}, models={"m": model})
    done, replies = threading.Event(), []

    def keep_streaming():
        while not done.is_set():
            replies.append(gateway.chat("m", {"prefer": "wait=0"}, stream=True, script={"delay": 0.1, "repeat": 3}))

    with ThreadPoolExecutor() as threads:
        clients = [threads.submit(keep_streaming) for _ in range(4)]
        try:
            first, second = gateway.until_replicas("stopped", 2, timeout=200)[:2]
            eventually(lambda: len({reply.headers.get("x-hotpool-replica") for reply in replies}) >= 3)
        finally:
            done.set()
    assert [client.result() for client in clients] == [None] * 4
    # With `wait=0`, a moment without a ready replica would have been a 503.
    assert {(reply.status_code, text_of(reply.text), reply.text[-14:]) for reply in replies} == {
        (200, ANSWER * 3, "data: [DONE]\n\n")
    }
    assert second["replaces"] == first["id"]


def test_a_cold_model_answers_without_a_retry_and_later_its_job_is_gone(lab, slurm):
    model = lab.model(replicas={"min": 0, "idle": "2s"})
    gateway = lab.serve(hot=False, clusters={"hpc": slurm.settings(lab)}, models={"m": model})
    assert not slurm.jobs()
    assert gateway.openai.chat.completions.create(model="m", messages=QUESTION).choices[0].message.content == ANSWER
    gateway.until_replicas("stopped")
    eventually(lambda: not slurm.jobs())


def test_a_job_that_queues_too_long_is_overtaken_on_another_cluster_and_cancelled(lab, slurm, other_slurm):
    slurm.pause()
    clusters = {"slow": slurm.settings(lab), "quick": other_slurm.settings(lab)}
    gateway = lab.serve(clusters=clusters, models={"m": lab.model(replicas={"max": 1, "hedge_after": "3s"})})
    gateway.until_replicas("stopped")
    assert [(replica["cluster"], replica["state"]) for replica in gateway.replicas()] == [
        ("slow", "stopped"),
        ("quick", "ready"),
    ]
    eventually(lambda: not slurm.jobs())


def test_a_replica_for_batches_runs_in_the_batch_queue(lab, slurm, tmp_path):
    clusters = {"hpc": slurm.settings(lab, queue="gpu", batch_queue="cheap")}
    gateway = lab.serve(hot=False, clusters=clusters, models={"m": lab.model(replicas={"min": 0})})
    batch = submit(gateway.openai, [echo(1, gate=str(tmp_path / "go"))])
    assert eventually(slurm.jobs) == slurm.jobs("--partition=cheap")
    (tmp_path / "go").touch()
    assert ended(gateway.openai, batch).request_counts.completed == 1
    eventually(lambda: not slurm.jobs())
