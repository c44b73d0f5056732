import pytest

from hotpool_core.replicas import State
from hotpool_core.settings import parse
from hotpool_scheduler.fleet import Demand, ReplicaRecord, Snapshot
from hotpool_scheduler.policy import Start, Stop, decide

NOW = 100_000


def replica(state, cluster="a", **fields):
    defaults = {"id": f"{state}-{cluster}", "model": "m", "created_at": 0}
    return ReplicaRecord(cluster=cluster, state=State(state), **defaults | fields)


def plan(limits, *replicas, demand=None, clusters="{a: , b: }", now=NOW):
    settings = parse(f"clusters: {clusters}\nmodels: {{m: {{replicas: {limits}}}}}")
    decisions = decide(settings, Snapshot(replicas, {"m": demand or Demand()}), now)
    starts = [decision.cluster for decision in decisions if isinstance(decision, Start)]
    return starts, [decision.replica.id for decision in decisions if isinstance(decision, Stop)]


def test_the_minimum_is_spread_over_the_clusters():
    assert plan("{min: 3}") == (["a", "b", "a"], [])


@pytest.mark.parametrize(("state", "starts"), [("queued", []), ("loading", []), ("ready", []), ("draining", ["a"])])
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
    assert plan(limits, replica("loading"), demand=Demand(last_request_at=0)) == ([], [])
    assert plan(limits, replica("ready", ready_at=0), demand=Demand(last_request_at=NOW - 599)) == ([], [])
    assert plan(limits, replica("ready", ready_at=0), demand=Demand(last_request_at=NOW - 600)) == ([], ["ready-a"])
