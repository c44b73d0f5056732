"""Keys for metrics alone, and the key that uploaded each file."""

import sqlalchemy as sa
from alembic import op

revision = "0009"
down_revision = "0008"


def upgrade() -> None:
    op.add_column("keys", sa.Column("metrics", sa.Boolean, nullable=False, server_default=sa.false()))
    op.add_column("files", sa.Column("key_id", sa.Text))
    # The key that first ran a file has most likely uploaded it, and has had it in any case.
    op.execute(
        "UPDATE files SET key_id = (SELECT key_id FROM batches"
        " WHERE batches.person = files.person AND input_file_id = files.id ORDER BY batches.id LIMIT 1)"
    )
