"""Each write that the gateway runs goes into the audit log, and outdates its person's guesses in every process."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import sqlalchemy as sa

from hotpool_gateway.agents.tools.servers import Tool
from hotpool_gateway.identity import audit
from hotpool_gateway.identity.caller import Caller
from hotpool_gateway.storage.database import Database, DatabaseUnavailable, metadata
from hotpool_speculation.speculator import ToolFailed

log = logging.getLogger(__name__)

# It counts the beginnings and the ends of a person's writes.
tool_writes = sa.Table(
    "tool_writes",
    metadata,
    sa.Column("person", sa.Text, primary_key=True),
    sa.Column("edges", sa.BigInteger, nullable=False),
    sa.Column("unsettled_until", sa.Float),  # a write that got no answer may take effect later
)


class Writes:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def mark(self, person: str) -> int | None:
        """It stays the same for as long as no write of the person's begins or ends. None if that cannot be told."""
        try:
            rows = await self._database.read(sa.select(tool_writes).where(tool_writes.c.person == person))
        except DatabaseUnavailable:
            return None
        if rows and time.time() < (rows[0].unsettled_until or 0):
            return None
        return rows[0].edges if rows else 0

    @asynccontextmanager
    async def recorded(self, caller: Caller, tool: Tool, request_id: str) -> AsyncIterator[None]:
        """Around a write. Raises `ToolFailed` if it must not run."""
        edge = self._database.add_to(tool_writes, ["edges"]).values(person=caller.person, edges=1)
        entry = audit.entry(caller, "tool.write", f"{tool.server.name}/{tool.name}", request=request_id)
        try:
            async with self._database.write(fenced=False) as connection:
                await connection.execute(entry)
                await connection.execute(edge)
        except DatabaseUnavailable as error:
            log.warning("%s", error)
            raise ToolFailed("the audit log is unavailable, so nothing may be changed now. It did not run.") from None
        ending: list[sa.Executable] = [edge]
        try:
            yield
        except BaseException:
            until = time.time() + tool.server.settings.keep_alive
            ending.append(
                tool_writes.update().where(tool_writes.c.person == caller.person).values(unsettled_until=until)
            )
            raise
        finally:
            await asyncio.shield(self._note_end(ending))

    async def _note_end(self, statements: list[sa.Executable]) -> None:
        try:
            async with self._database.write(fenced=False) as connection:
                for statement in statements:
                    await connection.execute(statement)
        except DatabaseUnavailable as error:
            log.warning("%s", error)
