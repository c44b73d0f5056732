"""A deployment touches only its own folder, jobs and Redis keys, and shows its data to nobody else."""

import json
import shutil
import socket
import sqlite3
import stat
import subprocess
from contextlib import closing, nullcontext
from pathlib import Path

import pytest

from hotpool_core.errors import HotpoolError
from hotpool_core.settings import parse
from hotpool_gateway.process.deployment import taking_up
from hotpool_gateway.storage.data_dir import make_data_dir
from hotpool_gateway.storage.database import Database
from tests.support import stored
from tests.support.lab import HOTPOOL, Lab, alive
from tests.support.ports import free_port
from tests.support.servers import Redis
from tests.support.waiting import eventually


@pytest.fixture
def other_lab(tmp_path_factory):
    with Lab(tmp_path_factory.mktemp("other")) as lab:
        yield lab


def refusals(lab, **settings):
    """What `check` and `serve` say of settings that both must refuse."""
    (lab.folder / "other.yaml").write_text(json.dumps({"models": {}} | settings, default=str))
    checked = lab.hotpool("check", "-c", "other.yaml")
    assert checked.returncode == 1, checked.stdout
    served = lab.hotpool("serve", "-c", "other.yaml", "--port", 0)
    assert served.returncode == 1, served.stderr
    return checked.stdout, served.stderr


def files_in(folder):
    return {
        path: path.read_bytes()
        for name in ("files", "batches")
        for path in folder.glob(f"{name}/**/*")
        if path.is_file()
    }


@pytest.mark.parametrize("stored_by", ["this release", "0007-sqlite"])
def test_a_folder_that_belongs_to_another_database_is_refused(lab, stored_by):
    if stored_by == "this release":
        gateway = lab.serve(models={})
        gateway.openai.files.create(file=("in.jsonl", b"{}"), purpose="batch")
        gateway.stop()
    else:
        stored.restore(stored.FIXTURES / stored_by, lab, None)
    before = files_in(lab.folder / "state")
    for words in refusals(lab, database="sqlite:///empty.db"):
        assert "belongs to another database" in words
    assert "belongs to another database" in lab.hotpool("keys", "create", "me", "-c", "other.yaml").stderr
    assert files_in(lab.folder / "state") == before != {}
    assert b"CREATE TABLE" not in (lab.folder / "state" / "empty.db").read_bytes()


@pytest.mark.slow
def test_a_mistyped_data_dir_is_noted_and_costs_no_replica(lab):
    gateway = lab.serve(models={"m": lab.model()})
    gateway.stop()
    gateway.configure(data_dir="stat", models={})
    assert "NOTE    deployment: it is new" in lab.hotpool("check", "-c", gateway.config).stdout
    gateway.start()
    [log] = (lab.folder / "state" / "jobs" / "local").glob("*.log")
    eventually(lambda: "403" in log.read_text() or "disowned" in log.read_text())
    gateway.stop()
    gateway.configure(data_dir="state", models={"m": lab.model()})
    gateway.start().until_hot()
    assert len(lab.journal("started")) == 1


def test_a_released_database_is_refused_beside_another_deployments_files(lab):
    stored.restore(stored.FIXTURES / "0007-sqlite", lab, None)
    shutil.copytree(stored.FIXTURES / "0007-postgresql" / "data_dir", lab.folder / "other")
    before = stored.rows_of(lab, None)
    for words in refusals(lab, database=f"sqlite:///{lab.folder}/state/hotpool.db", data_dir="other"):
        assert "belongs to another database" in words
    assert stored.rows_of(lab, None) == before


def test_a_database_whose_folder_is_not_mounted_is_refused_until_the_operator_gives_that_up(lab):
    gateway = lab.serve(models={}, database=f"sqlite:///{lab.folder}/elsewhere.db")
    gateway.stop()
    shutil.rmtree(lab.folder / "state")
    _, words = refusals(lab, **gateway.settings)
    assert "another `data_dir`" in words
    (lab.folder / "state" / "folder.id").write_text(words.split("write `")[1].split("`")[0])
    assert gateway.start().get("/v1/whoami")["admin"]


@pytest.mark.slow
def test_a_copy_of_the_database_is_refused_the_folder_of_the_running_original(lab):
    redis = Redis(lab).url
    lab.serve(models={}, redis=redis)
    copy_database(lab.folder / "state" / "hotpool.db", lab.folder / "copy.db")
    for words in refusals(lab, database=f"sqlite:///{lab.folder}/copy.db", redis=redis):
        assert "this one is a copy" in words


