"""Projects in usage, keys and batches; their members' caps; logins by OpenID Connect; and unanswered writes."""

import sqlalchemy as sa
from alembic import op

revision = "0016"
down_revision = "0015"

_OTHERS = ("person", "group", "model", "cluster")


def upgrade() -> None:
    for table in ("usage_requests", "usage_hours", "usage_days", "batches"):
        op.add_column(table, sa.Column("project", sa.Text, nullable=False, server_default=""))
    _rekey("usage_hours", "hour", *_OTHERS, "project")
    _rekey("usage_days", "kind", "day", *_OTHERS, "project")
    op.add_column("keys", sa.Column("project", sa.Text))
    op.add_column("keys", sa.Column("login", sa.Boolean, nullable=False, server_default=sa.false()))
    op.add_column("owners", sa.Column("other_names", sa.JSON))
    op.add_column("owners", sa.Column("renewing_until", sa.Double, nullable=False, server_default="0"))
    op.add_column("tool_writes", sa.Column("unsettled_until", sa.Float))
    op.create_table(
        "project_caps",
        *(sa.Column(name, sa.Text, primary_key=True) for name in ("project", "person")),
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("tokens_per_month", sa.BigInteger),
        sa.Column("gpu_hours_per_month", sa.Double),
    )


def _rekey(table: str, *columns: str) -> None:
    name = sa.inspect(op.get_bind()).get_pk_constraint(table)["name"] or f"{table}_pkey"  # SQLite's has none
    with op.batch_alter_table(table, naming_convention={"pk": name}) as batch:
        batch.drop_constraint(name, type_="primary")
        batch.create_primary_key(name, list(columns))
