"""`/metrics` names restricted models and clusters, so it is for admins and for keys that can do nothing else."""

import pytest

from tests.support.lab import QUESTION
from tests.support.servers import postgres
from tests.support.waiting import eventually


@pytest.fixture(scope="module")
def scraper(service):
    return service.http.post("/admin/v1/keys", json={"name": "prometheus", "metrics": True}).raise_for_status().json()


def test_metrics_are_closed_to_strangers_and_to_ordinary_users(service):
    replies = [service.http_as(key).get("/metrics") for key in (None, "hp_wrong", service.create_key("user"))]
    assert [reply.status_code for reply in replies] == [401, 401, 403]
    assert "--metrics" in replies[2].json()["error"]["message"]
    assert "org/linked" in service.http.get("/metrics").text


def test_a_metrics_key_reads_the_metrics_and_nothing_else(service, scraper):
    client = service.http_as(scraper["key"])
    assert "org/linked" in client.get("/metrics").text
    others = [
        (method, path)
        for path, operations in service.get("/openapi.json")["paths"].items()
        for method, operation in operations.items()
        if "security" in operation and path != "/metrics"
    ]
    assert len(others) > 50
    for method, path in others:
        reply = client.request(method, path, json={"model": "linked", "messages": QUESTION})
        assert (reply.status_code, "only for /metrics" in reply.text) == (403, True), path
    assert service.http_as(None).post("/console/sign-in", json={"key": scraper["key"]}).status_code == 403


@pytest.mark.parametrize("more", [{"admin": True}, {"groups": ["g"]}, {"models": ["linked"]}, {"end_user_header": "X"}])
def test_a_metrics_key_cannot_be_given_more(service, more):
    reply = service.http.post("/admin/v1/keys", json={"name": "k", "metrics": True, **more})
    assert (reply.status_code, reply.json()["error"]["param"]) == (400, "metrics")


def test_the_command_makes_one_as_the_operator_or_as_an_admin(service):
    as_admin = {"HOTPOOL_URL": service.url, "HOTPOOL_API_KEY": service.key}
    for options, env in ((["-c", service.config], None), ([], as_admin)):
        key = service.lab.hotpool("keys", "create", "scraper", "--metrics", *options, env=env).stdout.strip()
        assert [service.ask(key, "GET", path).status_code for path in ("/metrics", "/v1/models")] == [200, 403]


def test_the_console_offers_and_names_such_keys(service, scraper):
    browser = service.http_as(None)
    browser.post("/console/sign-in", json={"key": service.key}).raise_for_status()
    page = browser.get("/console/admin/keys", params={"q": "prometheus"}).text
    assert 'name="metrics"' in page
    assert "metrics only" in page.partition(f'id="{scraper["id"]}"')[2].partition("</tr>")[0]


@pytest.mark.slow
def test_a_known_scraper_is_told_of_a_database_outage(lab):
    with postgres(lab) as server:
        gateway = lab.serve(database=server.url, auth={"recheck": "1s"}, models={})
        scraper = gateway.http_as(gateway.create_key("prometheus", metrics=True))
        assert "hotpool_database_up 1.0" in scraper.get("/metrics").text
        server.stop()
        eventually(lambda: "hotpool_database_up 0.0" in scraper.get("/metrics").raise_for_status().text)
