from hotpool_scheduler.fleet import Contact, Demand
from tests.support.policy import NOW, decide, holds, plan, replica, seen

BATCH = "{a: {scheduler: slurm}, b: {scheduler: slurm}}"
FULL = "{a: {scheduler: slurm, gpus: 4, max_gpus: 8}}"
WAITING = Demand(waiting=1, last_request_at=NOW)


def other(name, model="o", **fields):
    return replica("ready", **{"id": name, "model": model, "gpus": 4, "ready_at": 1} | fields)


def short_of_room(their_limits, their_demand, *replicas, ask=plan):
    replicas = replicas or (other("o1"), other("o2", created_at=1))
    demand = {"m": WAITING, "o": their_demand}
    return ask("{min: 0}", *replicas, clusters=FULL, others=f"o: {{replicas: {their_limits}}}", demand=demand)


def test_the_cluster_with_the_shorter_observed_queue_wins():
    assert plan("{min: 2}", clusters=BATCH, timings=seen(a=3000, b=60)) == (["b", "b"], [])


def test_a_slow_load_counts_like_a_long_queue():
    timings = seen(a=0, load=900)
    timings.observe(replica("stopped", "b", started_at=200, ready_at=300))
    assert plan("{min: 1}", clusters=BATCH, timings=timings) == (["b"], [])


def test_the_workload_managers_estimate_outweighs_what_was_seen():
    stuck = replica("queued", model="o", created_at=NOW, expected_start=NOW + 7200)
    assert plan("{min: 1}", stuck, clusters=BATCH, others="o: ", timings=seen(a=60, b=600)) == (["b"], [])


def test_free_nodes_outweigh_a_queue_that_was_long():
    free = {"a": Contact(free_nodes=3)}
    assert plan("{min: 1}", clusters=BATCH, timings=seen(a=3000, b=600), contacts=free) == (["a"], [])


def test_a_job_that_queues_too_long_gets_one_twin_if_the_operator_allows():
    slow = replica("queued", created_at=NOW - 601)
    assert plan("{max: 1}", slow, clusters=BATCH) == ([], [])
    assert plan("{max: 1, hedge_after: 11m}", slow, clusters=BATCH) == ([], [])
    [twin] = decide("{max: 1, hedge_after: 10m}", slow, clusters=BATCH)
    assert (twin.cluster, twin.races) == ("b", slow.id)
    assert plan("{max: 1, hedge_after: 10m}", slow, replica("queued", "b", races=slow.id), clusters=BATCH) == ([], [])


def test_of_two_twins_the_first_to_start_is_kept():
    def stops(first, second):
        pair = replica("queued", started_at=first), replica("queued", "b", races="queued-a", started_at=second)
        return plan("{hedge_after: 10m}", *pair, clusters=BATCH)

    assert [stops(None, 5), stops(5, None), stops(6, 5)] == [([], ["queued-a"]), ([], ["queued-b"]), ([], ["queued-a"])]


def test_an_idle_model_yields_just_enough_to_one_with_waiting_users():
    idle = Demand(last_request_at=NOW - 200)
    assert short_of_room("{min: 0}", idle, other("o1"), other("p1", model="gone")) == ([], ["p1"])
    assert short_of_room("{min: 0}", idle, other("o1", gpus=8)) == ([], ["o1"])
    assert "waits for a replica on a to drain" in short_of_room("{min: 0}", idle, other("o1", gpus=8), ask=holds)[0]


def test_a_model_in_use_keeps_its_last_replica_and_a_minimum_is_never_given_up():
    only = other("o1", gpus=8)
    assert short_of_room("{min: 0}", Demand(last_request_at=NOW - 5), only) == ([], [])
    assert short_of_room("{min: 2}", Demand()) == ([], [])
    assert short_of_room("{min: 2}", Demand(), ask=holds) == ["no replica can start: a is at its `max_gpus`, 8"]


def test_a_busy_model_cannot_starve_one_that_has_no_replica():
    assert short_of_room("{min: 0, max: 4, concurrency: 1}", Demand(2, 9, NOW)) == ([], ["o2"])


def test_room_that_was_yielded_goes_to_the_model_that_waits():
    busy = Demand(1, 9, NOW)
    [start, *_] = short_of_room("{min: 0, max: 4, concurrency: 1}", busy, other("o1"), ask=decide)
    assert (start.model, start.cluster) == ("m", "a")
    assert short_of_room(
        "{min: 0, max: 4, concurrency: 1}", busy, other("o1"), replica("draining", model="o", gpus=4)
    ) == ([], [])
