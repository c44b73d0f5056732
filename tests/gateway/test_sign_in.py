"""Globus tokens, and what each caller may use."""

import asyncio
import uuid
from collections import Counter

import aiohttp
import httpx2
import pytest

from tests.support.globus_auth import CLIENT_ID
from tests.support.lab import ANSWER, QUESTION
from tests.support.waiting import eventually

ROBOT = str(uuid.uuid4())


@pytest.fixture(scope="module")
def gateway(module_lab, globus):
    url = module_lab.engine().url
    at = {cluster: {"url": url, "cluster": cluster} for cluster in ("open", "secure")}
    return module_lab.serve(
        env=globus.env,
        auth=globus.settings({"service_accounts": [ROBOT]}, allow=["users", "Guest@example.net"]),
        trusted_proxies=["127.0.0.1"],
        clusters={"secure": {"allow": ["physics"]}},
        models={
            "m": {"urls": list(at.values())},
            "physics-only": {"urls": [url], "allow": ["physics"]},
            "on-secure": {"urls": [at["secure"]]},
            "shared-cache": {"urls": [url], "share_prefix_cache": True},
        },
    )


def refusal(response, status):
    assert response.status_code == status, response.text
    return response.json()["error"]["message"]


def test_a_member_calls_a_model_with_their_token(gateway, globus):
    person = globus.person("users", "physics")
    token = globus.token(person)
    assert (
        gateway.openai_as(token).chat.completions.create(model="m", messages=QUESTION).choices[0].message.content
        == ANSWER
    )
    identity = gateway.ask(token, "GET", "/v1/whoami").json()
    assert (identity["name"], identity["groups"], identity["admin"]) == (person.username, ["physics", "users"], False)
    assert token not in gateway.lab.read(gateway.log_name)


@pytest.mark.parametrize(
    ("flaw", "words"),
    [
        ({"life": -1}, "expired"),
        ({"audience": "transfer.api.globus.org"}, "another service"),
        ({"scope": f"https://auth.globus.org/scopes/{CLIENT_ID}/inference-not"}, "lacks the scope"),
        ({"issued": 2**33}, "expired"),
    ],
)
def test_a_bad_token_gets_401_that_says_how_to_log_in(gateway, globus, flaw, words):
    message = refusal(gateway.chat("m", key=globus.token(globus.person("users"), **flaw)), 401)
    assert words in message
    assert f"hotpool login {gateway.url}" in message


def test_a_token_without_consent_for_groups_gets_401(gateway, globus):
    assert "groups" in refusal(gateway.chat("m", key=globus.token(globus.person("users", consents=False))), 401)


def test_another_services_key_is_not_sent_to_globus(gateway, globus):
    refusal(gateway.chat("m", key="sk-abc"), 401)
    assert globus.introspections("sk-abc") == 0


@pytest.mark.parametrize("status", [None, "invited", "pending", "removed"])
def test_only_an_active_membership_counts_and_the_403_names_the_group(gateway, globus, status):
    person = globus.person()
    person.memberships = {"users": status} if status else {}
    message = refusal(gateway.chat("m", key=globus.token(person)), 403)
    assert ("`users`" in message, "example.net" in message) == (True, False)


def test_a_rule_may_name_a_person_and_admins_may_always_enter(gateway, globus):
    assert gateway.chat("m", key=globus.token(globus.person(username="guest@example.net"))).status_code == 200
    assert gateway.ask(globus.token(globus.person("ops")), "GET", "/admin/v1/replicas").status_code == 200


def test_service_accounts_enter_only_by_their_own_list(gateway, globus):
    def account(client, *groups, **details):
        return globus.token(globus.person(*groups, username=f"{client}@clients.auth.globus.org", **details))

    assert gateway.chat("m", key=account(ROBOT, consents=False)).status_code == 200
    assert gateway.chat("physics-only", key=account(ROBOT, "physics")).status_code == 200
    assert "service_accounts" in refusal(gateway.chat("m", key=account(uuid.uuid4(), "users")), 403)


def test_models_and_clusters_are_closed_and_unlisted_to_others(gateway, globus):
    user, physicist = (globus.token(globus.person("users", *more)) for more in ([], ["physics"]))
    listed = {card["id"]: card["clusters"] for card in gateway.ask(user, "GET", "/v1/models").json()["data"]}
    assert listed == {"m": ["open"], "shared-cache": ["direct"]}
    for model, headers in [("physics-only", {}), ("on-secure", {}), ("m", {"x-hotpool-cluster": "secure"})]:
        assert "`physics`" in refusal(gateway.chat(model, headers, key=user), 403)
        assert gateway.chat(model, headers, key=physicist).status_code == 200
    assert {gateway.chat("m", key=user).headers["x-hotpool-cluster"] for _ in range(6)} == {"open"}
    assert "physics-only" not in refusal(gateway.chat("physics-onyl", key=user), 404)


def test_each_person_has_their_own_prefix_cache_unless_the_model_shares_it(gateway, globus):
    def salt(token, model="m", **fields):
        identity = gateway.chat(model, key=token, **fields).headers["x-request-id"]
        return gateway.lab.journal("request", id=identity)[0]["body"].get("cache_salt")

    person, other = globus.person("users"), globus.token(globus.person("users"))
    own = salt(globus.token(person))
    assert own == salt(globus.token(person))
    assert len({own, salt(other), salt(other, cache_salt=own)}) == 3
    assert salt(other, "shared-cache") is None


