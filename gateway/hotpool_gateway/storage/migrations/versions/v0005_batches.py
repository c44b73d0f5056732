"""Files and batches."""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    op.add_column("replicas", sa.Column("for_batches", sa.Boolean, nullable=False, server_default=sa.false()))
    op.add_column("owners", sa.Column("needed_until", sa.Double, nullable=False, server_default="0"))
    op.create_table(
        "files",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("person", sa.Text, nullable=False, index=True),
        *(sa.Column(name, sa.Text, nullable=False) for name in ("filename", "purpose")),
        *(sa.Column(name, sa.BigInteger, nullable=False) for name in ("bytes", "created_at", "expires_at")),
    )
    stamps = ("in_progress", "finalizing", "cancelling", "completed", "failed", "expired", "cancelled")
    counts = ("total", "completed", "failed", "input_tokens", "output_tokens", "cached_tokens", "reasoning_tokens")
    op.create_table(
        "batches",
        sa.Column("id", sa.Text, primary_key=True),
        *(sa.Column(name, sa.Text, nullable=False, index=True) for name in ("person", "status")),
        *(
            sa.Column(name, sa.Text, nullable=False)
            for name in ("name", "endpoint", "input_file_id", "completion_window")
        ),
        *(sa.Column(name, sa.Text) for name in ("key_id", "model", "ending")),
        *(sa.Column(name, sa.JSON) for name in ("labels", "errors")),
        *(
            sa.Column(name, sa.BigInteger, nullable=False)
            for name in ("input_bytes", "keep_output", "created_at", "expires_at")
        ),
        *(sa.Column(f"{name}_at", sa.BigInteger) for name in stamps),
        *(sa.Column(name, sa.BigInteger, nullable=False, server_default="0") for name in counts),
        sa.Column("ended_at", sa.Double),
        sa.Column("tidied", sa.Boolean, nullable=False, server_default=sa.false()),
    )
    op.create_table(
        "batch_work",
        *(sa.Column(name, sa.Text, primary_key=True) for name in ("batch", "model")),
        *(sa.Column(name, sa.BigInteger, nullable=False) for name in ("lines_left", "answered")),
        sa.Column("seconds", sa.Double, nullable=False),
        sa.Column("confined_to", sa.JSON, nullable=False),
    )
    op.create_table(
        "batch_results",
        sa.Column("batch", sa.Text, primary_key=True),
        sa.Column("line", sa.Integer, primary_key=True),
        sa.Column("ok", sa.Boolean, nullable=False),
        *(sa.Column(name, sa.BigInteger, nullable=False) for name in ("spool", "start", "length")),
    )
