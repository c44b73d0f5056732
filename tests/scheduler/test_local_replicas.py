"""The reconciler with the local launcher, as real processes."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from tests.support.lab import ANSWER, alive, data_of, text_of
from tests.support.waiting import eventually


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL], ids=["restart", "crash"])
@pytest.mark.slow
def test_replicas_outlive_the_gateway_and_are_taken_back(lab, how):
    gateway = lab.serve(models={"m": lab.model(replicas={"min": 2})})
    before = {(replica["id"], replica["job_id"]) for replica in gateway.until_replicas("ready", 2)}
    eventually(lambda: all(replica["ready_at"] for replica in gateway.replicas()))
    gateway.stop(how)
    gateway.start()
    assert gateway.chat("m").status_code == 200
    eventually(lambda: gateway.http.get("/ready").status_code == 200)
    assert {(replica["id"], replica["job_id"]) for replica in gateway.replicas(connected=True)} == before
    assert len(gateway.replicas()) == len(lab.journal("started")) == 2


def test_sigterm_lets_streams_finish(lab, tmp_path):
    gateway = lab.serve(models={"m": lab.model()})
    with gateway.stream("m", script={"gate": str(tmp_path / "go"), "gate_after": 2}) as stream:
        gateway.process.terminate()
        eventually(lambda: gateway.http.get("/ready").status_code == 503)
        (tmp_path / "go").touch()
        assert text_of(stream.read().decode()) == ANSWER
    assert gateway.process.wait(30) == 0


@pytest.mark.slow
def test_a_killed_node_takes_its_engine_with_it_and_is_replaced(lab, tmp_path):
    gateway = lab.serve(models={"m": lab.model("--worker")})
    [first], [engine] = gateway.replicas(), lab.journal("started")
    with gateway.stream("m", script={"gate": str(tmp_path / "never"), "gate_after": 2}) as stream:
        os.kill(int(first["job_id"]), signal.SIGKILL)
        assert "error" in data_of(stream.read().decode())[-1]
    eventually(lambda: not alive(engine["pid"]) and not alive(engine["worker"]))
    assert gateway.chat("m").headers["x-hotpool-replica"] != first["id"]
    assert gateway.replicas(id=first["id"])[0]["state"] == "failed"


@pytest.mark.slow
def test_an_engine_that_dies_mid_answer_is_replaced_and_its_last_words_are_kept(lab):
    gateway = lab.serve(models={"m": lab.model()})
    cut = gateway.chat("m", stream=True, script={"fault": "exit", "fault_after": 3, "delay": 0.01})
    assert "error" in data_of(cut.text)[-1]
    assert "illegal memory access" in gateway.until_replicas("failed")[0]["message"]
    assert gateway.chat("m").status_code == 200


@pytest.mark.slow
def test_an_engine_that_cannot_start_says_why_and_is_retried_with_backoff(lab):
    broken = lab.model("--fail-start", "torch.OutOfMemoryError")
    gateway = lab.serve(hot=False, models={"m": broken, "absent": {"executable": "/no/such/vllm"}})
    first, second, third, *_ = gateway.until_replicas("failed", 3, model="m")
    assert "Loading weights\ntorch.OutOfMemoryError" in first["message"]
    assert second["created_at"] - first["ended_at"] >= 1
    assert third["created_at"] - second["ended_at"] >= 2
    assert any("OutOfMemoryError" in line.get("detail", "") for line in gateway.log() if line["level"] == "error")
    assert "Cannot run /no/such/vllm" in gateway.replicas("failed", model="absent")[0]["message"]


def test_a_cold_model_starts_for_a_request_and_stops_when_idle(lab, tmp_path):
    model = lab.model("--healthy-when", tmp_path / "loaded", replicas={"min": 0, "idle": "1s"})
    gateway = lab.serve(hot=False, models={"m": model})
    assert gateway.get("/v1/models/m")["status"] == "cold"
    with ThreadPoolExecutor() as threads:
        held = threads.submit(gateway.chat, "m")
        eventually(lambda: gateway.get("/v1/models/m")["status"] == "starting")
        (tmp_path / "loaded").touch()
        assert held.result().status_code == 200
    [stopped] = gateway.until_replicas("stopped")
    eventually(lambda: not alive(stopped["job_id"]))


@pytest.mark.slow
def test_a_replica_whose_model_left_the_settings_exits(lab):
    gateway = lab.serve(models={"m": lab.model()})
    gateway.stop()
    gateway.configure(models={})
    gateway.start()
    eventually(lambda: [process.pid for process in lab.processes()] == [gateway.process.pid])


@pytest.mark.slow
def test_a_hung_engine_is_gone_before_its_replacement_starts(lab):
    hung = {"command": ["sh", "-c", "trap '' TERM; echo $$ >>pids; exec sleep 600", "{port}"], "start_timeout": "1s"}
    gateway = lab.serve(hot=False, models={"m": hung})
    first, second = gateway.until_replicas(None, 2)[:2]
    assert first["state"] == "failed"
    assert second["created_at"] > first["ended_at"]
    assert not alive(lab.read("pids").split()[0])


@pytest.mark.slow
def test_an_engine_is_stopped_even_if_its_lifeline_is_killed(lab):
    lab.serve(models={"m": lab.model("--worker")})
    [engine] = lab.journal("started")
    psutil.Process(engine["pid"]).parent().kill()
    eventually(lambda: not alive(engine["pid"]) and not alive(engine["worker"]))


@pytest.mark.slow
def test_a_replica_that_is_taken_back_keeps_its_own_name_for_the_model(lab):
    model = {"engine": "transformers", "executable": lab.fake_vllm(), "path": "old"}
    gateway = lab.serve(models={"m": model})
    gateway.stop()
    gateway.configure(models={"m": model | {"path": "new", "executable": "/no/successor"}})
    assert gateway.start().chat("m").json()["model"] == "m"
    assert lab.journal("request")[0]["body"]["model"] == "old"


@pytest.mark.slow
def test_someone_barred_from_the_hot_cluster_gets_a_replica_on_another(lab):
    gateway = lab.serve(clusters={"closed": {"allow": ["physics"]}, "open": {}}, models={"m": lab.model()})
    assert [replica["cluster"] for replica in gateway.replicas()] == ["closed"]
    assert gateway.chat("m", key=gateway.create_key("user")).headers["x-hotpool-cluster"] == "open"
