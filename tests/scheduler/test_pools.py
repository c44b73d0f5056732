"""The policy, where a cluster has a pool. Its jobs have four GPUs."""

import pytest

from hotpool_core.replicas import State
from hotpool_core.settings import parse
from hotpool_scheduler.decisions import Hold, Sleep, Start, StartJob, Stop, StopJob, Wake
from hotpool_scheduler.fleet import Contact, Demand, Snapshot
from hotpool_scheduler.load_history import SLOT, LoadHistory, Slot
from hotpool_scheduler.policy import Policy
from hotpool_scheduler.records import JobRecord, ReplicaRecord
from tests.support.policy import seen

NOW = 1_000_000
WAITS, BUSY, IDLE = Demand(0, 1, NOW), Demand(1, 0, NOW), Demand(last_request_at=NOW - 1000)
SIZES = {"a": 1, "b": 1, "c": 1, "d": 1, "e": 1, "pair": 2, "big": 4, "half": 0.5, "other-half": 0.5}
VERSION = parse("{models: {}, clusters: {hpc: {scheduler: slurm, pool: {gpus: 4}}}}").clusters["hpc"].pool_version


def job(name="j1", **fields):
    defaults = {"created_at": 0, "submitted_at": 0, "started_at": 1, "gpus": 4, "version": VERSION}
    return JobRecord(id=name, cluster="hpc", pooled=True, **defaults | fields)


J1, J2 = job(), job("j2")


def awake(model, *gpu_ids, job=J1, state="ready", **fields):
    loaded = {"loading_at": 1, "ready_at": 301, "awake_at": 301} if state in ("ready", "asleep") else {}
    defaults = {"id": model, "created_at": 0, "gpus": SIZES[model], "sleeps": True, **loaded}
    return ReplicaRecord(model=model, job=job, state=State(state), gpu_ids=gpu_ids, **defaults | fields)


def asleep(model, *gpu_ids, **fields):
    return awake(model, *gpu_ids, **{"state": "asleep", "wanted_asleep": True} | fields)


