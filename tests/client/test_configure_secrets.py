"""Under the settings that `hotpool configure` prints, each key and each prompt goes only to its own service."""

import json
import subprocess

import openai
import pytest

from hotpool.cli.configure import SNIPPETS, Client, Target

TARGET = Target("http://127.0.0.1:1", "m", 4096)


def printed(client):
    return SNIPPETS[client][0](TARGET)


def environment_after(client, **before):
    """As if pasted into a terminal, whose shell goes on after an error."""
    script = f"{printed(client)}\n/usr/bin/env\n"
    options = {"capture_output": True, "text": True, "start_new_session": True, "timeout": 30}
    done = subprocess.run(["/bin/bash", "--norc", "-i"], input=script, env=before | {"HISTFILE": ""}, **options)
    return dict(line.split("=", 1) for line in done.stdout.splitlines())


@pytest.fixture
def enter(monkeypatch):
    def enter(client, **before):
        monkeypatch.setattr("os.environ", environment_after(client, HOTPOOL_API_KEY="hotpool's", **before))

    return enter


def test_openais_sdk_keeps_its_own_key_beside_open_webui(enter):
    enter(Client.OPEN_WEBUI, OPENAI_API_KEY="openai's")
    assert openai.OpenAI().api_key == "openai's"


def test_anthropics_key_is_not_sent_to_hotpool(enter):
    import anthropic  # here, or every worker would spend seconds on it

    enter(Client.CLAUDE, ANTHROPIC_API_KEY="anthropic's")
    client = anthropic.Anthropic()
    assert (client.base_url.port, client.auth_headers) == (1, {"Authorization": "Bearer hotpool's"})


def test_claude_code_is_not_left_pointing_at_a_cloud():
    assert "CLAUDE_CODE_USE_BEDROCK" not in environment_after(
        Client.CLAUDE, HOTPOOL_API_KEY="k", CLAUDE_CODE_USE_BEDROCK="1"
    )


@pytest.mark.parametrize("client", [Client.CLAUDE, Client.OPEN_WEBUI])
def test_without_a_hotpool_key_no_other_credential_is_aimed_at_hotpool(client):
    after = environment_after(client, OTHER="kept")
    assert after["OTHER"] == "kept"
    assert not [name for name, value in after.items() if TARGET.url in value]


def test_opencode_has_its_titles_written_here_too():
    assert json.loads(printed(Client.OPENCODE))["small_model"] == "hotpool/m"
