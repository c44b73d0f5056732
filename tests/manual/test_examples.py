"""The manual against a running service: its routes and metrics exist, and its examples work."""

import csv
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.manual.pages import blocks, everywhere, spans
from tests.support.lab import ANSWER


@pytest.fixture(scope="module")
def gateway(module_lab):
    """It has the model and the agent that the examples name."""
    return module_lab.serve(
        models={"gpt-oss": {"urls": [module_lab.engine().url]}},
        tool_servers={"catalog": {"url": module_lab.tool_server().url, "allow": ["*"]}},
        agents={"librarian": {"model": "gpt-oss", "tool_servers": ["catalog"]}},
    )


@pytest.fixture
def signed_in(gateway, monkeypatch):
    variables = {"HOTPOOL_URL": gateway.url, "HOTPOOL_API_KEY": gateway.key}
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    return gateway.lab.env | variables


def routes(page):
    beginnings = r"v1/|admin/|mcp/\{|resource_server/|cache-tool|tokenize|health|ready|metrics"
    shown = rf"(?:([A-Z]+) )?(/(?:{beginnings})[^?]*)(?:\?.*)?"
    return [found.groups() for span in spans(page) if (found := re.fullmatch(shown, span))]


def test_each_route_is_in_the_openapi_schema(gateway):
    def unnamed(path):
        return re.sub(r"\{\w+\}", "{}", path).replace("…", "chat/completions")

    served = {unnamed(path): operations for path, operations in gateway.get("/openapi.json")["paths"].items()}

    def is_served(method, path):
        return unnamed(path) in served and (not method or method.lower() in served[unnamed(path)])

    assert [(page, route) for page, route in everywhere(routes) if not is_served(*route)] == []


def test_the_list_of_metrics_is_what_a_gateway_reports(gateway):
    listed = set()
    for span in spans("docs/running/monitoring.md"):
        if found := re.fullmatch(r"(hotpool_\w+)(?:\{(.+)\}(\w+))?", span):
            listed |= {found[1] + word + (found[3] or "") for word in (found[2] or "").split(",")}
    reported = re.findall(r"^# TYPE (hotpool_\w+)(?<!_created) ", gateway.http.get("/metrics").text, re.MULTILINE)
    assert listed - {"hotpool_redis_up"} == set(reported)  # this gateway has no Redis


@pytest.mark.parametrize(
    "name", ["getting-started", "api", "errors", "responses", "agents", "speculation", "run-agent", "tables"]
)
def test_a_pages_first_python_example_prints_the_answer(name, signed_in, capsys):
    exec(blocks(f"docs/using/{name}.md", "python")[0], {})
    assert capsys.readouterr().out.strip() == ANSWER


async def test_the_example_for_the_agents_sdk_gets_the_answer(signed_in):
    names = {}
    exec("\n".join(blocks("docs/using/run-agent.md", "python")), names)
    assert (await names["ask"]("What is record A-17 about?")).final_output == ANSWER


def test_the_example_for_an_mcp_client_calls_a_tool(gateway, signed_in, capsys):
    exec(blocks("docs/using/mcp.md", "python")[0].replace("https://inference.example.org", gateway.url), {})
    assert "owls-1" in capsys.readouterr().out


def run_opening_example(page, lab, env):
    path = os.pathsep.join([str(Path(sys.executable).parent), env["PATH"]])
    command = ["bash", "-ec", blocks(f"docs/{page}.md", "sh")[0]]
    done = subprocess.run(command, env=env | {"PATH": path}, cwd=lab.folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.slow
class TestOpeningCommands:
    """As they are typed into a shell, so each command takes its full time to start."""

    @pytest.mark.parametrize("page", ["using/keys", "running/sign-in"])
    def test_the_key_that_is_made_gets_an_answer(self, page, gateway, signed_in):
        key = run_opening_example(page, gateway.lab, signed_in).strip()
        assert gateway.chat("gpt-oss", key=key).json()["choices"][0]["message"]["content"] == ANSWER

    def test_the_key_for_prometheus_reads_the_metrics(self, gateway, signed_in):
        run_opening_example("running/monitoring", gateway.lab, signed_in)
        assert "hotpool_leader 1" in gateway.ask(gateway.lab.read("hotpool.key").strip(), "GET", "/metrics").text

    def test_the_batch_answers_each_row(self, gateway, signed_in):
        (gateway.lab.folder / "papers.csv").write_text("doi,abstract\n10.1/a,On owls\n10.1/b,On bats\n")
        run_opening_example("using/batches", gateway.lab, signed_in)
        rows = csv.DictReader((gateway.lab.folder / "summaries.csv").read_text("utf-8-sig").splitlines())
        assert [(row["id"], row["answer"]) for row in rows] == [("10.1/a", ANSWER), ("10.1/b", ANSWER)]

    def test_the_backup_is_made(self, gateway, signed_in):
        run_opening_example("running/backup", gateway.lab, signed_in)
        assert json.loads(gateway.lab.read("backups/monday/backup.json"))["rows"]["keys"] >= 1
