import gzip
import json
from xml.etree import ElementTree

import pytest

from hotpool_core.calendar import DAY
from hotpool_core.errors import HotpoolError
from hotpool_core.settings import parse
from hotpool_scheduler.simulation.comparison import compare
from hotpool_scheduler.simulation.scenario import Scenario
from hotpool_scheduler.simulation.strategies import hotpools
from hotpool_scheduler.simulation.trace import MONDAY, Arrival, drawn, read
from hotpool_scheduler.simulation.world import World

CLEAN = "time,model,duration\n0,llama,1.5\n60,café,2\n"
SETTINGS = "clusters: {hpc: {scheduler: slurm, gpus: 4, walltime: 4h}}\nmodels: {m: {replicas: {min: 0, max: 2}}}"


def results(trace, since):
    scenario = Scenario(parse(SETTINGS), {"hpc": 60}, {"m": 600})
    return {result.strategy: result for result in compare(scenario, trace, [(since, trace[-1].time + 1)], seed=1)[0]}


@pytest.mark.slow
def test_under_steady_load_only_the_baselines_make_users_wait_at_each_walltime():
    steady = results([Arrival(MONDAY + time, "m", 10) for time in range(0, DAY, 20)], since=MONDAY + 3600)
    assert steady["Hotpool"].waited_over_30s == 0
    assert min(steady["on demand"].waited_over_30s, steady["always on"].waited_over_30s) > 100
    assert 23 * 4 < steady["Hotpool"].gpu_hours < 23 * 4 * 1.2


@pytest.mark.slow
def test_a_daily_class_finds_its_model_hot_from_the_third_day():
    trace = [Arrival(MONDAY + day * DAY + time, "m", 10) for day in range(4) for time in range(9 * 3600, 10 * 3600, 20)]
    later = results(trace, since=MONDAY + 2 * DAY)
    assert later["Hotpool"].waited_over_30s == 0 < later["on demand"].waited_over_30s
    assert later["Hotpool"].gpu_hours < later["on demand"].gpu_hours


def test_a_change_to_one_model_leaves_the_waits_of_an_unrelated_one_as_they_were():
    trace = sorted(Arrival(MONDAY + hour * 3600, model, 10) for hour in range(0, 12, 2) for model in "ab")

    def waits(least):
        models = {"a": {"replicas": {"min": least}}, "b": {"replicas": {"min": 0}}}
        scenario = Scenario(parse(json.dumps({"clusters": {"c": {"scheduler": "slurm"}}, "models": models})))
        (world := World(scenario, 1, MONDAY - 3600, hotpools(scenario))).run(trace, trace[-1].time)
        return {name: model.waits for name, model in world.models.items()}

    cold, hot = waits(0), waits(1)
    assert cold["a"] != hot["a"]
    assert cold["b"] == hot["b"]


def test_the_command_lets_sleepers_wake_in_the_time_that_it_is_given(lab):
    (lab.folder / "s.yaml").write_text(
        "{clusters: {c: {scheduler: slurm, pool: {gpus: 1, min_jobs: 1}}}, models: {m: {replicas: {min: 0, idle: 1m}}}}"
    )
    (lab.folder / "trace.csv").write_text("time,model\n" + "".join(f"{hour * 3600},m\n" for hour in range(4)))

    def long_waits(wake_time):
        done = lab.hotpool("simulate", "trace.csv", "-c", "s.yaml", "--wake-time", wake_time, "--json")
        return json.loads(done.stdout)[0]["waited_over_30s"]

    assert (long_waits("10s"), long_waits("m=1m")) == (1, 4)


@pytest.mark.slow
@pytest.mark.extended
def test_a_seed_fixes_the_week():
    week = drawn(["a"], 1)
    assert week == drawn(["a"], 1) != drawn(["a"], 2)


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.replace("\n", "\r\n").encode("utf-16"),
        gzip.compress(CLEAN.encode()),
        "Our load, March\n\nTime;Model;Duration\n0;llama;1,5\n;;\n60;café;2".encode(),
        "model\ttime\tduration\ncafé\t2024-01-08 01:01:00+01:00\t2\nllama\t2024-01-08T00:00:00\t1.5\n".encode(),
    ],
    ids=["bom", "utf-16", "gzip", "spreadsheet", "dates"],
)
def test_a_trace_reads_the_same_however_it_was_saved(tmp_path, content):
    (tmp_path / "trace").write_bytes(content)
    assert read(tmp_path / "trace") == [Arrival(MONDAY, "llama", 1.5), Arrival(MONDAY + 60, "café", 2)]


@pytest.mark.parametrize(
    ("content", "problem"),
    [
        (b"", "is empty"),
        (b"when,what\n1,m", "No header has the columns `time` and `model`"),
        (b"PK\x03\x04", "Excel workbook"),
        (b"time,model\n1,m\n01/02/2024,m", "line 3: `time` is `01/02/2024`"),
        (b"time,model\n46392.375,m\n46393.5,m", "a spreadsheet's day numbers"),
        (b"time,model\n1,n", "line 2: There is no model `n`"),
        (b"time,model,duration\n1,m,nan", "line 2: `duration` is `nan`"),
        (b"time,model\n1,m,3", "line 2: This row has more cells"),
        (b"time,model\n1,caf\xe9", "line 2: This is not UTF-8"),
    ],
)
def test_a_bad_trace_is_explained(tmp_path, content, problem):
    (tmp_path / "trace").write_bytes(content)
    with pytest.raises(HotpoolError, match=problem):
        read(tmp_path / "trace", {"m": "m"})


def test_the_command_replays_a_deployments_own_usage_and_its_export(lab):
    gateway = lab.serve(models={"m": lab.model()})
    assert [gateway.chat("m").status_code for _ in range(3)] == [200] * 3
    (lab.folder / "usage.csv").write_text(gateway.http.get("/admin/v1/usage/requests?format=csv").text)
    for source in (["--usage", 1], ["usage.csv"]):
        done = lab.hotpool("simulate", *source, "-c", gateway.config, "--json")
        assert [(row["strategy"], row["requests"], row["waited_over_30s"]) for row in json.loads(done.stdout)[::2]] == [
            ("Hotpool", 3, 0),
            ("always on", 3, 0),
        ]
    assert "until `gpus` is set" in done.stderr
    assert len(ElementTree.parse(lab.folder / "simulation.svg").findall("{*}polyline")) == 7
