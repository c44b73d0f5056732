"""What time does to a caller: revocation, lost groups, expiry and Globus outages."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.waiting import eventually


@pytest.fixture(scope="module")
def gateway(module_lab, globus):
    url = module_lab.engine().url
    models = {"m": {"urls": [url]}, "physics-only": {"urls": [url], "allow": ["physics"]}}
    return module_lab.serve(env=globus.env, auth=globus.settings(recheck="500ms"), models=models)


@pytest.fixture(autouse=True)
def _globus_recovers(globus):
    yield
    globus.down = False
    globus.answering.set()


def signed_in(gateway, globus, *groups):
    person = globus.person("users", *groups)
    token = globus.token(person)
    key = gateway.ask(token, "POST", "/v1/keys", json={"name": "k"}).json()["key"]
    assert [gateway.chat("m", key=secret).status_code for secret in (token, key)] == [200, 200]
    return person, token, key


def test_a_revoked_token_stops_working_while_its_holders_key_goes_on(gateway, globus):
    _, token, key = signed_in(gateway, globus)
    del globus.tokens[token]
    eventually(lambda: gateway.chat("m", key=token).status_code == 401)
    assert gateway.chat("m", key=key).status_code == 200


def test_a_key_never_has_more_access_than_its_owner_has_now(gateway, globus):
    person, token, key = signed_in(gateway, globus, "physics")
    del globus.tokens[token]
    assert gateway.chat("physics-only", key=key).status_code == 200
    del person.memberships["physics"]
    eventually(lambda: gateway.chat("physics-only", key=key).status_code == 403)
    assert gateway.chat("m", key=key).status_code == 200
    del person.memberships["users"]
    eventually(lambda: gateway.chat("m", key=key).status_code == 403)
    person.consents = False
    eventually(lambda: gateway.chat("m", key=key).status_code == 401)


def test_with_globus_down_known_callers_go_on_and_others_get_503(gateway, globus):
    _, token, key = signed_in(gateway, globus)
    globus.down = True
    before = globus.introspections(token)

    def goes_on():
        assert [gateway.chat("m", key=secret).status_code for secret in (token, key)] == [200, 200]
        return globus.introspections(token) >= before + 4

    eventually(goes_on)
    newcomer = globus.token(globus.person("users"))
    refused = gateway.chat("m", key=newcomer)
    assert (refused.status_code, "retry-after" in refused.headers) == (503, True)
    globus.down = False
    assert gateway.chat("m", key=newcomer).status_code == 200


def test_a_globus_that_hangs_stalls_no_other_request(gateway, globus):
    _, token, key = signed_in(gateway, globus)
    globus.answering.clear()
    newcomer = globus.token(globus.person("users"))
    with ThreadPoolExecutor() as threads:
        stuck = threads.submit(gateway.chat, "m", key=newcomer)
        eventually(lambda: globus.introspections(newcomer))
        for secret in (token, key, gateway.create_key("new")):
            assert gateway.chat("m", key=secret).status_code == 200
        assert not stuck.done()
        globus.answering.set()
        assert stuck.result().status_code == 200
