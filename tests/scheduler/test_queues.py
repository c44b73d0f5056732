"""What the policy does about placements in a list, and about jobs that do not start."""

import pytest

from hotpool_core.errors import SettingsError
from hotpool_core.replicas import Outlook
from hotpool_core.settings import parse
from hotpool_scheduler.bad_nodes import bad_nodes
from hotpool_scheduler.decisions import Hold, Start, StartJob, Stop
from hotpool_scheduler.fleet import Contact, Demand, Snapshot, Versions
from hotpool_scheduler.records import JobRecord
from hotpool_scheduler.wait_estimates import WaitEstimator
from tests.support.policy import NOW, decide, holds, plan, replica

ONE, TWO = "{a: {scheduler: slurm}}", "{a: {scheduler: slurm}, b: {scheduler: slurm}}"
LIST = "[{qos: cheap, preemptible: true}, {gpu_type: h100}, {queue: last}]"
WAITING, IDLE = Demand(waiting=1, last_request_at=NOW), Demand(last_request_at=NOW - 300)


def listed(limits, *replicas, demand=WAITING, **options):
    """The placements of the starts, and the replicas to stop."""
    decisions = decide(f"{limits}, clusters: {{a: {LIST}}}", *replicas, demand=demand, **{"clusters": ONE} | options)
    starts = [each.placement for each in decisions if isinstance(each, Start)]
    return starts, [each.replica.id for each in decisions if isinstance(each, Stop)]


def queued(outlook="will_start", state="queued", **fields):
    return replica(state, **{"outlook": Outlook(outlook), "job_reason": "why", "created_at": NOW - 5} | fields)


def ready(name, model="m", **fields):
    return replica("ready", **{"id": name, "model": model, "started_at": 1, "ready_at": 2} | fields)


def test_the_first_placement_is_preferred_and_one_that_has_failed_is_passed_over():
    assert listed("{min: 0}") == ([0], [])
    assert listed("{min: 0}", replica("failed", ended_at=NOW - 3000)) == ([1], [])


def test_a_job_that_will_never_start_moves_down_the_list_and_the_last_one_stays():
    assert listed("{min: 0, max: 1}", queued("never")) == ([1], ["queued-a"])
    given_up = [queued("never", "stopped", id=str(n), placement=n, ended_at=NOW - 3) for n in (0, 1)]
    assert listed("{min: 0}", given_up[0], queued("never", placement=1)) == ([2], ["queued-a"])
    assert listed("{min: 0}", *given_up, queued("never", placement=2)) == ([], [])


def test_it_gives_up_its_place_under_max_jobs_for_the_next_placement():
    full = "{a: {scheduler: slurm, max_jobs: 1}}"
    assert listed("{min: 0}", queued("never"), clusters=full) == ([], ["queued-a"])
    assert listed("{min: 0}", queued("never", "stopped", ended_at=NOW - 1), clusters=full) == ([1], [])


def test_it_moves_to_another_cluster_or_else_the_cause_is_given():
    assert plan("{min: 1}", queued("never"), clusters=TWO) == (["b"], ["queued-a"])
    assert holds("{min: 1}", queued("never"), clusters=ONE) == ["its job on a cannot start: why"]


def test_a_slow_job_gets_a_twin_further_down_the_list_which_moves_on_in_turn():
    slow, late = queued(id="first", created_at=NOW - 1000), queued(id="first", expected_start=NOW + 7200)
    assert [listed("{min: 0}", each) for each in (queued(), slow, late)] == [([], []), ([1], []), ([1], [])]
    assert listed("{min: 0}", slow, queued(placement=1, races="first")) == ([], [])
    assert listed("{min: 0}", slow, queued(placement=1, races="first", created_at=NOW - 600)) == ([2], ["queued-a"])
    tried = queued(state="stopped", placement=1, races="first")
    assert listed("{min: 0}", slow, tried, queued(placement=2, races="first", created_at=NOW - 600)) == ([], [])


def test_no_job_gives_up_its_place_for_a_placement_that_was_a_dead_end_within_the_hour():
    dead = [queued("never", "stopped", id=str(n), placement=n, ended_at=NOW - 1000) for n in (1, 2)]
    assert listed("{min: 0}", *dead, queued("never")) == ([], [])
    slow, twin = queued(id="first", created_at=0), queued(placement=1, races="first", created_at=NOW - 600)
    assert listed("{min: 0}", slow, dead[1], twin) == ([], [])


def test_a_twin_carries_on_when_its_first_is_given_up():
    twin = queued(id="twin", placement=1, races="first")
    assert listed("{min: 0}", queued("never", id="first"), twin) == ([], ["first"])
    first = queued("never", "stopped", id="first", ended_at=NOW - 700)
    assert listed("{min: 0}", first, queued(id="twin", placement=1, races="first", created_at=0)) == ([2], [])


