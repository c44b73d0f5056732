"""The tables of jobs and replicas. Whoever changes a replica first locks its job, by raising that one's `revision`."""

import dataclasses
from functools import lru_cache
from typing import Any

import sqlalchemy as sa

from hotpool_core.replicas import Outlook, State
from hotpool_core.textfiles import without_colours
from hotpool_gateway.storage.database import metadata
from hotpool_scheduler.records import JobRecord, ReplicaRecord

_MESSAGE_LENGTH = 20_000


def _columns(kind: type[sa.types.TypeEngine[Any]], default: Any, names: str) -> list[sa.Column[Any]]:
    return [sa.Column(name, kind, nullable=default is None, server_default=default) for name in names.split()]


jobs = sa.Table(
    "jobs",
    metadata,
    sa.Column("id", sa.Text, primary_key=True),
    sa.Column("cluster", sa.Text, nullable=False),
    sa.Column("created_at", sa.Double, nullable=False),
    sa.Column("managed", sa.Boolean, nullable=False),
    *_columns(sa.Boolean, sa.false(), "pooled for_batches cut_short failed"),
    *_columns(sa.Integer, "0", "gpus allocated_gpus"),
    *_columns(sa.BigInteger, "0", "memory gpu_memory revision"),
    *_columns(sa.Text, "", "version job_reason node node_fault leaving message"),
    *_columns(sa.Text, Outlook.WILL_START.value, "outlook"),
    *_columns(sa.Text, None, "replaces job_id"),
    *_columns(sa.Double, None, "expected_start submitted_at started_at joined_at drains_at ends_at"),
    *_columns(sa.Double, None, "token_expires_at charged_until"),
    sa.Column("token_digest", sa.Text, unique=True),
    sa.Column("credential_digest", sa.Text, unique=True),
    sa.Column("ended_at", sa.Double, index=True),
)

replicas = sa.Table(
    "replicas",
    metadata,
    sa.Column("id", sa.Text, primary_key=True),
    sa.Column("job", sa.Text, nullable=False, index=True),
    *(sa.Column(name, sa.Text, nullable=False) for name in ("model", "state", "message")),
    sa.Column("created_at", sa.Double, nullable=False),
    *_columns(sa.Text, "", "version gpu_ids about"),
    *_columns(sa.Integer, "0", "placement"),
    *_columns(sa.Text, None, "replaces races"),
    *_columns(sa.Boolean, sa.false(), "restart wanted_asleep sleeps"),
    *_columns(sa.Double, "0", "gpus gpu_seconds"),
    *_columns(sa.BigInteger, None, "context_length weights_size"),
    *_columns(sa.Double, None, "switched_at loading_at ready_at awake_at"),
    sa.Column("ended_at", sa.Double, index=True),
)

JOB_COLUMNS = [jobs.c[field.name] for field in dataclasses.fields(JobRecord)]
REPLICA_COLUMNS = [replicas.c[field.name] for field in dataclasses.fields(ReplicaRecord)]
IN_ITS_JOB = replicas.c.job == jobs.c.id


@lru_cache(maxsize=8192)  # the scheduler reads every job and replica twice a second, and few have changed
def job_of(row: tuple[Any, ...]) -> JobRecord:
    fields = {column.name: value for column, value in zip(JOB_COLUMNS, row, strict=True)}
    fields["outlook"] = Outlook(fields["outlook"])
    return JobRecord(**fields)


@lru_cache(maxsize=8192)
def replica_of(row: tuple[Any, ...]) -> ReplicaRecord:
    """From its job's columns, and then its own."""
    fields = {column.name: value for column, value in zip(REPLICA_COLUMNS, row[len(JOB_COLUMNS) :], strict=True)}
    fields["job"], fields["state"] = job_of(row[: len(JOB_COLUMNS)]), State(fields["state"])
    fields["gpu_ids"] = tuple(map(int, fields["gpu_ids"].split()))
    fields["gpus"] = int(gpus) if (gpus := fields["gpus"]) == int(gpus) else gpus
    return ReplicaRecord(**fields)


def storable(text: str) -> str:
    return without_colours(text).replace("\0", "")[:_MESSAGE_LENGTH]


def last_to_end(table: sa.Table, count: int, after: str | None) -> sa.Select[str]:
    """The ids of ended jobs or replicas, from the one that ended last; or from the one that follows `after`."""
    place = table.c.ended_at, table.c.id
    query = sa.select(table.c.id).order_by(*map(sa.desc, place)).limit(count)
    if not after:
        return query
    last = table.alias()
    ended_at = sa.select(last.c.ended_at).where(last.c.id == after).scalar_subquery()
    return query.where(table.c.ended_at <= ended_at, (table.c.ended_at < ended_at) | (table.c.id < after))
