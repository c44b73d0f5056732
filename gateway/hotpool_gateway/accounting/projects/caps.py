"""The most that one member may take of a project, as its managers have set it."""

import sqlalchemy as sa

from hotpool_core.errors import ApiError
from hotpool_gateway.accounting.limits.projects import Cap, Payer
from hotpool_gateway.identity import audit
from hotpool_gateway.identity.caller import Caller
from hotpool_gateway.storage.database import Database, metadata

_MOST_EACH = 2000  # for a project

caps = sa.Table(
    "project_caps",
    metadata,
    *(sa.Column(name, sa.Text, primary_key=True) for name in ("project", "person")),
    sa.Column("name", sa.Text, nullable=False),
    sa.Column("tokens_per_month", sa.BigInteger),
    sa.Column("gpu_hours_per_month", sa.Double),
)


class Caps:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def all(self) -> dict[Payer, Cap]:
        query = sa.select(*caps.c["project", "person", *Cap._fields])
        return {(row[0], row[1]): Cap(*row[2:]) async for rows in self._database.pages(query) for row in rows}

    async def names(self, project: str) -> dict[str, str]:
        """Of its capped members, by person."""
        return {
            row.person: row.name for row in await self._database.read(caps.select().where(caps.c.project == project))
        }

    async def set(self, project: str, person: str, name: str, cap: Cap, actor: Caller) -> None:
        """An empty cap takes the member's away."""
        async with self._database.write() as connection:
            await connection.execute(caps.delete().where(caps.c.project == project, caps.c.person == person))
            if cap != Cap():
                if (
                    await connection.scalar(sa.select(sa.func.count()).where(caps.c.project == project)) or 0
                ) >= _MOST_EACH:
                    raise ApiError(
                        400, f"A project may have {_MOST_EACH:,} caps. Lift one first.", code="too_many_caps"
                    )
                insert = self._database.upsert(caps).values(project=project, person=person, name=name, **cap._asdict())
                await connection.execute(
                    insert.on_conflict_do_update(index_elements=list(caps.primary_key), set_=cap._asdict())
                )
            await connection.execute(audit.entry(actor, "project.cap", project, member=name, **cap._asdict()))
