"""Charges the GPU time that jobs have held, by the hour: to the replicas that had it, and the rest as idle."""

import time
from collections.abc import Iterator
from typing import Any

import sqlalchemy as sa
from sqlalchemy.ext.asyncio import AsyncConnection

from hotpool_core.calendar import month_start
from hotpool_core.gpus import IDLE
from hotpool_core.replicas import State
from hotpool_gateway.accounting.usage.tables import gpu_time
from hotpool_gateway.control.tables import jobs, replicas
from hotpool_gateway.storage.database import Database

_STARTED = jobs.c.started_at.is_not(None) | jobs.c.joined_at.is_not(None)
_UNPAID = jobs.c.ended_at.is_(None) | (sa.func.coalesce(jobs.c.charged_until, 0) < jobs.c.ended_at)
_HAS_GPUS = (jobs.c.gpus > 0) | (jobs.c.allocated_gpus > 0)
_FIRST_WORDS_WITHIN = 30  # in which a node says how many GPUs its job was really given


class GpuHours:
    def __init__(self, database: Database) -> None:
        self.this_month: dict[tuple[str, str], float] = {}  # by model and cluster, as of the last `charge`
        self._database = database

    async def charge(self) -> None:
        """Add what each job has held since it was last charged: once, however many processes do this."""
        now = time.time()
        known = (jobs.c.memory > 0) | (jobs.c.joined_at < now - _FIRST_WORDS_WITHIN) | jobs.c.ended_at.is_not(None)
        if unpaid := await self._database.read(
            jobs.select().where(_HAS_GPUS, _STARTED, _UNPAID, known).order_by(jobs.c.id)
        ):
            async with self._database.write() as connection:
                # Every job is locked before any hour is, or two processes could each wait for the other.
                for job in [job for job in unpaid if await _claim(connection, job, job.ended_at or now)]:
                    await self._charge(connection, job, job.ended_at or now)
        key = gpu_time.c.model, gpu_time.c.cluster
        sums = sa.select(*key, sa.func.sum(gpu_time.c.gpu_seconds)).where(gpu_time.c.hour >= month_start(now))
        rows = await self._database.read(sums.group_by(*key))
        self.this_month = {(model, cluster): seconds / 3600 for model, cluster, seconds in rows}

    async def _charge(self, connection: AsyncConnection, job: sa.Row[Any], until: float) -> None:
        since = job.charged_until or min(filter(None, (job.started_at, job.joined_at)))
        until = min(until, job.ends_at or until)  # a job that ended while no gateway ran is noticed late
        there = replicas.c.ended_at.is_(None) | (replicas.c.ended_at > since)
        own = (await connection.execute(replicas.select().where(replicas.c.job == job.id, there))).all()
        add = self._database.add_to(gpu_time, ["gpu_seconds"])
        for start, end in _by_hour(since, until):
            left, where = (
                max(job.gpus, job.allocated_gpus) * (end - start),
                {"hour": int(start // 3600) * 3600, "cluster": job.cluster},
            )
            for replica in own:
                if seconds := min(left, _held(replica, start, end)) if job.pooled else left:
                    left -= seconds
                    await connection.execute(add, where | {"model": replica.model, "gpu_seconds": seconds})
                    total = replicas.c.gpu_seconds + seconds
                    await connection.execute(
                        replicas.update().where(replicas.c.id == replica.id).values(gpu_seconds=total)
                    )
            if left > 0:
                await connection.execute(add, where | {"model": IDLE, "gpu_seconds": left})


async def _claim(connection: AsyncConnection, job: sa.Row[Any], until: float) -> bool:
    unchanged = (jobs.c.id == job.id) & jobs.c.charged_until.is_not_distinct_from(job.charged_until)
    unchanged &= sa.func.coalesce(jobs.c.charged_until, 0) < until  # another host's clock may be ahead
    return bool((await connection.execute(jobs.update().where(unchanged).values(charged_until=until))).rowcount)


def _held(replica: sa.Row[Any], start: float, end: float) -> float:
    """GPU-seconds in a pool's job. One that sleeps holds none."""
    if replica.loading_at is None or (replica.state == State.ASLEEP and not replica.wanted_asleep):
        return 0
    woke = replica.switched_at and not replica.wanted_asleep and (replica.ready_at or end) < replica.switched_at
    slept = replica.wanted_asleep and replica.ready_at and replica.state != State.READY
    since = replica.switched_at if woke else replica.loading_at
    until = max(replica.switched_at or 0, replica.ready_at) if slept else replica.ended_at or end
    return float(replica.gpus * max(0, min(end, until) - max(start, since)))


def _by_hour(since: float, until: float) -> Iterator[tuple[float, float]]:
    while since < until:
        yield since, (since := min(until, since // 3600 * 3600 + 3600))
