"""What earlier releases stored."""

import asyncio
import json
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, nullcontext

import pytest
import sqlalchemy as sa

from hotpool_core.settings import load
from hotpool_gateway.control.peers import Peers, Report
from hotpool_gateway.process.deployment import is_away
from hotpool_gateway.storage import migrations
from hotpool_gateway.storage.database import Database
from hotpool_scheduler.fleet import Demand
from hotpool_speculation.patterns import Patterns
from tests.support import batches, stored
from tests.support.ports import free_port
from tests.support.servers import Redis, postgres
from tests.support.waiting import eventually

RELEASES = [
    pytest.param(folder, id=folder.name, marks=[pytest.mark.slow] if folder.name.endswith("postgresql") else [])
    for folder in sorted(stored.FIXTURES.glob("*-*"))
]
FIRST_RELEASE = [release for release in RELEASES if release.id.startswith("0007-")]


@pytest.fixture(params=RELEASES)
def release(request, lab):
    """A fixture's database server, if it has one, and what it should give."""
    with postgres(lab) if request.param.name.endswith("postgresql") else nullcontext() as server:
        yield server, stored.restore(request.param, lab, server)


def test_what_a_release_stored_opens_whole_and_its_batch_goes_on(lab, globus, release):
    server, expected = release
    stored.remind(globus, expected)
    gateway = lab.serve(hot=False, key=expected["key"], **stored.settings(lab, server, globus))
    for path, rows in expected["listings"].items():
        found = gateway.ask(expected["key"], "GET", path).json()["data"]
        assert rows, path
        assert all(any(row.items() <= (dict.fromkeys(row) | now).items() for now in found) for row in rows), path
    for response in expected.get("responses", ()):
        assert gateway.get(f"/v1/responses/{response['id']}") == response
    assert gateway.get("/admin/v1/models/m")["overrides"] == {"max": 3, "idle": 7200}
    assert gateway.get("/admin/v1/clusters/spare")["state"] == "draining"

    token = lab.hotpool("token", env=globus.env | {"HOTPOOL_URL": expected["url"]}).stdout.strip()
    assert token, "the saved login was not read"
    owner = gateway.ask(expected["personal_key"], "GET", "/v1/whoami").json()
    assert (owner["name"], owner["groups"]) == (stored.OWNER, ["physics", "users"])
    browser = gateway.http_as(None, cookies={"hotpool_session": expected["cookie"]})
    assert browser.get("/console/keys").status_code == 200
    [patterns] = (lab.folder / "state" / "patterns").iterdir()
    Patterns.load(patterns).save(lab.folder / "patterns.json")
    assert json.loads((lab.folder / "patterns.json").read_text()) == json.loads(patterns.read_text())

    (lab.folder / "open").touch()
    client = gateway.openai_as(expected["key"])
    resumed, finished = (batches.ended(client, batch) for batch in client.batches.list())
    assert batches.answers(client, resumed) == batches.echoes(range(4))
    assert (batches.answers(client, finished), len(batches.errors(client, finished))) == (batches.echoes([0]), 1)
    assert len(lab.journal("request")) == 2


@pytest.mark.parametrize("release", FIRST_RELEASE, indirect=True)
async def test_the_baseline_makes_the_first_releases_schema(lab, release):
    async with Database.as_it_is(load(settings_file(lab, release[0]))) as database, database.alone() as connection:
        released = await connection.run_sync(schema_of)
        for table in released:
            await connection.exec_driver_sql(f"DROP TABLE {table}")
        await connection.run_sync(migrations.upgrade, "0007")
        assert await connection.run_sync(schema_of) == released


def schema_of(connection):
    found = sa.inspect(connection)
    parts = found.get_columns, found.get_pk_constraint, found.get_unique_constraints, found.get_indexes
    return {table: repr([part(table) for part in parts]) for table in found.get_table_names()}


def test_a_database_from_before_the_first_release_is_refused_and_left_as_it_is(lab):
    stored.restore(stored.FIXTURES / "0007-sqlite", lab, None)
    with closing(sqlite3.connect(lab.folder / "state" / "hotpool.db")) as database, database:
        database.execute("UPDATE alembic_version SET version_num = '0005'")
    before = stored.rows_of(lab, None)
    refused = lab.hotpool("serve", "-c", settings_file(lab, None), "--port", free_port())
    assert (refused.returncode, "before Hotpool's first release" in refused.stderr) == (1, True), refused.stderr
    assert stored.rows_of(lab, None) == before


async def test_the_migrations_keep_every_row(lab, release):
    server, _ = release
    before = stored.rows_of(lab, server)
    async with Database.as_it_is(load(settings_file(lab, server))) as database:
        await database.migrate()
    after = stored.rows_of(lab, server)
    assert before["keys"]
    jobs = {job["id"]: job for job in after["jobs"]}
    after["replicas"] = [jobs[replica["job"]] | replica for replica in after["replicas"]]
    for table in before.keys() - {"alembic_version", "demand"}:  # the next test finds that in the gateways' reports
        assert all(
            any(row.items() <= (dict.fromkeys(row) | now).items() for now in after[table]) for row in before[table]
        ), table


