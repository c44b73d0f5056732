import json
import time

import pytest

from tests.support.waiting import eventually


@pytest.fixture(scope="module")
def gateway(module_lab, globus):
    url = module_lab.engine().url
    return module_lab.serve(
        env=globus.env,
        auth=globus.settings(max_key_life="30d"),
        limits={"requests_per_minute": 1000, "groups": {"physics": {"requests_per_minute": 2}}},
        models={"a": {"urls": [url], "aliases": ["short"]}, "b": {"urls": [url]}},
    )


@pytest.fixture
def token(globus):
    return globus.token(globus.person("users"))


def make(gateway, secret, **fields):
    return gateway.ask(secret, "POST", "/v1/keys", json={"name": "laptop", **fields})


def test_a_key_is_shown_once_and_no_secret_is_stored_in_the_clear(gateway, globus, token):
    key = make(gateway, token).json()
    assert gateway.chat("a", key=key["key"]).status_code == 200
    assert key["expires_at"] == pytest.approx(time.time() + 30 * 86400, abs=600)
    assert gateway.ask(token, "GET", "/v1/keys").json()["data"] == [{k: v for k, v in key.items() if k != "key"}]
    stored = b"".join(file.read_bytes() for file in (gateway.lab.folder / "state").glob("hotpool.db*"))
    assert key["id"].encode() in stored
    assert not any(secret.encode() in stored for secret in (key["key"], token, *globus.refresh_tokens))


def test_a_key_may_be_confined_to_models(gateway, token):
    key = make(gateway, token, models=["short"]).json()["key"]
    assert [gateway.chat(model, key=key).status_code for model in ("a", "b")] == [200, 403]
    assert [card["id"] for card in gateway.ask(key, "GET", "/v1/models").json()["data"]] == ["a"]


def test_a_key_expires(gateway, token):
    key = make(gateway, token, expires_in=1).json()["key"]
    assert "expired" in eventually(lambda: gateway.chat("a", key=key).json().get("error"))["message"]


@pytest.mark.parametrize(
    "fields",
    [{"name": ""}, {"name": "a\0b"}, {"expires_in": 31 * 86400}, {"expires_in": -1}, {"admin": True}, {"models": []}],
)
def test_a_bad_request_makes_no_key(gateway, token, fields):
    response = make(gateway, token, **fields)
    assert (response.status_code, response.json()["error"]["param"]) == (400, next(iter(fields)))
    assert gateway.ask(token, "GET", "/v1/keys").json()["data"] == []


def test_a_users_key_cannot_make_keys_touch_its_siblings_or_be_an_admin(gateway, globus):
    admin = globus.token(globus.person("ops"))
    key, sibling = make(gateway, admin).json()["key"], make(gateway, admin).json()
    assert make(gateway, key).status_code == 403
    assert gateway.ask(key, "DELETE", f"/v1/keys/{sibling['id']}").status_code == 404
    assert gateway.ask(key, "GET", "/admin/v1/replicas").status_code == 403


def test_revoking_takes_effect_at_once_and_is_audited(gateway, token):
    key = make(gateway, token).json()
    assert gateway.chat("a", key=key["key"]).status_code == 200
    assert gateway.ask(token, "DELETE", f"/v1/keys/{key['id']}").json()["revoked_at"]
    assert gateway.chat("a", key=key["key"]).status_code == 401
    entries = [entry for entry in gateway.get("/admin/v1/audit")["data"] if entry["target"] == key["id"]]
    name = gateway.ask(token, "GET", "/v1/whoami").json()["name"]
    assert [(entry["actor"], entry["action"]) for entry in entries] == [(name, "key.revoke"), (name, "key.create")]
    assert key["key"] not in json.dumps(entries)


def test_an_operator_revokes_a_service_key_and_those_it_made_from_another_process(gateway):
    parent = gateway.create_key("robot", models=["a"])
    child = make(gateway, parent).json()["key"]
    assert [gateway.chat(model, key=child).status_code for model in "ab"] == [200, 403]
    key_id = gateway.ask(parent, "GET", "/v1/whoami").json()["key_id"]
    assert gateway.lab.hotpool("keys", "revoke", key_id, "-c", gateway.config).returncode == 0
    eventually(lambda: [gateway.chat("a", key=key).status_code for key in (parent, child)] == [401, 401])


def test_limits_hold_across_all_of_a_persons_tokens_and_keys(gateway, globus):
    person = globus.person("users", "physics")
    secrets = [globus.token(person), globus.token(person), make(gateway, globus.token(person)).json()["key"]]
    assert [gateway.chat("a", key=secret).status_code for secret in secrets] == [200, 200, 429]


def test_only_a_key_that_an_admin_marked_may_name_its_end_user(gateway, token):
    fields = {"name": "chat", "groups": ["physics"], "end_user_header": "X-User-Email"}
    front_end = gateway.http.post("/admin/v1/keys", json=fields).json()["key"]
    responses = [gateway.chat("a", {"x-user-email": user}, key=front_end) for user in ("u1", "u1", "u1", "u2")]
    assert [response.status_code for response in responses] == [200, 200, 429, 200]
    seen = [gateway.lab.journal("request", id=responses[i].headers["x-request-id"])[0] for i in (0, 1, 3)]
    assert seen[0]["body"]["cache_salt"] == seen[1]["body"]["cache_salt"] != seen[2]["body"]["cache_salt"]
    assert gateway.get("/admin/v1/usage", person="chat/u2", by="person")["data"][0]["requests"] == 1
    assert make(gateway, front_end).status_code == 403

    ordinary = gateway.http_as(make(gateway, token).json()["key"])
    assert ordinary.get("/v1/whoami", headers={"x-user-email": "u1"}).json() == ordinary.get("/v1/whoami").json()


def test_a_key_that_is_revoked_while_its_request_is_on_its_way_makes_no_key(gateway):
    parent = gateway.create_key("slow")
    key_id = gateway.ask(parent, "GET", "/v1/whoami").json()["key_id"]

    def body():
        yield b'{"name":'
        gateway.http.delete(f"/admin/v1/keys/{key_id}").raise_for_status()
        yield b'"late"}'

    assert gateway.ask(parent, "POST", "/v1/keys", content=body()).status_code == 401


def test_a_secret_cannot_become_a_name_and_broken_text_is_refused(gateway, token):
    assert (
        gateway.http.post("/admin/v1/keys", json={"name": "k", "end_user_header": "Authorization"}).status_code == 400
    )
    broken = {"content": b'{"name": "a", "models": ["\\ud800"]}', "headers": {"content-type": "application/json"}}
    assert gateway.http.post("/v1/keys", **broken).status_code == 400


def test_a_key_that_a_lower_cap_has_ended_is_listed_as_expired(lab):
    gateway = lab.serve(models={})
    made = gateway.http.post("/v1/keys", json={"name": "k"}).json()
    gateway.reload(auth={"max_key_life": "1s"})
    eventually(lambda: gateway.ask(made["key"], "GET", "/v1/whoami").status_code == 401)
    assert gateway.get("/v1/keys")["data"][-1]["expires_at"] == made["created_at"] + 1