@pytest.mark.parametrize(("group", "asked", "sent"), [("users", -5, None), ("users", 5, 5), ("ops", -5, -5)])
def test_only_admins_may_raise_priority(gateway, globus, group, asked, sent):
    identity = gateway.chat("m", key=globus.token(globus.person(group)), priority=asked).headers["x-request-id"]
    assert gateway.lab.journal("request", id=identity)[0]["body"].get("priority") == sent


async def statuses(gateway, tokens, **headers):
    async with aiohttp.ClientSession(gateway.url, connector=aiohttp.TCPConnector(limit=0)) as session:

        async def ask(token):
            all_headers = {"authorization": f"Bearer {token}", **headers}
            async with session.post("/v1/chat/completions", json={"model": "m"}, headers=all_headers) as response:
                return response.status

        return Counter(await asyncio.gather(*map(ask, tokens)))


async def test_200_simultaneous_requests_with_one_new_token_cause_one_introspection(gateway, globus):
    token = globus.token(globus.person("users"))
    assert await statuses(gateway, [token] * 200) == {200: 200}
    assert globus.introspections(token) == 1


@pytest.mark.slow
async def test_a_flood_of_bad_tokens_is_throttled_and_locks_out_no_good_one(gateway, globus):
    flooder = {"x-forwarded-for": "203.0.113.7"}
    known, new_elsewhere, new_at_flooder = (globus.token(globus.person("users")) for _ in range(3))
    await statuses(gateway, [known], **flooder)
    before = globus.introspections()
    flood = asyncio.create_task(statuses(gateway, [f"Agbad{i}" for i in range(400)], **flooder))
    while globus.introspections() < before + 20:
        await asyncio.sleep(0.01)
    assert await statuses(gateway, [known] * 20, **flooder) == {200: 20}
    assert await statuses(gateway, [new_elsewhere], **{"x-forwarded-for": "203.0.113.8"}) == {200: 1}
    assert (await flood).keys() == {401, 429}
    assert globus.introspections() - before < 200
    assert await statuses(gateway, [new_at_flooder], **flooder) == {200: 1}


async def test_a_class_signs_in_at_once_from_one_address(gateway, globus):
    assert await statuses(gateway, [globus.token(globus.person("users")) for _ in range(100)]) == {200: 100}


def test_domains_and_policies_are_checked_against_the_sign_in(lab, globus):
    policy = str(uuid.uuid4())
    auth = globus.settings({"domains": ["Example.org"], "policies": [policy]}, allow=None)
    gateway = lab.serve(env=globus.env, auth=auth, models={})

    def enter(**details):
        return gateway.ask(globus.token(globus.person(**details)), "GET", "/v1/models")

    assert enter(policies=[policy]).status_code == 200
    assert policy in refusal(enter(), 403)
    for outsider in (
        {"username": "a@example.org@example.net"},
        {"username": "a@example.net", "linked": ["a@example.org"]},
    ):
        assert "example.org" in refusal(enter(policies=[policy], **outsider), 403)
    assert httpx2.get(f"{gateway.url}/v1/login").json()["policies"] == [policy]


def test_the_linked_identity_that_signed_in_counts_in_the_rules_for_keys_too(gateway, globus):
    only_linked, signed_in = (globus.person(linked=["guest@example.net"]) for _ in range(2))
    signed_in.signed_in_as = "guest@example.net"
    assert gateway.chat("m", key=globus.token(only_linked)).status_code == 403
    key = gateway.ask(globus.token(signed_in), "POST", "/v1/keys", json={"name": "k"}).json()["key"]
    assert gateway.chat("m", key=key).status_code == 200


def test_a_person_in_two_groups_may_name_the_one_that_is_charged(gateway, globus):
    token = globus.token(person := globus.person("users", "physics"))
    for project in ("physics", "physics", "users", "proj_of_openai"):
        gateway.openai_as(token, project=project).chat.completions.create(model="m", messages=QUESTION)
    rows = gateway.get("/admin/v1/usage", by="group", person=person.username)["data"]
    assert [(row["group"], row["requests"]) for row in rows] == [("physics", 2), ("users", 2)]


def test_a_token_for_groups_is_kept_while_its_caller_stays_active(lab, globus):
    gateway = lab.serve(env=globus.env, auth=globus.settings(recheck="1s"), models={})
    token = globus.token(globus.person("users"))
    eventually(lambda: gateway.ask(token, "GET", "/v1/whoami").is_success and globus.introspections(token) > 2)
    assert sum(each.path.endswith("/token") and each.form.get("token") == token for each in globus.requests) == 1


def test_domains_and_policies_are_asked_for_one_at_a_time(lab, globus):
    policy = str(uuid.uuid4())
    gateway = lab.serve(
        env=globus.env, auth=globus.settings({"domains": ["example.org"], "policies": [policy]}), models={}
    )
    globus.at_the_browser = globus.person("users", may_meet=[policy])
    assert "Sign out" in httpx2.Client().get(f"{gateway.url}/console/globus", follow_redirects=True).text
    globus.at_the_browser = globus.person("users")
    assert "does not meet" in httpx2.Client().get(f"{gateway.url}/console/globus", follow_redirects=True).text
