"""What must hold across processes."""

import json
import re
import signal
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from tests.support import batches
from tests.support.lab import ANSWER, HOTPOOL, ROOT, alive, listens, text_of
from tests.support.nginx import Nginx
from tests.support.production import traffic
from tests.support.servers import Redis, postgres
from tests.support.waiting import eventually

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def servers(module_lab):
    with postgres(module_lab) as database:
        yield database, Redis(module_lab)


@pytest.fixture(scope="module")
def pair(module_lab, servers):
    """The leader, and the other. They start together, on an empty database."""
    lab, nginx = module_lab, Nginx(module_lab)
    settings = {"public_url": nginx.url, "database": servers[0].url, "redis": servers[1].url}
    settings |= {"limits": {"groups": {"few": {"concurrent": 1}}}, "clusters": {"local": {"ca_file": nginx.ca_file}}}
    settings["models"] = {"m": lab.model(replicas={"concurrency": 4}), "cold": lab.model(replicas={"min": 0})}
    settings["models"]["never"] = {"clusters": {}}
    both = [lab.gateway(**settings) for _ in range(2)]
    with ThreadPoolExecutor() as threads:
        list(threads.map(lambda gateway: gateway.start(), both))
    nginx.start(*both)
    for gateway in both:
        gateway.until_replicas("ready", connected=True)
    [pid] = eventually(lambda: [each["pid"] for each in both[0].get("/admin/v1/gateways")["data"] if each["leader"]])
    return sorted(both, key=lambda gateway: gateway.process.pid != pid)


def test_a_limit_counts_requests_at_both(pair):
    first, second = pair
    key = first.create_key("limited", groups=["few"])
    with first.stream("m", headers={"authorization": f"Bearer {key}"}, script={"gate": "never", "gate_after": 1}):
        eventually(lambda: second.chat("m", key=key).status_code == 429)
    eventually(lambda: second.chat("m", key=key).status_code == 200)


def test_a_revocation_and_an_override_reach_both(pair):
    first, second = pair
    key = first.http.post("/admin/v1/keys", json={"name": "brief"}).json()
    assert second.chat("m", key=key["key"]).status_code == 200
    first.http.delete(f"/admin/v1/keys/{key['id']}")
    eventually(lambda: second.chat("m", key=key["key"]).status_code == 401)
    first.http.patch("/admin/v1/models/m", json={"idle": "3h"})
    eventually(lambda: second.get("/admin/v1/models/m")["idle"] == 3 * 3600)


def test_the_tool_cache_and_stored_responses_are_shared(pair):
    first, second = pair
    first.http.post("/cache-tool-output/mine", json=[{"name": "f", "output": "x"}])
    reply = second.chat("m", {"x-response-id": "mine"}, tools=[], script={"turns": [{"calls": [["f", {}]]}, {}]})
    assert len(reply.json()["tool_turns"]) == 2
    stored = first.openai.responses.create(model="m", input="Hello")
    assert second.openai.responses.create(model="m", input="More", previous_response_id=stored.id).output_text == ANSWER


def test_either_follows_or_cancels_a_background_response_of_the_other(pair):
    first, second = (gateway.openai.responses for gateway in pair)
    asked = {"model": "m", "input": "Hello", "background": True}
    with first.create(**asked, stream=True, conversation=pair[1].openai.conversations.create().id) as stream:
        name = next(stream).response.id
    *_, last = second.retrieve(name, stream=True)
    assert second.create(model="m", input=[{"id": last.response.output[0].id}]).output_text == ANSWER
    held = first.create(**asked, extra_body={"script": {"gate": "never"}})
    eventually(lambda: pair[0].lab.journal("request", id=held.id.replace("resp_", "req_")))
    assert second.cancel(held.id).status == "cancelled"
    eventually(lambda: pair[0].lab.journal("abandoned", id=held.id.replace("resp_", "req_")))


def test_either_gives_the_metrics_of_both(pair):
    for gateway in pair:
        gateway.http.post("/tokenize", json={"model": "m"})
    for gateway in pair:
        eventually(lambda gateway=gateway: gateway.metric("hotpool_requests_total", route="/tokenize") == 2)
        assert gateway.metric("hotpool_leader") == 1


def test_a_request_at_the_one_that_does_not_lead_starts_a_cold_model(pair):
    assert pair[1].chat("cold").status_code == 200


def test_the_leaders_batch_gives_way_to_a_request_at_the_other(pair, module_lab):
    _, other = pair
    gate = module_lab.folder / "batch gate"
    batch = batches.submit(other.openai, [batches.echo(number, gate=str(gate)) for number in range(6)])
    other.until_replicas("ready", model="m", running=4)
    assert other.chat("m", {"prefer": "wait=30"}).status_code == 200
    gate.touch()
    assert batches.answers(other.openai, batches.ended(other.openai, batch)) == batches.echoes(range(6))


def test_a_busy_gateway_does_not_keep_a_full_replica_from_the_other(pair):
    busy, other = pair
    with traffic(busy.openai, clients=8):
        other.until_replicas("ready", model="m", running=4)
        assert [other.chat("m", {"prefer": "wait=10"}).status_code for _ in range(3)] == [200] * 3


