from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.lab import ANSWER, data_of, text_of
from tests.support.waiting import eventually


@pytest.fixture(scope="module")
def pair(module_lab):
    lab = module_lab
    servers = [{"url": lab.engine("--name", name).url, "cluster": name} for name in ("a", "b")]
    return lab.serve(
        max_waiting=1,
        clusters={"east": {}, "west": {}},
        models={
            "direct": {"urls": servers},
            "linked": lab.model(replicas={"min": 2}),
            "narrow": lab.model("--close-reused", replicas={"concurrency": 1}),
            "forgetful": {"urls": [lab.engine("--close-reused").url]},
        },
    )


@pytest.mark.parametrize("model", ["direct", "linked"])
def test_requests_go_to_the_least_loaded_replica(pair, model, tmp_path):
    pair.until_replicas("ready", 2, model=model)
    with pair.stream(model, script={"gate": str(tmp_path / "never"), "gate_after": 1}) as held:
        others = {pair.chat(model).headers["x-hotpool-replica"] for _ in range(6)}
        assert len(others) == 1
        assert held.headers["x-hotpool-replica"] not in others


def test_a_models_replicas_are_spread_over_the_clusters(pair):
    assert {replica["cluster"] for replica in pair.until_replicas("ready", 2, model="linked")} == {"east", "west"}


def test_a_request_may_name_its_cluster(pair):
    assert {pair.chat("direct", {"x-hotpool-cluster": "b"}).headers["x-hotpool-cluster"] for _ in range(4)} == {"b"}


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("fault", [{"fault": "abort"}, {"status": 503}], ids=["cut", "503"])
def test_another_replica_is_tried_if_nothing_was_sent_yet(pair, fault, stream):
    def failed_over():
        response = pair.chat("direct", stream=stream, script={"only_on": "a", **fault})
        assert (response.status_code, response.headers["x-hotpool-cluster"]) == (200, "b")
        return pair.lab.journal("request", id=response.headers["x-request-id"], engine="a")

    eventually(failed_over)


def test_no_second_answer_is_glued_to_a_cut_one(pair):
    response = pair.chat("direct", stream=True, script={"fault": "abort", "fault_after": 3, "delay": 0.01})
    assert text_of(response.text) == "The capital"
    assert "error" in data_of(response.text)[-1]
    assert len(pair.lab.journal("request", id=response.headers["x-request-id"])) == 1


def test_a_500_is_relayed_and_not_tried_elsewhere(pair):
    response = pair.chat("direct", script={"status": 500})
    assert response.status_code == 500
    assert len(pair.lab.journal("request", id=response.headers["x-request-id"])) == 1


@pytest.mark.parametrize("model", ["narrow", "forgetful"])
def test_the_client_never_notices_an_engine_closing_a_reused_connection(pair, model):
    before = len(pair.lab.journal("closed a reused connection"))
    assert [pair.chat(model).status_code for _ in range(6)] == [200] * 6
    assert len(pair.lab.journal("closed a reused connection")) > before


def test_above_concurrency_requests_wait_in_a_bounded_queue(pair, tmp_path):
    with ThreadPoolExecutor() as threads, pair.stream("narrow", script={"gate": str(tmp_path / "go"), "gate_after": 1}):
        impatient = pair.chat("narrow", {"prefer": "wait=0"})
        assert (impatient.status_code, impatient.headers["retry-after"].isdecimal()) == (503, True)
        waiting = threads.submit(pair.chat, "narrow", stream=True)
        eventually(lambda: pair.metric("hotpool_requests_waiting") == 1)
        assert pair.chat("narrow").json()["error"]["code"] == "queue_full"
        (tmp_path / "go").touch()
        assert text_of(waiting.result().text) == ANSWER


@pytest.mark.slow
def test_a_direct_server_has_its_own_key_name_and_health_path(lab, tmp_path):
    healthy = tmp_path / "healthy"
    engine = lab.engine("--api-key", "theirs", "--health", "/ping", "--healthy-when", healthy)
    server = {"url": engine.url, "cluster": "k8s", "api_key": "${KEY}", "model": "inner", "health": "/ping"}
    models = {"m": {"urls": [server]}, "wrong-key": {"urls": [server | {"api_key": "other"}]}}
    gateway = lab.serve(hot=False, env={"KEY": "theirs\n"}, models=models)
    assert "/ping answered 503" in gateway.until_replicas("failed", 2)[0]["message"]
    assert gateway.chat("m").json()["error"]["code"] == "model_unavailable"

    healthy.touch()
    gateway.until_hot()
    response = gateway.chat("m")
    assert (response.json()["model"], response.headers["x-hotpool-cluster"]) == ("m", "k8s")
    assert lab.journal("request")[0]["body"]["model"] == "inner"
    assert gateway.chat("wrong-key").status_code == 502

    engine.kill()
    gateway.until_replicas("failed", 2)
