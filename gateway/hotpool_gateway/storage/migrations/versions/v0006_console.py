"""Console sessions, and the sums that its pages read."""

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    op.create_table(
        "sessions",
        sa.Column("digest", sa.Text, primary_key=True),
        sa.Column("person", sa.Text, nullable=False, index=True),
        sa.Column("sealed", sa.Text, nullable=False),
        sa.Column("expires_at", sa.Double, nullable=False),
    )
    op.create_table(
        "usage_days",
        sa.Column("kind", sa.Text, primary_key=True),
        sa.Column("day", sa.BigInteger, primary_key=True),
        *(sa.Column(name, sa.Text, primary_key=True) for name in ("person", "group", "model", "cluster")),
        sa.Column("name", sa.Text, nullable=False),
        *(
            sa.Column(name, sa.BigInteger, nullable=False)
            for name in ("requests", "failed", "estimated", "input_tokens", "output_tokens", "streams")
        ),
        *(sa.Column(name, sa.Double, nullable=False) for name in ("waited", "first_token_after", "gpu_hours")),
    )
    op.create_table(
        "latency",
        sa.Column("model", sa.Text, primary_key=True),
        sa.Column("time", sa.BigInteger, primary_key=True),
        *(sa.Column(name, sa.BigInteger, nullable=False) for name in ("requests", "streams")),
        *(sa.Column(name, sa.Double, nullable=False) for name in ("duration", "waited", "first_token_after")),
    )
    op.create_table(
        "speculation",
        sa.Column("day", sa.BigInteger, primary_key=True),
        sa.Column("agent", sa.Text, primary_key=True),
        *(sa.Column(name, sa.BigInteger, nullable=False) for name in ("reads", "hits", "guesses", "wasted")),
        sa.Column("seconds_saved", sa.Double, nullable=False),
    )
