"""Who is signed in. A session stands for a key, a login or a token, so it has those rights and ends with them."""

import time

import sqlalchemy as sa

from hotpool_core.secrets import digest, new_secret
from hotpool_gateway.storage.database import Database, metadata
from hotpool_gateway.storage.vault import Vault

LIFE = 12 * 3600

_SESSION, _LINK = "hpc", "hpl"
_MOST_EACH = 50

sessions = sa.Table(
    "sessions",
    metadata,
    sa.Column("digest", sa.Text, primary_key=True),
    sa.Column("person", sa.Text, nullable=False, index=True),
    sa.Column("sealed", sa.Text, nullable=False),  # with the cookie as its key, so the database alone tells nothing
    sa.Column("expires_at", sa.Double, nullable=False),
)


class Sessions:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def begin(self, person: str, secret: str) -> str:
        """Returns the cookie."""
        return await self._add(_SESSION, person, secret)

    async def secret_of(self, cookie: str) -> str | None:
        rows = await self._database.read(sa.select(sessions.c.sealed).where(_live(_SESSION, cookie)))
        return Vault(cookie.encode()).unseal(rows[0].sealed) if rows else None

    async def end(self, cookie: str) -> None:
        await self._database.change(sessions.delete().where(sessions.c.digest == digest(cookie)))

    async def link(self, person: str, secret: str) -> str:
        """A path that signs in once. Its token is a fragment, which no server logs and no link preview spends."""
        return f"/console/sign-in#{await self._add(_LINK, person, secret)}"

    async def spend_link(self, token: str) -> str | None:
        async with self._database.write() as connection:
            sealed = await connection.scalar(sessions.delete().where(_live(_LINK, token)).returning(sessions.c.sealed))
        return Vault(token.encode()).unseal(sealed) if sealed else None

    async def _add(self, kind: str, person: str, secret: str) -> str:
        token, now, own = new_secret(kind), time.time(), sessions.c.person == person
        newest = sa.select(sessions.c.digest).where(own).order_by(sessions.c.expires_at.desc()).limit(_MOST_EACH - 1)
        surplus = own & sessions.c.digest.not_in(newest.correlate(None))
        row = {"digest": digest(token), "person": person, "sealed": Vault(token.encode()).seal(secret)}
        async with self._database.write() as connection:
            await connection.execute(sessions.delete().where(surplus | (sessions.c.expires_at < now)))
            await connection.execute(sessions.insert().values(**row, expires_at=now + LIFE))
        return token


def csrf_token(cookie: str) -> str:
    return digest(f"csrf {cookie}")


def _live(kind: str, token: str) -> sa.ColumnElement[bool]:
    if not token.startswith(f"{kind}_"):
        return sa.false()
    return (sessions.c.digest == digest(token)) & (sessions.c.expires_at > time.time())
