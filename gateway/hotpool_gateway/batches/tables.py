"""Files and batches as they are stored. Prompts and answers are never in the database, but in `data_dir`."""

import secrets
import time
from enum import StrEnum
from typing import Any

import sqlalchemy as sa

from hotpool_gateway.identity.caller import Caller
from hotpool_gateway.storage.database import metadata

FILE, BATCH = "file-", "batch_"  # how ids begin
SERIAL_LENGTH = 28


class Status(StrEnum):
    VALIDATING = "validating"
    IN_PROGRESS = "in_progress"
    FINALIZING = "finalizing"
    CANCELLING = "cancelling"
    COMPLETED = "completed"
    FAILED = "failed"
    EXPIRED = "expired"
    CANCELLED = "cancelled"


UNFINISHED = (Status.VALIDATING, Status.IN_PROGRESS, Status.FINALIZING, Status.CANCELLING)
STAMPS = tuple(f"{status}_at" for status in Status if status is not Status.VALIDATING)
TOKENS = ("input_tokens", "output_tokens", "cached_tokens", "reasoning_tokens")

files = sa.Table(
    "files",
    metadata,
    sa.Column("id", sa.Text, primary_key=True),
    sa.Column("person", sa.Text, nullable=False, index=True),
    *(sa.Column(name, sa.Text, nullable=False) for name in ("filename", "purpose")),
    *(sa.Column(name, sa.BigInteger, nullable=False) for name in ("bytes", "created_at", "expires_at")),
    sa.Column("key_id", sa.Text),  # that uploaded it; results go with their batch
)

batches = sa.Table(
    "batches",
    metadata,
    sa.Column("id", sa.Text, primary_key=True),
    *(sa.Column(name, sa.Text, nullable=False, index=True) for name in ("person", "status")),
    *(sa.Column(name, sa.Text, nullable=False) for name in ("name", "endpoint", "input_file_id", "completion_window")),
    sa.Column("key_id", sa.Text),
    sa.Column("model", sa.Text),  # if it has only one
    sa.Column("ending", sa.Text),  # the status that it will have once it is finalised
    *(sa.Column(name, sa.JSON) for name in ("labels", "errors")),
    *(sa.Column(name, sa.BigInteger, nullable=False) for name in ("input_bytes", "keep_output")),
    *(sa.Column(name, sa.BigInteger, nullable=False) for name in ("created_at", "expires_at")),
    *(sa.Column(name, sa.BigInteger) for name in STAMPS),
    *(sa.Column(name, sa.BigInteger, nullable=False, server_default="0") for name in ("total", "completed", "failed")),
    *(sa.Column(name, sa.BigInteger, nullable=False, server_default="0") for name in TOKENS),
    sa.Column("never_ran", sa.BigInteger, nullable=False, server_default="0"),  # of the failed
    sa.Column("ended_at", sa.Double),
    sa.Column("tidied", sa.Boolean, nullable=False, server_default=sa.false()),
    sa.Column("project", sa.Text, nullable=False, server_default=""),
    sa.Column("cancelled_by", sa.Text),  # `owner` or `admin`
)

# These two hold only what unfinished batches need.
work = sa.Table(
    "batch_work",
    metadata,
    *(sa.Column(name, sa.Text, primary_key=True) for name in ("batch", "model")),
    *(sa.Column(name, sa.BigInteger, nullable=False) for name in ("lines_left", "answered")),
    sa.Column("seconds", sa.Double, nullable=False),  # that the answered lines took at an engine
    sa.Column("confined_to", sa.JSON, nullable=False),
)

results = sa.Table(
    "batch_results",
    metadata,
    sa.Column("batch", sa.Text, primary_key=True),
    sa.Column("line", sa.Integer, primary_key=True),  # from 0, not counting blank ones
    sa.Column("ok", sa.Boolean, nullable=False),
    *(sa.Column(name, sa.BigInteger, nullable=False) for name in ("spool", "start", "length")),
)


# Batches whose results are still in their spools. One that is cancelled on a full disk has no `ended_at` until then.
SPOOLED = batches.c.status.in_((*UNFINISHED, Status.CANCELLED)) & batches.c.ended_at.is_(None)


def is_spooled(batch: sa.Row[Any]) -> bool:
    return batch.ended_at is None and batch.status in (*UNFINISHED, Status.CANCELLED)


def batches_open_to(caller: Caller) -> sa.ColumnElement[bool]:
    own = batches.c.person == caller.person
    return own & (batches.c.key_id == caller.confined_key) if caller.confined_key else own


def files_open_to(caller: Caller) -> sa.ColumnElement[bool]:
    own = files.c.person == caller.person
    if not caller.confined_key:
        return own
    its_batches = sa.select(_serial(batches.c.id, BATCH)).where(batches_open_to(caller))
    return own & ((files.c.key_id == caller.confined_key) | _serial(files.c.id, FILE).in_(its_batches))


def new_id(prefix: str) -> str:
    """Ids sort by age, so a listing can go on from one that has since been deleted."""
    return f"{prefix}{time.time_ns() // 1000:014x}{secrets.token_hex(7)}"


def _serial(id: sa.ColumnElement[str], prefix: str) -> sa.ColumnElement[str]:
    """What follows the prefix. A batch's output and error files have the batch's own, and then a letter."""
    return sa.func.substr(id, len(prefix) + 1, SERIAL_LENGTH)
