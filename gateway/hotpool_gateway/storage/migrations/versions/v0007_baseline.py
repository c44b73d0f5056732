"""The schema of the first release, 0.1.0."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0007"
down_revision = None


def upgrade() -> None:
    _identity()
    _fleet()
    _usage()
    _batches()


def _identity() -> None:
    op.create_table(
        "keys",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("digest", sa.Text, nullable=False, unique=True),
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("person", sa.Text, nullable=False, index=True),
        sa.Column("admin", sa.Boolean, nullable=False),
        sa.Column("groups", sa.JSON, nullable=False),
        sa.Column("created_at", sa.Double, nullable=False),
        sa.Column("personal", sa.Boolean, nullable=False, server_default=sa.false()),
        sa.Column("parent_id", sa.Text),
        sa.Column("models", sa.JSON),
        sa.Column("end_user_header", sa.Text),
        sa.Column("expires_at", sa.Double),
        sa.Column("revoked_at", sa.Double, index=True),
    )
    op.create_table(
        "owners",
        sa.Column("person", sa.Text, primary_key=True),
        *_required(sa.Text, "username", "sealed_refresh_token"),
        sa.Column("group_ids", sa.JSON, nullable=False),
        sa.Column("checked_at", sa.Double, nullable=False),
        sa.Column("needed_until", sa.Double, nullable=False, server_default="0"),
    )
    op.create_table(
        "audit",
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("time", sa.Double, nullable=False),
        *_required(sa.Text, "actor", "person", "action", "target"),
        sa.Column("key_id", sa.Text),
        sa.Column("details", sa.JSON, nullable=False),
    )
    op.create_table(
        "sessions",
        sa.Column("digest", sa.Text, primary_key=True),
        sa.Column("person", sa.Text, nullable=False, index=True),
        sa.Column("sealed", sa.Text, nullable=False),
        sa.Column("expires_at", sa.Double, nullable=False),
    )


def _fleet() -> None:
    op.create_table(
        "replicas",
        sa.Column("id", sa.Text, primary_key=True),
        *_required(sa.Text, "model", "cluster", "state"),
        sa.Column("managed", sa.Boolean, nullable=False),
        sa.Column("message", sa.Text, nullable=False),
        sa.Column("job_id", sa.Text),
        sa.Column("token_digest", sa.Text, unique=True),
        sa.Column("token_expires_at", sa.Double),
        sa.Column("credential_digest", sa.Text, unique=True),
        sa.Column("created_at", sa.Double, nullable=False),
        *_optional(sa.Double, "submitted_at", "started_at", "joined_at", "ready_at"),
        sa.Column("ended_at", sa.Double, index=True),
        sa.Column("job_reason", sa.Text, nullable=False, server_default=""),
        *_optional(sa.Double, "expected_start", "ends_at"),
        sa.Column("context_length", sa.BigInteger),
        sa.Column("drains_at", sa.Double),
        sa.Column("version", sa.Text, nullable=False, server_default=""),
        sa.Column("gpus", sa.Integer, nullable=False, server_default="0"),
        *_optional(sa.Text, "replaces", "races"),
        sa.Column("restart", sa.Boolean, nullable=False, server_default=sa.false()),
        sa.Column("charged_until", sa.Double),
        sa.Column("for_batches", sa.Boolean, nullable=False, server_default=sa.false()),
    )
    op.create_table(
        "blueprints",
        *_key(sa.Text, "model", "cluster", "version"),
        sa.Column("sealed", sa.Text, nullable=False),
        sa.Column("gpus", sa.Integer, nullable=False),
        sa.Column("tried_since", sa.Double, nullable=False),
        sa.Column("proven_at", sa.Double),
        sa.Column("failure", sa.Text),
    )
    op.create_table(
        "decisions",
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("time", sa.Double, nullable=False, index=True),
        *_required(sa.Text, "action", "model", "reason"),
        *_optional(sa.Text, "cluster", "replica"),
    )
    op.create_table(
        "demand",
        sa.Column("process", sa.Text, primary_key=True),
        sa.Column("time", sa.Double, nullable=False),
        sa.Column("models", sa.JSON, nullable=False),
    )
    op.create_table(
        "load",
        sa.Column("time", sa.BigInteger, primary_key=True),
        sa.Column("model", sa.Text, primary_key=True),
        sa.Column("peak", sa.Integer, nullable=False),
        sa.Column("busy", sa.Double, nullable=False),
    )
    op.create_table("facts", *_key(sa.Text, "key"), *_required(sa.Text, "value"))
    op.create_table("turns", *_key(sa.Text, "key"), *_required(sa.Double, "last_at"))
    op.create_table("gateways", *_key(sa.Text, "id"), *_required(sa.Double, "seen_at"), *_required(sa.Text, "report"))
    leader = op.create_table(
        "leader",
        sa.Column("epoch", sa.BigInteger, primary_key=True, autoincrement=False),
        sa.Column("holder", sa.Text, nullable=False),
        sa.Column("expires_at", sa.Double, nullable=False),
    )
    op.bulk_insert(leader, [{"epoch": 0, "holder": "", "expires_at": 0}])


def _usage() -> None:
    counts = ("requests", "failed", "estimated", "input_tokens", "output_tokens", "streams")
    op.create_table(
        "usage_requests",
        sa.Column("time", sa.Double, primary_key=True),
        sa.Column("id", sa.Text, primary_key=True),
        *_required(sa.Text, "person", "name", "group", "model", "cluster", "route"),
        sa.Column("key_id", sa.Text),
        sa.Column("status", sa.Integer, nullable=False),
        *_required(sa.BigInteger, "input_tokens", "output_tokens"),
        sa.Column("estimated", sa.Boolean, nullable=False),
        *_required(sa.Double, "waited", "duration"),
        sa.Column("first_token_after", sa.Double),
    )
    op.create_table(
        "usage_hours",
        sa.Column("hour", sa.BigInteger, primary_key=True),
        *_key(sa.Text, "person", "group", "model", "cluster"),
        sa.Column("name", sa.Text, nullable=False),
        *_required(sa.BigInteger, *counts),
        *_required(sa.Double, "waited", "first_token_after"),
        sa.Index("ix_usage_hours_person", "person", "hour"),
    )
    op.create_table(
        "usage_days",
        sa.Column("kind", sa.Text, primary_key=True),
        sa.Column("day", sa.BigInteger, primary_key=True),
        *_key(sa.Text, "person", "group", "model", "cluster"),
        sa.Column("name", sa.Text, nullable=False),
        *_required(sa.BigInteger, *counts),
        *_required(sa.Double, "waited", "first_token_after", "gpu_hours"),
    )
    op.create_table(
        "gpu_time",
        sa.Column("hour", sa.BigInteger, primary_key=True),
        *_key(sa.Text, "model", "cluster"),
        sa.Column("gpu_seconds", sa.Double, nullable=False),
    )
    op.create_table(
        "latency",
        sa.Column("model", sa.Text, primary_key=True),
        sa.Column("time", sa.BigInteger, primary_key=True),
        *_required(sa.BigInteger, "requests", "streams"),
        *_required(sa.Double, "duration", "waited", "first_token_after"),
    )
    op.create_table(
        "speculation",
        sa.Column("day", sa.BigInteger, primary_key=True),
        sa.Column("agent", sa.Text, primary_key=True),
        *_required(sa.BigInteger, "reads", "hits", "guesses", "wasted"),
        sa.Column("seconds_saved", sa.Double, nullable=False),
    )


def _batches() -> None:
    op.create_table(
        "files",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("person", sa.Text, nullable=False, index=True),
        *_required(sa.Text, "filename", "purpose"),
        *_required(sa.BigInteger, "bytes", "created_at", "expires_at"),
    )
    stamps = ("in_progress", "finalizing", "cancelling", "completed", "failed", "expired", "cancelled")
    counts = ("total", "completed", "failed", "input_tokens", "output_tokens", "cached_tokens", "reasoning_tokens")
    op.create_table(
        "batches",
        sa.Column("id", sa.Text, primary_key=True),
        *(sa.Column(name, sa.Text, nullable=False, index=True) for name in ("person", "status")),
        *_required(sa.Text, "name", "endpoint", "input_file_id", "completion_window"),
        *_optional(sa.Text, "key_id", "model", "ending"),
        *_optional(sa.JSON, "labels", "errors"),
        *_required(sa.BigInteger, "input_bytes", "keep_output", "created_at", "expires_at"),
        *(sa.Column(f"{name}_at", sa.BigInteger) for name in stamps),
        *(sa.Column(name, sa.BigInteger, nullable=False, server_default="0") for name in counts),
        sa.Column("ended_at", sa.Double),
        sa.Column("tidied", sa.Boolean, nullable=False, server_default=sa.false()),
    )
    op.create_table(
        "batch_work",
        *_key(sa.Text, "batch", "model"),
        *_required(sa.BigInteger, "lines_left", "answered"),
        sa.Column("seconds", sa.Double, nullable=False),
        sa.Column("confined_to", sa.JSON, nullable=False),
    )
    op.create_table(
        "batch_results",
        sa.Column("batch", sa.Text, primary_key=True),
        sa.Column("line", sa.Integer, primary_key=True),
        sa.Column("ok", sa.Boolean, nullable=False),
        *_required(sa.BigInteger, "spool", "start", "length"),
    )


def _key(kind: Any, *names: str) -> list[sa.Column[Any]]:
    return [sa.Column(name, kind, primary_key=True) for name in names]


def _required(kind: Any, *names: str) -> list[sa.Column[Any]]:
    return [sa.Column(name, kind, nullable=False) for name in names]


def _optional(kind: Any, *names: str) -> list[sa.Column[Any]]:
    return [sa.Column(name, kind) for name in names]
