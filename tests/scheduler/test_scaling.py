"""Scaling, overrides and roll-outs, with real local replicas."""

import json
import os
import re
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.lab import ANSWER, text_of
from tests.support.servers import Redis
from tests.support.waiting import eventually


def reasons(gateway, action):
    return [entry["reason"] for entry in gateway.get("/admin/v1/decisions")["data"] if entry["action"] == action]


def engine_that_answers(gateway):
    return gateway.lab.journal("request", id=gateway.chat("m").headers["x-request-id"])[0]["engine"]


def test_replicas_follow_the_load_and_each_decision_has_its_reason(lab, tmp_path):
    limits = {"min": 1, "max": 3, "concurrency": 1, "scale_down_after": "1s"}
    gateway = lab.serve(models={"m": lab.model(replicas=limits)})
    with ThreadPoolExecutor() as threads:
        answers = [threads.submit(gateway.chat, "m", script={"gate": str(tmp_path / "go")}) for _ in range(5)]
        eventually(lambda: len(lab.journal("request")) == 3)
        (tmp_path / "go").touch()
        assert [answer.result().json()["choices"][0]["message"]["content"] for answer in answers] == [ANSWER] * 5
    assert len({entry["pid"] for entry in lab.journal("request")}) == 3
    gateway.until_replicas("stopped", 2)
    assert len(gateway.replicas()) == 3
    assert any("waiting" in reason for reason in reasons(gateway, "start"))
    assert reasons(gateway, "stop") == ["1 will do: `replicas.min` is 1"] * 2


def test_scaling_down_lets_a_stream_finish(lab, tmp_path):
    gateway = lab.serve(models={"m": lab.model()})
    with gateway.stream("m", script={"gate": str(tmp_path / "go"), "gate_after": 2}) as stream:
        gateway.http.patch("/admin/v1/models/m", json={"min": 0, "max": 0}).raise_for_status()
        gateway.until_replicas("draining")
        (tmp_path / "go").touch()
        assert text_of(stream.read().decode()) == ANSWER
    gateway.until_replicas("stopped")
    assert gateway.chat("m").json()["error"]["code"] == "model_unavailable"


@pytest.mark.slow
def test_an_idle_model_yields_its_gpus_and_their_hours_are_shared_out(lab):
    model = lab.model(replicas={"min": 0})
    gateway = lab.serve(hot=False, clusters={"local": {"gpus": 4, "max_gpus": 4}}, models={"a": model, "b": model})
    assert gateway.chat("a", script={"prompt_tokens": 292}).status_code == 200
    assert gateway.chat("a", key=gateway.create_key("light"), script={"prompt_tokens": 92}).status_code == 200
    assert gateway.chat("b").status_code == 200
    assert "yields to b" in reasons(gateway, "stop")[0]

    [ended] = gateway.replicas(model="a")
    assert ended["gpu_hours"] > 0

    def shares():
        return {row["name"]: row["gpu_hours"] for row in gateway.get("/admin/v1/usage", model="a")["data"]}

    eventually(lambda: sum(shares().values()) == pytest.approx(ended["gpu_hours"], abs=1e-4))
    assert shares()["admin"] == pytest.approx(3 * shares()["light"], rel=0.02)


@pytest.mark.slow
def test_overrides_are_stored_shown_and_reset(lab):
    gateway = lab.serve(models={"org/m": lab.model(aliases=["m"], replicas={"max": 3})})

    def admin(*words):
        done = lab.hotpool("admin", *words, env={"HOTPOOL_URL": gateway.url, "HOTPOOL_API_KEY": gateway.key})
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout) if "--json" in words else done.stdout

    admin("set", "m", "--min", 2, "--idle", "2h")
    assert "3 on 2030-01-01 09:00-12:00 UTC" in admin(
        "reserve", "org/m", 3, "--day", "2030-01-01", "--from", "9:00", "--to", 12
    )
    gateway.until_replicas("ready", 2)
    gateway.stop()
    gateway.start()
    [model] = admin("models", "--json")
    assert (model["min"], model["idle"], model["configured"]["min"]) == (2, 7200, 1)
    assert model["overrides"].keys() == {"min", "idle", "reservations"}

    assert admin("reset", "m", "--json")[0]["overrides"] == {}
    gateway.until_replicas("stopped")
    [kept] = gateway.replicas("ready")
    admin("restart", kept["id"])
    gateway.until_replicas("ready", replaces=kept["id"])
    assert "an admin restarted it" in admin("decisions", "--model", "m")
    assert "draining" in admin("drain", "local")
    assert admin("resume", "local", "--json")[0]["state"] == "up"
    assert "model.override" in admin("audit")
    assert gateway.chat("m").status_code == 200
    assert re.search(rf"^{kept['id']} +org/m +local ", admin("replicas"), re.M)
    assert re.search(r"^local +up ", admin("clusters"), re.M)
    assert re.search(r"admin +org/m +1 +0 +37 +7 ", admin("usage"))


