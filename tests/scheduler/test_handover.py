import pytest

from hotpool_core.settings import parse
from hotpool_scheduler.fleet import Demand, Versions
from tests.support.policy import NOW, decide, holds, plan, replica, seen

ONE = "{a: {scheduler: slurm}}"
CAPPED = "{a: {scheduler: slurm, max_jobs: 1}}"
CURRENT = parse(f"clusters: {ONE}\nmodels: {{m: }}").blueprint("m", "a").version
SLOW = {"clusters": ONE, "timings": seen(a=200, load=600)}  # so the lead is 1,000 s, and the margin 300


def ending_in(seconds, name="old", **fields):
    return replica("ready", id=name, ready_at=1, started_at=0, drains_at=NOW + seconds, **fields)


def outdated(name="old"):
    return replica("ready", id=name, ready_at=1, version="earlier")


def test_a_successor_is_submitted_in_time_for_its_queue_and_its_load():
    assert decide("{max: 1}", ending_in(1301), **SLOW) == []
    [start] = decide("{max: 1}", ending_in(1299), **SLOW)
    assert start.replaces == "old"
    assert "walltime" in start.reason


def test_the_old_replica_drains_only_when_its_successor_is_ready():
    assert plan("{max: 1}", ending_in(5000), replica("loading", replaces="old"), **SLOW) == ([], [])
    assert plan("{max: 1}", ending_in(5000), replica("ready", replaces="old"), **SLOW) == ([], ["old"])


def test_a_walltime_that_only_the_workload_manager_knows_counts_too():
    def job(seconds):
        return replica("ready", ready_at=1, started_at=0, ends_at=NOW + seconds)

    assert [plan("{}", job(seconds), **SLOW) for seconds in (2000, 1000, 100)] == [
        ([], []),
        (["a"], []),
        (["a"], ["ready-a"]),
    ]


def test_successors_exceed_the_maximum_by_one_and_begin_early_enough_for_all():
    three = [ending_in(3800 + n, f"r{n}") for n in range(3)]
    [start] = decide("{min: 3, max: 3}", *three, **SLOW)
    assert start.replaces == "r0"
    soon = [ending_in(100, f"r{n}") for n in range(3)]
    assert plan("{min: 3, max: 3}", *soon, **SLOW) == (["a"], [])
    assert plan("{min: 3, max: 3}", *soon, replica("draining"), **SLOW) == ([], [])


def test_an_idle_model_gets_no_successor():
    assert plan("{min: 0}", ending_in(100), **SLOW) == ([], ["old"])
    assert plan("{min: 0}", ending_in(100), demand=Demand(last_request_at=NOW - 1000), **SLOW) == (["a"], [])


def test_without_room_an_only_replica_serves_to_its_end_and_the_reason_is_given():
    assert plan("{}", ending_in(100), clusters=CAPPED) == ([], [])
    assert holds("{}", ending_in(100), clusters=CAPPED) == ["old has no successor: a is at its `max_jobs`, 1"]


def test_changed_settings_are_rolled_out_like_a_hand_over():
    [start] = decide("{max: 1}", outdated(), clusters=ONE)
    assert (start.replaces, start.version) == ("old", CURRENT)
    assert plan("{}", replica("loading", version="earlier"), clusters=ONE) == (["a"], ["loading-a"])


def test_without_room_a_roll_out_drains_first_one_at_a_time():
    [stop] = decide("{}", outdated(), clusters=CAPPED)
    assert "must drain before its successor starts: a is at its `max_jobs`, 1" in stop.reason
    two = "{a: {scheduler: slurm, max_jobs: 2}}"
    assert plan("{min: 2}", outdated("r0"), outdated("r1"), clusters=two) == ([], ["r0"])
    assert plan("{min: 2}", outdated("r1"), replica("draining"), clusters=two) == ([], [])
    assert plan("{min: 2}", outdated("r1"), replica("loading", version=CURRENT), clusters=two) == ([], [])


def test_when_new_settings_fail_the_roll_out_stops_and_the_last_good_ones_are_started():
    halted = {"clusters": ONE, "versions": {"m": Versions({"a": ("earlier", 2)}, frozenset([CURRENT]))}}
    assert plan("{}", outdated(), **halted) == ([], [])
    start, hold = decide("{}", **halted)
    assert (start.version, start.gpus) == ("earlier", 2)
    assert "the roll-out has stopped" in hold.reason


def test_settings_that_fail_with_nothing_to_fall_back_on_are_tried_again():
    [start] = decide("{}", clusters=ONE, versions={"m": Versions({}, frozenset([CURRENT]))})
    assert start.version == CURRENT


@pytest.mark.parametrize(("ahead", "expected"), [(2000, ([], [])), (1000, (["b"], [])), (100, (["b"], ["ready-a"]))])
def test_work_moves_away_ahead_of_maintenance(ahead, expected):
    window = f"maintenance: [{{start: {NOW + ahead}, end: {NOW + 9999}}}]"
    clusters = f"{{a: {{scheduler: slurm, {window}}}, b: {{scheduler: slurm}}}}"
    assert plan("{}", replica("ready", ready_at=1), clusters=clusters, timings=seen(a=0, b=200, load=600)) == expected


def test_with_nowhere_to_go_a_replica_serves_until_maintenance():
    clusters = f"{{a: {{maintenance: [{{start: {NOW + 200}, end: {NOW + 9999}}}]}}}}"
    assert plan("{}", replica("ready", ready_at=1), clusters=clusters) == ([], [])
    assert "about to go into maintenance" in holds("{}", replica("ready", ready_at=1), clusters=clusters)[0]


def test_one_successor_relieves_one_replica():
    successors = replica("queued", replaces="r0"), replica("ready", replaces="r1")
    assert plan("{min: 2}", ending_in(500, "r0"), ending_in(600, "r1"), *successors, **SLOW) == ([], ["r1"])


def test_a_stopped_roll_out_starts_nothing_where_no_settings_have_worked():
    halted = {"m": Versions({"a": ("earlier", 0)}, frozenset([CURRENT]))}
    failed = replica("failed", ended_at=NOW - 1000)
    assert plan("{min: 2}", failed, clusters="{a: {scheduler: slurm}, b: {scheduler: slurm}}", versions=halted)[0] == [
        "a",
        "a",
    ]


def test_another_models_long_queue_does_not_cost_a_new_replica_its_life():
    fresh = replica("ready", ready_at=NOW - 600, started_at=NOW - 900, drains_at=NOW + 6 * 3600)
    stuck = replica("queued", model="o", created_at=NOW, expected_start=NOW + 8 * 3600)
    assert plan("{}", fresh, stuck, others="o: ", **SLOW) == ([], [])
    assert plan("{}", fresh, stuck, others="o: ", **SLOW, now=NOW + 4 * 3600) == (["a"], [])
