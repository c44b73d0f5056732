import pytest

from tests.support.batches import answers, echo, ended, errors, request, submit, until
from tests.support.waiting import eventually


@pytest.fixture(scope="module")
def gateway(module_lab, globus):
    limits = {"concurrent": 1, "requests_per_minute": 2, "groups": {"thrifty": {"tokens_per_month": 1000}}}
    models = {"m": {"urls": [module_lab.engine().url]}}
    return module_lab.serve(env=globus.env, auth=globus.settings(recheck="500ms"), limits=limits, models=models)


def test_a_batch_outlives_its_token_and_stops_when_its_owner_may_no_longer_enter(gateway, globus, tmp_path):
    person = globus.person("users")
    token = globus.token(person)
    batch = submit(gateway.openai_as(token), [echo(0, gate=str(tmp_path / "go")), echo(1, gate="never")])
    del globus.tokens[token]
    gateway.stop()
    gateway.start()
    (tmp_path / "go").touch()
    until(gateway.openai_as(globus.token(person)), batch, lambda now: now.request_counts.completed)

    membership = person.memberships.pop("users")
    eventually(lambda: gateway.get("/admin/v1/batches")["data"][0]["status"] == "failed")
    person.memberships["users"] = membership
    client = gateway.openai_as(globus.token(person))
    batch = ended(client, batch)
    assert (batch.errors.data[0].code, len(answers(client, batch)), errors(client, batch)) == (
        "access_denied",
        1,
        [("1", "batch_failed")],
    )


def test_revoking_a_key_stops_its_batch(gateway):
    client = gateway.openai_as(key := gateway.create_key("service"))
    batch = submit(client, [echo(0, gate="never")])
    gateway.http.delete(
        f"/admin/v1/keys/{gateway.ask(key, 'GET', '/v1/keys').json()['data'][0]['id']}"
    ).raise_for_status()
    assert "revoked" in ended(gateway.openai_as(gateway.create_key("service")), batch).errors.data[0].message


def test_the_monthly_budget_holds_while_rate_limits_are_left_to_interactive_use(gateway):
    client = gateway.openai_as(gateway.create_key("student", groups=["thrifty"]))
    batch = ended(client, submit(client, [request(str(n), max_tokens=200) for n in range(40)]))
    assert {code for _, code in errors(client, batch)} == {"insufficient_quota"}
    # A line is refused only once the 200 tokens that it may make no longer fit.
    assert 700 < batch.usage.total_tokens <= 1000


def test_lines_wait_for_a_budget_that_is_only_reserved(gateway, tmp_path):
    client = gateway.openai_as(gateway.create_key("careful", groups=["thrifty"]))
    first = submit(client, [request("a", max_tokens=600, script={"gate": str(tmp_path / "go")})])
    eventually(lambda: [seen for seen in gateway.lab.journal("request") if seen["body"].get("max_tokens") == 600])
    second = until(client, submit(client, [request("b", max_tokens=600)]), lambda now: now.in_progress_at)
    (tmp_path / "go").touch()
    assert [ended(client, batch).request_counts.completed for batch in (first, second)] == [1, 1]
