"""The people who have keys, logins or batches. Their provider is asked about them again while they are away."""

import asyncio
import time
from collections.abc import Sequence
from typing import Any

import sqlalchemy as sa

from hotpool_core.settings.access import Auth
from hotpool_gateway.identity.caller import Caller, IdentityUnavailable, Verdict
from hotpool_gateway.identity.providers.provider import Account, Grant, Interrupted, NoConsent, Provider
from hotpool_gateway.storage.database import Database, metadata
from hotpool_gateway.storage.vault import Vault

_LONGEST_RENEWAL = 45

owners = sa.Table(
    "owners",
    metadata,
    sa.Column("person", sa.Text, primary_key=True),
    sa.Column("username", sa.Text, nullable=False),
    sa.Column("sealed_refresh_token", sa.Text, nullable=False),
    sa.Column("group_ids", sa.JSON, nullable=False),
    sa.Column("checked_at", sa.Double, nullable=False),
    sa.Column("needed_until", sa.Double, nullable=False, server_default="0"),  # even without a key
    sa.Column("other_names", sa.JSON),
    # A provider may end a grant whose refresh token is used twice, so only one process renews it at a time.
    sa.Column("renewing_until", sa.Double, nullable=False, server_default="0"),
)

Row = sa.Row[*tuple[Any, ...]]


class Owners:
    """Its methods may raise `NoConsent` and `IdentityUnavailable`."""

    def __init__(self, database: Database, auth: Auth, providers: Sequence[Provider], vault: Vault) -> None:
        self._database = database
        self._auth = auth
        self._providers = providers
        self._vault = vault

    def provider_of(self, person: str) -> Provider:
        if not (provider := next((each for each in self._providers if person.startswith(each.prefix)), None)):
            raise NoConsent
        return provider

    async def enrol(self, caller: Caller, token: str, needed_until: float = 0) -> None:
        if grant := await self.provider_of(caller.person).lasting_access(caller, token):
            await self.keep(grant)
        else:
            await self.current(caller.person)
        sooner = (owners.c.person == caller.person) & (owners.c.needed_until < needed_until)
        await self._database.change(owners.update().where(sooner).values(needed_until=needed_until))

    async def keep(self, grant: Grant) -> None:
        values = self._values(grant, time.time())
        insert = self._database.upsert(owners).values(person=grant.account.person, **values)
        await self._database.change(insert.on_conflict_do_update(index_elements=["person"], set_=values))

    async def was_refused(self, person: str) -> bool:
        """By their provider, since they last signed in."""
        refused = (owners.c.person == person) & (owners.c.sealed_refresh_token == "")
        return bool(await self._database.read(sa.select(owners.c.person).where(refused)))

    async def current(self, person: str) -> Verdict:
        """What this person could do if they signed in now. Raises 403 if they may no longer enter."""
        provider, row, now = self.provider_of(person), await self._row(person), time.time()
        account, checked_at = self._grant(row).account, row.checked_at
        if now - checked_at > self._auth.recheck / 2:
            try:  # shielded, since a new refresh token must be stored
                account, checked_at = await asyncio.shield(self._renewed(provider, row))
            except IdentityUnavailable:
                if now - checked_at > max(self._auth.grace, self._auth.recheck):
                    raise
        return Verdict(provider.admit(account), checked_at)

    async def _renewed(self, provider: Provider, row: Row) -> tuple[Account, float]:
        now, unchanged = time.time(), owners.c.sealed_refresh_token == row.sealed_refresh_token
        own = owners.update().where(owners.c.person == row.person, unchanged)
        if not await self._change(
            own.where(owners.c.renewing_until < now).values(renewing_until=now + _LONGEST_RENEWAL)
        ):
            return await self._renewed_elsewhere(row)
        values: dict[str, Any] = {"renewing_until": 0}
        try:
            values = self._values(grant := await provider.renew(self._grant(row)), now)
        except NoConsent:  # which those who wait for this renewal must learn too
            values["sealed_refresh_token"] = ""
            raise
        except Interrupted as failure:
            values["sealed_refresh_token"] = self._vault.seal(failure.refresh_token)
            raise
        finally:
            await self._change(own.values(values))
        return grant.account, now

    async def _renewed_elsewhere(self, before: Row) -> tuple[Account, float]:
        while (row := await self._row(before.person)).renewing_until > time.time():  # noqa: ASYNC110
            await asyncio.sleep(0.1)
        account = self._grant(row).account
        if row.checked_at == before.checked_at:
            raise IdentityUnavailable("another try has just failed.")
        return account, row.checked_at

    async def _row(self, person: str) -> Row:
        if not (rows := await self._database.read(owners.select().where(owners.c.person == person))):
            raise NoConsent
        return rows[0]

    async def _change(self, statement: sa.Update) -> int:
        async with self._database.write(fenced=False) as connection:
            return (await connection.execute(statement)).rowcount

    def _grant(self, row: Row) -> Grant:
        if not (refresh_token := self._vault.unseal(row.sealed_refresh_token)):
            raise NoConsent
        return Grant(Account(row.person, row.username, row.group_ids, row.other_names or ()), refresh_token)

    def _values(self, grant: Grant, now: float) -> dict[str, Any]:
        values = {name: getattr(grant.account, name) for name in ("username", "group_ids", "other_names")}
        sealed = self._vault.seal(grant.refresh_token)
        return values | {"sealed_refresh_token": sealed, "checked_at": now, "renewing_until": 0}
