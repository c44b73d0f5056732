import json
import subprocess
import sys
import tomllib

import pytest

from hotpool.cli.configure import SNIPPETS, Client, Target
from tests.support.lab import ANSWER
from tests.support.ports import free_port

AWKWARD = "org/\"m'\\$(echo)`x`#{env:HOME}{file:x}é"
CONTEXT = 4096

TOOL_TURN = '''
from langchain_core.messages import HumanMessage
from langchain_core.tools import tool

@tool
def capital(country: str) -> str:
    """Look up a capital."""
    return f"Paris, for {country}"

bound, history = llm.bind_tools([capital]), [HumanMessage("What is the capital of France?")]
history.append(bound.invoke(history))
history += [capital.invoke(call) for call in history[-1].tool_calls]
print("".join(chunk.content for chunk in bound.stream(history)))
'''


@pytest.fixture(scope="module")
def gateway(module_lab):
    script = module_lab.folder / "script.json"
    script.write_text(json.dumps({"turns": [{"calls": [["capital", {"country": "France"}]]}, {}]}))
    engine = module_lab.engine("--script", script, "--served-model-name", AWKWARD)
    served = {"aliases": ["short"], "urls": [engine.url]}
    gateway = module_lab.serve(
        hot=False, models={"cold": {"urls": [f"http://127.0.0.1:{free_port()}/v1"]}, AWKWARD: served}
    )
    gateway.until_replicas("ready")
    return gateway


def configure(gateway, *args):
    return gateway.lab.hotpool("configure", *args, env={"HOTPOOL_URL": gateway.url, "HOTPOOL_API_KEY": gateway.key})


def printed(gateway, *args):
    result = configure(gateway, *args)
    assert result.returncode == 0, result.stderr
    assert "hotpool keys create" in result.stderr
    assert gateway.key not in result.stdout + result.stderr
    return result.stdout


def shell(script, **env):
    return subprocess.run(["/bin/sh", "-c", script], env=env, capture_output=True, text=True, timeout=30)


def exported(script):
    result = shell(f"{script}\n/usr/bin/env", HOTPOOL_API_KEY="the key")
    assert (result.returncode, result.stderr) == (0, "")
    return dict(line.split("=", 1) for line in result.stdout.splitlines())


@pytest.mark.slow
def test_langchain_takes_a_tool_turn_with_the_printed_python(gateway, tmp_path):
    program = printed(gateway, "langchain") + TOOL_TURN
    env = {"HOME": str(tmp_path), "HOTPOOL_API_KEY": gateway.key}
    result = subprocess.run([sys.executable, "-c", program], env=env, capture_output=True, text=True, timeout=120)
    assert result.stdout == ANSWER + "\n", result.stderr
    *_, asked, told = gateway.lab.journal("request")[-1]["body"]["messages"]
    assert (told["content"], told["tool_call_id"]) == ("Paris, for France", asked["tool_calls"][0]["id"])


def test_codex_gets_toml_for_the_responses_api(gateway):
    settings = tomllib.loads(printed(gateway, "codex"))
    assert (settings["model"], settings["model_context_window"]) == (AWKWARD, CONTEXT)
    assert settings["model_providers"][settings["model_provider"]] == {
        "name": "Hotpool",
        "base_url": f"{gateway.url}/v1",
        "env_key": "HOTPOOL_API_KEY",
        "wire_api": "responses",
    }


def test_claude_gets_exports_that_send_every_model_family_here(gateway):
    env = exported(printed(gateway, "claude"))
    assert (env["ANTHROPIC_BASE_URL"], env["ANTHROPIC_AUTH_TOKEN"]) == (gateway.url, "the key")
    assert {env["ANTHROPIC_MODEL"], env["ANTHROPIC_DEFAULT_HAIKU_MODEL"]} == {AWKWARD}
    assert int(env["CLAUDE_CODE_MAX_OUTPUT_TOKENS"]) < int(env["CLAUDE_CODE_MAX_CONTEXT_TOKENS"]) == CONTEXT


def test_opencode_gets_json_in_which_only_the_key_is_expanded(gateway):
    text = printed(gateway, "opencode")
    settings = json.loads(text)
    provider = settings["provider"]["hotpool"]
    assert settings["model"] == f"hotpool/{AWKWARD}"
    assert provider["options"] == {"baseURL": f"{gateway.url}/v1", "apiKey": "{env:HOTPOOL_API_KEY}"}
    assert provider["models"] == {AWKWARD: {"limit": {"context": CONTEXT, "output": 1024}}}
    assert (text.count("{env:"), text.count("{file:")) == (1, 0)


def test_open_webui_gets_exports_with_the_name_that_its_menu_lists(gateway):
    env = exported(printed(gateway, "open-webui", "--model", "short"))
    assert (env["OPENAI_API_BASE_URLS"], env["OPENAI_API_KEYS"]) == (f"{gateway.url}/v1", "the key")
    assert env["DEFAULT_MODELS"] == AWKWARD


def test_toml_holds_characters_that_json_would_write_differently():
    write, _ = SNIPPETS[Client.CODEX]
    assert tomllib.loads(write(Target("http://127.0.0.1", "🤗\x7f", None)))["model"] == "🤗\x7f"


def test_exports_complain_of_a_missing_key():
    write, _ = SNIPPETS[Client.CLAUDE]
    result = shell(write(Target("http://127.0.0.1", "m", None)))
    assert result.returncode != 0
    assert "HOTPOOL_API_KEY" in result.stderr


def test_an_unknown_context_length_is_left_out_and_mentioned(gateway):
    result = configure(gateway, "codex", "--model", "cold")
    assert "model_context_window" not in tomllib.loads(result.stdout)
    assert "hotpool warm" in result.stderr


def test_a_short_context_is_mentioned_only_for_coding_agents(gateway):
    assert "4,096 tokens" in configure(gateway, "claude").stderr
    assert "tokens" not in configure(gateway, "langchain").stderr


def test_an_unknown_model_prints_no_settings(gateway):
    result = configure(gateway, "codex", "--model", "shrot")
    assert (result.returncode, result.stdout) == (1, "")
    assert "`short`" in result.stderr