def used(every):
    """In one of so many five minutes, for a week."""
    history = LoadHistory()
    for number in range(NOW // SLOT - 2016, NOW // SLOT - 12, every):
        history.restore(number, Slot(1, 10), NOW)
    return history


def decide(*replicas, jobs=(J1,), pool="", cluster="", model="replicas: {min: 0}", snapshot=None, ran=(), **demand):
    models = ", ".join(f"{name}: {{clusters: {{hpc: {{gpus: {gpus}}}}}, {model}}}" for name, gpus in SIZES.items())
    settings = parse(
        f"{{clusters: {{hpc: {{scheduler: slurm, pool: {{gpus: 4, {pool}}}, {cluster}}}}}, models: {{{models}}}}}"
    )
    demand = {replica.model: IDLE for replica in replicas if replica.active} | demand
    last_ready = {replica.model: replica for replica in replicas if replica.ready_at} | dict(ran)
    return Policy(settings).decide(Snapshot(replicas, demand, jobs, last_ready, **snapshot or {}), NOW)


def plan(*replicas, **options):
    return [_in_short(decision) for decision in decide(*replicas, **options) if not isinstance(decision, Hold)]


def _in_short(decision):
    match decision:
        case Start():
            where = "new" if decision.job.startswith("new") else decision.job
            gpus = " ".join(map(str, decision.gpu_ids))
            return f"load {decision.model}{' asleep' * decision.asleep} in {where} on {gpus}"
        case Sleep() | Wake() | Stop():
            return f"{type(decision).__name__.lower()} {decision.replica.id}"
        case StartJob():
            return "submit"
        case StopJob():
            return f"release {decision.job.id}"


FULL = [awake(model, gpu) for gpu, model in enumerate("abcd")]
ALL_BUSY = dict.fromkeys("abcd", BUSY)


def test_cold_models_share_the_job_that_the_first_asks_for():
    assert plan(jobs=(), a=WAITS, b=WAITS, pair=WAITS) == [
        *("submit", "load a in new on 0", "load b in new on 1", "load pair in new on 2 3")
    ]


def test_a_sleeper_is_woken_rather_than_another_replica_loaded_on_free_gpus():
    assert plan(asleep("a", 0), awake("b", 0), a=WAITS) == ["sleep b", "wake a"]


def test_free_gpus_are_taken_before_anybodys():
    assert plan(*FULL[:3], e=WAITS) == ["load e in j1 on 3"]


def test_the_replica_that_is_least_likely_to_be_wanted_yields_before_a_job_is_asked_for():
    history = {"a": used(2), "b": used(3), "c": used(50), "d": used(4)}
    assert plan(*FULL, e=WAITS, pool="max_jobs: 1", snapshot={"history": history}) == ["sleep c", "load e in j1 on 2"]
    assert plan(*FULL, e=WAITS)[0].startswith("sleep")


def test_busy_replicas_keep_their_gpus_while_another_job_can_be_had():
    assert plan(*FULL, **ALL_BUSY, e=WAITS) == ["submit", "load e in new on 0"]


@pytest.mark.parametrize("cap", [{"pool": "max_jobs: 1"}, {"cluster": "max_jobs: 1"}, {"cluster": "max_gpus: 7"}])
def test_at_a_cap_busy_models_take_turns_that_outlast_a_switch(cap):
    def with_a_awake_for(seconds):
        return plan(awake("a", 0, awake_at=NOW - seconds), *FULL[1:], asleep("e", 0), **ALL_BUSY, e=WAITS, **cap)

    assert (with_a_awake_for(19), with_a_awake_for(20)) == ([], ["sleep a", "wake e"])


def test_a_promised_replica_yields_only_to_another_promise():
    assert plan(*FULL, e=WAITS, pool="max_jobs: 1", snapshot={"overrides": {m: {"min": 1} for m in "abcd"}}) == []
    promised = {"overrides": {m: {"min": 1} for m in "abcde"}}
    assert plan(*FULL, e=WAITS, pool="max_jobs: 1", snapshot=promised) == ["sleep a", "load e in j1 on 0"]


def test_small_models_cannot_take_the_gpus_whose_turn_a_large_one_waits_for():
    replicas = asleep("big", 0, 1, 2, 3), awake("a", 0, awake_at=NOW - 1), asleep("b", 1, awake_at=NOW - 5)
    assert plan(*replicas, pool="max_jobs: 1", big=WAITS, a=BUSY, b=WAITS) == []
    assert plan(*replicas[1:], pool="max_jobs: 1", a=BUSY, b=WAITS) == ["wake b"]


def test_scattered_small_replicas_move_together_for_a_large_one():
    options = {"jobs": (J1, J2), "cluster": "max_jobs: 2", "a": BUSY, "b": BUSY, "big": WAITS}
    a, b = awake("a", 0), awake("b", 0, job=J2)
    assert plan(a, b, **options) == ["load a in j2 on 1"]
    moving = awake("a", 1, job=J2, id="a2", replaces="a", state="loading")
    assert plan(a, b, moving, **options) == []
    assert plan(a, b, awake("a", 1, job=J2, id="a2", replaces="a"), **options) == [
        "stop a",
        "load big in j1 on 0 1 2 3",
    ]


def test_shares_fill_one_gpu_before_they_take_another():
    assert plan(awake("half", 2), half=BUSY, **{"other-half": WAITS}) == ["load other-half in j1 on 2"]
    assert plan(awake("half", 0), half=BUSY, a=WAITS) == ["load a in j1 on 1"]


def test_an_idle_replica_sleeps_if_it_can_and_otherwise_stops():
    long_idle = dict.fromkeys("ab", Demand(last_request_at=NOW - 1800))
    assert plan(awake("a", 0), awake("b", 1, sleeps=False), pool="min_jobs: 1", **long_idle) == ["sleep a", "stop b"]


def test_the_least_used_sleeper_gives_up_its_memory():
    def with_a_used_in_one_of(every):
        history = {"a": used(every), "b": used(5), "c": used(20)}
        options = {
            "pool": "memory: 100GB, min_jobs: 1",
            "model": "weights_size: 40GB, replicas: {min: 0, predict: false}",
        }
        return plan(awake("a", 0), asleep("b", 1), asleep("c", 2), a=Demand(), snapshot={"history": history}, **options)

    assert (with_a_used_in_one_of(10), with_a_used_in_one_of(40)) == (["stop c", "sleep a"], ["stop a"])


def test_memory_goes_by_measured_sizes_and_by_half_of_the_nodes_unless_the_settings_say():
    small = job(memory=100)
    replicas = awake("a", 0, job=small, weights_size=30), asleep("b", 1, job=small, weights_size=30)
    assert plan(*replicas, jobs=[small], pool="min_jobs: 1", a=Demand()) == ["stop a"]
    assert plan(replicas[0], jobs=[small], pool="min_jobs: 1", a=Demand()) == ["sleep a"]


def test_a_job_is_asked_for_before_the_pool_is_full_if_other_models_are_often_wanted():
    sleepers = asleep("d", 3), asleep("e", 3), asleep("pair", 2, 3)

    def with_others_used_in_one_of(every):
        history = {replica.model: used(every) for replica in sleepers}
        decisions = decide(*FULL[:3], *sleepers, **dict.fromkeys("abc", BUSY), snapshot={"history": history})
        return [decision.reason for decision in decisions if isinstance(decision, StartJob)]

    assert (with_others_used_in_one_of(1), with_others_used_in_one_of(30)) == (["the pool is nearly full"], [])


def test_a_job_is_renewed_with_its_replicas_and_sleepers_and_ends_when_they_have_loaded():
    def ending_in(seconds, *more, jobs=()):
        old = job(drains_at=NOW + seconds)
        replicas = awake("a", 0, job=old), asleep("b", 0, job=old)
        return plan(*replicas, *more, jobs=[old, *jobs], a=BUSY, snapshot={"timings": seen(hpc=600)})

    assert ending_in(4000) == []
    assert ending_in(2000) == ["submit", "load a in new on 0", "load b asleep in new on 1"]
    new = job("j2", replaces="j1")
    loading = [awake("a", 0, job=new, id="a2", replaces="a", state="loading")]
    loading.append(asleep("b", 1, job=new, id="b2", replaces="b", state="loading"))
    assert ending_in(1500, *loading, jobs=[new]) == []
    loaded = awake("a", 0, job=new, id="a2", replaces="a"), asleep("b", 1, job=new, id="b2", replaces="b")
    assert ending_in(1000, *loaded, jobs=[new]) == ["stop a", "stop b"]
    assert plan(*loaded, jobs=[job(drains_at=NOW + 900), new], a=BUSY) == ["release j1"]


def test_a_sleeper_that_still_loads_gives_way_to_a_successor_that_is_nearly_late():
    def ending_in(seconds):
        old, new = job(drains_at=NOW + seconds), job("j2", replaces="j1")
        successor = awake("big", 0, 1, 2, 3, job=new, id="big2", replaces="big", state="queued")
        replicas = awake("big", 0, 1, 2, 3, job=old), successor, asleep("b", 0, job=new, state="loading")
        return plan(*replicas, jobs=[old, new], big=BUSY)

    assert (ending_in(1300), ending_in(1100)) == ([], ["stop b"])


def test_a_sleeper_whose_report_comes_after_that_of_the_next_on_its_gpu_is_left_alone():
    assert plan(awake("a", 0, state="loading"), asleep("b", 0, state="loading"), a=WAITS) == []


def test_when_load_falls_the_lightest_job_is_emptied_and_given_back():
    replicas = awake("a", 0), awake("b", 1), awake("c", 0, job=J2)
    assert plan(*replicas, jobs=(J1, J2)) == ["load c in j1 on 2"]
    assert plan(*replicas[:2], jobs=(J1, J2)) == ["release j2"]
    assert plan(*replicas[:2], jobs=(J1, J2), pool="min_jobs: 2") == []
    assert plan(asleep("a", 0)) == ["release j1"]


def test_a_replica_leaves_a_queued_job_for_one_that_has_come_free():
    queued = job("j2", started_at=None)
    waiting = awake("e", 0, job=queued, state="queued")
    assert plan(*FULL[:3], waiting, jobs=(J1, queued), e=WAITS, pool="min_jobs: 2") == ["stop e", "load e in j1 on 3"]


def test_a_job_that_runs_is_used_while_its_cluster_is_unreachable():
    lost = {"contacts": {"hpc": Contact("no answer", lost_at=1)}}
    assert plan(asleep("a", 0), a=WAITS, b=WAITS, big=WAITS, snapshot=lost) == ["load b in j1 on 1", "wake a"]


def test_jobs_that_fail_are_asked_for_less_and_less_often():
    def after(failures, seconds):
        failed = job(started_at=None, failed=True, ended_at=NOW - seconds)
        return plan(jobs=[failed] * failures, pool="min_jobs: 1")

    assert [after(1, 14), after(1, 15), after(3, 59), after(3, 60)] == [[], ["submit"], [], ["submit"]]


def test_new_job_settings_replace_one_job_at_a_time():
    old = [job(name, version="earlier") for name in ("j1", "j2")]
    replicas = awake("big", 0, 1, 2, 3, job=old[0]), awake("pair", 0, 1, job=old[1])
    assert plan(*replicas, jobs=old, big=BUSY, pair=BUSY) == ["submit", "load big in new on 0 1 2 3"]


def test_a_model_with_job_options_of_its_own_gets_a_job_of_its_own():
    settings = parse(
        "clusters: {hpc: {scheduler: slurm, pool: {gpus: 4}}}\n"
        "models: {wide: {clusters: {hpc: {nodes: 2}}}, paid: {clusters: {hpc: {account: x}}}, plain: }"
    )
    starts = [each for each in Policy(settings).decide(Snapshot([]), NOW) if isinstance(each, Start)]
    assert [(each.model, each.gpus, bool(each.job)) for each in starts] == [
        *(("wide", 8, False), ("paid", 1, False), ("plain", 1, True))
    ]


@pytest.mark.parametrize("left", [-1, 20])
def test_nothing_is_loaded_into_a_job_that_ends_before_it_would_be_ready(left):
    assert plan(jobs=[job(drains_at=NOW + left)], cluster="max_jobs: 1", a=WAITS) == ["release j1"]


def test_a_queued_job_is_kept_for_users_while_the_free_gpus_elsewhere_are_spoken_for():
    queued = job("j2", started_at=None)
    pair = asleep("pair", 0, 1, awake_at=None), awake("pair", 2, 3, id="p2", replaces="pair", state="loading")
    replicas = awake("a", 0, awake_at=NOW), *pair, awake("half", 0, job=queued, state="queued")
    assert plan(*replicas, jobs=(J1, queued), a=BUSY, pair=WAITS, half=WAITS) == []


def test_models_take_turns_while_their_cluster_is_unreachable():
    lost = {"contacts": {"hpc": Contact("no answer", lost_at=1)}}
    assert plan(*FULL, **ALL_BUSY, e=WAITS, snapshot=lost) == ["sleep a", "load e in j1 on 0"]


def test_no_job_is_asked_for_in_order_to_give_one_back():
    replicas = awake("pair", 0, 1), awake("a", 0, job=J2)
    options = {"pool": "max_jobs: 2", "model": "replicas: {min: 0, max: 2, concurrency: 10}"}
    assert "submit" not in plan(*replicas, jobs=(J1, J2), pair=Demand(9, 0, NOW), a=BUSY, **options)


def test_a_model_that_minimums_shut_out_is_told_whose():
    [hold] = decide(awake("a", 0), big=WAITS, pool="max_jobs: 1", snapshot={"overrides": {"a": {"min": 1}}})
    assert hold.reason == "`min` or a reservation keeps the GPUs of hpc for a"


def test_no_sleeper_is_loaded_on_gpus_that_users_wait_for():
    def with_a_job_for(**demand):
        ran = {"big": awake("big", 0, 1, 2, 3)}
        return plan(jobs=(), pool="min_jobs: 1", snapshot={"history": {"big": used(50)}}, ran=ran, **demand)

    assert with_a_job_for() == ["submit", "load big asleep in new on 0 1 2 3"]
    assert with_a_job_for(a=WAITS) == ["submit", "load a in new on 0"]
