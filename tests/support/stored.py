"""`python -m tests.support.stored` saves what this release stores, as a fixture that every later one must open."""

import asyncio
import json
import shutil
import signal
import sqlite3
import subprocess
import tempfile
import time
from contextlib import closing, nullcontext
from pathlib import Path

import httpx2
import sqlalchemy as sa

from hotpool_core.settings import load
from hotpool_gateway.accounting.usage.recorder import store_usage
from hotpool_gateway.accounting.usage.tables import UsageRecord
from hotpool_gateway.console.sessions import sessions
from hotpool_gateway.storage.database import Database
from hotpool_gateway.storage.facts import SqlSharedState
from tests.support import batches
from tests.support.asking import ask
from tests.support.globus_auth import CLIENT_ID, CLIENT_SECRET, GROUPS_SCOPE, GlobusAuth, Token
from tests.support.lab import HOTPOOL, ROOT, Lab
from tests.support.servers import postgres
from tests.support.waiting import eventually

FIXTURES = ROOT / "tests" / "data" / "stored"
CENTURY = "36500d"
OWNER = "owner@example.org"
# Read back through the API, these must give all that they gave when the fixture was made.
LISTINGS = [
    "/v1/files",
    "/v1/batches",
    "/admin/v1/keys",
    "/admin/v1/audit",
    "/admin/v1/usage?since=1&by=person,group,model,cluster,day&model=direct",
    "/admin/v1/usage?since=1&by=day,model,cluster&model=retired",
    "/admin/v1/usage/requests?since=1",
    "/admin/v1/usage/gpu-hours?since=1",
]


def settings(lab, server, globus):
    return {
        **({"database": server.url} if server else {}),
        "env": globus.env,
        "auth": globus.settings(max_key_life=CENTURY),
        "secret_key": "only for the stored fixtures, and no secret",
        "batches": {"keep": CENTURY, "max_window": CENTURY},
        "responses": {"keep": CENTURY},
        "usage": {"keep_requests": CENTURY, "keep_hours": CENTURY},
        "clusters": {"local": {}, "spare": {}},
        "models": {
            "m": lab.model(clusters={"local": {}}),
            "big": lab.model(clusters={"local": {"gpus": 2}}, replicas={"min": 0}),
            "direct": {"urls": [lab.engine().url]},
        },
        "tool_servers": {"catalog": {"url": lab.tool_server().url, "speculate": ["search", "get_record"]}},
        "agents": {"librarian": {"model": "direct", "tool_servers": ["catalog"]}},
    }


def psql(server, program, *args, **options):
    return subprocess.run(
        [server.programs / program, *args, server.url], check=True, capture_output=True, text=True, **options
    ).stdout


def rows_of(lab, server):
    """Every table's rows, read without any of Hotpool's code."""

    def of_postgresql():
        for table in psql(
            server, "psql", "-Atc", "SELECT tablename FROM pg_tables WHERE schemaname = 'public'"
        ).split():
            yield table, json.loads(psql(server, "psql", "-Atc", f"SELECT coalesce(json_agg(t), '[]') FROM {table} t"))

    def of_sqlite():
        with closing(sqlite3.connect(lab.folder / "state" / "hotpool.db")) as database:
            database.row_factory = sqlite3.Row
            for (table,) in database.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall():
                yield table, [dict(row) for row in database.execute(f"SELECT * FROM {table}")]

    return dict(of_postgresql() if server else of_sqlite())


def save(lab, server, globus):
    gateway = lab.gateway(**settings(lab, server, globus))
    asyncio.run(_add_what_takes_days(gateway))
    gateway.start()
    record = {"key": gateway.key} | _sign_in(gateway, globus)
    for model in ("m", "big"):
        gateway.chat(model).raise_for_status()
    for topic in ("owls", "bats"):
        turns = [{"calls": [["search", {"topic": topic}]]}, {"calls": [["get_record", {"record": f"{topic}-1"}]]}, {}]
        ask(gateway.openai, "chat", "librarian", turns)
    record["responses"] = [gateway.http.post("/v1/responses", json={"model": "direct", "input": "Hello"}).json()]
    gateway.http.patch("/admin/v1/models/m", json={"max": 3, "idle": "2h"})
    gateway.http.post("/admin/v1/clusters/spare/drain")
    client = gateway.openai
    batches.ended(client, batches.submit(client, [batches.echo(0), batches.echo(1, status=400)], window=CENTURY))
    [replica] = gateway.replicas("ready", model="big")
    gateway.http.patch("/admin/v1/models/big", json={"max": 0})
    gateway.until_replicas("stopped", id=replica["id"])
    eventually(lambda: any(row["ended_at"] == row["charged_until"] for row in _jobs_with_gpus(lab, server)))
    gateway.stop()  # which writes the load, the patterns and the counts of speculation
    gateway.start()
    unfinished = batches.submit(
        client, [batches.echo(n, gate="open" if n % 2 else None) for n in range(4)], window=CENTURY
    )
    batches.until(client, unfinished, lambda batch: batch.request_counts.completed == 2)
    record["listings"] = {path: gateway.http.get(path).raise_for_status().json()["data"] for path in LISTINGS}
    gateway.stop(signal.SIGKILL)  # which leaves its report
    asyncio.run(_keep_sessions(gateway))
    _write(lab, server, record)


