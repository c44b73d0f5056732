"""A row for each request, kept for a while, and their sums over time, kept for long."""

import sqlalchemy as sa
from msgspec import Struct

from hotpool_gateway.storage.database import metadata

BATCH_ROUTE = "/v1/batches"
DIMENSIONS = ("hour", "person", "group", "model", "cluster", "project")
COUNTS = ("requests", "failed", "estimated", "input_tokens", "output_tokens", "streams")
SECONDS = ("waited", "first_token_after", "seconds")
AMOUNTS = (*COUNTS, *SECONDS, "gpu_hours")
LATENCY_SUMS = ("requests", "streams", "duration", "waited", "first_token_after", "long_waits", "unserved")

# How long each model's answered, interactive requests took, five minutes to a row.
latency = sa.Table(
    "latency",
    metadata,
    sa.Column("model", sa.Text, primary_key=True),
    sa.Column("time", sa.BigInteger, primary_key=True),
    *(sa.Column(name, sa.BigInteger, nullable=False) for name in LATENCY_SUMS[:2]),
    *(sa.Column(name, sa.Double, nullable=False) for name in LATENCY_SUMS[2:5]),
    # Of those, the ones that waited long; and apart from those, the ones that the service failed.
    *(sa.Column(name, sa.BigInteger, nullable=False, server_default="0") for name in LATENCY_SUMS[5:]),
)


class UsageRecord(Struct, gc=False):
    time: float
    id: str
    person: str
    name: str
    group: str
    model: str
    cluster: str
    route: str
    key_id: str | None
    status: int
    input_tokens: int
    output_tokens: int
    estimated: bool
    waited: float
    duration: float
    first_token_after: float | None
    moves: int = 0
    paused: float = 0
    seconds: float = 0  # at the engine, on a route that is charged by time
    project: str = ""


requests = sa.Table(
    "usage_requests",
    metadata,
    # Time leads the key, so that inserts append and pruning reads a range.
    sa.Column("time", sa.Double, primary_key=True),
    sa.Column("id", sa.Text, primary_key=True),
    *(sa.Column(name, sa.Text, nullable=False) for name in ("person", "name", "group", "model", "cluster", "route")),
    sa.Column("key_id", sa.Text),
    sa.Column("status", sa.Integer, nullable=False),
    *(sa.Column(name, sa.BigInteger, nullable=False) for name in ("input_tokens", "output_tokens")),
    sa.Column("estimated", sa.Boolean, nullable=False),
    *(sa.Column(name, sa.Double, nullable=False) for name in ("waited", "duration")),
    sa.Column("first_token_after", sa.Double),
    sa.Column("moves", sa.Integer, nullable=False, server_default="0"),
    sa.Column("paused", sa.Double, nullable=False, server_default="0"),
    sa.Column("seconds", sa.Double, nullable=False, server_default="0"),
    sa.Column("project", sa.Text, nullable=False, server_default=""),
    sa.Index("ix_usage_requests_person", "person", "time"),
)

hours = sa.Table(
    "usage_hours",
    metadata,
    sa.Column("hour", sa.BigInteger, primary_key=True),
    *(sa.Column(name, sa.Text, primary_key=True) for name in DIMENSIONS[1:-1]),
    sa.Column("project", sa.Text, primary_key=True, server_default=""),
    sa.Column("name", sa.Text, nullable=False),
    *(sa.Column(name, sa.BigInteger, nullable=False) for name in COUNTS),
    *(sa.Column(name, sa.Double, nullable=False) for name in SECONDS[:2]),
    sa.Column("seconds", sa.Double, nullable=False, server_default="0"),
    *(sa.Index(f"ix_usage_hours_{name}", name, "hour") for name in ("person", "name", "model")),
)

# Each past day, summed in several ways. The dimensions that a `kind` leaves out are empty.
# The kind `hour` has its hours in `day`.
days = sa.Table(
    "usage_days",
    metadata,
    sa.Column("kind", sa.Text, primary_key=True),
    sa.Column("day", sa.BigInteger, primary_key=True),
    *(sa.Column(name, sa.Text, primary_key=True) for name in DIMENSIONS[1:-1]),
    sa.Column("project", sa.Text, primary_key=True, server_default=""),
    sa.Column("name", sa.Text, nullable=False),
    *(sa.Column(name, sa.BigInteger, nullable=False) for name in COUNTS),
    *(sa.Column(name, sa.Double, nullable=False) for name in SECONDS[:2]),
    sa.Column("seconds", sa.Double, nullable=False, server_default="0"),
    sa.Column("gpu_hours", sa.Double, nullable=False),
)

# The GPU time that jobs have held. It outlives their records.
gpu_time = sa.Table(
    "gpu_time",
    metadata,
    sa.Column("hour", sa.BigInteger, primary_key=True),
    *(sa.Column(name, sa.Text, primary_key=True) for name in ("model", "cluster")),
    sa.Column("gpu_seconds", sa.Double, nullable=False),
)