def test_a_promised_replica_that_a_preemptible_twin_has_overtaken_keeps_its_place_and_takes_over():
    cheap, safe = ready("cheap", races="safe"), {"id": "safe", "placement": 1}
    assert listed("{min: 1}", queued(**safe), cheap, demand=Demand()) == ([], [])
    assert listed("{min: 1}", ready("safe", placement=1, started_at=9), cheap, demand=Demand()) == ([], ["cheap"])
    assert listed("{min: 0}", queued(**safe), cheap) == ([], ["safe"])


def test_a_halted_roll_out_goes_back_to_the_placement_that_worked():
    settings = parse(f"clusters: {ONE}\nmodels: {{m: {{clusters: {{a: {LIST}}}}}}}")
    failed = frozenset(settings.blueprint("m", "a", index).version for index in range(3))
    assert listed("{min: 1}", versions={"m": Versions({"a": ("old", 1)}, failed, {"a": 2})}) == ([2], [])


def test_a_slow_job_gets_a_twin_on_a_cluster_that_has_free_nodes():
    slow = queued(expected_start=NOW + 7200)
    assert plan("{min: 1}", slow, clusters=TWO, contacts={"b": Contact(free_nodes=0)}) == ([], [])
    assert plan("{min: 1}", slow, clusters=TWO, contacts={"b": Contact(free_nodes=2)}) == (["b"], [])


def test_one_of_the_promised_replicas_is_not_preemptible_and_it_is_the_last_to_go():
    assert listed("{min: 3}") == ([1, 0, 0], [])
    cheap, safe = ready("cheap"), ready("safe", placement=1, created_at=1)
    assert listed("{min: 1}", cheap, safe, demand=Demand()) == ([], ["cheap"])
    broken = [replica("failed", id=str(n), placement=n, ended_at=NOW - 1) for n in (1, 2)]
    assert listed("{min: 1}", *broken) == ([0], [])


def at_a_limit(*replicas, theirs=IDLE, **options):
    others = "o: {replicas: {min: 0}}, p: {replicas: {min: 0}}, q: {replicas: {min: 0}, clusters: {a: {qos: other}}}"
    demand = {
        "m": WAITING,
        "o": theirs,
        "p": Demand(running=1, last_request_at=NOW),
        "q": Demand(last_request_at=NOW - 400),
    }
    return plan("{min: 0}", queued("needs_room"), *replicas, clusters=ONE, others=others, demand=demand, **options)


def test_at_the_sites_limit_one_idle_job_of_the_same_kind_yields():
    assert at_a_limit(ready("o1", "o"), ready("p1", "p"), ready("q1", "q")) == ([], ["o1"])
    assert at_a_limit(ready("p1", "p")) == ([], [])
    assert at_a_limit(ready("has passed it", "o", created_at=NOW - 2), ready("p1", "p")) == ([], [])


@pytest.mark.parametrize(
    ("state", "ended_at", "stops"), [("draining", None, []), ("stopped", NOW - 5, []), ("stopped", NOW - 500, ["o1"])]
)
def test_no_second_yields_while_the_first_is_making_room(state, ended_at, stops):
    first = replica(state, model="o", started_at=1, ready_at=2, ended_at=ended_at)
    assert at_a_limit(first, ready("o1", "o"), ready("p1", "p")) == ([], stops)


def test_in_a_queue_for_one_job_a_replica_drains_first_only_if_it_has_no_end_of_its_own():
    successor = queued("needs_room", replaces="old")
    assert plan("{min: 1}", ready("old", restart=True), successor, clusters=ONE) == ([], ["old"])
    assert plan("{min: 1}", ready("old", drains_at=NOW + 60), successor, clusters=ONE) == ([], [])


def pool_job(name, **fields):
    version = parse(f"{{models: {{}}, clusters: {POOL}}}").clusters["a"].pool_version
    return JobRecord(id=name, cluster="a", created_at=0, pooled=True, gpus=1, version=version, **fields)


POOL = "{a: {scheduler: slurm, pool: {gpus: 1}}}"


def in_a_full_pool(*replicas, **options):
    busy = ready("o1", "o", job=pool_job("runs", started_at=1), gpus=1, gpu_ids=(0,), sleeps=True)
    demand = {"m": WAITING, "o": Demand(running=1, last_request_at=NOW)}
    return decide(
        "{min: 0}", busy, *replicas, clusters=POOL, others="o: {replicas: {min: 0}}", demand=demand, **options
    )


def test_a_pool_at_a_learned_limit_asks_for_no_job_and_its_models_take_turns():
    def after_a_blocked_job(ago):
        job = pool_job("blocked", outlook=Outlook.NEEDS_ROOM, ended_at=NOW - ago)
        return in_a_full_pool(replica("stopped", model="o", job=job))

    assert any(isinstance(each, StartJob) for each in after_a_blocked_job(4000))
    assert [each.job for each in after_a_blocked_job(2000) if isinstance(each, Start)] == ["runs"]
    assert not any(isinstance(each, StartJob) for each in after_a_blocked_job(2000))


