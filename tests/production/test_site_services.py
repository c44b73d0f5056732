"""Redis, PostgreSQL and a disk as sites set them up, and as they fail there."""

import asyncio
import json
import os
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
import sqlalchemy as sa

from hotpool_core.errors import HotpoolError
from hotpool_core.settings import parse
from hotpool_gateway.storage import database as databases
from hotpool_gateway.storage.database import Database, DatabaseUnavailable
from hotpool_gateway.storage.expiring.redis_store import RedisStore, redis_of
from hotpool_gateway.storage.expiring.store import Caps, Item, StoreUnavailable
from tests.support.disks import small_disk
from tests.support.lab import listens
from tests.support.ports import free_port
from tests.support.programs import require
from tests.support.servers import Redis, postgres
from tests.support.waiting import eventually

pytestmark = pytest.mark.slow

CAPS, MEGABYTE = Caps(4096, 32 << 20, evicts=False), Item(bytes(1 << 20), 600)


def settings_with(lab, **values):
    return parse(json.dumps({"models": {}} | values), folder=lab.folder)


def failures(lab, gateway):
    findings = json.loads(lab.hotpool("check", "-c", gateway.config, "--json").stdout)
    return {finding["subject"]: finding["detail"] for finding in findings if not finding["ok"]}


def problems(gateway):
    return " ".join(gateway.get("/admin/v1/gateways")["data"][0]["problems"])


async def test_the_store_keeps_to_its_part_of_redis_and_no_owner_fills_that(lab):
    async with redis_of(settings_with(lab, redis=Redis(lab, "--maxmemory", "64mb").url)) as redis:
        store = RedisStore(redis, "tools", "deployment", 512 << 20)

        async def fill(owner):
            return sum([await store.put(owner, "g", {str(number): MEGABYTE}, CAPS) for number in range(20)])

        assert [await fill(owner) for owner in "abcd"] == [7, 4, 2, 1]
        assert await store.put("e", "g", {"k": Item(b"small", 60)}, CAPS)
        await store.delete("a", "g", list(map(str, range(7))))
        assert await fill("f") == 4
        assert await asyncio.gather(*(store.get("e", "g") for _ in range(500))) == [{"k": b"small"}] * 500

        assert await store.put("e", "g", {"old": Item(b"", 0)}, CAPS)
        await redis.config_set("maxmemory", "2mb")
        with pytest.raises(StoreUnavailable, match="maxmemory"):
            await store.put("e", "g", {"k": Item(b"more", 60)}, CAPS)


def test_a_full_redis_and_a_full_disk_are_named_by_the_admin_api_a_metric_and_check(lab):
    (folder := lab.folder / "state").mkdir()
    with small_disk(folder, "16m"):
        redis = Redis(lab)
        gateway = lab.serve(redis=redis.url, models={"m": {"urls": [lab.engine().url]}})

        def gauges():
            return [gateway.metric(f"hotpool_{name}") for name in ("redis_up", "disk_ok")]

        def limit_redis(size):
            lab.spawn(require("redis-cli"), "-p", redis.port, "config", "set", "maxmemory", size, log="cli.log").wait()

        assert (problems(gateway), gauges()) == ("", [1, 1])
        limit_redis("1")
        with suppress(OSError):
            (folder / "files").write_bytes(bytes(16 << 20))
        eventually(lambda: "maxmemory" in problems(gateway) and "No space left" in problems(gateway))
        found = failures(lab, gateway)
        assert (gauges(), "maxmemory" in found["Redis"], "No space left" in found["disk"]) == ([0, 0], True, True)
        assert gateway.chat("m").status_code == 200
        limit_redis("0")
        (folder / "files").unlink()
        eventually(lambda: gauges() == [1, 1] and not problems(gateway))


def test_check_names_a_redis_cluster(lab):
    redis = Redis(lab, "--cluster-enabled", "yes", "--cluster-port", free_port())
    assert "Redis Cluster" in failures(lab, lab.gateway(redis=redis.url, models={}))["Redis"]


async def test_a_url_as_libpq_takes_it(lab, postgresql):
    url = postgresql.another_database().replace("@", f":p%40ss/w?rd@127.0.0.1:{free_port()},")
    url += "?application_name=me@site&connect_timeout=5&keepalives=1&options=-c%20work_mem%3D7MB"
    url += "&target_session_attrs=read-write&channel_binding=prefer&sslmode="
    async with Database.open(settings_with(lab, database=f"{url}prefer")) as database:
        both = sa.select(*map(sa.func.current_setting, ("application_name", "work_mem")))
        assert await database.read(both) == [("me@site", "7MB")]
    for ending, reason in {
        "verify-full&sslrootcert=/no/ca.pem": "No such file",
        "require&gssencmode=require": "gss",
    }.items():
        with pytest.raises(HotpoolError, match=reason) as raised:
            async with Database.open(settings_with(lab, database=url + ending)):
                pass
        assert "w?rd" not in str(raised.value)


def test_pgbouncer_may_give_each_transaction_another_connection(lab, postgresql):
    url, port = postgresql.another_database(), free_port()
    config = Path(postgresql.folder, f"pgbouncer-{port}.ini")
    config.write_text(
        f"[databases]\n* = host=127.0.0.1 port={postgresql.port} user={url.rpartition('/')[2]}\n[pgbouncer]\n"
        f"listen_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\nauth_type = any\n"
        "pool_mode = transaction\ndefault_pool_size = 3\n"
    )
    lab.spawn(require("pgbouncer"), config, log="pgbouncer.log", **postgresql.as_owner)
    eventually(lambda: listens(port))
    gateway = lab.serve(
        database=url.replace(str(postgresql.port), str(port)), models={"m": {"urls": [lab.engine().url]}}
    )
    first = gateway.openai.responses.create(model="m", input="Hello")

    def follow(_):
        return gateway.http.post("/v1/responses", json={"model": "m", "input": "?", "previous_response_id": first.id})

    with ThreadPoolExecutor(64) as threads:
        assert {reply.status_code for reply in threads.map(follow, range(64))} == {200}
    assert gateway.get("/admin/v1/usage", by="model")["data"][0]["requests"] == 65
    assert lab.hotpool("backup", lab.folder / "copy", "-c", gateway.config).returncode == 0
    assert not [line for line in gateway.log() if line["level"] != "info"]


async def test_a_frozen_postgresql_is_said_not_to_answer(lab, monkeypatch):
    with postgres(lab) as server:
        async with Database.open(settings_with(lab, database=server.url)) as database:
            monkeypatch.setattr(databases, "_PATIENCE", 0.2)
            frozen = [server.process.pid, *(child.pid for child in psutil.Process(server.process.pid).children())]
            try:
                for pid in frozen:
                    os.kill(pid, signal.SIGSTOP)
                with pytest.raises(DatabaseUnavailable, match="postgres: it does not answer"):
                    await database.read(sa.select(1))
                monkeypatch.setattr(databases, "_PATIENCE", 60)
                monkeypatch.setattr(databases, "_SILENCE", 0.1)
                first, later = (asyncio.create_task(database.read(sa.select(1))) for _ in range(2))
                with pytest.raises(DatabaseUnavailable):
                    await later
                assert not first.done()
            finally:
                for pid in frozen:
                    os.kill(pid, signal.SIGCONT)
            assert await first == await database.read(sa.select(1)) == [(1,)]
