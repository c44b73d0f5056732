"""An engine that counts no tokens shows nothing of a plain request until it is done."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.waiting import eventually

pytestmark = pytest.mark.slow

ONE_AT_A_TIME = ("--no-metrics", "--capacity", 1)
STUCK_AFTER = 0.5


@pytest.fixture(scope="module")
def gateway(module_lab):
    lab = module_lab
    models = {name: lab.model(*ONE_AT_A_TIME, "--name", name) for name in ("linked", "computing", "hung", "stalled")}
    models["refusing"] = lab.model(*ONE_AT_A_TIME, "--no-queue", "--name", "refusing")
    models["direct"] = {"urls": [lab.engine(*ONE_AT_A_TIME, "--name", "direct").url]}
    return lab.serve(models={name: model | {"stuck_after": f"{STUCK_AFTER}s"} for name, model in models.items()})


def assert_answered_once(gateway, model, response):
    assert response.status_code == 200
    assert len(gateway.lab.journal("request", engine=model)) == len(gateway.lab.journal("started", engine=model)) == 1


@pytest.mark.parametrize("model", ["linked", "direct"])
def test_a_long_plain_request_is_answered(gateway, model):
    assert_answered_once(gateway, model, gateway.chat(model, script={"think": 7 * STUCK_AFTER}))
    assert not [line for line in gateway.log() if "probe" in line["message"]]


def test_a_server_that_fails_its_health_checks_while_it_works_stays_in(lab):
    (healthy := lab.folder / "healthy").touch()
    gateway = lab.serve(models={"m": {"urls": [lab.engine(*ONE_AT_A_TIME, "--healthy-when", healthy).url]}})
    with ThreadPoolExecutor() as threads:
        answer = threads.submit(gateway.chat, "m", script={"gate": "go"})
        eventually(lambda: lab.journal("request"))
        healthy.unlink()
        eventually(lambda: len(lab.journal("unhealthy")) > 5)
        states = [replica["state"] for replica in gateway.replicas()]
        (lab.folder / "go").touch()
    assert (states, answer.result().status_code) == (["ready"], 200)


def test_an_engine_that_computes_is_given_longer(gateway):
    assert_answered_once(gateway, "computing", gateway.chat("computing", script={"compute": 18 * STUCK_AFTER}))


def test_an_engine_that_refuses_others_meanwhile_is_not_replaced(gateway):
    with ThreadPoolExecutor() as threads:
        answer = threads.submit(gateway.chat, "refusing", script={"think": 7 * STUCK_AFTER})
        eventually(lambda: gateway.lab.journal("request", engine="refusing"))
        assert {gateway.chat("refusing", {"prefer": "wait=0"}).status_code for _ in range(3)} == {503}
        assert_answered_once(gateway, "refusing", answer.result())


def test_an_engine_that_never_answers_is_still_replaced(gateway, tmp_path):
    with ThreadPoolExecutor() as threads:
        answer = threads.submit(gateway.chat, "hung", script={"gate": str(tmp_path / "go")})
        try:
            [failed] = gateway.until_replicas("failed", model="hung")
        finally:
            (tmp_path / "go").touch()
        assert "made no token for" in failed["message"]
        assert answer.result().status_code == 200


def test_a_stream_that_stops_halfway_gets_no_such_patience(gateway):
    with gateway.stream("stalled", script={"delay": 0.05, "gate": "never", "gate_after": 5}):
        [failed] = gateway.until_replicas("failed", model="stalled")
    assert f"made no token for {STUCK_AFTER} s" in failed["message"]