def copy_database(source, target):
    with closing(sqlite3.connect(source)) as original, closing(sqlite3.connect(target)) as copy:
        original.backup(copy)


def serve_at_a_public_url(lab, **settings):
    gateway = lab.gateway(**settings)
    gateway.configure(public_url=gateway.url)
    gateway.start().until_hot()
    return gateway


@pytest.mark.parametrize(
    ("scheduler", "by"),
    [
        ("slurm", "hand"),
        pytest.param("slurm", "restore", marks=pytest.mark.extended),
        pytest.param("local", "hand", marks=pytest.mark.extended),
    ],
)
def test_a_copy_beside_the_original_cancels_nothing(lab, other_lab, slurm, scheduler, by):
    cluster = slurm.settings(lab) if scheduler == "slurm" else {}
    settings = {"clusters": {"hpc": cluster}, "models": {"m": lab.model()}}
    original = serve_at_a_public_url(lab, **settings)
    if by == "hand":
        state, copied = lab.folder / "state", other_lab.folder / "state"
        shutil.copytree(state, copied, ignore=shutil.ignore_patterns("hotpool.db*"))
        copy_database(state / "hotpool.db", copied / "hotpool.db")
    else:
        assert lab.hotpool("backup", "copy", "-c", original.config).returncode == 0
        (other_lab.folder / "s.yaml").write_text("models: {}")
        assert other_lab.hotpool("restore", lab.folder / "copy", "-c", "s.yaml").returncode == 0
    copy = serve_at_a_public_url(other_lab, key=original.key, **settings)
    # Each starts a job that the other does not know, and stops one, so each has listed and cancelled.
    for gateway in (original, copy):
        gateway.http.patch("/admin/v1/models/m", json={"min": 2}).raise_for_status()
    for gateway in (original, copy):
        gateway.until_replicas("ready", 2)
    jobs = {replica["job_id"] for replica in original.replicas("ready")}
    copy.http.patch("/admin/v1/models/m", json={"min": 0, "max": 0}).raise_for_status()
    eventually(lambda: len(copy.replicas("stopped")) == 3)
    if scheduler == "slurm":
        eventually(lambda: set(slurm.jobs()) == jobs)
    else:
        assert all(map(alive, jobs))
    assert [replica["state"] for replica in original.replicas()] == ["ready", "ready"]
    assert not copy.replicas("failed")


@pytest.mark.parametrize("copied", [False, True])
def test_a_released_deployment_keeps_its_identity_unless_it_is_a_copy(lab, copied):
    def identity():
        return next(row["value"] for row in stored.rows_of(lab, None)["facts"] if row["key"] == "deployment")

    key = stored.restore(stored.FIXTURES / "0007-sqlite", lab, None)["key"]
    if not copied:
        with closing(sqlite3.connect(lab.folder / "state" / "hotpool.db")) as database, database:
            place = "json_set(report, '$.host', ?, '$.data_dir', ?)"
            database.execute(f"UPDATE gateways SET report = {place}", (socket.gethostname(), str(lab.folder / "state")))
    before = identity()
    lab.serve(key=key, models={})
    assert (identity() != before) == copied


@pytest.mark.slow
def test_two_deployments_that_share_a_redis_are_kept_apart(lab, other_lab):
    settings = {"redis": Redis(lab).url, "limits": {"requests_per_minute": 2}}
    settings["models"] = {"m": {"urls": [lab.engine().url]}}
    first, second = (each.serve(**settings) for each in (lab, other_lab))
    first.http.post("/cache-tool-output/mine", json=[{"name": "f", "output": "private"}]).raise_for_status()
    response = first.openai.responses.create(model="m", input="Hello")
    assert [first.chat("m").status_code for _ in range(2)] == [200, 429]
    assert second.http.get(f"/v1/responses/{response.id}").status_code == 404
    reply = second.chat("m", {"x-response-id": "mine"}, tools=[], script={"turns": [{"calls": [["f", {}]]}, {}]})
    assert reply.json()["choices"][0]["finish_reason"] == "tool_calls"

    def limits_in_redis():
        argv = ["redis-cli", "-u", settings["redis"], "--scan", "--pattern", "*limit*"]
        return {key.split(":")[1] for key in subprocess.check_output(argv, text=True).splitlines()}

    eventually(lambda: len(limits_in_redis()) == 2)
    assert second.metric("hotpool_leader") == 1


