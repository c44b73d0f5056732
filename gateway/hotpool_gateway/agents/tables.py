"""Conversations as they are stored: each row holds only what it adds to the row before it."""

import sqlalchemy as sa

from hotpool_gateway.storage.database import metadata

turns = sa.Table(
    "stored_turns",
    metadata,
    sa.Column("id", sa.Text, primary_key=True),
    sa.Column("person", sa.Text, nullable=False),
    sa.Column("key_id", sa.Text),  # if a confined key made it
    sa.Column("previous", sa.Text),
    # By these two an agent's answer is recognised when a client sends it back.
    sa.Column("history_mark", sa.Text),
    sa.Column("exchange_mark", sa.Text, index=True),
    sa.Column("expires_at", sa.Double, index=True),  # null if it is kept only for the rows that follow it
    sa.Column("size", sa.BigInteger, nullable=False),
    # These come last, because SQLite reads through a large value to get at the columns after it.
    sa.Column("response", sa.LargeBinary),
    sa.Column("entries", sa.LargeBinary, nullable=False),  # a JSON array of items, or of chat messages
    sa.Index("ix_stored_turns_person", "person", "expires_at", "size"),
)
