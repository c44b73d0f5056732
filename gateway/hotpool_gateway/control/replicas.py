"""Replicas as they are stored: what is wanted of each, and what its node last said."""

import logging
import secrets
import time
from collections.abc import Sequence
from typing import Any

import msgspec
import sqlalchemy as sa
from sqlalchemy.ext.asyncio import AsyncConnection

from hotpool_core.link.frames import Status
from hotpool_core.replicas import State
from hotpool_gateway.control.decisions import note_decision
from hotpool_gateway.control.jobs import end_job, log_state, new_job
from hotpool_gateway.control.tables import (
    IN_ITS_JOB,
    JOB_COLUMNS,
    REPLICA_COLUMNS,
    jobs,
    last_to_end,
    replica_of,
    replicas,
    storable,
)
from hotpool_gateway.http.listings import converted
from hotpool_gateway.storage.database import Database
from hotpool_scheduler.records import ReplicaRecord

log = logging.getLogger(__name__)

_RECORDS = sa.select(*JOB_COLUMNS, *REPLICA_COLUMNS).select_from(replicas.join(jobs, IN_ITS_JOB))
_LIVE = replicas.c.ended_at.is_(None)
# A replica goes back and forth between ready and asleep. Otherwise it only moves on, so a late report undoes nothing.
_STAGE = {State.QUEUED: 0, State.LOADING: 1, State.READY: 2, State.ASLEEP: 2, State.DRAINING: 3}


class ReplicaRecords:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def recent(
        self,
        *,
        ended_since: float,
        most_ended: int = 1000,
        after: str | None = None,
        model: str | None = None,
        cluster: str | None = None,
    ) -> list[ReplicaRecord]:
        """The live ones, and those that ended last. With `after`, only those that ended before that one."""
        chosen = [column == value for column, value in ((replicas.c.model, model), (jobs.c.cluster, cluster)) if value]
        ended = last_to_end(replicas, most_ended, after).join(jobs, IN_ITS_JOB).correlate(None)
        lately = replicas.c.id.in_(ended.where(replicas.c.ended_at > ended_since, *chosen))
        return await self._select(lately if after else lately | sa.and_(_LIVE, *chosen))

    async def get(self, replica: str) -> ReplicaRecord | None:
        return next(iter(await self._select(replicas.c.id == replica)), None)

    async def last_ready(self) -> list[ReplicaRecord]:
        """Of each model, the replica that became ready last."""
        latest = sa.select(sa.func.max(replicas.c.ready_at)).group_by(replicas.c.model).correlate(None)
        return await self._select(replicas.c.ready_at.in_(latest))

    async def add(
        self, model: str, cluster: str, *, managed: bool = True, for_batches: bool = False, **fields: Any
    ) -> str:
        """With a job of its own, which has the same id."""
        replica, gpus = _new_id(), int(fields.get("gpus", 0))
        async with self._database.write() as connection:
            await connection.execute(new_job(replica, cluster, managed=managed, for_batches=for_batches, gpus=gpus))
            await connection.execute(_new_replica(replica, model, replica, **fields))
        return replica

    async def add_to(self, job: str, model: str, gpu_ids: Sequence[int], **fields: Any) -> str | None:
        """None if the job has ended meanwhile."""
        async with self._database.write() as connection:
            if not await _lock(connection, jobs.c.id == job):
                return None
            replica = _new_id()
            await connection.execute(_new_replica(replica, model, job, gpu_ids=" ".join(map(str, gpu_ids)), **fields))
        return replica

    async def switch(self, replica: str, *, asleep: bool, replaces: str | None = None) -> None:
        values = {"wanted_asleep": asleep, "switched_at": time.time()} | ({"replaces": replaces} if replaces else {})
        async with self._database.write() as connection:
            await _lock(connection, _of(replica))
            await connection.execute(replicas.update().where(replicas.c.id == replica, _LIVE).values(values))

    async def ask_restart(self, replica: str) -> None:
        await self._database.change(replicas.update().where(replicas.c.id == replica, _LIVE).values(restart=True))

    async def advance(
        self, replica: str, state: State, message: str = "", report: Status | None = None, *, reason: str = ""
    ) -> None:
        """The step that takes it out of service is listed as a decision, with the `reason` or else the `message`."""
        async with self._database.write() as connection:
            job = await _lock(connection, _of(replica))
            row = (await connection.execute(replicas.select().where(replicas.c.id == replica, _LIVE))).first()
            if not job or not row or row.state == state or _STAGE.get(state, len(_STAGE)) < _STAGE[row.state]:
                return
            values = {"state": state, "message": storable(message), **_times(row, state, report), **_measures(report)}
            await connection.execute(replicas.update().where(replicas.c.id == replica).values(values))
            log_state(replica, state, message)
            if row.state != State.DRAINING and (state.ended or state is State.DRAINING):
                await note_decision(connection, "stop", row.model, reason or message, job.cluster, replica, job.id)
            if state.ended and not job.pooled:
                await end_job(connection, job.id, message, failed=state is State.FAILED)
            if report and "ready_at" in values:
                await self._note_first_report(connection, job.id, replica, report)

    async def _note_first_report(self, connection: AsyncConnection, job: str, replica: str, report: Status) -> None:
        if report.time_left is not None:
            await connection.execute(
                jobs.update().where(jobs.c.id == job).values(drains_at=time.time() + report.time_left)
            )
        for ability, why in report.abilities.items():
            if why:
                log.warning("the plugin's %s is off: %s", ability, why, extra={"replica": replica})

    async def _select(self, condition: sa.ColumnElement[bool]) -> list[ReplicaRecord]:
        rows = await self._database.read(_RECORDS.where(condition).order_by(replicas.c.created_at))
        return await converted(lambda row: replica_of(tuple(row)), rows)


def _new_id() -> str:
    return f"r-{secrets.token_hex(6)}"


def _new_replica(replica: str, model: str, job: str, **fields: Any) -> sa.Insert:
    values = {"id": replica, "model": model, "job": job, "state": State.QUEUED, "message": ""}
    return replicas.insert().values(created_at=time.time(), **values, **fields)


def _of(replica: str) -> sa.ColumnElement[bool]:
    return jobs.c.id == sa.select(replicas.c.job).where(replicas.c.id == replica).scalar_subquery()


async def _lock(connection: AsyncConnection, job: sa.ColumnElement[bool]) -> sa.Row[Any] | None:
    update = jobs.update().where(job, jobs.c.ended_at.is_(None)).values(revision=jobs.c.revision + 1)
    return (await connection.execute(update.returning(jobs.c.id, jobs.c.cluster, jobs.c.pooled))).first()


def _times(row: sa.Row[Any], state: State, report: Status | None) -> dict[str, float]:
    """A node's reports may come so quickly that the one of being ready is never stored."""
    loaded = state in (State.READY, State.ASLEEP) or bool(report and report.concurrency)
    reached = {
        "loading_at": (loaded or state is State.LOADING) and row.loading_at is None,
        "ready_at": loaded and row.ready_at is None,
        "awake_at": state is State.READY,
        "ended_at": state.ended,
    }
    return dict.fromkeys((name for name, now in reached.items() if now), time.time())


def _measures(report: Status | None) -> dict[str, Any]:
    told = {name: getattr(report, name, None) for name in ("context_length", "sleeps", "weights_size")}
    told["about"] = msgspec.json.encode(report.about).decode() if report and report.about else None
    return {name: value for name, value in told.items() if value is not None}
