"""Jobs as they are stored, with their join tokens and credentials."""

import logging
import re
import secrets
import time
from typing import Any

import sqlalchemy as sa
from sqlalchemy.ext.asyncio import AsyncConnection

from hotpool_core.link.frames import JobStatus
from hotpool_core.replicas import Outlook, State
from hotpool_core.secrets import digest, new_secret
from hotpool_gateway.control.decisions import decisions, note_decision
from hotpool_gateway.control.tables import (
    IN_ITS_JOB,
    JOB_COLUMNS,
    REPLICA_COLUMNS,
    job_of,
    jobs,
    last_to_end,
    replica_of,
    replicas,
    storable,
)
from hotpool_gateway.storage.database import Database
from hotpool_scheduler.launcher import Job
from hotpool_scheduler.records import JobRecord, ReplicaRecord

log = logging.getLogger(__name__)

_LIVE = jobs.c.ended_at.is_(None)
_KEEP_ENDED = 90 * 86400
_HOST = re.compile(r"\w[\w.-]{0,252}", re.ASCII)
_SLACK = 5  # by which a workload manager's figure for a job's end may move


class JobRecords:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def with_replicas(
        self, *, ended_since: float, most_ended: int | None = None, after: str | None = None, **equal: str | None
    ) -> tuple[list[JobRecord], list[ReplicaRecord]]:
        """Those that are live or ended lately, the oldest first. In one query, so that they agree with `revision`."""
        lately = IN_ITS_JOB & (replicas.c.ended_at.is_(None) | (replicas.c.ended_at > ended_since))
        chosen = [jobs.c[name] == value for name, value in equal.items() if value]
        query = sa.select(*JOB_COLUMNS, *REPLICA_COLUMNS).select_from(jobs.outerjoin(replicas, lately))
        ended = jobs.c.ended_at > ended_since
        if most_ended:
            ended = jobs.c.id.in_(last_to_end(jobs, most_ended, after).where(ended, *chosen).correlate(None))
        query = query.where(ended if after else _LIVE | ended, *chosen).order_by(replicas.c.created_at)
        rows, split = [tuple(row) for row in await self._database.read(query)], len(JOB_COLUMNS)
        found = sorted({row[0]: job_of(row[:split]) for row in rows}.values(), key=lambda job: job.created_at)
        return found, [replica_of(row) for row in rows if row[split] is not None]

    async def live_on(self, cluster: str) -> list[JobRecord]:
        return await self._select(_LIVE & jobs.c.managed & (jobs.c.cluster == cluster))

    async def get(self, job: str) -> JobRecord | None:
        return next(iter(await self._select(jobs.c.id == job)), None)

    async def add(self, cluster: str, **fields: Any) -> str:
        """One that has no replica yet."""
        await self._database.change(new_job(job := f"j-{secrets.token_hex(6)}", cluster, **fields))
        return job

    async def invite(self, job: str, token: str | None = None, *, valid_for: float | None = None) -> str:
        """Make a token the job's single-use one. By default it has no time limit, since a job may queue for days."""
        token, now = token or new_secret("hpj"), time.time()
        values = {"token_digest": digest(token), "token_expires_at": None if valid_for is None else now + valid_for}
        await self._update(job, jobs.c.submitted_at.is_(None), submitted_at=now, **values)
        return token

    async def admit(self, credential: str, token: str | None) -> JobRecord | None:
        """The job that a node's credential stands for, after spending the token on it if one is given."""
        if token:
            now = time.time()
            unexpired = jobs.c.token_expires_at.is_(None) | (jobs.c.token_expires_at > now)
            await self._database.change(
                jobs.update()
                .where(jobs.c.token_digest == digest(token), unexpired, _LIVE)
                .values(token_digest=None, credential_digest=digest(credential), joined_at=now)
            )
        return next(iter(await self._select(jobs.c.credential_digest == digest(credential))), None)

    async def note_joined(self, job: str) -> None:
        """For a relayed node, which we reach without a token."""
        await self._update(job, jobs.c.joined_at.is_(None), joined_at=time.time(), token_digest=None)

    async def note_listing(self, job: Job) -> None:
        values: dict[str, Any] = {"expected_start": job.expected_start, "ends_at": job.ends_at}
        if job.running:
            values["started_at"] = sa.func.coalesce(jobs.c.started_at, time.time())
        else:
            values["outlook"] = job.outlook
        if job.ends_at:
            values["cut_short"] = jobs.c.cut_short | (sa.func.coalesce(jobs.c.ends_at, 0) > job.ends_at + _SLACK)
        if job.gpus:
            values["allocated_gpus"] = job.gpus
        await self._update(job.name, job_id=job.id or None, job_reason=storable(job.reason), **values)

    async def note_status(self, job: str, status: JobStatus) -> None:
        told = {"allocated_gpus": status.gpus, "memory": status.memory, "leaving": storable(status.leaving)}
        told |= {"gpu_memory": status.gpu_memory, "node_fault": storable(status.fault) if status.blames_node else ""}
        told["node"] = status.node if _HOST.fullmatch(status.node) else ""  # it goes into later jobs' options
        if values := {name: value for name, value in told.items() if value}:
            await self._update(job, **values)
        if status.fault:
            await self.end(job, f"Its node {status.node} cannot be used: {status.fault}.", failed=True)

    async def ask_to_leave(self, job: str, reason: str) -> None:
        await self._update(job, jobs.c.leaving == "", leaving=reason)

    async def end(self, job: str, message: str, *, failed: bool) -> None:
        async with self._database.write() as connection:
            await end_job(connection, job, message, failed=failed)

    async def explain_failure(self, job: str, verdict: str) -> None:
        """Of the job, of the replicas that failed as it ended, and in the decisions about those."""
        verdict = storable(verdict)
        async with self._database.write() as connection:
            unsaid = ~jobs.c.message.contains(verdict, autoescape=True)
            given_up = jobs.c.started_at.is_(None) & jobs.c.joined_at.is_(None) & (jobs.c.outlook == Outlook.NEVER)
            update = jobs.update().where(jobs.c.id == job, jobs.c.failed, unsaid, ~given_up)
            if row := (
                await connection.execute(update.values(message=f"{verdict} " + jobs.c.message).returning(jobs))
            ).first():
                log.error("a failed job has ended", extra={"job": job, "detail": verdict})
                with_it = (replicas.c.job == job) & (replicas.c.state == State.FAILED)
                with_it &= replicas.c.message == row.message.removeprefix(f"{verdict} ")
                about = decisions.c.replica.in_(sa.select(replicas.c.id).where(with_it)) & (
                    decisions.c.action == "stop"
                )
                await connection.execute(
                    decisions.update().where(about).values(reason=f"{verdict} " + decisions.c.reason)
                )
                await connection.execute(replicas.update().where(with_it).values(message=row.message))

    async def prune(self) -> None:
        now = time.time()
        for unused in await self._select(_LIVE & jobs.c.joined_at.is_(None) & (jobs.c.token_expires_at < now)):
            await self.end(unused.id, "its join token expired unused", failed=False)
        for table in (replicas, jobs):
            await self._database.change(table.delete().where(table.c.ended_at < now - _KEEP_ENDED))

    async def _update(self, job: str, *conditions: sa.ColumnElement[bool], **values: Any) -> None:
        await self._database.change(jobs.update().where(jobs.c.id == job, _LIVE, *conditions).values(values))

    async def _select(self, condition: sa.ColumnElement[bool]) -> list[JobRecord]:
        rows = await self._database.read(sa.select(*JOB_COLUMNS).where(condition).order_by(jobs.c.created_at))
        return [job_of(tuple(row)) for row in rows]


