"""`python -m tests.support.stored` saves what this release stores, as a fixture that every later one must open."""

import json
import shutil
import sqlite3
import subprocess
import tempfile
from contextlib import closing, nullcontext
from pathlib import Path

from tests.support import batches
from tests.support.lab import ROOT, Lab
from tests.support.servers import postgres

FIXTURES = ROOT / "tests" / "data" / "stored"
CENTURY = "36500d"
# Read back through the API, these must give all that they gave when the fixture was made.
LISTINGS = [
    "/v1/files",
    "/v1/batches",
    "/admin/v1/keys",
    "/admin/v1/audit",
    "/admin/v1/usage",
    "/admin/v1/usage/requests",
]


def settings(lab, server):
    return {
        **({"database": server.url} if server else {}),
        "secret_key": "only for the stored fixtures, and no secret",
        "batches": {"keep": CENTURY, "max_window": CENTURY},
        "usage": {"keep_requests": CENTURY, "keep_hours": CENTURY},
        "clusters": {"local": {}, "spare": {}},
        "models": {"m": lab.model(clusters={"local": {}})},
    }


def psql(server, program, *args, **options):
    return subprocess.run(
        [server.programs / program, *args, server.url], check=True, capture_output=True, text=True, **options
    ).stdout


def save(lab, server):
    gateway = lab.serve(**settings(lab, server))
    gateway.chat("m")
    gateway.http.patch("/admin/v1/models/m", json={"max": 3, "idle": "2h"})
    gateway.http.post("/admin/v1/clusters/spare/drain")
    client = gateway.openai
    batches.ended(client, batches.submit(client, [batches.echo(0), batches.echo(1, status=400)], window=CENTURY))
    unfinished = batches.submit(
        client, [batches.echo(n, gate="open" if n % 2 else None) for n in range(4)], window=CENTURY
    )
    batches.until(client, unfinished, lambda batch: batch.request_counts.completed == 2)
    record = {
        "key": gateway.key,
        "unfinished": unfinished.id,
        "listings": {path: gateway.get(path)["data"] for path in LISTINGS},
    }
    gateway.stop()
    if server:
        dump = psql(server, "pg_dump", "--inserts", "--no-owner")
        revision = psql(server, "psql", "-Atc", "SELECT * FROM alembic_version").strip()
        dump = "".join(line for line in dump.splitlines(True) if line.strip() and not line.startswith(("--", "\\")))
    else:
        with closing(sqlite3.connect(lab.folder / "state" / "hotpool.db")) as database:
            dump, [(revision,)] = "\n".join(database.iterdump()), database.execute("SELECT * FROM alembic_version")
    (folder := FIXTURES / f"{revision}-{'postgresql' if server else 'sqlite'}").mkdir(parents=True)
    (folder / "database.sql").write_text(dump)
    (folder / "expected.json").write_text(json.dumps(record))
    for name in ("files", "batches"):
        shutil.copytree(lab.folder / "state" / name, folder / "data_dir" / name)


def restore(folder, lab, server):
    shutil.copytree(folder / "data_dir", lab.folder / "state")
    if server:
        psql(server, "psql", "-v", "ON_ERROR_STOP=1", input=(folder / "database.sql").read_text())
    else:
        with closing(sqlite3.connect(lab.folder / "state" / "hotpool.db")) as database:
            database.executescript((folder / "database.sql").read_text())
    return json.loads((folder / "expected.json").read_text())


if __name__ == "__main__":
    for kind in (nullcontext, postgres):
        with (
            tempfile.TemporaryDirectory() as folder,
            Lab(Path(folder)) as lab,
            kind(lab if kind is postgres else None) as server,
        ):
            save(lab, server)
