"""Backups at random moments of a busy deployment, each restored and checked; then their memory, as the data grows."""

import argparse
import re
import sqlite3
import subprocess
import tempfile
import time
from contextlib import closing
from pathlib import Path

from tests.support.backups import ROUTES, back_up_and_restore
from tests.support.lab import HOTPOOL, Lab
from tests.support.servers import postgres


def under_load(count, seed):
    for route in ROUTES:
        with tempfile.TemporaryDirectory() as folder, Lab(Path(folder)) as lab, postgres(lab) as server:
            outcomes = list(back_up_and_restore(lab, server, route, count, seed))
        last, unfinished = outcomes[-1][0], sum(caught for _, caught in outcomes)
        print(
            f"{' to '.join(route)}: {len(outcomes)} restored whole, with {unfinished} unfinished batches among them. "
            f"The last came after {len(last.requests)} chats, {len(last.keys)} keys and {len(last.batches)} batches.",
            flush=True,
        )


def fill(lab, scale):
    """At scale 1: 100,000 usage records, 1,000 small files and one of 100 MB."""
    gateway = lab.serve(models={"m": {"urls": [lab.engine().url]}})
    gateway.chat("m")
    gateway.stop()
    (files := lab.folder / "state" / "files").mkdir(exist_ok=True)
    with closing(sqlite3.connect(lab.folder / "state" / "hotpool.db")) as database, database:
        [(moment, _, *rest)] = database.execute("SELECT * FROM usage_requests")
        rows = ((moment - number, f"req_{number:024x}", *rest) for number in range(1, scale * 100_000))
        database.executemany(f"INSERT INTO usage_requests VALUES ({', '.join('?' * (len(rest) + 2))})", rows)
        for number in range(scale * 1000):
            with (files / (name := f"file-{number:028x}")).open("wb") as file:
                size = file.truncate(1000 if number else scale * 100 << 20)
            columns = "id, person, filename, purpose, bytes, created_at, expires_at"
            database.execute(
                f"INSERT INTO files ({columns}) VALUES (?, 'p', 'f', 'batch', ?, 0, ?)", (name, size, 2**40)
            )


def measure(lab, *arguments):
    """Linux's high-water mark begins anew with the program. That of `getrusage` would begin at this process's size."""
    started, peak = time.monotonic(), 0
    child = lab.spawn(*HOTPOOL, *arguments, log="commands.log")
    while child.poll() is None:
        if mark := re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{child.pid}/status").read_text()):
            peak = int(mark[1])
        time.sleep(0.02)
    if child.returncode:
        raise subprocess.SubprocessError(lab.read("commands.log"))
    return f"{peak >> 10} MB, {time.monotonic() - started:.0f} s"


def as_the_data_grows():
    for scale in (1, 20):
        with tempfile.TemporaryDirectory() as folder, Lab(Path(folder)) as lab, postgres(lab) as server:
            fill(lab, scale)
            (lab.folder / "new.yaml").write_text(f"{{models: {{}}, data_dir: new, database: '{server.url}'}}")
            steps = {
                "backup of SQLite": ("backup", "first", "-c", "hotpool.yaml"),
                "restore into PostgreSQL": ("restore", "first", "-c", "new.yaml"),
                "backup of PostgreSQL": ("backup", "second", "-c", "new.yaml"),
            }
            for name, arguments in steps.items():
                print(f"{scale * 100_000:>9,} records, {name}: {measure(lab, *arguments)}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=20, help="backups for each pair of databases")
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    if options.count:
        under_load(options.count, options.seed)
    as_the_data_grows()


if __name__ == "__main__":
    main()
