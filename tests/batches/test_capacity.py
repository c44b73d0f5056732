"""How batches get replicas, and share them."""

from collections import Counter

import pytest

from hotpool_scheduler.fleet import Backlog, Demand
from tests.support.batches import answers, echo, echoes, ended, request, submit, until
from tests.support.policy import NOW, decide, plan, replica
from tests.support.waiting import eventually

LIMITS = "{min: 0, max: 8, concurrency: 10}"
HOUR = 3600


def backlog(lines, seconds_each=10, age=0, confined_to=()):
    return {"backlogs": {"m": [Backlog(lines, seconds_each, NOW - age, NOW - age + 24 * HOUR, frozenset(confined_to))]}}


def test_a_backlog_gets_the_replicas_that_finish_it_in_half_its_window():
    assert [len(plan(LIMITS, **backlog(lines))[0]) for lines in (10, 40_000, 150_000, 10**6)] == [1, 1, 4, 8]
    assert len(plan(LIMITS, **backlog(150_000, seconds_each=0))[0]) == 1
    assert len(plan(LIMITS, **backlog(40_000, age=20 * HOUR))[0]) == 6
    assert plan(LIMITS, **backlog(150_000, confined_to="b"))[0] == ["b"] * 4


def test_only_replicas_that_nothing_else_needs_are_for_batches_and_those_stop_with_the_work():
    starts = decide("{min: 1, max: 8, concurrency: 10}", **backlog(100_000))
    assert [start.for_batches for start in starts] == [False, True, True]
    two = [replica("ready", id=name, ready_at=NOW, for_batches=True) for name in "xy"]
    assert plan(LIMITS, *two, **backlog(100)) == ([], [])
    assert plan(LIMITS, *two) == ([], ["x", "y"])


def test_users_do_not_wait_for_a_job_in_the_batch_queue():
    clusters = "{a: {scheduler: slurm, batch_queue: cheap}}"
    stop, start = decide(
        LIMITS, replica("queued", for_batches=True), demand=Demand(waiting=1), clusters=clusters, **backlog(10)
    )
    assert (stop.replica.id, start.for_batches) == ("queued-a", False)


def test_a_batch_takes_the_room_of_an_idle_model_but_not_of_another_batch():
    theirs = replica("ready", model="o", ready_at=1)
    scene = {
        "clusters": "{a: {max_jobs: 1}}",
        "others": "o: {replicas: {min: 0}}",
        "demand": {"o": Demand(last_request_at=NOW - 500)},
    }
    assert plan(LIMITS, theirs, **scene, **backlog(10)) == ([], ["ready-a"])
    assert plan(LIMITS, theirs, **scene, backlogs=dict.fromkeys("mo", backlog(10)["backlogs"]["m"])) == ([], [])


def test_lines_spread_over_the_clusters_that_the_owner_may_use(lab):
    servers = [{"url": lab.engine("--name", name).url, "cluster": name} for name in ("a", "b", "closed")]
    gateway = lab.serve(
        clusters={"closed": {"allow": ["physics"]}}, models={"m": {"urls": servers, "replicas": {"concurrency": 20}}}
    )
    gateway.until_replicas("ready", 3)
    client = gateway.openai_as(gateway.create_key("user"))
    assert (
        ended(client, submit(client, [echo(number, gather=20) for number in range(100)])).request_counts.completed
        == 100
    )
    assert {entry["engine"] for entry in lab.journal("request")} == {"a", "b"}


def test_a_person_does_not_wait_for_a_batch_and_the_line_that_gave_way_runs_again(lab, tmp_path):
    gateway = lab.serve(models={"m": lab.model(replicas={"concurrency": 2})}, batches={"attempts": 1})
    batch = submit(gateway.openai, [echo(number, gate=str(tmp_path / "go")) for number in range(20)])
    eventually(lambda: len(lab.journal("request")) == 2)
    assert gateway.chat("m").status_code == 200
    assert [entry["body"].get("priority") for entry in lab.journal("request")[:3]] == [1000, 1000, None]
    (tmp_path / "go").touch()
    assert answers(gateway.openai, ended(gateway.openai, batch)) == echoes(range(20))
    assert gateway.get("/v1/usage")["requests"] == 21


def test_people_share_equally_however_many_batches_each_has(lab, tmp_path):
    gateway = lab.serve(models={"m": lab.model(replicas={"concurrency": 4})})
    clients = {name: gateway.openai_as(gateway.create_key(name)) for name in "ab"}
    script = {"gate": str(tmp_path / "go"), "delay": 0.002}
    batches = [
        submit(clients[name[0]], [request(str(n), user=name, script=script) for n in range(200)])
        for name in ("a1", "a2", "b")
    ]
    eventually(lambda: gateway.metric("hotpool_requests_waiting") == 24)
    (tmp_path / "go").touch()
    ended(clients["b"], batches[2])
    served = Counter(entry["body"]["user"] for entry in lab.journal("request")[:300])
    assert 130 <= served["b"] <= 170
    assert min(served["a1"], served["a2"]) >= 50


@pytest.mark.slow
def test_a_batch_starts_replicas_to_meet_its_window_and_releases_them(lab):
    gateway = lab.serve(hot=False, models={"m": lab.model(replicas={"min": 0, "max": 2, "concurrency": 2})})
    batch = submit(gateway.openai, [echo(number, delay=0.1) for number in range(1500)], window="100s")
    assert all(replica["for_batches"] for replica in gateway.until_replicas("ready", 2))
    until(gateway.openai, batch, lambda now: now.request_counts.completed)
    gateway.openai.batches.cancel(batch.id)
    gateway.until_replicas("stopped", 2)
    assert gateway.get("/admin/v1/decisions")["data"][0]["reason"] == "no batch has lines left"


def test_a_server_that_refuses_everything_costs_no_line(lab):
    gateway = lab.serve(
        models={"m": {"urls": [lab.engine("--name", name).url for name in "ab"], "replicas": {"concurrency": 2}}},
        batches={"attempts": 2},
    )
    gateway.until_replicas("ready", 2)
    lines = [request(str(number), script={"status": 503, "only_on": "a"}) for number in range(60)]
    assert ended(gateway.openai, submit(gateway.openai, lines)).request_counts.completed == 60
    assert lab.journal("request", engine="a")
