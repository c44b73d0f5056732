"""Who did what to keys and replicas."""

import time
from typing import Any

import sqlalchemy as sa

from hotpool_gateway.database import metadata

OPERATOR = "operator"  # someone with the settings file, at the command line

audit = sa.Table(
    "audit",
    metadata,
    sa.Column("id", sa.Integer, primary_key=True),
    sa.Column("time", sa.Double, nullable=False),
    sa.Column("actor", sa.Text, nullable=False),
    sa.Column("action", sa.Text, nullable=False),
    sa.Column("target", sa.Text, nullable=False),
    sa.Column("details", sa.JSON, nullable=False),
)


def entry(actor: str, action: str, target: str, **details: Any) -> sa.Insert:
    """A statement, so that it can commit together with the action."""
    return audit.insert().values(time=time.time(), actor=actor, action=action, target=target, details=details)
