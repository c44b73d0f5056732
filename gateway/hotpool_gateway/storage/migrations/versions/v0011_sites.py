"""Why a job waits, which node it got, and which of its model's placements a replica has."""

import sqlalchemy as sa
from alembic import op

revision = "0011"
down_revision = "0010"


def upgrade() -> None:
    op.add_column("jobs", sa.Column("outlook", sa.Text, nullable=False, server_default="will_start"))
    op.add_column("jobs", sa.Column("node", sa.Text, nullable=False, server_default=""))
    op.add_column("jobs", sa.Column("node_fault", sa.Text, nullable=False, server_default=""))
    op.add_column("jobs", sa.Column("gpu_memory", sa.BigInteger, nullable=False, server_default="0"))
    for table in ("replicas", "blueprints"):
        op.add_column(table, sa.Column("placement", sa.Integer, nullable=False, server_default="0"))
