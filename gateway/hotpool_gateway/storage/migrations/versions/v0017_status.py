"""Each model's long waits and failures, and who cancelled a batch."""

import sqlalchemy as sa
from alembic import op

revision = "0017"
down_revision = "0016"


def upgrade() -> None:
    op.add_column("batches", sa.Column("cancelled_by", sa.Text))
    for name in ("long_waits", "unserved"):
        op.add_column("latency", sa.Column(name, sa.BigInteger, nullable=False, server_default="0"))
    whole = "floor(time)" if op.get_bind().dialect.name == "postgresql" else "time"  # PostgreSQL's cast would round
    op.execute(
        f"""
        INSERT INTO latency (model, time, requests, streams, duration, waited, first_token_after, long_waits, unserved)
        SELECT model, CAST({whole} AS BIGINT) / 300 * 300, 0, 0, 0, 0, 0,
            sum(CASE WHEN status = 200 THEN 1 ELSE 0 END), sum(CASE WHEN status = 200 THEN 0 ELSE 1 END)
        FROM usage_requests WHERE (status >= 500 OR (status = 200 AND waited > 30)) AND route != '/v1/batches'
        GROUP BY 1, 2
        ON CONFLICT (model, time) DO UPDATE SET long_waits = excluded.long_waits, unserved = excluded.unserved
        """
    )
