"""Keeps a restore from bringing revoked keys back to life."""

import time
from dataclasses import dataclass, field
from typing import Any

import sqlalchemy as sa
from sqlalchemy.ext.asyncio import AsyncConnection

from hotpool_gateway.identity.audit import audit
from hotpool_gateway.identity.keys import keys
from hotpool_gateway.process import deployment
from hotpool_gateway.storage import facts

_REVOKE = "key.revoke"


@dataclass
class Revocations:
    """What a database that is about to be replaced knows about keys."""

    deployment: str | None = None
    entries: list[dict[str, Any]] = field(default_factory=list)  # of its audit log, which outlasts the keys' rows
    unrevoked: set[str] = field(default_factory=set)

    @classmethod
    async def of(cls, database: AsyncConnection) -> "Revocations":
        entries = sa.select(*(column for column in audit.c if column.name != "id")).where(audit.c.action == _REVOKE)
        return cls(
            await facts.recall(database, deployment.ID),
            [row._asdict() for row in await database.execute(entries.order_by(audit.c.id))],
            set(await database.scalars(sa.select(keys.c.id).where(keys.c.revoked_at.is_(None)))),
        )


async def revoke_again(backup: AsyncConnection, later: list[Revocations]) -> tuple[int, list[dict[str, Any]]]:
    """Returns how many keys were revoked since the backup, and the live ones of which nobody can say."""
    revoked, live = 0, keys.c.revoked_at.is_(None)
    for entry in (entry for known in later for entry in known.entries):
        family = (keys.c.id == entry["target"]) | (keys.c.parent_id == entry["target"])
        if count := (await backup.execute(keys.update().where(family, live).values(revoked_at=entry["time"]))).rowcount:
            await backup.execute(audit.insert().values(entry))
            revoked += count
    # A copy of the deployment has the same keys, but has not heard of the original's revocations.
    own = await facts.recall(backup, deployment.ID)
    vouched_for = {key for known in later if known.deployment == own for key in known.unrevoked}
    unexpired = keys.c.expires_at.is_(None) | (keys.c.expires_at > time.time())
    rows = await backup.execute(sa.select(*keys.c["id", "name", "person", "admin"]).where(live, unexpired))
    return revoked, [row._asdict() for row in rows if row.id not in vouched_for]
