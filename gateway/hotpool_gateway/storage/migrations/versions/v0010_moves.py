"""How often a request moved to another replica, and how long it paused for that."""

import sqlalchemy as sa
from alembic import op

revision = "0010"
down_revision = "0009"


def upgrade() -> None:
    op.add_column("usage_requests", sa.Column("moves", sa.Integer, nullable=False, server_default="0"))
    op.add_column("usage_requests", sa.Column("paused", sa.Double, nullable=False, server_default="0"))
