"""People's own keys, usage, and the audit log."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.add_column("keys", sa.Column("personal", sa.Boolean, nullable=False, server_default=sa.false()))
    op.add_column("keys", sa.Column("parent_id", sa.Text))
    op.add_column("keys", sa.Column("models", sa.JSON))
    op.add_column("keys", sa.Column("end_user_header", sa.Text))
    op.add_column("keys", sa.Column("expires_at", sa.Double))
    op.add_column("keys", sa.Column("revoked_at", sa.Double))
    op.create_index("ix_keys_revoked_at", "keys", ["revoked_at"])
    op.create_table(
        "owners",
        sa.Column("person", sa.Text, primary_key=True),
        sa.Column("username", sa.Text, nullable=False),
        sa.Column("sealed_refresh_token", sa.Text, nullable=False),
        sa.Column("group_ids", sa.JSON, nullable=False),
        sa.Column("checked_at", sa.Double, nullable=False),
    )
    op.create_table(
        "audit",
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("time", sa.Double, nullable=False),
        *(sa.Column(name, sa.Text, nullable=False) for name in ("actor", "person", "action", "target")),
        sa.Column("key_id", sa.Text),
        sa.Column("details", sa.JSON, nullable=False),
    )
    op.create_table(
        "usage_requests",
        sa.Column("time", sa.Double, primary_key=True),
        sa.Column("id", sa.Text, primary_key=True),
        *(
            sa.Column(name, sa.Text, nullable=False)
            for name in ("person", "name", "group", "model", "cluster", "route")
        ),
        sa.Column("key_id", sa.Text),
        sa.Column("status", sa.Integer, nullable=False),
        *(sa.Column(name, sa.BigInteger, nullable=False) for name in ("input_tokens", "output_tokens")),
        sa.Column("estimated", sa.Boolean, nullable=False),
        *(sa.Column(name, sa.Double, nullable=False) for name in ("waited", "duration")),
        sa.Column("first_token_after", sa.Double),
    )
    counts = ("requests", "failed", "estimated", "input_tokens", "output_tokens", "streams")
    op.create_table(
        "usage_hours",
        sa.Column("hour", sa.BigInteger, primary_key=True),
        *(sa.Column(name, sa.Text, primary_key=True) for name in ("person", "group", "model", "cluster")),
        sa.Column("name", sa.Text, nullable=False),
        *(sa.Column(name, sa.BigInteger, nullable=False) for name in counts),
        *(sa.Column(name, sa.Double, nullable=False) for name in ("waited", "first_token_after")),
    )
    op.create_index("ix_usage_hours_person", "usage_hours", ["person", "hour"])
