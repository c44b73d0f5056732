"""Provenance, usage by time, background responses and references to items."""

import sqlalchemy as sa
from alembic import op

revision = "0014"
down_revision = "0013"


def upgrade() -> None:
    op.add_column("replicas", sa.Column("about", sa.Text, nullable=False, server_default=""))
    op.add_column("batches", sa.Column("never_ran", sa.BigInteger, nullable=False, server_default="0"))
    for table in ("usage_requests", "usage_hours", "usage_days"):
        op.add_column(table, sa.Column("seconds", sa.Double, nullable=False, server_default="0"))
    op.create_table(
        "provenances", sa.Column("id", sa.Text, primary_key=True), sa.Column("facts", sa.JSON, nullable=False)
    )
    op.create_table(
        "stored_items",
        *(sa.Column(name, sa.Text, primary_key=True) for name in ("id", "turn")),
        sa.Column("expires_at", sa.Double, nullable=False, index=True),
    )
    op.create_table(
        "background_responses",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("person", sa.Text, nullable=False, index=True),
        sa.Column("streams", sa.Boolean, nullable=False),
        sa.Column("heard_at", sa.Double, nullable=False),
        sa.Column("ended_at", sa.Double),
    )
    op.create_table(
        "background_events",
        sa.Column("response", sa.Text, primary_key=True),
        sa.Column("last", sa.Integer, primary_key=True, autoincrement=False),
        sa.Column("lines", sa.LargeBinary, nullable=False),
    )
