"""One contract for Globus, through its SDK and a stand-in, and for a real OpenID Connect provider."""

import contextlib

import httpx2
import pytest

from tests.support import batches
from tests.support.lab import Lab
from tests.support.oidc import Campus
from tests.support.waiting import eventually

RULES = {"allow": ["users"], "admins": ["ops"], "recheck": "1s"}


class AtGlobus:
    path = "globus"

    def __init__(self, globus):
        self.globus, self.person = globus, globus.person

    def serve(self, lab, **rules):
        auth = self.globus.settings(**RULES | rules)
        self.gateway = lab.serve(env=self.globus.env, auth=auth, models={"m": {"urls": [lab.engine().url]}})

    def log_in(self, person):
        return self.globus.token(person)

    def in_a_browser(self, person, browser):
        self.globus.at_the_browser = person
        return browser.get("/console/globus", follow_redirects=True)

    def regroup(self, person, *groups):
        person.memberships = dict.fromkeys(groups, "active")

    def remove(self, person):
        person.consents = False

    def outage(self, is_down):
        self.globus.down = is_down


class AtACampus:
    path = "oidc/campus"

    def serve(self, lab, **rules):
        self.campus = campus = Campus(lab)
        auth = RULES | rules | {"oidc": {"campus": campus.settings()}}
        self.gateway = lab.serve(auth=auth, models={"m": {"urls": [lab.engine().url]}})
        campus.register(self.gateway.url)
        self.person, self.remove = campus.person, campus.remove

    def log_in(self, person):
        return self.campus.log_in(self.gateway, person).json()["token"]

    def in_a_browser(self, person, browser):
        return self.campus.sign_in("/console/oidc/campus", person, browser)

    def regroup(self, person, *groups):
        self.campus.person(*groups, sub=person)

    def outage(self, is_down):
        self.campus.change(down=is_down)


@pytest.fixture(scope="module", params=["globus", pytest.param("oidc", marks=pytest.mark.slow)])
def site(request, tmp_path_factory, globus):
    site = AtGlobus(globus) if request.param == "globus" else AtACampus()
    with Lab(tmp_path_factory.mktemp("site")) as lab:
        site.serve(lab, grace="8s")
        yield site


def me(site, secret):
    return site.gateway.ask(secret, "GET", "/v1/whoami")


def key_by(site, login):
    return site.gateway.ask(login, "POST", "/v1/keys", json={"name": "k"}).json()["key"]


def test_a_key_is_its_owner_with_their_present_groups_and_no_admin_rights(site):
    person = site.person("users", "ops")
    key = key_by(site, login := site.log_in(person))
    as_login, as_key = me(site, login).json(), me(site, key).json()
    assert (as_login["groups"], as_login["admin"], as_key["admin"]) == (["ops", "users"], True, False)
    assert (as_key["person"], as_key["name"]) == (as_login["person"], as_login["name"])
    site.regroup(person, "users", "physics")
    for secret in (login, key):
        eventually(lambda secret=secret: me(site, secret).json()["groups"] == ["physics", "users"])


@pytest.mark.parametrize(("how", "status"), [("leaves the group", 403), ("is removed", 401)])
def test_logins_keys_and_batches_end_when_their_owners_access_does(site, how, status):
    person = site.person("users")
    key = key_by(site, login := site.log_in(person))
    batch = batches.submit(
        site.gateway.openai_as(login), [batches.request(str(n), script={"delay": 0.3}) for n in range(5000)]
    )
    batches.until(site.gateway.openai_as(key), batch, lambda batch: batch.status == "in_progress")
    site.regroup(person) if how == "leaves the group" else site.remove(person)
    eventually(lambda: {me(site, secret).status_code for secret in (login, key)} == {status})

    def failed():
        return [
            each
            for each in site.gateway.get("/admin/v1/batches")["data"]
            if each["id"] == batch.id and each["status"] == "failed"
        ]

    assert eventually(failed)[0]["request_counts"]["completed"] < 5000


def test_in_an_outage_a_known_caller_goes_on_for_the_grace_and_no_longer(site):
    key = key_by(site, site.log_in(site.person("users")))
    assert me(site, key).status_code == 200
    site.outage(True)
    try:
        failures = sum(" failed" in line["message"] for line in site.gateway.log())
        while sum(" failed" in line["message"] for line in site.gateway.log()) == failures:
            assert me(site, key).status_code == 200
        assert me(site, key).status_code == 200
        eventually(lambda: me(site, key).status_code == 503)
    finally:
        site.outage(False)
    eventually(lambda: me(site, key).status_code == 200)


@pytest.mark.parametrize(("groups", "status", "words"), [(["users"], 200, "Sign out"), ([], 403, "is for members")])
def test_a_browser_is_signed_in_or_told_why_not(site, groups, status, words):
    with contextlib.closing(httpx2.Client(base_url=site.gateway.url)) as browser:
        page = site.in_a_browser(site.person(*groups), browser)
    assert (page.status_code, words in page.text) == (status, True)


def test_a_callback_that_this_browser_did_not_begin_is_refused(site):
    page = httpx2.get(f"{site.gateway.url}/console/{site.path}/callback", params={"code": "x", "state": "y"})
    assert (page.status_code, "not begun in this browser" in page.text) == (400, True)
