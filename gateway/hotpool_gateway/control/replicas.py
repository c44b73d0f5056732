"""Replicas as they are stored, with their join tokens and credentials."""

import dataclasses
import logging
import secrets
import time
from functools import lru_cache
from typing import Any

import sqlalchemy as sa

from hotpool_core.link.frames import Status
from hotpool_core.replicas import State
from hotpool_core.secrets import digest, new_secret
from hotpool_gateway.storage.database import Database, metadata
from hotpool_scheduler.launcher import Job
from hotpool_scheduler.replica_record import ReplicaRecord

log = logging.getLogger(__name__)

replicas = sa.Table(
    "replicas",
    metadata,
    sa.Column("id", sa.Text, primary_key=True),
    sa.Column("model", sa.Text, nullable=False),
    sa.Column("cluster", sa.Text, nullable=False),
    sa.Column("state", sa.Text, nullable=False),
    sa.Column("managed", sa.Boolean, nullable=False),
    sa.Column("message", sa.Text, nullable=False),
    sa.Column("job_id", sa.Text),
    sa.Column("token_digest", sa.Text, unique=True),
    sa.Column("token_expires_at", sa.Double),
    sa.Column("credential_digest", sa.Text, unique=True),
    sa.Column("created_at", sa.Double, nullable=False),
    sa.Column("submitted_at", sa.Double),
    sa.Column("started_at", sa.Double),
    sa.Column("joined_at", sa.Double),
    sa.Column("ready_at", sa.Double),
    sa.Column("ended_at", sa.Double, index=True),
    sa.Column("job_reason", sa.Text, nullable=False, server_default=""),
    sa.Column("expected_start", sa.Double),
    sa.Column("ends_at", sa.Double),
    sa.Column("context_length", sa.BigInteger),
    sa.Column("drains_at", sa.Double),
    sa.Column("version", sa.Text, nullable=False, server_default=""),
    sa.Column("gpus", sa.Integer, nullable=False, server_default="0"),
    sa.Column("replaces", sa.Text),
    sa.Column("races", sa.Text),
    sa.Column("restart", sa.Boolean, nullable=False, server_default=sa.false()),
    sa.Column("for_batches", sa.Boolean, nullable=False, server_default=sa.false()),
    sa.Column("charged_until", sa.Double),
)

_RECORDS = sa.select(*(replicas.c[field.name] for field in dataclasses.fields(ReplicaRecord)))
_LIVE = replicas.c.ended_at.is_(None)
_KEEP_ENDED = 90 * 86400
_MESSAGE_LENGTH = 20_000


