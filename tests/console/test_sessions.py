import re
import subprocess
import sys
from urllib.parse import parse_qsl, urlsplit

import pytest
from playwright.sync_api import expect

from hotpool_gateway.console import admin_pages, fleet_pages
from tests.support.browser import ADMIN_PAGES, USER_PAGES, only_refusals, press, sign_in, tab
from tests.support.lab import ANSWER
from tests.support.up import Up


@pytest.fixture(scope="module")
def gateway(module_lab, globus):
    models = {name: module_lab.model() for name in ("m", "other")}
    return module_lab.serve(env=globus.env, auth=globus.settings(), models=models)


def session(gateway, key):
    """A client with a session's cookie, and that session's CSRF header."""
    client = gateway.http_as(None)
    client.post("/console/sign-in", json={"key": key}).raise_for_status()
    return client, {"x-csrf-token": re.search(r'csrf-token" content="(\w+)', client.get("/console/keys").text)[1]}


def test_globus_signs_an_admin_in_and_leads_to_the_page_they_wanted(page, globus):
    globus.at_the_browser = globus.person("ops", username="operator@example.org")
    page.goto("admin/usage?by=model")
    page.get_by_role("link", name="Sign in with Globus").click()
    expect(page.get_by_role("heading", name="All usage")).to_be_visible()
    expect(page.get_by_text("operator@example.org")).to_be_visible()
    assert page.url.endswith("admin/usage?by=model")
    [cookie] = (cookie for cookie in page.context.cookies() if cookie["name"] == "hotpool_session")
    assert (cookie["httpOnly"], cookie["sameSite"], cookie["path"]) == (True, "Lax", "/console")


def test_a_new_user_gets_from_sign_in_to_a_snippet_that_works(page, globus, gateway):
    globus.at_the_browser = globus.person("users")
    page.goto("/console")
    page.get_by_role("link", name="Sign in with Globus").click()
    press(page, "Make a key and fill it in")
    expect(page.locator("#snippet-Python")).to_contain_text("hp_")
    page.get_by_role("link", name="other", exact=True).click()
    expect(page.locator("#snippet-Python")).to_contain_text('"other"')
    for program, language in ((sys.executable, "Python"), ("sh", "curl")):
        snippet = page.locator(f"#snippet-{language}").text_content()
        assert ANSWER in subprocess.check_output([program, "-c", snippet], env=gateway.lab.env, text=True)


@pytest.mark.parametrize(("groups", "words"), [(["physics"], "members of the group"), (None, "did not sign you in")])
def test_whoever_globus_or_the_rules_turn_away_is_told_why(gateway, globus, groups, words):
    globus.at_the_browser = groups and globus.person(*groups)
    client = gateway.http_as(None, follow_redirects=True)
    assert words in client.get("/console/globus").text
    assert "hotpool_session" not in client.cookies


def test_a_code_counts_only_in_the_browser_that_asked_for_it(gateway, globus):
    globus.at_the_browser = globus.person("users")
    first, second, fresh = (gateway.http_as(None) for _ in range(3))
    links = [client.get("/console/globus").headers["location"] for client in (first, second)]
    assert len({dict(parse_qsl(urlsplit(link).query))["state"] for link in links}) == 2
    callback = first.get(links[0]).headers["location"]
    assert [client.get(callback).status_code for client in (second, fresh, first)] == [400, 400, 303]


@pytest.mark.parametrize("elsewhere", ["https://example.org", "//example.org", "/console/../docs", "/console/\\x"])
def test_sign_in_leads_only_to_the_console(gateway, elsewhere):
    assert 'data-then="/console"' in gateway.http.get("/console/sign-in", params={"next": elsewhere}).text


def test_a_wrong_key_gets_a_message_beside_its_field(page):
    page.goto("sign-in")
    page.get_by_label("API key").fill("hp_wrong")
    press(page, "Sign in with a key")
    expect(page.locator("label", has_text="API key")).to_contain_text("not valid")
    only_refusals(page, 401)