@pytest.mark.parametrize("release", FIRST_RELEASE, indirect=True)
async def test_each_models_last_request_is_remembered_through_an_upgrade_and_a_restore(lab, release):
    server, _ = release
    [row], file = stored.rows_of(lab, server)["demand"], settings_file(lab, server)
    posted = row["models"] if server else json.loads(row["models"])
    expected = {model: demand["last_request_at"] for model, demand in posted.items()}

    async def last_requests(database):
        await (peers := Peers(database)).read()
        return {model: d.last_request_at for model, d in peers.with_others(dict.fromkeys(posted, Demand())).items()}

    async with Database.as_it_is(load(file)) as database:
        await database.migrate()
        assert await last_requests(database) == expected
    assert lab.hotpool("backup", "copy", "-c", file).returncode == 0
    assert lab.hotpool("restore", "copy", "-c", file, "--overwrite").returncode == 0
    async with Database.open(load(file)) as database:
        assert await last_requests(database) == expected
        assert not await is_away(database, load(file))


@pytest.mark.parametrize("release", FIRST_RELEASE, indirect=True)
def test_only_a_gateway_migrates_the_database(lab, release):
    server, _ = release
    before, file = stored.rows_of(lab, server), settings_file(lab, server)
    checked = lab.hotpool("check", "-c", file)
    assert (checked.returncode, "`hotpool serve` will migrate" in checked.stdout) == (0, True), checked.stdout
    assert lab.hotpool("backup", "copy", "-c", file).returncode == 0
    assert "older release's" in lab.hotpool("keys", "list", "-c", file).stderr
    assert stored.rows_of(lab, server) == before


@pytest.mark.parametrize("release", FIRST_RELEASE, indirect=True)
def test_a_backup_from_before_an_upgrade_brings_back_that_releases_schema(lab, release):
    server, _ = release
    before, file = stored.rows_of(lab, server), settings_file(lab, server)
    assert lab.hotpool("backup", "copy", "-c", file).returncode == 0
    (gateway := serve(lab, file)).terminate()
    assert gateway.wait(30) == 0
    assert lab.hotpool("restore", "copy", "-c", file, "--overwrite").returncode == 0
    after = stored.rows_of(lab, server)
    changed = {"gateways", "sessions", "audit", "facts", "replicas"}
    assert {table: after[table] for table in after.keys() - changed} == {t: before[t] for t in before.keys() - changed}


@pytest.mark.parametrize("flaw", [{"tls": {"cert": "absent", "key": "absent"}}, {"redis": "nonsense"}])
def test_a_start_that_is_refused_changes_nothing(lab, flaw):
    stored.restore(stored.FIXTURES / "0007-sqlite", lab, None)
    before = stored.rows_of(lab, None)
    assert serve(lab, settings_file(lab, None, **flaw)).wait(30) == 1
    assert stored.rows_of(lab, None) == before


def test_a_key_can_be_revoked_before_an_older_database_is_served(lab):
    stored.restore(stored.FIXTURES / "0007-sqlite", lab, None)
    key = stored.rows_of(lab, None)["keys"][0]["id"]
    assert lab.hotpool("keys", "revoke", key, "-c", settings_file(lab, None)).returncode == 0
    after = stored.rows_of(lab, None)
    assert (bool(after["keys"][0]["revoked_at"]), after["alembic_version"]) == (True, [{"version_num": "0007"}])


@pytest.mark.slow
def test_processes_that_start_together_migrate_postgresql_once(lab):
    with postgres(lab) as server, ThreadPoolExecutor() as threads:
        stored.restore(stored.FIXTURES / "0007-postgresql", lab, server)
        file = settings_file(lab, server, redis=Redis(lab).url)
        assert [gateway.poll() for gateway in threads.map(lambda _: serve(lab, file), "abc")] == [None] * 3


def settings_file(lab, server, **more):
    (file := lab.folder / "s.yaml").write_text(
        json.dumps({"models": {}} | ({"database": server.url} if server else {}) | more)
    )
    return file


def serve(lab, file):
    port = free_port()
    gateway = lab.start_hotpool("serve", "-c", file, "--port", port, log=f"{port}.log")
    eventually(lambda: gateway.poll() is not None or "listening on" in lab.read(f"{port}.log"))
    return gateway


async def test_a_gateway_does_not_migrate_the_database_under_a_running_one_of_the_first_release(lab):
    stored.restore(stored.FIXTURES / "0007-sqlite", lab, None)
    file = settings_file(lab, None)
    async with Database.as_it_is(load(file)) as database:
        older, report = Peers(database), Report(host="another", release="0.1.0", data_dir=str(lab.folder / "state"))
        await older.exchange(report, {})
        gateway = lab.start_hotpool("serve", "-c", file, "--port", free_port(), log="new.log")
        while gateway.poll() is None and "listening on" not in lab.read("new.log"):
            await older.exchange(report, {})
            await asyncio.sleep(0.2)
        assert ("It runs release 0.1.0" in lab.read("new.log"), await database.revision()) == (True, "0007")
