"""When a site says no: real Slurm with accounting, and PBS as scripted commands."""

import os

import pytest

from tests.support import scripted_pbs
from tests.support.lab import alive
from tests.support.pbs import Pbs
from tests.support.waiting import eventually

pytestmark = pytest.mark.slow

AT_ONCE, COLD = {"prefer": "wait=0"}, {"replicas": {"min": 0}}


def refusal(gateway, model, words):
    """The 503, once it has these words."""
    reply = eventually(lambda: words in (reply := gateway.chat(model, AT_ONCE)).text and reply)
    assert reply.status_code == 503
    return reply


def test_a_spent_account_or_a_held_job_moves_on_or_else_is_named(lab, slurm):
    spent, held = {"account": "spent"}, {"directives": ["--hold"]}
    models = {
        "moves": lab.model(clusters={"hpc": [spent, held, {"gpus": 2, "gpu_type": "h100", "memory": "1GB"}]}),
        "stuck": lab.model(clusters={"hpc": spent | {"qos": "normal"}}),
    }
    gateway = lab.serve(hot=False, clusters={"hpc": slurm.settings(lab, walltime="1h", qos="cheap")}, models=models)
    [moved] = gateway.until_replicas("ready")
    assert slurm.run("squeue", "-h", "-j", moved["job_id"], "-o", "%q %b %m %N") == "cheap gres:gpu:h100:2 1G n2"
    assert (moved["placement"], moved["node"]) == (2, "n2")
    assert [reason.rpartition(" (")[2] for reason in gateway.reasons("stop")] == [
        "AssocGrpCPUMinutesLimit)",
        "JobHeldUser)",
    ]

    reply = gateway.chat("stuck")  # which is not held for `max_wait`
    assert (reply.status_code, "the account's allocation is spent" in reply.text) == (503, True)
    assert ("Expect" in reply.text, "x-hotpool-eta" in reply.headers) == (False, False)
    assert "allocation is spent" in gateway.get("/v1/models/stuck")["progress"]
    assert gateway.reload(models=models | {"stuck": lab.model()}) is None
    gateway.until_hot()


def test_at_the_limit_on_running_jobs_an_idle_model_yields_and_the_limit_is_learned(lab, slurm):
    models = {name: lab.model(replicas={"min": 0}) for name in "abc"}
    gateway = lab.serve(hot=False, clusters={"hpc": slurm.settings(lab, qos="two")}, models=models)
    assert [gateway.chat(name).status_code for name in "abc"] == [200] * 3
    assert [reason.partition(" (")[0] for reason in gateway.reasons("stop", model="a")] == [
        "it yields to c: on hpc, the account runs as much as it may"
    ]
    assert [replica["model"] for replica in gateway.replicas("ready")] == ["b", "c"]
    assert gateway.get("/admin/v1/clusters/hpc")["running_limit"] == 2


@pytest.mark.parametrize("scheduler", ["slurm", "pbs"])
def test_at_the_limit_on_queued_jobs_a_replica_waits_for_room(lab, request, scheduler):
    if scheduler == "slurm":
        cluster = request.getfixturevalue("slurm").settings(lab, qos="single")
    else:
        cluster = (pbs := Pbs(lab)).settings(lab)
        (pbs.folder / "max_queued").write_text("1")
    gateway = lab.serve(hot=False, clusters={"hpc": cluster}, models={"a": lab.model(), "b": lab.model(**COLD)})
    gateway.until_replicas("ready")
    refusal(gateway, "b", "as many jobs in the queue as it may")
    gateway.http.patch("/admin/v1/models/a", json={"min": 0, "max": 0}).raise_for_status()
    assert gateway.chat("b").status_code == 200
    assert len(gateway.replicas(model="b")) == 1
    assert gateway.get("/admin/v1/clusters/hpc")["running_limit"] is None


def test_drained_nodes_are_not_free_and_a_job_waits_for_them(lab, slurm):
    slurm.run("scontrol", "update", "NodeName=n1,n2", "State=DRAIN", "Reason=repair")
    gateway = lab.serve(hot=False, clusters={"hpc": slurm.settings(lab, nodes=2)}, models={"m": lab.model()})
    [waiting] = eventually(lambda: [replica for replica in gateway.replicas("queued") if replica["job_reason"]])
    assert gateway.get("/admin/v1/clusters/hpc")["free_nodes"] == 0
    slurm.run("scontrol", "update", "NodeName=n1,n2", "State=RESUME")
    assert [replica["id"] for replica in gateway.until_replicas("ready")] == [waiting["id"]]


def test_a_job_that_pbs_suspends_is_replaced_and_its_engine_is_suspended_with_it(lab):
    pbs = Pbs(lab)
    gateway = lab.serve(
        clusters={"hpc": pbs.settings(lab)}, models={"m": lab.model(clusters={"hpc": [{}, {"cpus": 2}]})}
    )
    [first], [engine] = gateway.replicas(), lab.journal("started")
    assert os.getsid(engine["pid"]) == scripted_pbs.jobs(pbs.folder)[first["job_id"]]["session_id"]
    pbs.run("qsig", "-s", "suspend", first["job_id"])
    assert gateway.chat("m").headers["x-hotpool-replica"] != first["id"]
    assert "was suspended" in gateway.replicas()[0]["message"]
    eventually(lambda: not alive(engine["pid"]))
