"""API keys, stored as digests."""

import secrets
import time
from collections.abc import Sequence

import sqlalchemy as sa

from hotpool_core.errors import ApiError, unavailable
from hotpool_core.secrets import digest, new_secret
from hotpool_gateway.auth.caller import Caller
from hotpool_gateway.database import Database, DatabaseUnavailable, metadata

keys = sa.Table(
    "keys",
    metadata,
    sa.Column("id", sa.Text, primary_key=True),
    sa.Column("digest", sa.Text, nullable=False, unique=True),
    sa.Column("name", sa.Text, nullable=False),
    sa.Column("person", sa.Text, nullable=False, index=True),
    sa.Column("admin", sa.Boolean, nullable=False),
    sa.Column("groups", sa.JSON, nullable=False),
    sa.Column("created_at", sa.Double, nullable=False),
)


class Keys:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._known: dict[str, Caller] = {}

    async def create(self, name: str, *, admin: bool = False, groups: Sequence[str] = ()) -> str:
        secret = new_secret("hp")
        await self._database.change(
            keys.insert().values(
                id=f"key_{secrets.token_hex(8)}",
                digest=digest(secret),
                name=name,
                person=f"service:{name}",
                admin=admin,
                groups=list(groups),
                created_at=time.time(),
            )
        )
        return secret

    async def authenticate(self, secret: str) -> Caller:
        hashed = digest(secret)
        if caller := self._known.get(hashed):
            return caller
        try:
            rows = await self._database.read(keys.select().where(keys.c.digest == hashed))
        except DatabaseUnavailable:
            raise unavailable("Your key cannot be checked just now.", code="auth_unavailable") from None
        if not rows:
            raise ApiError(401, "This API key is not valid.", code="invalid_api_key")
        [row] = rows
        caller = Caller(person=row.person, name=row.name, groups=frozenset(row.groups), admin=row.admin, key_id=row.id)
        self._known[hashed] = caller
        return caller