async def _add_what_takes_days(gateway):
    then = time.time() - 3 * 86400
    old = UsageRecord(
        then, "req_1", "service:admin", "admin", "", "retired", "local", batches.CHAT, None, 200, 37, 7, False, 0, 1, 1
    )
    async with Database.open(load(gateway.config, {})) as database:
        async with database.write() as connection:
            await store_usage(database, connection, [old])
        await SqlSharedState(database).reserve_turn("control", 0.55)


async def _keep_sessions(gateway):
    async with Database.open(load(gateway.config, {})) as database:
        await database.change(sa.update(sessions).values(expires_at=time.time() + 36500 * 86400))


def _sign_in(gateway, globus):
    lab = gateway.lab
    lab.hotpool("globus", "setup", "--client-id", CLIENT_ID, env=globus.env | {"GLOBUS_CLIENT_SECRET": CLIENT_SECRET})
    globus.at_the_browser = globus.person("users", "physics", username=OWNER)
    pipes = {"stdin": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    login = lab.spawn(*HOTPOOL, "login", gateway.url, log="login.log", env=globus.env, **pipes)
    link = next(line for line in login.stderr if line.startswith("http")).strip()
    login.communicate(httpx2.get(link, trust_env=False).json()["code"] + "\n")
    personal_key = lab.hotpool("keys", "create", "laptop", env=globus.env).stdout.strip()
    browser = gateway.http_as(None)
    browser.post("/console/sign-in", json={"key": gateway.key}).raise_for_status()
    return {
        "url": gateway.url,
        "personal_key": personal_key,
        "cookie": browser.cookies["hotpool_session"],
        "owner": globus.at_the_browser.id,
        "refresh_tokens": {secret: token.scope for secret, token in globus.refresh_tokens.items()},
    }


def _jobs_with_gpus(lab, server):
    return [row for row in rows_of(lab, server)["jobs"] if row["gpus"]]


def _write(lab, server, record):
    rows = rows_of(lab, server)
    empty = [table for table in rows if not rows[table]]
    assert not empty, f"no rows in {empty}"
    if server:
        dump = psql(server, "pg_dump", "--inserts", "--no-owner")
        dump = "".join(line for line in dump.splitlines(True) if line.strip() and not line.startswith(("--", "\\")))
    else:
        with closing(sqlite3.connect(lab.folder / "state" / "hotpool.db")) as database:
            dump = "\n".join(database.iterdump())
    folder = FIXTURES / f"{rows['alembic_version'][0]['version_num']}-{'postgresql' if server else 'sqlite'}"
    shutil.rmtree(folder, ignore_errors=True)
    leave_out = shutil.ignore_patterns("hotpool.db*", "*.lock", "jobs")
    shutil.copytree(lab.folder / "state", folder / "data_dir", ignore=leave_out)
    shutil.copy(lab.folder / "config" / "logins.json", folder)
    (folder / "database.sql").write_text(dump.replace(str(lab.folder), "/srv/hotpool"))
    (folder / "expected.json").write_text(json.dumps(record))


def restore(folder, lab, server):
    shutil.copytree(folder / "data_dir", lab.folder / "state")
    (lab.folder / "config").mkdir()
    shutil.copy(folder / "logins.json", lab.folder / "config")
    if server:
        psql(server, "psql", "-v", "ON_ERROR_STOP=1", input=(folder / "database.sql").read_text())
    else:
        with closing(sqlite3.connect(lab.folder / "state" / "hotpool.db")) as database:
            database.executescript((folder / "database.sql").read_text())
    return json.loads((folder / "expected.json").read_text())


def remind(globus, expected):
    """Have the stand-in know the fixture's person, as Globus would."""
    owner = globus.person("users", "physics", username=OWNER, id=expected["owner"])
    for secret, scope in expected["refresh_tokens"].items():
        audience = {"audience": "groups.api.globus.org"} if scope == GROUPS_SCOPE else {}
        globus.refresh_tokens[secret] = Token(owner, scope, **audience)


if __name__ == "__main__":
    for kind in (nullcontext, postgres):
        with (
            tempfile.TemporaryDirectory() as folder,
            Lab(Path(folder)) as lab,
            GlobusAuth() as globus,
            kind(lab if kind is postgres else None) as server,
        ):
            save(lab, server, globus)