@pytest.mark.parametrize("outlook", [Outlook.NEEDS_ROOM, Outlook.NEVER])
def test_a_replica_leaves_a_pools_stalled_job_for_one_that_runs(outlook):
    stuck = replica("queued", job=pool_job("stuck", outlook=outlook), gpus=1, gpu_ids=(0,))
    decisions = in_a_full_pool(stuck)
    assert [each.replica.id for each in decisions if isinstance(each, Stop)] == [stuck.id]
    assert [each.job for each in decisions if isinstance(each, Start)] == ["runs"]


def test_a_pool_whose_only_job_cannot_start_tells_the_next_model_why():
    stuck = replica(
        "queued", model="o", job=pool_job("stuck", outlook=Outlook.NEVER, job_reason="why"), gpus=1, gpu_ids=(0,)
    )
    decisions = decide("{min: 1}", stuck, clusters=POOL, others="o: ")
    assert {type(each) for each in decisions} == {Hold}
    assert all(each.reason.endswith("its job on a cannot start: why") for each in decisions)


def test_a_stalled_job_has_no_estimate_and_changes_nobody_elses():
    def wait(model, *replicas):
        snapshot = Snapshot(replicas, jobs=[each.job for each in replicas])
        return WaitEstimator(parse(f"{{clusters: {ONE}, models: {{m: , o: }}}}"), snapshot, NOW).of_model(model, ["a"])

    held = queued("never", created_at=0)
    assert (wait("m", held), wait("m", queued("never", "failed"))) == (None, None)
    assert wait("o", held) == wait("o") < wait("o", queued(created_at=0))


def test_a_node_is_left_out_for_longer_with_each_fault():
    faults = [replica("failed", node="n1", node_fault="no GPU", ended_at=at).job for at in (NOW - 5000, NOW - 1000)]
    assert bad_nodes(faults[1:], [], NOW) == []
    assert [(node.name, node.reason, node.until) for node in bad_nodes(faults, [], NOW)] == [
        ("n1", "no GPU", NOW + 800)
    ]


def test_engines_that_keep_dying_blame_their_node_only_if_they_run_elsewhere():
    def died(node, message="The engine exited with status 1."):
        return replica("failed", node=node, message=message, ended_at=NOW - 1)

    def left_out(*replicas):
        return [node.name for node in bad_nodes([], replicas, NOW)]

    elsewhere = ready("fine", node="n2")
    assert left_out(*[died("n1")] * 3, elsewhere) == ["n1"]
    verdicts = ("Slurm says FAILED (NonZeroExitCode).", "PBS says Exit_status: 1\nPBS says comment: Job run")
    assert left_out(died("n1"), *(died("n1", f"{each} The engine exited.") for each in verdicts), elsewhere) == ["n1"]
    assert left_out(*[died("n1")] * 2, elsewhere) == []
    assert left_out(*[died("n1")] * 3) == []
    assert left_out(*[died("n1")] * 3, elsewhere, died("n2")) == []
    assert left_out(*[died("n1", "Its job was told to end.")] * 3, elsewhere) == []


@pytest.mark.parametrize(
    ("cluster", "placements", "words"),
    [
        ("{scheduler: slurm, partition: x}", "{}", "clusters.a.partition: unknown key. Here, use `queue`"),
        ("{scheduler: slurm}", "{gpus: many}", "models.m.clusters.a.gpus:"),
        ("{scheduler: slurm}", "[{}, {gpus: many}]", "models.m.clusters.a.1.gpus:"),
        ("{scheduler: slurm}", "[]", "at least 1"),
        ("{scheduler: pbs}", "{qos: cheap}", "PBS has no QOS"),
        (
            "{scheduler: slurm, pool: {gpus: 4}}",
            "[{qos: x}, {gpus: 2}]",
            "a.1: only the first in a list can use the `pool`",
        ),
    ],
)
def test_a_mistake_in_a_placement_is_named(cluster, placements, words):
    with pytest.raises(SettingsError, match=words):
        parse(f"clusters: {{a: {cluster}}}\nmodels: {{m: {{clusters: {{a: {placements}}}}}}}")


def test_a_listed_placement_reads_variables_and_slurms_walltimes_as_a_single_one_does():
    placement = "{walltime: 1-00:00:00, setup: 'echo $HOME', env: {HF_HOME: $SCRATCH/hf}}"
    single, several = (
        parse(f"clusters: {ONE}\nmodels: {{m: {{clusters: {{a: {each}}}}}}}") for each in (placement, f"[{placement}]")
    )
    assert (single.blueprint("m", "a"), single.job("m", "a").walltime) == (several.blueprint("m", "a"), 86400)
