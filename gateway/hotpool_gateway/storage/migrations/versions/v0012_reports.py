"""Indexes for reports on one person or one model."""

from alembic import op

revision = "0012"
down_revision = "0011"


def upgrade() -> None:
    op.create_index("ix_usage_hours_name", "usage_hours", ["name", "hour"])
    op.create_index("ix_usage_hours_model", "usage_hours", ["model", "hour"])
    op.create_index("ix_usage_requests_person", "usage_requests", ["person", "time"])
