"""Real Redis and PostgreSQL servers, on loopback."""

import os
import secrets
import shutil
import signal
import subprocess
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pytest

from tests.support.lab import listens
from tests.support.ports import free_port
from tests.support.programs import require
from tests.support.waiting import eventually

DATABASES = ["sqlite", pytest.param("postgresql", marks=pytest.mark.slow)]


class Redis:
    def __init__(self, lab, *options):
        self.lab, self.port, self.options = lab, free_port(), options
        self.url = f"redis://127.0.0.1:{self.port}/0"
        self.start()

    def start(self):
        argv = [require("redis-server"), "--bind", "127.0.0.1", "--port", self.port, "--save", "", *self.options]
        self.process = self.lab.spawn(*argv, log="redis.log")
        eventually(lambda: listens(self.port))

    def stop(self):
        self.process.kill()
        self.process.wait()


class Postgres:
    def __init__(self, lab, folder):
        self.lab, self.folder, self.port = lab, folder, free_port()
        self.url = f"postgresql://hotpool@127.0.0.1:{self.port}/postgres"
        self.programs = Path(require("initdb", *Path("/usr/lib/postgresql").glob("*/bin"))).resolve().parent
        self.as_owner = {"cwd": folder}
        if os.geteuid() == 0:  # which PostgreSQL refuses to run as
            shutil.chown(folder, "nobody")
            self.as_owner["user"] = "nobody"
        initdb = [
            self.programs / "initdb",
            "--no-sync",
            "-U",
            "hotpool",
            "-A",
            "trust",
            "-E",
            "UTF8",
            "--no-locale",
            folder,
        ]
        subprocess.run(initdb, check=True, capture_output=True, **self.as_owner)
        self.start()

    def start(self):
        argv = [self.programs / "postgres", "-D", self.folder, "-h", "127.0.0.1", "-p", self.port, "-k", "", "-F"]
        self.process = self.lab.spawn(*argv, log="postgres.log", **self.as_owner)
        probe = [self.programs / "pg_isready", "-q", "-h", "127.0.0.1", "-p", str(self.port)]
        eventually(lambda: subprocess.run(probe).returncode == 0)

    def another_database(self):
        """The URL of an empty one, whose owner is no superuser, as at a site."""
        name = f"d{secrets.token_hex(4)}"
        for statement in (f"CREATE ROLE {name} LOGIN", f"CREATE DATABASE {name} OWNER {name}"):
            subprocess.run([self.programs / "psql", "-c", statement, self.url], check=True, capture_output=True)
        return f"postgresql://{name}@127.0.0.1:{self.port}/{name}"

    @contextmanager
    def frozen(self):
        """It keeps its connections, and answers nothing."""
        (server := psutil.Process(self.process.pid)).suspend()
        processes = [server, *server.children()]
        try:
            for process in processes:
                with suppress(psutil.NoSuchProcess):
                    process.suspend()
            yield
        finally:
            for process in processes:
                with suppress(psutil.NoSuchProcess):
                    process.resume()

    def stop(self):
        self.process.send_signal(signal.SIGINT)
        self.process.wait()


@contextmanager
def postgres(lab):
    with tempfile.TemporaryDirectory() as folder:
        server = Postgres(lab, folder)
        try:
            yield server
        finally:
            server.stop()
