"""The lease of the one process that runs the scheduler and the batches.

Each taking raises the epoch, and every write of the leader's work checks its epoch in the same transaction. So a
leader that was paused can change nothing when it wakes, whatever its clock says. No lock library can do that, since
the check must be in the transaction.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress

import sqlalchemy as sa

from hotpool_core.tasks import first_of, wait_for
from hotpool_gateway.storage.database import LONGEST_IDLE_TRANSACTION, Database, DatabaseUnavailable, fence, metadata

log = logging.getLogger(__name__)

TERM = 8

_INTERVAL = 1
# A process that froze halfway through a statement is not idle, and would keep its lock on the lease for ever.
_END_STUCK_HOLDERS = sa.text(
    "SELECT pg_terminate_backend(pid) FROM pg_locks JOIN pg_stat_activity USING (pid)"
    " WHERE relation = 'leader'::regclass AND mode <> 'AccessShareLock' AND datname = current_database()"
    f" AND usename = current_user AND xact_start < clock_timestamp() - interval '{LONGEST_IDLE_TRANSACTION} s'"
)

# One row. The epoch is its key, so that PostgreSQL lets a renewal pass the fenced writes, and makes a taking wait.
leader = sa.Table(
    "leader",
    metadata,
    sa.Column("epoch", sa.BigInteger, primary_key=True, autoincrement=False),
    sa.Column("holder", sa.Text, nullable=False),
    sa.Column("expires_at", sa.Double, nullable=False),
)


class Lease:
    def __init__(self, database: Database, holder: str, term: float = TERM) -> None:
        self.epoch = 0  # while this process leads
        self._database = database
        self._holder = holder
        self._term = term

    async def run(self, lead: Callable[[], Awaitable[None]], *, alone: bool = False) -> None:
        """Run `lead` whenever this process holds the lease. One that is `alone` waits for no term to end."""
        while True:
            try:
                if epoch := await self._take(by_force=alone):
                    alone = False
                    await self._hold(epoch, lead)
            except DatabaseUnavailable:
                pass
            except Exception:
                log.exception("the leader's work failed, and will be begun again")
            await asyncio.sleep(_INTERVAL)

    async def give_up(self) -> None:
        """So that another need not wait for the term's end. `run` must have ended."""
        release = leader.update().where(leader.c.holder == self._holder).values(expires_at=0)
        with suppress(DatabaseUnavailable, TimeoutError):
            await wait_for(self._database.change(release), _INTERVAL * 2)

    async def _take(self, *, by_force: bool) -> int | None:
        now = self._database.now
        free = sa.true() if by_force else (leader.c.expires_at < now) | (leader.c.holder == self._holder)
        if not await self._database.read(leader.select().where(free)):
            return None
        if not self._database.is_sqlite:
            await self._database.read(_END_STUCK_HOLDERS)
        take = (
            leader.update()
            .where(free)
            .values(epoch=leader.c.epoch + 1, holder=self._holder, expires_at=now + self._term)
        )
        async with self._database.write() as connection:
            epoch: int | None = await connection.scalar(take.returning(leader.c.epoch))
            return epoch

    async def _hold(self, epoch: int, lead: Callable[[], Awaitable[None]]) -> None:
        async def fenced() -> None:
            fence.set(
                sa.select(leader.c.epoch).where(leader.c.epoch == epoch).with_for_update(read=True, key_share=True)
            )
            await lead()

        log.info("this process leads", extra={"epoch": epoch})
        self.epoch = epoch
        try:
            await first_of(fenced(), self._renew(epoch))
        finally:
            self.epoch = 0

    async def _renew(self, epoch: int) -> None:
        """Returns when another has the lease. Without the database it goes on: its work can neither write nor begin."""
        renewal = leader.update().where(leader.c.epoch == epoch).values(expires_at=self._database.now + self._term)
        while True:
            await asyncio.sleep(_INTERVAL)
            with suppress(DatabaseUnavailable):
                if not await self._database.change(renewal):
                    log.warning("another process has taken the lead", extra={"epoch": epoch})
                    return
