"""The files in `deploy/`, each checked by its own tool where that needs no container. nginx runs in the other tests."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import httpx2
import pytest
from ruamel.yaml import YAML

from hotpool_core.settings import load
from tests.support.lab import ROOT, free_port, listens
from tests.support.programs import require
from tests.support.servers import Redis
from tests.support.waiting import eventually

DEPLOY = ROOT / "deploy"


def run(program, *args):
    done = subprocess.run([require(program), *args], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout + done.stderr


@pytest.mark.slow
def test_systemd_has_no_complaint_about_the_units(tmp_path):
    for unit in (DEPLOY / "systemd").iterdir():
        (tmp_path / unit.name).write_text(
            unit.read_text().replace("/opt/hotpool/bin", str(Path(sys.executable).parent))
        )
    assert "hotpool" not in run("systemd-analyze", "verify", tmp_path / "hotpool@.service", tmp_path / "hotpool.target")


@pytest.mark.slow
def test_a_real_prometheus_scrapes_a_gateway_and_answers_every_query(lab):
    program, port = require("prometheus"), free_port()
    models = {"m": lab.model(replicas={"min": 1}), "idle": lab.sleeper(replicas={"min": 0, "idle": "1s"})}
    models["cut"] = {"urls": [lab.engine("--name", name, "--weights", "w").url for name in ("e0", "e1")]}
    gateway = lab.serve(hot=False, clusters={"local": {"pool": {"gpus": 4}}}, models=models, redis=Redis(lab).url)
    shutil.copytree(DEPLOY / "prometheus", folder := lab.folder / "prometheus")
    (folder / "hotpool.key").write_text(gateway.create_key("prometheus", metrics=True))
    settings = (folder / "prometheus.yaml").read_text().replace("https", "http").replace("15s", "1s")
    (folder / "prometheus.yaml").write_text(settings.replace("inference.example.org", f"'127.0.0.1:{gateway.port}'"))
    places = f"--storage.tsdb.path={folder}/data", f"--web.listen-address=127.0.0.1:{port}"
    lab.spawn(program, f"--config.file={folder}/prometheus.yaml", *places, log="prometheus.log")
    eventually(lambda: listens(port))

    def answer(query):
        reply = httpx2.get(f"http://127.0.0.1:{port}/api/v1/query", params={"query": query})
        assert reply.status_code in (200, 503), reply.text  # the second while it starts
        return reply.is_success and reply.json()["data"]["result"]

    panels = json.loads((DEPLOY / "grafana" / "hotpool.json").read_text())["panels"]
    unanswered = {target["expr"].replace("$__rate_interval", "1m") for panel in panels for target in panel["targets"]}
    alerts = [rule["expr"] for rule in YAML(typ="safe").load(folder / "alerts.yaml")["groups"][0]["rules"]]
    unanswered |= {name for alert in alerts for name in re.findall(r"hotpool_\w+", alert)}

    def all_answered():
        gateway.chat("m", stream=True)
        gateway.chat("idle", stream=True)
        gateway.chat("cut", stream=True, script={"fault": "abort", "fault_after": 3, "only_on": "e0"})
        unanswered.difference_update([query for query in unanswered if answer(query)])
        return not unanswered

    try:
        eventually(all_answered)
    finally:
        assert unanswered == set()
    assert all(answer(alert) is not False for alert in alerts)


@pytest.mark.slow
@pytest.mark.extended
def test_each_alert_fires_on_its_own_trouble_and_none_without(tmp_path):
    well = {
        "hotpool_leader": "1x800",
        "hotpool_database_up": "1x800",
        "hotpool_redis_up": "1x800",
        'hotpool_cluster_reachable{cluster="c"}': "1x800",
        'hotpool_requests_waiting{model="m"}': "3x800",
        'hotpool_replicas_ready{model="m"}': "1x800",
        'hotpool_requests_total{model="m",status="200"}': "0+10x800",
        'hotpool_requests_total{model="m",status="502"}': "0x800",
        "hotpool_usage_dropped_total": "0x800",
        'hotpool_jobs{cluster="c",state="queued"}': "1x800",
        'hotpool_jobs{cluster="c",state="running"}': "1x800",
        'hotpool_gpus{cluster="c",state="idle"}': "2x800",
        'hotpool_gpus{cluster="c",state="used"}': "6x800",
        'hotpool_replicas_asleep{model="m"}': "0x800",
        'hotpool_requests_waiting{model="s"}': "0x800",
        'hotpool_replicas_ready{model="s"}': "0x800",
        'hotpool_replicas_asleep{model="s"}': "1x800",
        'hotpool_request_moves_total{model="m"}': "0x800",
    }
    troubles = [
        (None, "hotpool_leader", "1x800"),
        ("Down", "hotpool_leader", "1"),
        ("HasNoLeader", "hotpool_leader", "0x800"),
        ("DatabaseDown", "hotpool_database_up", "0x800"),
        ("RedisDown", "hotpool_redis_up", "0x800"),
        ("ClusterUnreachable", 'hotpool_cluster_reachable{cluster="c"}', "0x800"),
        ("ModelIsStuck", 'hotpool_replicas_ready{model="m"}', "0x800"),
        ("RequestsFail", 'hotpool_requests_total{model="m",status="502"}', "0+1x800"),
        ("LosesUsage", "hotpool_usage_dropped_total", "0+1x800"),
        ("JobsOnlyQueue", 'hotpool_jobs{cluster="c",state="running"}', "0x800"),
        ("GpusAreIdle", 'hotpool_gpus{cluster="c",state="used"}', "1x800"),
        ("SleeperDoesNotWake", 'hotpool_requests_waiting{model="s"}', "0x770 1x10"),
        ("AnswersKeepMoving", 'hotpool_request_moves_total{model="m"}', "0+1x800"),
    ]
    cases = []
    for alert, series, values in troubles:
        firing = [{"labels": f'{{alertname="Hotpool{alert}"}}', "value": 1}] if alert else []
        check = {
            "expr": 'count by (alertname) (ALERTS{alertstate="firing"})',
            "eval_time": "13h",
            "exp_samples": firing,
        }
        given = [{"series": name, "values": each} for name, each in (well | {series: values}).items()]
        cases.append({"interval": "1m", "input_series": given, "promql_expr_test": [check]})
    (tmp_path / "t.yaml").write_text(
        json.dumps({"rule_files": [str(DEPLOY / "prometheus" / "alerts.yaml")], "tests": cases})
    )
    assert "SUCCESS" in run("promtool", "test", "rules", tmp_path / "t.yaml")


def test_the_example_settings_take_what_compose_gives_them():
    given = {
        "PUBLIC_URL": "https://inference.example.org",
        "DATABASE_URL": "postgresql://db/h",
        "REDIS_URL": "redis://r",
    }
    assert load(DEPLOY / "hotpool.yaml", given).redis.get_secret_value() == "redis://r"
    assert all(name in (DEPLOY / "compose.yaml").read_text() for name in given.keys() - {"PUBLIC_URL"})


def test_compose_mounts_no_single_file_in_a_gateway_since_a_reload_would_miss_its_replacement():
    services = YAML(typ="safe").load(DEPLOY / "compose.yaml")["services"]
    for name in ("gateway-1", "gateway-2"):
        mounts = dict(volume.split(":")[:2] for volume in services[name]["volumes"])
        assert [(DEPLOY / source).is_file() for source in mounts] == [False, False]
        assert mounts["."] == "/etc/hotpool"


@pytest.mark.slow
def test_promtool_takes_the_scrape_settings_once_the_key_is_there(tmp_path):
    shutil.copytree(DEPLOY / "prometheus", tmp_path, dirs_exist_ok=True)
    (tmp_path / "hotpool.key").write_text("hp_key\n")
    assert "1 rule files found" in run("promtool", "check", "config", tmp_path / "prometheus.yaml")


def test_the_unit_lets_pbss_setuid_helper_work():
    """For a service that is not root, each of these sets `NoNewPrivileges`."""
    forbids = "NoNewPrivileges|DynamicUser|LockPersonality|MemoryDeny|PrivateDevices|Protect(Clock|Hostname|Kernel)"
    unit = (DEPLOY / "systemd" / "hotpool@.service").read_text()
    assert not re.findall(rf"^({forbids}|Restrict|SystemCall)", unit, re.MULTILINE)