@pytest.mark.slow
def test_a_gateway_with_another_redis_than_its_peer_is_refused(lab):
    redis = Redis(lab)
    gateway = lab.serve(models={}, redis=redis.url)
    facts = stored.rows_of(lab, None)["facts"]
    for words in refusals(lab, redis=redis.url.removesuffix("0") + "1", public_url="https://other.example.org"):
        assert "uses another Redis" in words
    assert stored.rows_of(lab, None)["facts"] == facts
    assert "reaches its Redis" in refusals(lab, redis=f"redis://127.0.0.1:{free_port()}")[1]
    by_another_name = lab.serve(key=gateway.key, models={}, redis=redis.url.replace("127.0.0.1", "localhost"))
    assert len(by_another_name.get("/admin/v1/gateways")["data"]) == 2


def test_a_public_url_that_changes_one_gateway_at_a_time_stops_no_replica(lab, postgresql):
    settings = {"database": postgresql.another_database(), "redis": Redis(lab).url, "models": {"m": lab.model()}}
    first = serve_at_a_public_url(lab, **settings)
    second = lab.serve(hot=False, key=first.key, public_url=first.url.replace("127.0.0.1", "localhost"), **settings)
    assert [replica["state"] for replica in second.replicas()] == ["ready"]


@pytest.mark.parametrize(("url", "same"), [("", False), ("public_url: https://example.org", True)])
async def test_on_another_host_only_its_public_url_shows_a_deployment_to_be_the_same(tmp_path, monkeypatch, url, same):
    settings, ids = parse(f"models: {{}}\n{url}", folder=tmp_path), set()
    for host in ("production", "staging"):
        monkeypatch.setattr(socket, "gethostname", lambda host=host: host)
        async with Database.as_it_is(settings) as database, taking_up(database, settings) as deployment:
            ids.add(deployment)
    assert (len(ids) == 1) == same


@pytest.mark.parametrize(("mode", "refused"), [(0o770, False), (0o775, True)])
def test_a_volume_that_belongs_to_someone_else_will_do_unless_anyone_can_read_it(tmp_path, monkeypatch, mode, refused):
    def not_permitted(*_):
        raise PermissionError

    (tmp_path / "files").mkdir()
    for folder in (tmp_path, tmp_path / "files"):
        folder.chmod(mode)
    monkeypatch.setattr(Path, "chmod", not_permitted)
    with pytest.raises(HotpoolError, match="Anyone can read") if refused else nullcontext():
        make_data_dir(tmp_path)


async def test_sqlite_is_refused_on_a_second_host_until_the_first_has_closed_it(tmp_path, monkeypatch):
    settings = parse("models: {}", folder=tmp_path)
    async with Database.open(settings):
        first = socket.gethostname()
        monkeypatch.setattr(socket, "gethostname", lambda: "login2")
        with pytest.raises(HotpoolError, match=f"in use on {first}"):
            await Database.open(settings).__aenter__()
        monkeypatch.setattr("fcntl.flock", lambda *_: None)  # as where locks hold only within a host
        with pytest.raises(HotpoolError, match=f"in use on {first}"):
            await Database.open(settings).__aenter__()
    async with Database.open(settings) as database:
        assert database.is_sqlite


@pytest.mark.parametrize("shared_with_other_files", [False, True])
@pytest.mark.slow
def test_a_data_folder_that_exists_already_is_made_private(lab, shared_with_other_files):
    folder = lab.folder / "state"
    stored.restore(stored.FIXTURES / "0007-sqlite", lab, None)
    if shared_with_other_files:
        (folder / "notes.txt").touch(0o644)
    subprocess.run(["chmod", "-R", "go+rX", folder], check=True)
    (lab.folder / "s.yaml").write_text(json.dumps({"models": {"m": lab.model()}}))
    lab.spawn(*HOTPOOL, "serve", "-c", "s.yaml", "--port", 0, log="serve.log", umask=0o022)
    eventually(lambda: "submitted a job" in lab.read("serve.log"))
    readable = {path.name for path in (folder, *folder.iterdir()) if stat.S_IMODE(path.stat().st_mode) & 0o077}
    assert readable == ({"state", "notes.txt"} if shared_with_other_files else set())