@pytest.mark.parametrize(
    ("body", "param"),
    [
        ({"min": -1}, "min"),
        ({"min": True}, "min"),
        ({"max": 0}, "max"),
        ({"idle": "soon"}, "idle"),
        ({"mni": 1}, "mni"),
        ({"reservations": [{"replicas": 1, "days": ["tus"], "start": "9", "end": "10"}]}, "reservations.0.days.0"),
        ({"reservations": [{"replicas": 1, "start": "9", "end": "10", "timezone": "../x"}]}, "reservations.0.timezone"),
        ({"max": 1, "reservations": [{"replicas": 2, "start": "9", "end": "10"}]}, "reservations"),
    ],
)
def test_a_wrong_override_is_named_and_changes_nothing(fronting, body, param):
    refused = fronting.http.patch("/admin/v1/models/m", json=body)
    assert (refused.status_code, refused.json()["error"]["param"]) == (400, param)
    assert fronting.get("/admin/v1/models/m")["overrides"] == {}


@pytest.fixture(scope="module")
def fronting(module_lab):
    return module_lab.serve(models={"m": {"urls": [module_lab.engine().url]}})


def test_a_reload_rolls_out_new_settings_without_dropping_a_stream(lab, tmp_path):
    gateway = lab.serve(models={"m": lab.model("--name", "old"), "gone": {"urls": [lab.engine().url]}})
    held = {"gate": str(tmp_path / "go"), "gate_after": 2}
    with gateway.stream("m", script=held) as linked, gateway.stream("gone", script=held) as direct:
        models = {"m": lab.model("--name", "new"), "added": {"urls": [lab.engine().url]}}
        assert gateway.reload(models=models, clusters={"other": {}}, limits={"requests_per_minute": 1000}) is None
        eventually(lambda: engine_that_answers(gateway) == "new")
        assert (gateway.chat("gone").status_code, gateway.chat("added").headers["x-ratelimit-limit-requests"]) == (
            404,
            "1000",
        )
        (tmp_path / "go").touch()
        assert [text_of(stream.read().decode()) for stream in (linked, direct)] == [ANSWER] * 2
    gateway.until_replicas("stopped", cluster="local")


@pytest.mark.parametrize("workers", [1, pytest.param(2, marks=pytest.mark.slow)])
def test_a_reload_that_comes_while_the_gateway_starts_is_carried_out(lab, workers):
    gateway = lab.gateway(models={}, redis=Redis(lab).url if workers > 1 else None)
    gateway.config.unlink()
    os.mkfifo(gateway.config)  # so that the gateway waits while it reads its first settings
    options = "--port", gateway.port, "--workers", workers
    process = lab.start_hotpool("serve", "-c", gateway.config, *options, log=gateway.log_name)
    with gateway.config.open("w") as first:
        first.write(json.dumps(gateway.settings))
        gateway.config.unlink()
        gateway.configure(models={"new": {"urls": [lab.engine().url]}})
        process.send_signal(signal.SIGHUP)
    eventually(lambda: process.poll() is not None or lab.read(gateway.log_name).count("were reloaded") == workers)
    assert (process.poll(), gateway.chat("new").status_code) == (None, 200)


def test_a_reload_that_cannot_be_taken_changes_nothing(lab):
    gateway = lab.serve(models={"m": lab.model()})
    [replica] = gateway.replicas()
    assert "Did you mean `max_wait`?" in gateway.reload(max_wiat="1s")
    del gateway.settings["max_wiat"]
    assert "Drain that cluster first" in gateway.reload(clusters={"local": {"scheduler": "slurm"}})
    assert "`data_dir` needs a restart" in gateway.reload(data_dir="elsewhere", models={})
    assert gateway.chat("m").headers["x-hotpool-replica"] == replica["id"]
    assert [(each["id"], each["state"]) for each in gateway.replicas()] == [(replica["id"], "ready")]


@pytest.mark.slow
def test_settings_that_cannot_answer_stop_the_roll_out_and_the_last_good_ones_stay_in_use(lab, tmp_path):
    (broken := tmp_path / "broken").touch()
    gateway = lab.serve(models={"m": lab.model("--name", "good", env={"TOKEN": "private-value"})})
    [good] = gateway.replicas()
    gateway.reload(models={"m": lab.model("--name", "bad", "--broken-when", broken)})
    eventually(lambda: "roll-out has stopped" in str(reasons(gateway, "hold")))
    assert "failed its trial request" in gateway.get("/admin/v1/models/m")["failure"]
    assert gateway.chat("m").headers["x-hotpool-replica"] == good["id"]
    assert {entry["id"] for entry in lab.journal("refused")} == {"hotpool-trial"}

    gateway.stop()
    gateway.start().http.post(f"/admin/v1/replicas/{good['id']}/drain")
    gateway.until_replicas("stopped")
    assert engine_that_answers(gateway) == "good"
    assert lab.journal("started")[-1]["env"]["TOKEN"] == "private-value"
    assert not any(b"private-value" in file.read_bytes() for file in (lab.folder / "state").glob("hotpool.db*"))

    broken.unlink()
    gateway.http.post("/admin/v1/models/m/retry").raise_for_status()
    eventually(lambda: engine_that_answers(gateway) == "bad")


@pytest.mark.slow
def test_without_room_a_roll_out_drains_first_and_holds_requests(lab):
    gateway = lab.serve(clusters={"local": {"max_jobs": 1}}, models={"m": lab.model("--name", "old")})
    gateway.reload(models={"m": lab.model("--name", "new")})
    eventually(lambda: engine_that_answers(gateway) == "new")
    old, new = gateway.replicas()
    assert old["ended_at"] < new["created_at"]
    assert "must drain before its successor starts" in reasons(gateway, "stop")[0]
