import json
import re
import subprocess
import sys

import pytest

from tests.support.lab import ANSWER
from tests.support.ports import free_port


@pytest.fixture(scope="module")
def gateway(module_lab):
    return module_lab.serve(models={"[bold]m": {"aliases": ["short"], "urls": [module_lab.engine().url]}})


def as_user(gateway, *args, key=None, **options):
    env = {"HOTPOOL_URL": gateway.url, "HOTPOOL_API_KEY": key or gateway.key}
    return gateway.lab.hotpool(*args, env=env, **options)


def failure(result):
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (1, "", 1), result.stderr
    return result.stderr


def test_models_prints_a_table_or_json(gateway):
    assert as_user(gateway, "models").stdout.splitlines()[1].split()[:2] == ["[bold]m", "hot"]
    assert json.loads(as_user(gateway, "models", "--json").stdout)[0]["aliases"] == ["short"]


def test_chat_takes_its_question_from_arguments_or_standard_input(gateway):
    assert as_user(gateway, "chat", "Hello", "there").stdout == ANSWER + "\n"
    assert as_user(gateway, "chat", "-m", "short", input="From a pipe").stdout == ANSWER + "\n"
    questions = [request["body"]["messages"][0]["content"] for request in gateway.lab.journal("request")]
    assert questions[-2:] == ["Hello there", "From a pipe"]


def test_a_new_key_is_printed_alone_works_at_once_and_is_not_stored(gateway):
    output = gateway.lab.hotpool("keys", "create", "robot", "-c", gateway.config).stdout
    assert re.fullmatch(r"hp_\w+\n", output)
    assert as_user(gateway, "models", key=output.strip()).returncode == 0
    assert not any(
        output.strip().encode() in file.read_bytes() for file in (gateway.lab.folder / "state").glob("*.db*")
    )


def test_a_users_mistakes_get_one_clear_message(gateway):
    assert "not valid" in failure(as_user(gateway, "models", key="hp_wrong"))
    assert "`short`" in failure(as_user(gateway, "chat", "-m", "shrot", "Hi"))
    assert "character" in failure(as_user(gateway, "models", key="hp_…"))
    assert "not a URL" in failure(gateway.lab.hotpool("models", env={"HOTPOOL_URL": "http://127.0.0.1:abc"}))
    assert "HOTPOOL_URL" in failure(gateway.lab.hotpool("models"))


def test_an_operators_mistakes_get_one_clear_message(gateway):
    lab = gateway.lab
    (lab.folder / "bad.yaml").write_text("models: {}\nmax_wiat: 1m\n")
    assert "line 2" in failure(lab.hotpool("serve", "-c", "bad.yaml"))
    assert "Cannot read" in failure(lab.hotpool("check", "-c", "absent.yaml"))
    assert "in use" in failure(lab.hotpool("serve", "-c", gateway.config, "--port", gateway.port))
    assert "in use" in failure(lab.hotpool("up", "--port", gateway.port))
    assert "Another Hotpool" in failure(lab.hotpool("serve", "-c", gateway.config, "--port", 0))
    (lab.folder / "db.yaml").write_text(f"models: {{}}\ndatabase: postgresql://u:hunter2@127.0.0.1:{free_port()}/d")
    message = failure(lab.hotpool("keys", "create", "k", "-c", "db.yaml"))
    assert ("Cannot use the database" in message, "hunter2" in message) == (True, False)


def test_check_tries_each_part_and_names_those_that_fail(gateway):
    assert gateway.lab.hotpool("check", "-c", gateway.config).returncode == 0
    models = {"down": {"urls": [f"http://127.0.0.1:{free_port()}"]}, "absent": {"command": ["no-such", "{port}"]}}
    (gateway.lab.folder / "broken.yaml").write_text(json.dumps({"models": models}))
    result = gateway.lab.hotpool("check", "-c", "broken.yaml")
    assert result.returncode == 1
    assert re.findall(r"^FAILED +(\w+)", result.stdout, re.M) == ["down", "absent"]


def test_check_names_a_command_that_the_nodes_other_users_can_call(lab):
    models = {"open": lab.model(), "locked": lab.model(env={"API_KEY": "{key}"})}
    result = lab.hotpool("check", "-c", lab.gateway(models=models).config)
    assert (re.findall(r"^NOTE +(\w+) on", result.stdout, re.M), result.returncode) == (["open"], 0)


def test_check_finds_a_tool_server_that_is_down_or_open_to_nobody_and_a_misspelt_tool(lab):
    url = lab.tool_server().url
    servers = {
        "good": {"url": url, "tools": ["search", "borrow"], "speculate": ["search"]},
        "misspelt": {"url": url, "speculate": ["serach"]},
        "among_few": {"url": url, "tools": ["get_record"], "speculate": ["get_records"]},
        "down": {"url": f"http://127.0.0.1:{free_port()}/mcp"},
    }
    servers = {name: server | {"allow": ["*"]} for name, server in servers.items()} | {"unused": {"url": url}}
    (lab.folder / "tools.yaml").write_text(json.dumps({"models": {}, "tool_servers": servers}))
    result = lab.hotpool("check", "-c", "tools.yaml")
    assert re.findall(r"^FAILED +tool server (\w+)", result.stdout, re.M) == ["misspelt", "among_few", "down", "unused"]
    assert "get_records. Did you mean `get_record`?" in result.stdout
    assert ("tools offered: 2" in result.stdout, "serach" in result.stdout, result.returncode) == (True, True, 1)


@pytest.mark.parametrize("module", ["hotpool", "hotpool.cli", "hotpool_endpoints.node.agent"])
def test_clients_and_nodes_load_no_server_library(module):
    program = f"import sys, {module}; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout.split()
    assert not {"hotpool_gateway", "sqlalchemy", "fastapi", "globus_compute_sdk"} & set(loaded)
