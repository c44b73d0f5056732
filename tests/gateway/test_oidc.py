"""Sign-in by API, command and browser, against a real OpenID Connect provider."""

import json
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import jwt
import pytest
from playwright.sync_api import expect

from hotpool_gateway.batches.file_tasks.roots import folder_name
from tests.support.browser import chromium, press, tab
from tests.support.lab import ANSWER, HOTPOOL, QUESTION
from tests.support.oidc import Campus, new_key
from tests.support.servers import Redis
from tests.support.waiting import eventually

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def campus(module_lab):
    return Campus(module_lab)


@pytest.fixture(scope="module")
def institute(module_lab):
    return Campus(module_lab, "institute", claimsInIdToken=True)


@pytest.fixture(scope="module")
def gateway(module_lab, campus, institute, globus):
    named = institute.settings(username_claim="preferred_username", groups={"users": "/staff/all"})
    providers = {"campus": campus.settings(label="Campus ID"), "institute": named}
    admins = ["ops", "boss@example.org", "campus:boss", "institute:Boss"]
    gateway = module_lab.serve(
        env=globus.env,
        auth=globus.settings(oidc=providers, admins=admins),
        models={"m": {"urls": [module_lab.engine().url]}},
    )
    for each in (campus, institute):
        each.register(gateway.url)
    return gateway


def me(gateway, secret):
    return gateway.ask(secret, "GET", "/v1/whoami")


def test_a_bearer_token_works_across_a_rotation_of_keys_and_a_withdrawn_key_does_not(gateway, campus):
    def answer(token):
        return gateway.openai_as(token).chat.completions.create(model="m", messages=QUESTION).choices[0].message.content

    sub = campus.person("users")
    first, unused, of_the_withdrawn = (campus.token(sub) for _ in range(3))
    assert answer(first) == ANSWER
    campus.rotate(keep_the_old=True)
    second = campus.token(sub)
    assert jwt.get_unverified_header(second)["kid"] != jwt.get_unverified_header(first)["kid"]
    assert [answer(second), answer(unused)] == [ANSWER] * 2
    campus.rotate(keep_the_old=False)
    assert answer(campus.token(sub)) == ANSWER
    assert "present keys" in me(gateway, of_the_withdrawn).json()["error"]["message"]
    asked = campus.requests()
    assert ([answer(second) for _ in range(5)], campus.requests()) == ([ANSWER] * 5, asked)


@pytest.mark.parametrize(
    ("flaw", "cause"),
    [
        ({"iss": "https://elsewhere.example.org"}, "another issuer"),
        ({"aud": "another service"}, "another audience"),
        ({"aud": None}, "lacks the claim `aud`"),
        ({"algorithm": "HS256", "key": "k" * 32}, "algorithm 'HS256'"),
        ({"algorithm": "none", "key": ""}, "algorithm 'none'"),
        ({"exp": 1}, "has expired"),
        ({"exp": None}, "lacks the claim `exp`"),
        ({"exp": "soon"}, "malformed"),
        ({"nbf": 2**33}, "not valid yet"),
        ({"key": "another"}, "present keys"),
        ({"events": {}}, "logout"),
    ],
)
def test_a_bad_token_is_refused_with_its_cause_and_never_goes_to_globus(gateway, campus, globus, flaw, cause):
    flaw = {"key": jwt.PyJWK(new_key()).key} if flaw == {"key": "another"} else flaw
    reply = me(gateway, token := campus.signed(campus.person("users"), **flaw))
    assert (reply.status_code, globus.introspections(token)) == (401, 0)
    assert cause in reply.json()["error"]["message"]


def test_people_of_different_providers_are_never_taken_for_each_other(gateway, campus, institute, globus):
    alike = {"sub": "same", "preferred_username": "boss@example.org", "email": "boss@example.org"}
    campus.person("users", "boss@example.org", "campus:boss", **alike)
    institute.person("/staff/all", "ops", **alike)
    secrets = (
        campus.token("same"),
        institute.token("same"),
        globus.token(globus.person("users", username=alike["email"])),
    )
    found = [me(gateway, secret).json() for secret in secrets]
    assert [(each["admin"], each["groups"]) for each in found] == [(False, ["users"])] * 2 + [(True, ["users"])]
    assert (
        len({each["person"] for each in found})
        == len({folder_name(each["person"], each["name"]) for each in found})
        == 3
    )
    assert "another issuer" not in (forged := me(gateway, campus.signed("same", iss=institute.issuer))).text
    assert forged.status_code == 401


def test_a_username_counts_in_a_rule_only_where_the_settings_trust_it(gateway, campus, institute):
    tokens = [each.token(each.person("users", "/staff/all", preferred_username="boss")) for each in (campus, institute)]
    found = [me(gateway, token).json() for token in tokens]
    assert [(each["name"], each["admin"]) for each in found] == [("campus:boss", False), ("institute:boss", True)]


def test_a_bearer_token_makes_a_key_only_once_its_person_has_logged_in(gateway, institute):
    token = institute.token(sub := institute.person("/staff/all"))
    assert "hotpool login" in gateway.ask(token, "POST", "/v1/keys", json={"name": "k"}).text
    institute.log_in(gateway, sub).raise_for_status()
    assert gateway.ask(token, "POST", "/v1/keys", json={"name": "k"}).status_code == 200


