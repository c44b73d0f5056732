"""The deployment's own load, replayed with other settings."""

import json
import time

import pytest

from hotpool_core.calendar import DAY, HOUR
from tests.support import history
from tests.support.waiting import eventually

FIGURES = "gpu_hours", "starts", "requests", "waited_over_30s", "gave_up", "mean_wait"


@pytest.fixture(scope="module")
def gateway(module_lab):
    """`rare` is called twice a day, and `steady` every five minutes."""
    models = {
        "rare": module_lab.model(clusters={"local": {"gpus": 4}}, replicas={"min": 1, "predict": False}),
        "steady": module_lab.model(clusters={"pooled": {"gpus": 1}}, replicas={"min": 0}),
        "outside": {"urls": [module_lab.engine().url]},
    }
    gateway = module_lab.gateway(clusters={"local": {}, "pooled": {"pool": {"gpus": 2}}}, models=models)
    start = time.time() - 2 * DAY
    rare = [(start + offset, "rare", 10) for offset in range(0, 2 * DAY, 12 * HOUR)]
    return history.record(
        gateway, rare + [(start + offset, "steady", 10) for offset in range(0, 2 * DAY - 99, 300)]
    ).start()


def what_if(gateway, **change):
    return gateway.http.post("/admin/v1/what-if", json=change)


def simulated(gateway):
    ours = json.loads(gateway.lab.hotpool("simulate", "-c", gateway.config, "--usage", "14", "--json").stdout)[0]
    return {name: ours[name] for name in FIGURES}


@pytest.mark.parametrize(
    ("kind", "name", "values"),
    [("models", "rare", {"min": 0, "idle": "10m"}), ("clusters", "pooled", {"max_gpus": 1})],
)
def test_both_sides_equal_the_simulators_before_and_after_saving(gateway, kind, name, values):
    gateway.until_replicas("ready", model="rare")
    [outcome] = what_if(gateway, **{kind: {name: values}}).json()["data"]
    now, changed = ({figure: outcome[side][figure] for figure in FIGURES} for side in ("now", "changed"))
    path = f"/admin/v1/{kind}/{name}"
    assert gateway.get(path)["overrides"] == {}
    assert (now == simulated(gateway), now["gpu_hours"] != changed["gpu_hours"]) == (True, True)
    gateway.http.patch(path, json=values).raise_for_status()
    assert changed == simulated(gateway)
    gateway.http.patch(path, json=dict.fromkeys(values)).raise_for_status()


def test_a_proposal_has_its_simulated_effect_and_a_command(gateway):
    best = gateway.http.post("/admin/v1/proposals", json={}).json()["data"][0]
    assert best["change"]["models"] == {"rare": {"min": 0}}
    assert best["changed"]["gpu_hours"] < best["now"]["gpu_hours"] / 2
    assert best["now"]["models"]["rare"]["mean_wait"] < best["changed"]["models"]["rare"]["mean_wait"]
    env = {"HOTPOOL_URL": gateway.url, "HOTPOOL_API_KEY": gateway.key}
    assert "hotpool admin set rare --min 0" in gateway.lab.hotpool("admin", "proposals", env=env).stdout


def test_a_replay_says_what_it_assumed_and_why_a_change_does_nothing(gateway):
    gateway.until_replicas("ready", model="rare")
    env = {"HOTPOOL_URL": gateway.url, "HOTPOOL_API_KEY": gateway.key}
    said = gateway.lab.hotpool("admin", "what-if", "rare", "--idle", "5m", env=env)
    assert ("changed" in said.stdout, "`min` keeps rare hot" in said.stderr) == (True, True)
    notes = what_if(gateway, models={"rare": {"idle": "5m", "min": 0}}).json()["notes"]
    assert notes[:-1] == ["No load time is on record for steady. The replay assumes 10 to 15 minutes."]


@pytest.mark.parametrize(
    ("change", "status", "words"),
    [
        ({}, 400, "Change a setting"),
        ({"models": {"rar": {"min": 0}}}, 404, "rare"),
        ({"models": {"rare": {"min": 3, "max": 2}}}, 400, "less than"),
        ({"models": {"outside": {"min": 0}}}, 400, "starts no replica"),
        ({"models": {"pooled": {"min": 0}}}, 400, "is a cluster"),
        ({"clusters": {"rare": {"max_jobs": 1}}}, 400, "is a model"),
        ({"clusters": {"local": {"pool_min_jobs": 1}}}, 400, "no pool"),
        ({"clusters": {"pooled": {"pool_min_jobs": 3, "pool_max_jobs": 2}}}, 400, "fewer than"),
    ],
)
def test_a_change_that_could_not_be_saved_is_not_tried(gateway, change, status, words):
    reply = what_if(gateway, **change)
    assert (reply.status_code, words in reply.text) == (status, True)


def test_one_runs_at_a_time_and_ends_when_its_client_leaves(gateway):
    def workers():
        return [each for each in gateway.lab.processes() if "hotpool_gateway.admin.what_if" in each.cmdline()]

    with gateway.http.stream("POST", "/admin/v1/proposals", json={"stream": True}) as reply:
        lines = reply.iter_lines()
        assert json.loads(next(lines)) == {"progress": 0}
        assert what_if(gateway, models={"rare": {"min": 0}}).status_code == 429
    eventually(lambda: what_if(gateway, models={"rare": {"min": 0}}).is_success)
    eventually(lambda: not workers())
