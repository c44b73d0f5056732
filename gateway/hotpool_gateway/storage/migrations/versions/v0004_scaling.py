"""Hand-overs, roll-outs, decisions, demand and GPU time."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.add_column("replicas", sa.Column("drains_at", sa.Double))
    op.add_column("replicas", sa.Column("version", sa.Text, nullable=False, server_default=""))
    op.add_column("replicas", sa.Column("gpus", sa.Integer, nullable=False, server_default="0"))
    op.add_column("replicas", sa.Column("replaces", sa.Text))
    op.add_column("replicas", sa.Column("races", sa.Text))
    op.add_column("replicas", sa.Column("restart", sa.Boolean, nullable=False, server_default=sa.false()))
    op.add_column("replicas", sa.Column("charged_until", sa.Double))
    op.create_table(
        "blueprints",
        *(sa.Column(name, sa.Text, primary_key=True) for name in ("model", "cluster", "version")),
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
        *(sa.Column(name, sa.Text, nullable=False) for name in ("action", "model", "reason")),
        *(sa.Column(name, sa.Text) for name in ("cluster", "replica")),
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
    op.create_table(
        "gpu_time",
        sa.Column("hour", sa.BigInteger, primary_key=True),
        *(sa.Column(name, sa.Text, primary_key=True) for name in ("model", "cluster")),
        sa.Column("gpu_seconds", sa.Double, nullable=False),
    )
