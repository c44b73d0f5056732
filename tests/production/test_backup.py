"""`hotpool backup` and `hotpool restore`."""

import asyncio
import json
import shutil
import stat
import time
from types import SimpleNamespace

import pytest

from hotpool_core.settings import load
from hotpool_gateway.backup import taking
from hotpool_gateway.backup.taking import _until_usage_is_written
from hotpool_gateway.control.peers import Peers, Report
from hotpool_gateway.storage.database import Database
from tests.support import backups, batches


@pytest.fixture(scope="module")
def saved(module_lab):
    """A backup with two keys, an ended batch and an unfinished one."""
    lab = module_lab
    gateway = lab.serve(models={"m": {"urls": [lab.engine().url]}})
    doomed = gateway.http.post("/admin/v1/keys", json={"name": "doomed"}).json()
    batches.ended(gateway.openai, batches.submit(gateway.openai, [batches.echo(0)]))
    unfinished = batches.submit(gateway.openai, [batches.echo(0), batches.echo(1, gate="never")])
    batches.until(gateway.openai, unfinished, lambda batch: batch.request_counts.completed)
    assert lab.hotpool("backup", "copy", "-c", gateway.config).returncode == 0
    gateway.stop()
    return SimpleNamespace(folder=lab.folder / "copy", key=gateway.key, doomed=doomed)


def restore(gateway, folder, *options):
    return gateway.lab.hotpool("restore", folder, "-c", gateway.config, *options)


@pytest.mark.parametrize("route", backups.ROUTES, ids=" to ".join)
def test_a_backup_of_a_busy_deployment_restores_whole(lab, postgresql, route):
    [(done, _)] = backups.back_up_and_restore(lab, postgresql, route, count=1, seed=1)
    assert all((done.requests, done.responses, done.keys, done.batches))


async def test_a_file_that_goes_during_the_backup_leaves_no_row_behind(lab, monkeypatch):
    gateway = lab.serve(models={})
    kept, deleted = (gateway.openai.files.create(file=("in.jsonl", b"{}"), purpose="batch") for _ in range(2))
    copy = taking._catch_up

    def delete_first(*arguments):
        gateway.http.delete(f"/v1/files/{deleted.id}")
        return copy(*arguments)

    monkeypatch.setattr(taking, "_catch_up", delete_first)
    manifest = await taking.take_backup(load(gateway.config), gateway.config, lab.folder / "copy")
    assert (manifest.rows["files"], manifest.missing) == (1, 0)
    assert [path.name for path in (lab.folder / "copy" / "files").iterdir()] == [kept.id]


def test_a_deployment_that_has_lost_a_file_can_be_backed_up_and_is_told(lab):
    gateway = lab.serve(models={})
    (lab.folder / "state" / "files" / gateway.openai.files.create(file=("in", b"{}"), purpose="batch").id).unlink()
    outcome = lab.hotpool("backup", "copy", "-c", gateway.config)
    assert (outcome.returncode, "already lost 1 of its files" in outcome.stderr) == (0, True)


def test_a_backup_is_private(saved):
    assert not [path for path in (saved.folder, *saved.folder.rglob("*")) if stat.S_IMODE(path.stat().st_mode) & 0o077]


def test_a_backup_overwrites_nothing_and_needs_a_deployment(lab, saved):
    (lab.folder / "s.yaml").write_text("models: {}")
    assert "needs a new or an empty folder" in lab.hotpool("backup", saved.folder, "-c", "s.yaml").stderr
    assert "own files" in lab.hotpool("backup", "state/files/copy", "-c", "s.yaml").stderr
    assert "name no deployment" in lab.hotpool("backup", "copy", "-c", "s.yaml").stderr
    assert [path.name for path in lab.folder.iterdir()] == ["s.yaml"]


@pytest.mark.parametrize(
    ("pattern", "content", "words"),
    [
        ("hotpool.db", b"", "hotpool.db has changed"),
        ("batches/*/spool-*", None, "is missing"),
        ("SHA256SUMS", b"", "SHA256SUMS has changed"),
        ("backup.json", None, "no finished backup"),
    ],
)
def test_a_damaged_backup_is_refused_before_anything_is_touched(lab, saved, pattern, content, words):
    [file] = shutil.copytree(saved.folder, lab.folder / "copy").glob(pattern)
    file.unlink() if content is None else file.write_bytes(content)
    outcome = restore(lab.gateway(key=saved.key, models={}), "copy", "--overwrite")
    assert (outcome.returncode, words in outcome.stderr) == (1, True), outcome.stderr
    assert not (lab.folder / "state").exists()