def test_the_command_logs_in_without_a_browser_of_its_own_and_logs_out(gateway, campus):
    run, sub = gateway.lab.hotpool, campus.person("users", preferred_username="ada")
    arguments = "login", gateway.url, "--provider", "campus"
    login = gateway.lab.spawn(*HOTPOOL, *arguments, log="login.log", stderr=subprocess.PIPE, text=True)
    link = next(line for line in login.stderr if line.startswith("http")).strip()
    campus.rotate(keep_the_old=False)
    campus.sign_in(link, sub)
    assert "as campus:ada" in login.communicate()[1]
    assert run("chat", "Hello").stdout == ANSWER + "\n"
    key, token = run("keys", "create", "laptop").stdout.strip(), run("token").stdout.strip()
    assert [each["login"] for each in json.loads(run("keys", "list", "--json").stdout)] == [True, False]
    assert run("logout").returncode == 0
    assert [me(gateway, secret).status_code for secret in (token, key)] == [401, 200]
    assert "It has: campus, institute, globus" in run("login", gateway.url, "--provider", "campos").stderr


def test_a_device_code_waits_for_its_person_and_works_once(gateway, campus):
    def ask(code):
        return gateway.ask("none", "POST", "/v1/login/token", json={"device_code": code})

    device = gateway.ask("none", "POST", "/v1/login/device", json={"provider": "campus"}).json()
    assert ask(device["device_code"]).json()["status"] == "authorization_pending"
    campus.sign_in(device["verification_uri_complete"], campus.person("users"))
    assert [ask(code).status_code for code in (device["device_code"], device["device_code"], "other")] == [
        200,
        401,
        400,
    ]
    assert gateway.ask("none", "POST", "/v1/login/token", content=b" " * 10_000).status_code == 413


def test_a_browser_signs_in_across_a_rotation_and_signing_out_ends_its_login(gateway, campus):
    sub = campus.person("users", preferred_username="grace")
    with chromium() as browser, tab(browser, gateway.url) as page:
        page.goto("keys")
        page.get_by_role("link", name="Sign in with Campus ID").click()
        campus.rotate(keep_the_old=False)
        page.locator("[name=login]").fill(sub)
        page.locator("[name=password]").fill("any")
        press(page, "Sign-in")
        press(page, "Continue")
        expect(page.get_by_role("heading", name="My keys")).to_be_visible()
        expect(page.get_by_role("row").last).to_contain_text("a login")
        expect(page.get_by_text("campus:grace")).to_be_visible()
        press(page, "Sign out")
        expect(page.get_by_label("API key")).to_be_visible()
    assert [bool(key["revoked_at"]) for key in gateway.get("/admin/v1/keys", q=sub)["data"]] == [True]


def test_two_gateways_never_use_one_refresh_token_twice(lab, postgresql):
    """The provider would end the grant."""
    campus, shared = (
        Campus(lab),
        {"database": postgresql.another_database(), "public_url": "http://127.0.0.1:9", "redis": Redis(lab).url},
    )
    auth = {"oidc": {"campus": campus.settings()}, "recheck": "1s"}
    gateways = [lab.serve(auth=auth, models={}, **shared) for _ in range(2)]
    login = campus.log_in(gateways[0], campus.person("users")).json()["token"]
    keys = [gateways[0].ask(login, "POST", "/v1/keys", json={"name": "k"}).json()["key"] for _ in range(4)]
    enough, deadline = campus.requests("POST /token") + 6, time.monotonic() + 60
    with ThreadPoolExecutor(8) as threads:
        while campus.requests("POST /token") < enough:
            assert time.monotonic() < deadline
            assert {reply.status_code for reply in threads.map(me, gateways * 4, sorted(keys * 2))} == {200}


def test_a_login_that_the_provider_has_ended_does_not_come_back_with_the_next(lab):
    campus = Campus(lab)
    gateway = lab.serve(auth={"oidc": {"campus": campus.settings()}, "recheck": "1s"}, models={})
    old = campus.log_in(gateway, sub := campus.person()).json()["token"]
    gateway.reload(auth={"recheck": "1s"})  # a mistake in the settings ends nothing for good
    assert me(gateway, old).status_code == 401
    gateway.reload(auth={"oidc": {"campus": campus.settings()}, "recheck": "1s"})
    assert me(gateway, old).status_code == 200
    campus.remove(sub)
    eventually(lambda: me(gateway, old).status_code == 401)
    new = campus.log_in(gateway, campus.person(sub=sub)).json()["token"]
    assert [bool(key["revoked_at"]) for key in gateway.ask(new, "GET", "/v1/keys").json()["data"]] == [True, False]


@pytest.mark.parametrize(
    ("change", "words"),
    [({}, "it knows the client"), ({"client_secret": "wrong"}, "invalid_client"), ({"issuer": "/"}, "it calls itself")],
)
def test_check_tries_the_provider(lab, campus, change, words):
    change = {"issuer": f"{campus.issuer}/"} if "issuer" in change else change
    config = lab.gateway(auth={"oidc": {"campus": campus.settings(**change)}}, models={}).config
    checked = lab.hotpool("check", "-c", config)
    assert (words in checked.stdout, bool(checked.returncode)) == (True, bool(change)), checked.stdout
