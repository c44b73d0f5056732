import pytest

from hotpool_scheduler.fleet import Contact, Demand
from tests.support.policy import NOW, holds, plan, replica


def test_the_minimum_is_spread_over_the_clusters():
    assert plan("{min: 3}") == (["a", "b", "a"], [])


@pytest.mark.parametrize(("state", "starts"), [("queued", []), ("loading", []), ("ready", []), ("draining", ["b"])])
def test_replicas_on_their_way_count_and_draining_ones_do_not(state, starts):
    assert plan("{min: 1}", replica(state)) == (starts, [])


def test_the_least_useful_replica_is_the_one_to_stop():
    assert plan("{min: 1}", replica("ready"), replica("queued")) == ([], ["queued-a"])


def test_an_operators_node_is_neither_counted_nor_stopped():
    assert plan("{min: 1}", replica("ready", "theirs", managed=False)) == (["a"], [])


def test_replicas_that_left_the_settings_are_stopped():
    assert plan("{min: 0}", replica("ready", "gone"), replica("ready", model="gone")) == ([], ["ready-gone", "ready-a"])


@pytest.mark.parametrize(("failures", "backoff"), [(1, 1), (2, 2), (5, 16), (2000, 600)])
def test_each_failure_doubles_the_wait_for_the_next_try(failures, backoff):
    failed = [replica("failed", ended_at=NOW)] * failures
    assert plan("{min: 1}", *failed, clusters="{a: }", now=NOW + backoff - 0.1) == ([], [])
    assert plan("{min: 1}", *failed, clusters="{a: }", now=NOW + backoff) == (["a"], [])


def test_a_replica_that_served_for_long_clears_the_backoff():
    history = [replica("failed", ended_at=NOW - 1000)] * 20 + [replica("failed", ready_at=NOW - 900, ended_at=NOW)]
    assert plan("{min: 1}", *history, clusters="{a: }") == (["a"], [])


def test_after_a_failure_another_cluster_is_tried():
    assert plan("{min: 1}", replica("failed", ended_at=NOW - 100)) == (["b"], [])


def test_a_model_without_a_minimum_starts_on_demand_and_stops_when_idle():
    limits = "{min: 0, idle: 10m}"
    assert plan(limits) == ([], [])
    assert plan(limits, demand=Demand(waiting=1)) == (["a"], [])
    assert plan(limits, replica("loading"), demand=Demand(last_request_at=0, missed_at=0)) == ([], [])
    assert plan(limits, replica("ready", ready_at=0), demand=Demand(last_request_at=NOW - 599)) == ([], [])
    assert plan(limits, replica("ready", ready_at=0), demand=Demand(last_request_at=NOW - 600)) == ([], ["ready-a"])


@pytest.mark.parametrize("cap", ["max_jobs: 2", "gpus: 4, max_gpus: 11"])
def test_a_clusters_caps_hold_and_count_draining_replicas(cap):
    assert plan("{min: 5}", replica("draining", gpus=4), clusters=f"{{a: {{scheduler: slurm, {cap}}}}}") == (["a"], [])


def test_an_unreachable_cluster_keeps_its_replicas_and_gets_no_new_ones():
    lost = {"contacts": {"a": Contact("no answer", lost_at=NOW - 300)}}
    assert plan("{min: 2}", replica("ready"), **lost) == (["b"], [])
    assert plan("{min: 1}", replica("queued", submitted_at=1), **lost) == (["b"], [])
    assert plan("{min: 1}", replica("queued"), **lost) == (["b"], ["queued-a"])


@pytest.mark.parametrize(
    "closed",
    [
        {"draining": {"a"}},
        {"clusters": "{a: {maintenance: [{start: 1970-01-01T00:00:00Z, end: 1970-02-01T00:00:00Z}]}, b: }"},
    ],
)
def test_a_closed_clusters_replica_stops_once_another_has_taken_over(closed):
    assert plan("{min: 1}", replica("ready"), **closed) == (["b"], [])
    assert plan("{min: 1}", replica("ready"), replica("loading", "b", replaces="ready-a"), **closed) == ([], [])
    assert plan("{min: 1}", replica("ready"), replica("ready", "b"), **closed) == ([], ["ready-a"])


def test_requests_that_may_use_only_one_cluster_get_a_replica_there():
    def confined(last_request_at):
        return Demand(confined={frozenset("b"): last_request_at})

    a, b = replica("ready", ready_at=0), replica("ready", "b", ready_at=1, created_at=1)
    assert plan("{min: 1}", a, demand=confined(None)) == (["b"], [])
    assert plan("{min: 1, max: 1}", a, demand=confined(None)) == (["b"], [])
    assert plan("{min: 1}", a, replica("queued", "b"), demand=confined(None)) == ([], [])
    assert plan("{min: 1}", a, b, demand=confined(NOW)) == ([], ["ready-a"])
    assert plan("{min: 1}", a, b, demand=confined(0)) == ([], ["ready-b"])
    assert plan("{min: 1}", b, demand=confined(NOW)) == ([], [])


def test_one_missed_poll_submits_nothing_and_stops_nothing():
    blip = {"contacts": {"b": Contact("no answer", lost_at=NOW - 30)}}
    queued = replica("queued", "b", submitted_at=1)
    assert plan("{min: 1}", queued, **blip) == ([], [])
    assert plan("{min: 1}", replica("ready"), queued, draining={"a"}, **blip) == ([], [])
    assert plan("{min: 1}", replica("ready"), replica("failed", "b", ended_at=NOW), draining={"a"}) == ([], [])


def test_a_job_that_is_out_of_sight_does_not_keep_an_idle_model_hot():
    replicas = replica("queued", submitted_at=1), replica("ready", "b", ready_at=1)
    assert plan("{min: 0}", *replicas, contacts={"a": Contact("no answer", lost_at=1)}) == ([], ["queued-a", "ready-b"])


def test_a_replica_that_drains_because_it_was_preempted_counts_as_a_failure_at_once():
    assert plan("{min: 1}", replica("draining", message="Its job was told to end."), clusters="{a: }") == ([], [])


def test_groups_that_share_no_cluster_do_not_stop_each_others_replicas():
    a, b = replica("ready", ready_at=0), replica("ready", "b", ready_at=0)
    assert plan("{}", a, b, demand=Demand(confined={frozenset("a"): NOW, frozenset("b"): NOW})) == ([], [])
    second_waits = Demand(confined={frozenset("a"): NOW, frozenset("b"): None})
    assert holds("{max: 1}", a, demand=second_waits) == ["requests wait for another cluster, but `replicas.max` is 1"]


def test_load_that_is_confined_to_a_cluster_adds_replicas_there():
    demand = Demand(10, 30, NOW, {frozenset("b"): None}, {frozenset("b"): 40})
    assert plan("{max: 4, concurrency: 10}", replica("ready", "b", ready_at=0), demand=demand) == (["b"] * 3, [])
