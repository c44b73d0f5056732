"""An engine is judged by its tokens, on a node and as a server that already runs."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import httpx2
import pytest

from tests.support.waiting import eventually

pytestmark = pytest.mark.slow


@pytest.fixture(params=["link", "direct"])
def serve(request, lab):
    def start(*flags):
        model = lab.model(*flags) if request.param == "link" else {"urls": [lab.engine(*flags).url]}
        return lab.serve(models={"m": model | {"stuck_after": "2s"}})

    return start


def test_one_users_failures_leave_a_healthy_replica_in_service(lab, serve):
    gateway = serve()
    before, replicas = len(lab.journal("trial")), gateway.replicas()
    eventually(
        lambda: gateway.chat("m", script={"status": 500}).status_code == 500 and len(lab.journal("trial")) > before + 1
    )
    assert gateway.chat("m").headers["x-hotpool-replica"] == replicas[0]["id"]
    assert [(replica["state"], replica["suspended"]) for replica in gateway.replicas()] == [("ready", False)]


def test_an_engine_that_fails_every_request_is_taken_out_until_it_passes_a_probe(serve, tmp_path):
    gateway = serve("--broken-when", broken := tmp_path / "broken")
    broken.touch()
    assert [gateway.chat("m").status_code for _ in range(3)] == [500] * 3
    [out] = gateway.until_replicas("ready", suspended=True)
    broken.unlink()
    assert "failed a probe" in out["message"]
    eventually(lambda: gateway.chat("m").status_code == 200)


def test_a_stuck_engine_is_replaced_though_its_health_is_good(lab, tmp_path):
    gateway = lab.serve(models={"m": lab.model("--stuck-when", stuck := tmp_path / "stuck", stuck_after="2s")})
    stuck.touch()
    with ThreadPoolExecutor() as threads:
        answer = threads.submit(gateway.chat, "m")
        [failed] = gateway.until_replicas("failed")
        stuck.unlink()
        assert "made no token for 2 s" in failed["message"]
        assert answer.result().status_code == 200


def test_a_server_that_makes_tokens_stays_though_its_health_fails_and_it_has_no_slot_for_a_probe(lab, tmp_path):
    (healthy := tmp_path / "healthy").touch()
    engine = lab.engine("--healthy-when", healthy, "--capacity", 1)
    gateway = lab.serve(models={"m": {"urls": [engine.url], "stuck_after": "2s"}})
    with gateway.stream("m", script={"delay": 0.1, "repeat": 1000}):
        healthy.unlink()
        eventually(lambda: len(lab.journal("unhealthy")) > 3)
        assert [(replica["state"], replica["suspended"]) for replica in gateway.replicas()] == [("ready", False)]
    gateway.until_replicas("failed")


def test_neither_counting_tokens_nor_impatient_clients_hide_a_stuck_engine(serve, tmp_path):
    gateway = serve("--stuck-when", stuck := tmp_path / "stuck")
    stuck.touch()

    def taken_out():
        with suppress(httpx2.TimeoutException):
            gateway.http.post("/tokenize", json={"model": "m", "prompt": "Hi"}, timeout=0.7)
            gateway.http.post("/v1/completions", json={"model": "m", "prompt": "Hi"}, timeout=0.7)
        return gateway.replicas(suspended=True)

    assert "made no token" in eventually(taken_out)[0]["message"]