class ReplicaRecords:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def recent(self, *, ended_since: float, **equal: str | None) -> list[ReplicaRecord]:
        chosen = [replicas.c[name] == value for name, value in equal.items() if value]
        return await self._select(sa.and_(_LIVE | (replicas.c.ended_at > ended_since), *chosen))

    async def live_on(self, cluster: str) -> list[ReplicaRecord]:
        return await self._select(_LIVE & replicas.c.managed & (replicas.c.cluster == cluster))

    async def get(self, replica: str) -> ReplicaRecord | None:
        return next(iter(await self._select(replicas.c.id == replica)), None)

    async def add(self, model: str, cluster: str, *, managed: bool = True, **fields: Any) -> str:
        replica = f"r-{secrets.token_hex(6)}"
        values = {"model": model, "cluster": cluster, "state": State.QUEUED, "managed": managed, "message": ""}
        await self._database.change(replicas.insert().values(id=replica, created_at=time.time(), **values, **fields))
        return replica

    async def last_ready(self) -> list[ReplicaRecord]:
        """Of each model, the replica that became ready last."""
        latest = sa.select(sa.func.max(replicas.c.ready_at)).group_by(replicas.c.model).correlate(None)
        return await self._select(replicas.c.ready_at.in_(latest))

    async def invite(self, replica: str, token: str | None = None, *, valid_for: float | None = None) -> str:
        """Make a token the replica's single-use one. A job's has no time limit, since a job may queue for days."""
        token, now = token or new_secret("hpj"), time.time()
        values = {"token_digest": digest(token), "token_expires_at": None if valid_for is None else now + valid_for}
        await self._update(replica, replicas.c.submitted_at.is_(None), submitted_at=now, **values)
        return token

    async def admit(self, credential: str, token: str | None) -> ReplicaRecord | None:
        """The replica that a node's credential stands for, after spending the token on it if one is given."""
        if token:
            now = time.time()
            unexpired = replicas.c.token_expires_at.is_(None) | (replicas.c.token_expires_at > now)
            await self._database.change(
                replicas.update()
                .where(replicas.c.token_digest == digest(token), unexpired, _LIVE)
                .values(token_digest=None, credential_digest=digest(credential), joined_at=now)
            )
        return next(iter(await self._select(replicas.c.credential_digest == digest(credential))), None)

    async def note_joined(self, replica: str) -> None:
        """For a relayed node, which we reach without a token."""
        await self._update(replica, replicas.c.joined_at.is_(None), joined_at=time.time(), token_digest=None)

    async def note_job(self, job: Job) -> None:
        started_at = sa.func.coalesce(replicas.c.started_at, time.time()) if job.running else replicas.c.started_at
        times = {"started_at": started_at, "expected_start": job.expected_start, "ends_at": job.ends_at}
        await self._update(job.replica, job_id=job.id, job_reason=_storable(job.reason), **times)

    async def ask_restart(self, replica: str) -> None:
        await self._update(replica, restart=True)

    async def explain_failure(self, replica: str, verdict: str) -> None:
        failed = (replicas.c.id == replica) & (replicas.c.state == State.FAILED)
        unsaid = ~replicas.c.message.contains(verdict := _storable(verdict), autoescape=True)
        if await self._database.change(
            replicas.update().where(failed, unsaid).values(message=f"{verdict} " + replicas.c.message)
        ):
            log.error("a failed replica's job has ended", extra={"replica": replica, "detail": verdict})

    async def advance(self, replica: str, state: State, message: str = "", report: Status | None = None) -> None:
        """States only move forwards, so a late report cannot undo a drain or an end."""
        order = list(State)
        values: dict[str, Any] = {"state": state, "message": _storable(message)}
        if state is State.READY and report:
            drains_at = None if report.time_left is None else time.time() + report.time_left
            values |= {"ready_at": time.time(), "context_length": report.context_length, "drains_at": drains_at}
        if state.ended:
            values |= {"ended_at": time.time(), "token_digest": None}
        if await self._update(replica, replicas.c.state.in_(order[: order.index(state)]), **values):
            level = logging.ERROR if state is State.FAILED else logging.INFO
            log.log(level, "a replica is %s", state, extra={"replica": replica, "detail": values["message"]})
            for ability, why in report.abilities.items() if report and state is State.READY else ():
                if why:
                    log.warning("the plugin's %s is off: %s", ability, why, extra={"replica": replica})

    async def prune(self) -> None:
        now = time.time()
        for unused in await self._select(_LIVE & replicas.c.joined_at.is_(None) & (replicas.c.token_expires_at < now)):
            await self.advance(unused.id, State.STOPPED, "its join token expired unused")
        await self._database.change(replicas.delete().where(replicas.c.ended_at < now - _KEEP_ENDED))

    async def _update(self, replica: str, *conditions: sa.ColumnElement[bool], **values: Any) -> int:
        update = replicas.update().where(replicas.c.id == replica, _LIVE, *conditions).values(values)
        return await self._database.change(update)

    async def _select(self, condition: sa.ColumnElement[bool]) -> list[ReplicaRecord]:
        rows = await self._database.read(_RECORDS.where(condition).order_by(replicas.c.created_at))
        return [_record(tuple(row)) for row in rows]


@lru_cache(maxsize=8192)  # the scheduler reads every replica twice a second, and few have changed
def _record(row: tuple[Any, ...]) -> ReplicaRecord:
    fields = dict(zip(_RECORDS.selected_columns.keys(), row, strict=True))
    fields["state"] = State(fields["state"])
    return ReplicaRecord(**fields)


def _storable(text: str) -> str:
    return text.replace("\0", "")[:_MESSAGE_LENGTH]
