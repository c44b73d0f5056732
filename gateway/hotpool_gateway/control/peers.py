"""Each process reports itself in SQL, and reads the others' reports."""

import asyncio
import os
import secrets
import socket

import msgspec
import sqlalchemy as sa

from hotpool_gateway.storage.database import Database, metadata
from hotpool_scheduler.fleet import Contact

REPORT_INTERVAL = 1
GONE_AFTER = 6

_FORGOTTEN_AFTER = 3600

gateways = sa.Table(
    "gateways",
    metadata,
    sa.Column("id", sa.Text, primary_key=True),
    sa.Column("seen_at", sa.Double, nullable=False),
    sa.Column("report", sa.Text, nullable=False),
)


class Report(msgspec.Struct, kw_only=True):
    """The next release reads these too, so it may add fields only with defaults."""

    host: str = msgspec.field(default_factory=socket.gethostname)
    pid: int = msgspec.field(default_factory=os.getpid)
    release: str = ""
    data_dir: str = ""
    secret_key: str = ""  # a fingerprint
    shares: bool = False  # it has Redis
    redis: str = ""  # the mark that it finds there, if Redis answers
    draining: bool = False
    links: list[str] = []  # replicas
    epoch: int = 0  # of its lease, if it leads; only then does it know the rest
    holds: dict[str, list[str]] = {}
    contacts: dict[str, Contact] = {}


class Roll:
    def __init__(self, database: Database) -> None:
        self.id = secrets.token_hex(6)
        self.others: dict[str, Report] = {}  # as last read, so also while the database is down
        self.seen_at: dict[str, float] = {}
        self._database = database

    @property
    def serving(self) -> list[str]:
        """The other processes that take new requests."""
        return sorted(name for name, report in self.others.items() if not report.draining)

    @property
    def leader(self) -> Report | None:
        """A leader that was paused still reports the epoch that it had."""
        return max((report for report in self.others.values() if report.epoch), key=lambda r: r.epoch, default=None)

    async def exchange(self, own: Report) -> None:
        values = {"seen_at": self._database.now, "report": msgspec.json.encode(own).decode()}
        insert = self._database.upsert(gateways).values(id=self.id, **values)
        await self._database.change(insert.on_conflict_do_update(index_elements=["id"], set_=values))
        await self.read()

    async def read(self) -> None:
        live = gateways.c.seen_at > self._database.now - GONE_AFTER
        rows = await self._database.read(gateways.select().where(live, gateways.c.id != self.id))
        self.others = {row.id: msgspec.json.decode(row.report, type=Report) for row in rows}
        self.seen_at = {row.id: row.seen_at for row in rows}

    async def living(self) -> list[Report]:
        """The others, without the lately dead. Telling those apart takes a few seconds, if there are any others."""
        await self.read()
        before = self.seen_at
        for _ in range(3):
            if all(seen_at != before.get(name) for name, seen_at in self.seen_at.items()):
                break
            await asyncio.sleep(REPORT_INTERVAL)
            await self.read()
        return [report for name, report in self.others.items() if self.seen_at[name] != before.get(name)]

    async def strike(self, *names: str) -> None:
        long_gone = gateways.c.seen_at < self._database.now - _FORGOTTEN_AFTER
        await self._database.change(gateways.delete().where(gateways.c.id.in_(names) | long_gone))
