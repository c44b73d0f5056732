"""What a workload manager says of a job, and state that the scheduler shares."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.add_column("replicas", sa.Column("job_reason", sa.Text, nullable=False, server_default=""))
    op.add_column("replicas", sa.Column("expected_start", sa.Double))
    op.add_column("replicas", sa.Column("ends_at", sa.Double))
    op.add_column("replicas", sa.Column("context_length", sa.BigInteger))
    op.create_table("facts", sa.Column("key", sa.Text, primary_key=True), sa.Column("value", sa.Text, nullable=False))
    op.create_table(
        "turns", sa.Column("key", sa.Text, primary_key=True), sa.Column("last_at", sa.Double, nullable=False)
    )
