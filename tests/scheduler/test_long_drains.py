"""A draining replica finishes its requests while its job has time. `drain_timeout` has no say in that."""

import os
import signal
import time
from contextlib import ExitStack

import pytest

from hotpool_core.settings import parse
from hotpool_scheduler.decisions import Start, Stop
from hotpool_scheduler.launchers.workload_manager import clock
from hotpool_scheduler.simulation.scenario import Scenario
from hotpool_scheduler.simulation.trace import MONDAY, Arrival
from hotpool_scheduler.simulation.world import STEP, World
from tests.support import scripted_pbs
from tests.support.lab import ANSWER, data_of, text_of
from tests.support.pbs import Pbs
from tests.support.policy import NOW, plan, replica
from tests.support.waiting import eventually

NONE = {"min": 0, "max": 0}


def slow_after(gate):
    return {"gate": str(gate), "gate_after": 2, "delay": 0.2}


@pytest.mark.slow
def test_streams_outlast_a_restart_a_roll_out_a_scale_down_a_removal_and_a_clusters_drain(lab):
    names = ["restarted", "changed", "scaled", "removed", "moved"]
    models = {name: lab.model(clusters={"closing" if name == "moved" else "open": {}}) for name in names}
    gateway = lab.serve(drain_timeout="0", clusters={"open": {}, "closing": {}}, models=models)
    with ExitStack() as stack:
        streams = [stack.enter_context(gateway.stream(name, script=slow_after(lab.folder / "go"))) for name in names]
        gateway.http.post(f"/admin/v1/replicas/{gateway.replicas(model='restarted')[0]['id']}/restart")
        gateway.http.post("/admin/v1/clusters/closing/drain")
        models["changed"]["env"] = {"NEW": "1"}
        models["scaled"]["replicas"] = NONE
        del models["removed"]
        assert not gateway.reload(models=models)
        eventually(lambda: len(gateway.replicas("draining") + gateway.replicas("stopped")) == len(names), 90)
        (lab.folder / "go").touch()
        assert {name: text_of(stream.read().decode()) for name, stream in zip(names, streams, strict=True)} == (
            dict.fromkeys(names, ANSWER)
        )
    assert {replica["message"] for replica in gateway.until_replicas("stopped", len(names))} == {"drained"}


@pytest.mark.slow
def test_a_replica_that_already_drains_is_not_cut_short_by_one_sigterm(lab):
    gateway = lab.serve(models={"m": lab.model()})
    [first] = gateway.replicas()
    with gateway.stream("m", script=slow_after(lab.folder / "go")) as stream:
        os.kill(int(first["job_id"]), signal.SIGUSR1)
        gateway.until_replicas("draining")
        os.kill(int(first["job_id"]), signal.SIGTERM)
        (lab.folder / "go").touch()
        assert text_of(stream.read().decode()) == ANSWER


@pytest.mark.slow
def test_without_a_walltime_a_drain_ends_at_max_drain_and_says_what_it_cut(lab):
    gateway = lab.serve(drain_timeout="0", max_drain="1s", models={"m": lab.model()})
    with gateway.stream("m", script=slow_after(lab.folder / "never")) as stream:
        gateway.http.post(f"/admin/v1/replicas/{gateway.replicas()[0]['id']}/drain")
        assert "error" in data_of(stream.read().decode())[-1]
    assert gateway.until_replicas("stopped")[0]["message"] == "`max_drain` ran out. Unfinished requests: 1."


def test_a_longer_drain_timeout_is_not_shortened_by_max_drain():
    assert parse("drain_timeout: 3h\nmodels: {m: }").assignment("r", "m", "local").longest_drain == 3 * 3600


@pytest.mark.slow
def test_with_a_walltime_a_drain_outlasts_max_drain(lab):
    pbs = Pbs(lab)
    cluster = pbs.settings(lab, walltime="1h")
    gateway = lab.serve(drain_timeout="0", max_drain="0", clusters={"hpc": cluster}, models={"m": lab.model()})
    with gateway.stream("m", script=slow_after(lab.folder / "go")) as stream:
        gateway.http.post("/admin/v1/clusters/hpc/drain")
        eventually(lambda: not gateway.replicas("ready"))
        (lab.folder / "go").touch()
        assert text_of(stream.read().decode()) == ANSWER


@pytest.mark.parametrize(
    ("state", "left", "stops"), [("ready", 130, True), ("draining", 20, False), ("draining", 10, True)]
)
def test_a_job_whose_walltime_only_the_site_knows_drains_and_stops_before_its_end(state, left, stops):
    own = replica(state, id="r", started_at=NOW - 7200, ready_at=NOW - 7000, ends_at=NOW + left)
    assert plan("{min: 1}", own)[1] == ["r"] * stops


@pytest.mark.slow
def test_a_job_with_no_walltime_in_the_settings_drains_before_the_sites_limit(lab):
    pbs = Pbs(lab)
    gateway = lab.serve(clusters={"hpc": pbs.settings(lab, max_jobs=1)}, models={"m": lab.model()})
    [first] = eventually(lambda: [replica for replica in gateway.replicas() if replica["job_id"]])
    job = scripted_pbs.jobs(pbs.folder)[first["job_id"]]
    # A job drains for the last quarter of its time, and this one's begins in a moment.
    walltime = clock((time.time() - first["running_since"]) * 4 / 3 + 4)
    scripted_pbs.save(pbs.folder, first["job_id"], job | {"Resource_List": {"walltime": walltime}})
    gateway.until_replicas("stopped", id=first["id"])
    assert "walltime is running out" in gateway.http.get("/admin/v1/decisions").text


@pytest.mark.parametrize(("walltime", "ends_after"), [("4h", 7800), ("1h", 3585), ("null", 4500)])
def test_a_simulated_replica_drains_for_as_long_as_a_real_one(walltime, ends_after):
    def stop_a_busy_replica(world):
        if world.clock.now == MONDAY:
            yield Start("m", "hpc", "")
        yield from (Stop(record, "") for record in world.live if record.active and world.clock.now >= MONDAY + 900)

    settings = parse(f"clusters: {{hpc: {{scheduler: slurm, walltime: {walltime}}}}}\nmodels: {{m: }}")
    world = World(Scenario(settings, {"hpc": 0}, {"m": 1}), seed=1, now=MONDAY, strategy=stop_a_busy_replica)
    world.run([Arrival(MONDAY + 600, "m", 7200)], until=MONDAY + 4 * 3600)
    assert world.jobs.ended[0].ended_at - MONDAY == pytest.approx(ends_after, abs=STEP + 1)
