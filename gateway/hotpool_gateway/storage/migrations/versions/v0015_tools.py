"""Calls that were started from a stream, counted apart, and a count of each person's writes through tools."""

import sqlalchemy as sa
from alembic import op

revision = "0015"
down_revision = "0014"


def upgrade() -> None:
    op.add_column("speculation", sa.Column("early", sa.BigInteger, nullable=False, server_default="0"))
    op.create_table(
        "tool_writes", sa.Column("person", sa.Text, primary_key=True), sa.Column("edges", sa.BigInteger, nullable=False)
    )