def new_job(job: str, cluster: str, *, managed: bool = True, **fields: Any) -> sa.Insert:
    return jobs.insert().values(id=job, cluster=cluster, managed=managed, created_at=time.time(), **fields)


async def end_job(
    connection: AsyncConnection, job: str, message: str, *, failed: bool, at: float | None = None
) -> None:
    """With its replicas, unless it has ended already."""
    ended = {"ended_at": at or time.time(), "message": storable(message)}
    values = {"failed": failed, "token_digest": None, "revision": jobs.c.revision + 1, **ended}
    update = jobs.update().where(jobs.c.id == job, _LIVE).values(values)
    if not (row := (await connection.execute(update.returning(jobs.c.cluster, jobs.c.pooled))).first()):
        return
    state, left = State.FAILED if failed else State.STOPPED, (replicas.c.job == job) & replicas.c.ended_at.is_(None)
    for replica in (await connection.execute(replicas.select().where(left))).all():
        log_state(replica.id, state, message)
        if replica.state != State.DRAINING:
            await note_decision(connection, "stop", replica.model, message, row.cluster, replica.id, job)
    await connection.execute(replicas.update().where(left).values(state=state, **ended))
    if row.pooled:
        await note_decision(connection, "release", "", message, row.cluster, job=job)


def log_state(replica: str, state: State, message: str) -> None:
    level = logging.ERROR if state is State.FAILED else logging.INFO
    log.log(level, "a replica is %s", state, extra={"replica": replica, "detail": storable(message)})
