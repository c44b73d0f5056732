"""Who did what to keys and replicas."""

import time
from typing import Any

import sqlalchemy as sa

from hotpool_gateway.identity.caller import Caller
from hotpool_gateway.storage.database import metadata

# Someone with the settings file, at the command line.
OPERATOR = Caller(person="operator", name="operator")

audit = sa.Table(
    "audit",
    metadata,
    sa.Column("id", sa.Integer, primary_key=True),
    sa.Column("time", sa.Double, nullable=False),
    sa.Column("actor", sa.Text, nullable=False),
    sa.Column("person", sa.Text, nullable=False),
    sa.Column("key_id", sa.Text),
    sa.Column("action", sa.Text, nullable=False),
    sa.Column("target", sa.Text, nullable=False),
    sa.Column("details", sa.JSON, nullable=False),
)


def entry(actor: Caller, action: str, target: str, **details: Any) -> sa.Insert:
    """A statement, so that it can commit together with the action."""
    who = {"actor": actor.name, "person": actor.person, "key_id": actor.key_id}
    return audit.insert().values(time=time.time(), **who, action=action, target=target, details=details)
