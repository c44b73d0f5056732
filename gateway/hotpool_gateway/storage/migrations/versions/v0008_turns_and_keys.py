"""Stored responses and agents' tool turns; keys for metrics alone; the key that uploaded each file; demand."""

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
    op.add_column("keys", sa.Column("metrics", sa.Boolean, nullable=False, server_default=sa.false()))
    op.add_column("files", sa.Column("key_id", sa.Text))
    # The key that first ran a file has most likely uploaded it, and has had it in any case.
    op.execute(
        "UPDATE files SET key_id = (SELECT key_id FROM batches"
        " WHERE batches.person = files.person AND input_file_id = files.id ORDER BY batches.id LIMIT 1)"
    )
    # Demand moves into the gateways' reports, or every model would seem idle. Each row becomes the report of a process
    # that is gone.
    op.execute(
        "INSERT INTO gateways (id, seen_at, report)"
        """ SELECT 'demand-' || process, time - 60, '{"demand": ' || CAST(models AS TEXT) || '}' FROM demand"""
    )
