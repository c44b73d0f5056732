"""What a dry run says, beside what the action then does."""

from datetime import UTC, datetime, timedelta

import pytest

from hotpool_core.replicas import State
from hotpool_core.settings import parse
from hotpool_scheduler.decisions import Stop
from hotpool_scheduler.dry_run import dry_run
from hotpool_scheduler.fleet import Demand, Snapshot
from hotpool_scheduler.records import JobRecord, ReplicaRecord
from tests.support.waiting import eventually


@pytest.fixture
def gateway(lab):
    clusters = {"full": {"max_jobs": 1}, "roomy": {}, "spare": {}}
    places = {"tight": ["full"], "only": ["roomy"], "mobile": ["roomy"]}
    models = {name: lab.model(clusters={cluster: {} for cluster in own}) for name, own in places.items()}
    return lab.serve(clusters=clusters, models=models)


def foreseen(gateway, path, method="POST", **body):
    return (
        gateway.http.request(method, f"/admin/v1/{path}", params={"dry_run": True}, json=body).raise_for_status().json()
    )


def actions_after(gateway, model, path, count):
    before = len(gateway.get("/admin/v1/decisions", model=model)["data"])
    gateway.http.post(f"/admin/v1/{path}").raise_for_status()

    def later():
        new = gateway.get("/admin/v1/decisions", model=model)["data"][::-1][before:]
        return [each["action"] for each in new if each["action"] != "hold"]

    eventually(lambda: len(later()) >= count)
    return later()[:count]


def kinds(forecast):
    return ["start" if step.startswith("A replica") else "stop" for step in forecast["steps"]]


@pytest.mark.parametrize(
    ("model", "action", "order"),
    [
        ("only", "restart", ["start", "stop"]),
        ("tight", "restart", ["stop", "start"]),
        ("only", "drain", ["stop", "start"]),
    ],
)
def test_a_replicas_successor_is_promised_only_if_it_comes_first(gateway, model, action, order):
    path = f"replicas/{gateway.replicas(model=model)[0]['id']}/{action}"
    forecast, offline = foreseen(gateway, path), [{"model": model, "returns": True, "asleep": False}]
    assert (kinds(forecast), forecast["offline"]) == (order, offline * (order[0] == "stop"))
    assert [entry["action"] for entry in gateway.get("/admin/v1/audit")["data"]] == ["key.create"]
    assert actions_after(gateway, model, path, 2) == order


def test_draining_a_cluster_names_the_models_that_have_no_other(gateway):
    models = gateway.settings["models"]
    gateway.reload(models=models | {"mobile": models["mobile"] | {"clusters": {"roomy": {}, "spare": {}}}})
    [mobile] = gateway.replicas(model="mobile")
    assert (mobile["cluster"], (forecast := foreseen(gateway, "clusters/roomy/drain"))["summary"][0]) == (
        "roomy",
        "Goes offline: only.",
    )
    assert any("mobile starts on spare" in step for step in forecast["steps"])
    env = {"HOTPOOL_URL": gateway.url, "HOTPOOL_API_KEY": gateway.key}
    assert "Goes offline: only." in gateway.lab.hotpool("admin", "drain", "roomy", "--dry-run", env=env).stdout
    assert actions_after(gateway, "mobile", "clusters/roomy/drain", 2) == ["start", "stop"]
    eventually(lambda: gateway.get("/v1/models/only")["status"] == "cold")
    assert "roomy is draining" in gateway.http.post("/v1/models/only/warm").json()["progress"]
    assert kinds(foreseen(gateway, "clusters/roomy/resume")) == ["start"]


def test_a_change_of_settings_says_what_it_starts_and_stops(gateway):
    assert foreseen(gateway, "models/only", "PATCH", idle="2h")["summary"] == ["Nothing starts or stops now."]
    assert kinds(foreseen(gateway, "models/only", "PATCH", min=3)) == ["start"] * 2
    assert foreseen(gateway, "models/only", "PATCH", min=0, max=0)["summary"][0] == "Goes offline: only."
    assert "max_jobs" in foreseen(gateway, "models/tight", "PATCH", min=2)["obstacles"][0]
    gateway.http.patch("/admin/v1/models/tight", json={"min": 2})
    eventually(lambda: gateway.get("/admin/v1/models/tight")["holds"])
    assert kinds(foreseen(gateway, "clusters/full", "PATCH", max_jobs=2)) == ["start"]
    gateway.http.patch("/admin/v1/clusters/full", json={"max_jobs": 2})
    gateway.until_replicas("ready", 2, model="tight")


def test_a_pool_on_one_machine_has_no_room_for_a_successor_and_says_so(lab):
    gateway = lab.serve(clusters={"local": {"pool": {"gpus": 2}}}, models={name: lab.model() for name in "ab"})
    forecast = foreseen(gateway, path := f"jobs/{gateway.jobs()[0]['id']}/drain")
    assert forecast["summary"][0] == "Offline until another replica is ready: a, b."
    assert actions_after(gateway, "a", path, 2) == ["stop", "start"]


def test_what_could_never_apply_is_refused_at_its_field(gateway):
    def refused(method, path, **body):
        return gateway.http.request(method, f"/admin/v1/{path}", json=body).json()["error"]["param"]

    def window(hours):
        start = datetime.now(UTC) + timedelta(hours=hours)
        return {"start": start.isoformat(), "end": (start + timedelta(hours=1)).isoformat()}

    one = {"replicas": 1, "start": "9:00", "end": "10:00"}
    assert refused("PATCH", "models/only", reservations=[one | {"days": ["2020-01-01"]}]) == "reservations.0.days"
    assert refused("PATCH", "models/only", reservations=[one, one]) == "reservations.1.start"
    assert refused("PATCH", "models/only", reservations=[one], min=0, max=0) == "reservations.0.replicas"
    assert refused("PUT", "clusters/roomy/maintenance", windows=[window(-2)]) == "windows.0.end"
    assert refused("PUT", "clusters/roomy/maintenance", windows=[window(48)] * 2) == "windows.1.start"


def test_a_reservation_in_the_file_applies_after_one_was_added_and_removed(gateway):
    one = {"replicas": 1, "days": ["2031-01-31"], "start": "9:00", "end": "10:00"}
    for reservations in ([one], []):
        gateway.http.patch("/admin/v1/models/only", json={"reservations": reservations}).raise_for_status()
    models = gateway.settings["models"]
    gateway.reload(models=models | {"only": models["only"] | {"replicas": {"reservations": [one]}}})
    assert len(gateway.get("/admin/v1/models/only")["reservations"]) == 1


async def test_an_operators_node_counts_as_a_replica_and_one_without_a_link_does_not():
    def ready(name, **job):
        record = JobRecord(id=name, cluster="local", created_at=0, started_at=0, joined_at=0, **job)
        return ReplicaRecord(id=name, model="m", job=record, state=State.READY, created_at=0, ready_at=1)

    node, unlinked = ready("r-node", managed=False), ready("r-unlinked")
    fleet = Snapshot(
        [node, unlinked], {"m": Demand(outside_replicas=1)}, [node.job, unlinked.job], unlinked_since={unlinked.id: 5}
    )
    course = await dry_run(parse("models: {m: }"), fleet, fleet, 10, [Stop(node, "drained")])
    assert course.interrupted == {"m"}
