"""Jobs apart from replicas. Each replica so far had its own, which keeps the id, the credential and the charge."""

import sqlalchemy as sa
from alembic import op

revision = "0009"
down_revision = "0008"

_MOVED = (
    *("cluster", "managed", "for_batches", "job_id", "job_reason", "expected_start", "submitted_at", "started_at"),
    *("joined_at", "drains_at", "ends_at", "token_digest", "token_expires_at", "credential_digest", "charged_until"),
)


def upgrade() -> None:
    op.create_table(
        "jobs",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("cluster", sa.Text, nullable=False),
        sa.Column("created_at", sa.Double, nullable=False),
        sa.Column("managed", sa.Boolean, nullable=False),
        *(_flag(name) for name in ("pooled", "for_batches", "cut_short", "failed")),
        *(sa.Column(name, sa.Integer, nullable=False, server_default="0") for name in ("gpus", "allocated_gpus")),
        *(sa.Column(name, sa.BigInteger, nullable=False, server_default="0") for name in ("memory", "revision")),
        *(
            sa.Column(n, sa.Text, nullable=False, server_default="")
            for n in ("version", "job_reason", "leaving", "message")
        ),
        *(sa.Column(name, sa.Text) for name in ("replaces", "job_id")),
        *(sa.Column(name, sa.Text, unique=True) for name in ("token_digest", "credential_digest")),
        *(sa.Column(name, sa.Double) for name in ("expected_start", "submitted_at", "started_at", "joined_at")),
        *(sa.Column(name, sa.Double) for name in ("drains_at", "ends_at", "token_expires_at", "charged_until")),
        sa.Column("ended_at", sa.Double, index=True),
    )
    copied = ", ".join(("id", "created_at", "gpus", "ended_at", "message", *_MOVED))
    op.execute(f"INSERT INTO jobs ({copied}, failed) SELECT {copied}, state = 'failed' FROM replicas")
    op.execute("DELETE FROM replicas WHERE model = ''")  # those stood for the jobs of `hotpool check`
    op.add_column("replicas", sa.Column("job", sa.Text))
    op.add_column("replicas", sa.Column("awake_at", sa.Double))
    op.execute("UPDATE replicas SET job = id, awake_at = ready_at")
    with op.batch_alter_table("replicas") as replicas:
        for name in _MOVED:
            replicas.drop_column(name)
        replicas.alter_column("job", nullable=False)
        replicas.alter_column("gpus", type_=sa.Double)
        replicas.add_column(sa.Column("gpu_ids", sa.Text, nullable=False, server_default=""))
        replicas.add_column(sa.Column("gpu_seconds", sa.Double, nullable=False, server_default="0"))
        replicas.add_column(sa.Column("weights_size", sa.BigInteger))
        for name in ("wanted_asleep", "sleeps"):
            replicas.add_column(_flag(name))
        for name in ("switched_at", "loading_at"):
            replicas.add_column(sa.Column(name, sa.Double))
    op.create_index("ix_replicas_job", "replicas", ["job"])
    op.add_column("decisions", sa.Column("job", sa.Text))
    op.drop_table("demand")


def _flag(name: str) -> sa.Column[bool]:
    return sa.Column(name, sa.Boolean, nullable=False, server_default=sa.false())