def test_signing_out_ends_the_session_itself(admin, gateway):
    cookies = {cookie["name"]: cookie["value"] for cookie in admin.context.cookies()}
    copied = gateway.http_as(None, cookies=cookies)
    assert copied.get("/console/api/v1/whoami").status_code == 200
    press(admin, "Sign out")
    expect(admin.get_by_label("API key")).to_be_visible()
    assert copied.get("/console/api/v1/whoami").status_code == 401


def test_a_session_has_its_keys_rights_and_ends_with_it(page, gateway):
    key = gateway.http.post("/v1/keys", json={"name": "narrow", "models": ["m"]}).json()
    sign_in(page, key["key"])
    expect(page.locator("tbody th a")).to_have_text(["m"])
    expect(page.get_by_role("button", name="Make a key")).to_have_count(0)
    gateway.http.delete(f"/v1/keys/{key['id']}")
    expect(page.get_by_label("API key")).to_be_visible()


def test_a_user_is_refused_on_every_admin_page_and_route(page, gateway):
    sign_in(page, gateway.create_key("user"))
    names = {"models/{name:path}": "models/m", "{name}": "local", "{replica}": gateway.replicas()[0]["id"]}
    paths = [route.path for module in (admin_pages, fleet_pages) for route in module.router.routes]
    assert {f"/console/{name}" for name in ADMIN_PAGES} < set(paths)
    for path in paths:
        page.goto(re.sub("|".join(map(re.escape, names)), lambda found: names[found[0]], path))
        expect(page.get_by_role("heading", level=1)).to_have_text("That page is for admins")
    assert page.request.get("api/admin/v1/models").status == 403


def test_a_change_needs_the_sessions_own_csrf_token(gateway):
    (client, own), (_, anothers) = session(gateway, gateway.key), session(gateway, gateway.key)
    replies = [client.post("/console/api/v1/models/m/warm", headers=headers) for headers in ({}, anothers, own)]
    assert [reply.status_code for reply in replies] == [403, 403, 200]
    as_a_form = {"content": f'{{"key": "{gateway.key}"}}', "headers": {"content-type": "text/plain"}}
    assert client.post("/console/sign-in", **as_a_form).status_code == 415


def test_the_cookie_is_no_credential_outside_the_console_and_the_database_holds_no_secret(gateway):
    cookie = session(gateway, gateway.key)[0].cookies["hotpool_session"]
    assert gateway.http_as(None).get("/v1/whoami", headers={"cookie": f"hotpool_session={cookie}"}).status_code == 401
    stored = b"".join(file.read_bytes() for file in gateway.lab.folder.glob("state/hotpool.db*"))
    assert not any(secret.encode() in stored for secret in (cookie, gateway.key))


def test_every_page_has_a_strict_policy_loads_nothing_from_elsewhere_and_fits_a_phone(admin, gateway):
    asked = []
    admin.on("request", lambda request: asked.append(request.url))
    admin.set_viewport_size({"width": 360, "height": 740})
    details = ["admin/models/m", "admin/clusters/local", f"admin/replicas/{gateway.replicas()[0]['id']}"]
    for path in USER_PAGES + ADMIN_PAGES + details:
        policy = admin.goto(path).headers["content-security-policy"]
        assert ("default-src 'none'" in policy, "unsafe" in policy) == (True, False)
        assert admin.evaluate("document.documentElement.scrollWidth") <= 360, path
        assert admin.evaluate("[...document.images].every(image => image.naturalWidth)")
    assert all(url.startswith(gateway.url) for url in asked)


def test_the_link_that_up_prints_signs_in_once(lab, browser):
    up = Up(lab, "--url", lab.engine().url)
    link = re.search(r"^Console: +(\S+)", up.output, re.M)[1]
    with tab(browser, up.url) as first, tab(browser, up.url) as second:
        first.goto(link)
        expect(first.get_by_role("heading", name="Fleet")).to_be_visible()
        assert first.errors == []
        second.goto(link)
        expect(second.get_by_text("This link has been used")).to_be_visible()
