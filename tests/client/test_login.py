"""From no Globus registration to a first call, with the real SDKs."""

import json
import re
import stat
import subprocess

import httpx2
import pytest

import hotpool
from tests.support.globus_auth import CLIENT_ID, CLIENT_SECRET, GROUPS
from tests.support.lab import ANSWER, HOTPOOL, QUESTION
from tests.support.waiting import eventually


@pytest.fixture(scope="module")
def gateway(module_lab, globus):
    """Its settings are what `hotpool globus setup` printed."""
    lab = module_lab
    lab.env |= globus.env | {"GLOBUS_CLIENT_SECRET": CLIENT_SECRET}
    printed = lab.hotpool("globus", "setup", "--client-id", CLIENT_ID).stdout
    printed = re.sub(r"(\w+): <group uuid>", lambda match: f"{match[1]}: {GROUPS[match[1]]}", printed)
    gateway = lab.gateway(models={})
    gateway.config.write_text(f"{printed}models:\n  m: {{urls: ['{lab.engine().url}']}}\n")
    return gateway.start()


@pytest.fixture
def log_in(gateway, globus, monkeypatch):
    for name in (*globus.env, "HOTPOOL_CONFIG"):
        monkeypatch.setenv(name, gateway.lab.env[name])

    def log_in(person, *, token_life=172800, code=None):
        globus.at_the_browser, globus.login_token_life = person, token_life
        pipes = {"stdin": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        login = gateway.lab.spawn(*HOTPOOL, "login", gateway.url, log="login.log", **pipes)
        link = next(line for line in login.stderr if line.startswith("http")).strip()
        return login.communicate((code or httpx2.get(link).json()["code"]) + "\n")[1]

    return log_in


def test_a_user_logs_in_chats_manages_keys_sees_usage_and_logs_out(gateway, globus, log_in):
    run, person = gateway.lab.hotpool, globus.person("users")
    assert f"as {person.username}" in log_in(person)
    assert stat.S_IMODE((gateway.lab.folder / "config" / "logins.json").stat().st_mode) == 0o600
    assert run("chat", "Hello").stdout == ANSWER + "\n"

    key = run("keys", "create", "laptop", "--expires", "7d").stdout.strip()
    assert gateway.chat("m", key=key).status_code == 200
    assert re.search(r"^all +2 +0 +74 +14", run("usage").stdout, re.M)
    [listed] = json.loads(run("keys", "list", "--json").stdout)
    assert run("keys", "revoke", listed["id"]).returncode == 0
    assert gateway.chat("m", key=key).status_code == 401

    token = run("token").stdout.strip()
    assert globus.tokens[token].person is person
    assert run("logout").returncode == 0
    assert token not in globus.tokens
    assert "hotpool login" in run("models").stderr


@pytest.mark.slow
async def test_connect_gives_openai_clients_whose_token_refreshes_itself(gateway, globus, log_in):
    person = globus.person("users")
    log_in(person, token_life=4)
    client, async_client = hotpool.connect(max_retries=0), hotpool.connect_async(max_retries=0)
    first = next(secret for secret, token in globus.tokens.items() if token.person is person)
    eventually(lambda: gateway.chat("m", key=first).status_code == 401)
    assert (await async_client.chat.completions.create(model="m", messages=QUESTION)).choices[
        0
    ].message.content == ANSWER
    assert client.chat.completions.create(model="m", messages=QUESTION).choices[0].message.content == ANSWER

    person.consents = False
    with pytest.raises(hotpool.HotpoolError, match="hotpool login"):
        eventually(lambda: not client.models.list())


def test_neither_a_login_nor_the_environments_key_goes_to_another_service(gateway, globus, log_in, monkeypatch):
    log_in(globus.person("users"))
    monkeypatch.setenv("HOTPOOL_URL", gateway.url)
    monkeypatch.setenv("HOTPOOL_API_KEY", gateway.key)
    with pytest.raises(hotpool.HotpoolError, match="hotpool login"):
        hotpool.connect("http://localhost:1")


@pytest.mark.slow
def test_a_failed_login_says_why(gateway, globus, log_in):
    assert "did not accept that code" in log_in(globus.person("users"), code="wrong")
    assert "`users`" in log_in(globus.person())
    assert "https://" in gateway.lab.hotpool("login", "http://inference.example.org").stderr


def test_check_tries_globus_and_setup_mends_the_scope(gateway, globus):
    def check(**env):
        return gateway.lab.hotpool("check", "-c", gateway.config, env=env).stdout

    assert "client_secret" in check(GLOBUS_CLIENT_SECRET="wrong")
    globus.scopes[-1]["dependent_scopes"] = []
    assert "dependency on Groups" in check()
    gateway.lab.hotpool("globus", "setup", "--client-id", CLIENT_ID)
    assert ("FAILED" in check(), len(globus.scopes)) == (False, 2)
