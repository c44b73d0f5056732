"""The Globus people who have keys or batches. Their groups are read again while they are away."""

import time

import sqlalchemy as sa

from hotpool_core.settings.access import Auth
from hotpool_gateway.identity import caller as access
from hotpool_gateway.identity.caller import Caller, IdentityUnavailable, Verdict
from hotpool_gateway.identity.globus import GlobusAuth, NoConsent
from hotpool_gateway.storage.database import Database, metadata
from hotpool_gateway.storage.vault import Vault

owners = sa.Table(
    "owners",
    metadata,
    sa.Column("person", sa.Text, primary_key=True),
    sa.Column("username", sa.Text, nullable=False),
    sa.Column("sealed_refresh_token", sa.Text, nullable=False),
    sa.Column("group_ids", sa.JSON, nullable=False),
    sa.Column("checked_at", sa.Double, nullable=False),
    sa.Column("needed_until", sa.Double, nullable=False, server_default="0"),  # even without a key
)


class Owners:
    """Both methods may raise `NoConsent` and `IdentityUnavailable`."""

    def __init__(self, database: Database, auth: Auth, globus: GlobusAuth, vault: Vault) -> None:
        self._database = database
        self._auth = auth
        self._globus = globus
        self._vault = vault

    async def enrol(self, caller: Caller, token: str, needed_until: float = 0) -> None:
        now = time.time()
        await self._store(caller.person, caller.name, *await self._globus.lasting_access(token), now)
        sooner = (owners.c.person == caller.person) & (owners.c.needed_until < needed_until)
        await self._database.change(owners.update().where(sooner).values(needed_until=needed_until))

    async def current(self, person: str) -> Verdict:
        """What this person could do if they signed in now. Raises 403 if they may no longer enter."""
        rows = await self._database.read(owners.select().where(owners.c.person == person))
        if not rows or not (refresh_token := self._vault.unseal(rows[0].sealed_refresh_token)):
            raise NoConsent
        owner, now = rows[0], time.time()
        group_ids, checked_at = owner.group_ids, owner.checked_at
        if now - checked_at > self._auth.recheck / 2:
            try:
                group_ids, refresh_token = await self._globus.groups_again(refresh_token)
            except IdentityUnavailable:
                if now - checked_at > max(self._auth.grace, self._auth.recheck):
                    raise
            else:
                checked_at = now
                await self._store(person, owner.username, group_ids, refresh_token, now)
        return Verdict(access.admit(self._auth, person, owner.username, group_ids), checked_at)

    async def _store(self, person: str, username: str, group_ids: list[str], refresh_token: str, now: float) -> None:
        sealed = self._vault.seal(refresh_token)
        values = {"username": username, "sealed_refresh_token": sealed, "group_ids": group_ids, "checked_at": now}
        insert = self._database.upsert(owners).values(person=person, **values)
        await self._database.change(insert.on_conflict_do_update(index_elements=["person"], set_=values))
