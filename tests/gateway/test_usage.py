import csv
import io
import uuid

import openai
import pytest

from tests.support.lab import QUESTION
from tests.support.servers import postgres
from tests.support.waiting import eventually

GENERATING = ["/v1/chat/completions", "/v1/completions", "/v1/responses", "/v1/messages"]


@pytest.fixture(scope="module")
def gateway(module_lab):
    limits = {"groups": {"narrow": {"concurrent": 1}, "budget": {"tokens_per_month": 1000}}}
    return module_lab.serve(limits=limits, models={"m": module_lab.model(), "own": module_lab.model(allow=["z"])})


def own(gateway, key):
    return gateway.ask(key, "GET", "/v1/usage").json()


def test_finished_requests_tokens_equal_the_engines_exactly(gateway):
    key = gateway.create_key(uuid.uuid4().hex)
    requests = [(path, stream) for path in GENERATING for stream in (False, True)]
    for size, (path, stream) in enumerate(requests, 1):
        body = {
            "model": "m",
            "stream": stream,
            "script": {"prompt_tokens": 100 * size, "tokens": ["ab"], "repeat": size},
        }
        assert gateway.ask(key, "POST", path, json=body).status_code == 200
    for path in ("/v1/embeddings", "/v1/rerank", "/tokenize", "/v1/messages/count_tokens"):
        gateway.ask(key, "POST", path, json={"model": "m", "script": {"prompt_tokens": 7}})
    usage = own(gateway, key)
    assert (usage["requests"], usage["input_tokens"], usage["output_tokens"], usage["estimated"]) == (12, 3614, 36, 0)


@pytest.mark.parametrize("path", GENERATING)
def test_a_cut_stream_is_charged_an_estimate_marked_so(gateway, path):
    key = gateway.create_key(name := uuid.uuid4().hex)
    script = {"fault": "abort", "fault_after": 6, "delay": 0.01}
    gateway.ask(key, "POST", path, json={"model": "m", "stream": True, "script": script})
    [row] = gateway.get("/admin/v1/usage/requests", person=name)["data"]
    assert (row["status"], row["estimated"], row["output_tokens"], row["cluster"]) == (502, True, 6, "local")
    assert row["input_tokens"] > 0
    assert 0 < row["first_token_after"] < row["duration"]


def test_slots_always_come_back(gateway, tmp_path):
    key = gateway.create_key("narrow", groups=["narrow"])
    headers = {"authorization": f"Bearer {key}"}
    for _ in range(3):
        with gateway.stream("m", headers=headers, script={"gate": str(tmp_path / "never"), "gate_after": 1}) as held:
            assert held.status_code == 200
            with pytest.raises(openai.RateLimitError, match="1 requests at once"):
                gateway.openai_as(key).chat.completions.create(model="m", messages=QUESTION)
        eventually(lambda: own(gateway, key)["limits"][0]["used"] == 0)
    statuses = [gateway.chat("m", key=key, script=s).status_code for s in ({"status": 400}, {"fault": "abort"}, {}, {})]
    assert statuses == [400, 502, 200, 200]


def test_a_monthly_budget_survives_a_restart(gateway):
    key = gateway.create_key("budget", groups=["budget"])
    assert gateway.chat("m", key=key, script={"prompt_tokens": 990}).status_code == 200
    gateway.stop()
    refused = gateway.start().chat("m", key=key)
    assert (refused.status_code, refused.json()["error"]["code"]) == (429, "insufficient_quota")


def test_admins_filter_sum_and_export_usage_and_no_prompt_is_stored(gateway):
    key = gateway.create_key("=cmd()", groups=["a", "z"])
    for model in ("m", "own", "own", "nope"):
        gateway.chat(model, key=key)
    rows = gateway.get("/admin/v1/usage", person="=cmd()", by="group,model")["data"]
    summary = [(row["group"], row["model"], row["requests"], row["failed"]) for row in rows]
    assert summary == [("a", "", 1, 1), ("a", "m", 1, 0), ("z", "own", 2, 0)]
    assert gateway.get("/admin/v1/usage", until="2020-01-01")["data"] == []
    assert gateway.get("/admin/v1/usage", since="2200-01-01T00:00:00Z")["data"] == []
    assert gateway.http.get("/admin/v1/usage?by=colour").status_code == 400

    export = gateway.http.get("/admin/v1/usage", params={"model": "own", "by": "day,person", "format": "csv"})
    [line] = csv.DictReader(io.StringIO(export.text))
    assert (line["name"], line["input_tokens"], line["day"][10:]) == ("'=cmd()", "74", "T00:00:00+00:00")
    assert not any(b"France" in file.read_bytes() for file in (gateway.lab.folder / "state").glob("hotpool.db*"))


@pytest.mark.slow
def test_with_the_database_down_serving_goes_on_and_usage_waits_in_a_bounded_buffer(lab):
    with postgres(lab) as server:
        gateway = lab.serve(database=server.url, usage={"max_buffered": 10}, models={"m": lab.model()})
        unknown = gateway.create_key("unknown")
        server.stop()
        assert [gateway.chat("m").status_code for _ in range(30)] == [200] * 30
        assert gateway.chat("m", key=unknown).status_code == gateway.http.get("/v1/usage").status_code == 503
        dropped = gateway.metric("hotpool_usage_dropped_total")
        assert 10 <= dropped <= 20
        server.start()
        assert gateway.get("/v1/usage")["requests"] == 30 - dropped
        assert gateway.chat("m", key=unknown).status_code == 200
