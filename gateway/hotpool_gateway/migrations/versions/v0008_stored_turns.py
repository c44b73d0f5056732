"""Stored responses, and agents' tool turns."""

import sqlalchemy as sa
from alembic import op

revision = "0008"
down_revision = "0007"


def upgrade() -> None:
    op.create_table(
        "stored_turns",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("person", sa.Text, nullable=False),
        *(sa.Column(name, sa.Text) for name in ("key_id", "previous", "history_mark")),
        sa.Column("exchange_mark", sa.Text, index=True),
        sa.Column("expires_at", sa.Double, index=True),
        sa.Column("size", sa.BigInteger, nullable=False),
        sa.Column("response", sa.LargeBinary),
        sa.Column("entries", sa.LargeBinary, nullable=False),
        sa.Index("ix_stored_turns_person", "person", "expires_at", "size"),
    )