@pytest.mark.slow
def test_a_deployment_is_replaced_only_when_told_and_stopped_and_can_be_had_back(lab, saved, on_each_database):
    gateway = lab.serve(models={}, **on_each_database)
    file = gateway.openai.files.create(file=("in.jsonl", b"{}"), purpose="batch")
    assert "Stop it" in restore(gateway, saved.folder, "--overwrite").stderr
    gateway.stop()
    assert "Give --overwrite" in restore(gateway, saved.folder).stderr
    (own := lab.folder / "state" / "files" / "thesis.txt").touch()
    assert restore(gateway, saved.folder, "--overwrite").returncode == 0
    assert own.exists()
    [aside] = (lab.folder / "state").glob("replaced-*")
    gateway.start()
    assert [gateway.ask(key, "GET", "/v1/whoami").status_code for key in (gateway.key, saved.key)] == [401, 200]
    gateway.stop()
    (lab.folder / "aside.yaml").write_text(f"{{models: {{}}, data_dir: {aside}}}")
    assert lab.hotpool("backup", "undo", "-c", "aside.yaml").returncode == 0
    assert restore(gateway, "undo", "--overwrite").returncode == 0
    assert gateway.start().openai.files.content(file.id).content == b"{}"


@pytest.mark.slow
def test_a_restore_in_place_keeps_revocations_and_replicas(lab, on_each_database):
    gateway = lab.serve(models={"m": lab.model()})
    doomed = gateway.http.post("/admin/v1/keys", json={"name": "doomed"}).json()
    child = gateway.ask(doomed["key"], "POST", "/v1/keys", json={"name": "child"}).json()
    assert lab.hotpool("backup", "copy", "-c", gateway.config).returncode == 0
    gateway.http.delete(f"/admin/v1/keys/{doomed['id']}").raise_for_status()
    gateway.stop()
    gateway.configure(**on_each_database)
    outcome = restore(gateway, "copy", "--overwrite")
    assert (outcome.returncode, outcome.stdout, "and stay so: 2" in outcome.stderr) == (0, "", True), outcome.stderr
    gateway.start().until_hot()
    assert [gateway.ask(key["key"], "GET", "/v1/whoami").status_code for key in (doomed, child)] == [401, 401]
    assert (len(gateway.replicas()), len(lab.journal("started"))) == (1, 1)


@pytest.mark.parametrize("old_state", ["none", "corrupt"])
def test_without_the_old_state_a_restore_lists_the_keys_that_it_cannot_vouch_for(lab, saved, old_state):
    if old_state == "corrupt":
        (lab.folder / "state").mkdir()
        (lab.folder / "state" / "hotpool.db").write_bytes(b"not a database" * 1000)
    outcome = restore(lab.gateway(key=saved.key, models={}), saved.folder, "--overwrite")
    assert (outcome.returncode, saved.doomed["id"] in outcome.stdout) == (0, True), outcome.stderr


def test_a_restore_goes_into_a_database_that_check_has_tried_and_says_if_the_secret_key_differs(lab, postgresql, saved):
    gateway = lab.gateway(key=saved.key, models={}, database=postgresql.another_database(), secret_key="k" * 32)
    assert lab.hotpool("check", "-c", gateway.config).returncode == 0
    outcome = restore(gateway, saved.folder)
    assert (outcome.returncode, "another `secret_key`" in outcome.stderr) == (0, True), outcome.stderr


@pytest.mark.slow
def test_no_gateway_starts_on_a_restore_that_broke_off(lab, saved):
    gateway = lab.gateway(key=saved.key, models={})
    assert restore(gateway, saved.folder).returncode == 0
    (lab.folder / "state" / ".restoring").touch()
    assert "broke off" in lab.hotpool("serve", "-c", gateway.config, "--port", 0).stderr
    assert restore(gateway, saved.folder, "--overwrite").returncode == 0
    assert len(gateway.start().get("/v1/batches")["data"]) == 2


def test_a_newer_releases_backup_is_refused(lab, saved):
    manifest = shutil.copytree(saved.folder, lab.folder / "copy") / "backup.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"revision": "9999"}))
    assert "newer Hotpool" in restore(lab.gateway(key=saved.key, models={}), "copy").stderr


async def test_a_backup_waits_for_a_gateway_that_is_late_with_its_usage(lab):
    settings, late = load(lab.gateway(models={}).config), Report(usage_written_until=1.0)
    async with Database.open(settings) as database:
        gateway = Peers(database)
        await gateway.exchange(late, {})
        waiting = asyncio.create_task(_until_usage_is_written(Peers(database)))
        for _ in range(3):  # twice as long as it waits for a gateway that is on time
            await asyncio.wait([waiting], timeout=1)
            await gateway.exchange(late, {})
        assert not waiting.done()
        await gateway.exchange(Report(usage_written_until=time.time()), {})
        assert await waiting == 0


async def test_a_backup_that_gives_up_waiting_for_usage_says_so(lab, monkeypatch):
    monkeypatch.setattr(taking, "_LATEST_USAGE", 0)
    config = lab.gateway(models={}).config
    async with Database.open(settings := load(config)) as database:
        await Peers(database).exchange(Report(usage_written_until=1.0), {})
    assert (await taking.take_backup(settings, config, lab.folder / "copy")).late_gateways == 1
