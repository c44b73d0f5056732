"""The files in `deploy/`, each checked by its own tool where that needs no container. nginx runs in the other tests."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from ruamel.yaml import YAML

from hotpool_core.settings import load
from tests.support.lab import ROOT
from tests.support.programs import require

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
def test_promtool_takes_the_dashboards_queries(tmp_path):
    panels = json.loads((DEPLOY / "grafana" / "hotpool.json").read_text())["panels"]
    rules = [
        {"record": f"p{p['id']}", "expr": p["targets"][0]["expr"].replace("$__rate_interval", "5m")} for p in panels
    ]
    (tmp_path / "rules.yaml").write_text(json.dumps({"groups": [{"name": "panels", "rules": rules}]}))
    assert f"{len(panels)} rules found" in run("promtool", "check", "rules", tmp_path / "rules.yaml")


@pytest.mark.slow
def test_each_alert_fires_on_its_own_trouble_and_none_without(tmp_path):
    well = {
        "hotpool_leader": "1x60",
        "hotpool_database_up": "1x60",
        "hotpool_redis_up": "1x60",
        'hotpool_cluster_reachable{cluster="c"}': "1x60",
        'hotpool_requests_waiting{model="m"}': "3x60",
        'hotpool_replicas_ready{model="m"}': "1x60",
        'hotpool_requests_total{model="m",status="200"}': "0+10x60",
        'hotpool_requests_total{model="m",status="502"}': "0x60",
        "hotpool_usage_dropped_total": "0x60",
    }
    troubles = [
        (None, "hotpool_leader", "1x60"),
        ("Down", "hotpool_leader", "1"),
        ("HasNoLeader", "hotpool_leader", "0x60"),
        ("DatabaseDown", "hotpool_database_up", "0x60"),
        ("RedisDown", "hotpool_redis_up", "0x60"),
        ("ClusterUnreachable", 'hotpool_cluster_reachable{cluster="c"}', "0x60"),
        ("ModelIsStuck", 'hotpool_replicas_ready{model="m"}', "0x60"),
        ("RequestsFail", 'hotpool_requests_total{model="m",status="502"}', "0+1x60"),
        ("LosesUsage", "hotpool_usage_dropped_total", "0+1x60"),
    ]
    cases = []
    for alert, series, values in troubles:
        firing = [{"labels": f'{{alertname="Hotpool{alert}"}}', "value": 1}] if alert else []
        check = {
            "expr": 'count by (alertname) (ALERTS{alertstate="firing"})',
            "eval_time": "45m",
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