def test_the_alerts_and_the_dashboard_name_only_metrics_that_exist(pair):
    with pair[0].stream("m") as reply:
        reply.read()
    exported = set(re.findall(r"^# TYPE (\w+)", pair[0].http.get("/metrics").text, re.M))
    for file in ("prometheus/alerts.yaml", "grafana/hotpool.json"):
        named = re.findall(r"\b(?:hotpool|process)_\w+", (ROOT / "deploy" / file).read_text())
        assert {name.removesuffix("_bucket") for name in named} - exported == set() != set(named)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"redis": None}, "needs `redis`"),
        ({"secret_key": "k" * 32}, "another `secret_key`"),
        ({"data_dir": "elsewhere"}, "another `data_dir`"),
    ],
)
def test_a_process_that_cannot_work_with_the_others_is_refused(pair, lab, change, words):
    settings = pair[0].settings | {"data_dir": pair[0].lab.folder / "state"} | change
    settings = {name: value for name, value in settings.items() if value}
    (lab.folder / "other.yaml").write_text(json.dumps(settings, default=str))
    refused = lab.hotpool("serve", "-c", "other.yaml", "--port", 0)
    assert (refused.returncode, words in refused.stderr) == (1, True), refused.stderr


def test_without_redis_what_needs_it_answers_503_and_recovers(pair, servers):
    gateway, post = pair[1], {"url": "/cache-tool-output/x", "json": [{"name": "f", "output": "x"}]}
    servers[1].stop()
    assert (gateway.chat("m").status_code, gateway.http.post(**post).status_code) == (200, 503)
    servers[1].start()
    eventually(lambda: gateway.http.post(**post).status_code == 200)


def test_without_the_database_known_callers_are_served_and_counted_afterwards(pair, servers):
    gateway = pair[1]
    known, unknown = gateway.create_key("known"), gateway.create_key("unknown")
    gateway.chat("m", key=known)
    servers[0].stop()
    replies = gateway.chat("m", key=known), gateway.chat("m", key=unknown), gateway.http.get("/v1/batches")
    assert [reply.status_code for reply in replies] == [200, 503, 503]
    servers[0].start()
    eventually(lambda: gateway.ask(known, "GET", "/v1/usage").json().get("requests") == 2)
    assert gateway.chat("m", key=unknown).status_code == 200


def test_a_draining_gateway_finishes_its_streams_and_sends_away_who_waits_for_a_cold_model(pair, module_lab):
    (staying, leaving), gate = pair, module_lab.folder / "drained"
    with ThreadPoolExecutor() as threads, leaving.stream("m", script={"gate": str(gate), "gate_after": 2}) as stream:
        cold = threads.submit(leaving.chat, "never")
        eventually(lambda: staying.get("/admin/v1/models/never")["waiting"])
        leaving.process.terminate()
        eventually(lambda: leaving.http.get("/ready").status_code == 503)
        assert cold.result().json()["error"]["code"] == "shutting_down"
        gate.touch()
        assert text_of(stream.read().decode()) == ANSWER
    assert leaving.process.wait(30) == 0


def test_workers_need_redis(lab):
    refused = lab.hotpool("serve", "-c", lab.gateway(models={}).config, "--port", 0, "--workers", 2)
    assert (refused.returncode, "needs `redis`" in refused.stderr) == (1, True)


@pytest.mark.parametrize("ending", [pytest.param(signal.SIGTERM, marks=pytest.mark.extended), signal.SIGKILL])
def test_workers_share_a_port_are_replaced_and_end_with_their_parent(lab, ending):
    gateway = lab.gateway(redis=Redis(lab).url, drain_notice="0s", models={"m": lab.model()})
    parent = lab.spawn(*HOTPOOL, "serve", "-c", gateway.config, "--port", gateway.port, "--workers", 2, log="all.log")
    eventually(lambda: listens(gateway.port))

    def linked_workers():
        with gateway.http_as(gateway.key) as client:
            found = [each["pid"] for each in client.get("/admin/v1/gateways").json()["data"] if each["links"]]
        return len(found := list(filter(alive, found))) == 2 and found

    workers = eventually(linked_workers)
    if ending == signal.SIGTERM:
        gateway.configure(mdoels={})
        parent.send_signal(signal.SIGHUP)
        eventually(lambda: lab.read("all.log").count("not reloaded") == 2)
        psutil.Process(workers[0]).kill()
        eventually(lambda: not alive(workers[0]))
        workers = eventually(linked_workers)
        eventually(lambda: all("mdoels" in str(each["problems"]) for each in gateway.get("/admin/v1/gateways")["data"]))
    assert gateway.chat("m").status_code == 200
    parent.send_signal(ending)
    assert parent.wait(60) == (0 if ending == signal.SIGTERM else -ending)
    eventually(lambda: not any(map(alive, workers)))


def test_a_pools_sleepers_wake_for_requests_at_either(lab, servers):
    nginx, pool = Nginx(lab), {"pool": {"gpus": 1, "min_jobs": 1}}
    settings = {"public_url": nginx.url, "database": servers[0].another_database(), "redis": servers[1].url}
    settings |= {
        "clusters": {"local": {"ca_file": nginx.ca_file, **pool}},
        "models": dict.fromkeys("ab", lab.sleeper()),
    }
    both = [lab.gateway(**settings).start() for _ in range(2)]
    nginx.start(*both)
    for gateway in both * 2:
        assert [gateway.chat(model).status_code for model in "ab"] == [200, 200]
    assert [len(lab.journal(event)) for event in ("started", "wake", "request while asleep")] == [2, 6, 0]
