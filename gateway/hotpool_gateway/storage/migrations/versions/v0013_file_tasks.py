"""Reading and writing batches' files on clusters."""

import sqlalchemy as sa
from alembic import op

revision = "0013"
down_revision = "0012"


def upgrade() -> None:
    op.create_table(
        "file_tasks",
        sa.Column("id", sa.Text, primary_key=True),
        *(sa.Column(name, sa.Text, nullable=False, index=True) for name in ("person", "stage")),
        *(sa.Column(name, sa.Text, nullable=False) for name in ("name", "cluster", "action", "progress")),
        sa.Column("key_id", sa.Text),
        sa.Column("attempt", sa.Integer, nullable=False),
        sa.Column("created_at", sa.BigInteger, nullable=False),
        *(sa.Column(name, sa.Double) for name in ("heard_at", "ended_at")),
        sa.Column("submission", sa.Text),
        sa.Column("path", sa.Text, nullable=False),
        sa.Column("batches", sa.JSON, nullable=False),
        *(sa.Column(name, sa.JSON) for name in ("files", "request", "outcome")),
    )
