"""API keys, stored as digests.

A service key is made by an operator or an admin, and has the groups that it was given. A personal key is made at
`/v1/keys` by its owner, who is a person or a service key, and never has more access than that owner. A project's key
is a service key that its managers look after. A login stands for a person who signed in by OpenID Connect.
"""

import math
import secrets
import time
from collections.abc import Sequence
from typing import Annotated, Any, Literal

import sqlalchemy as sa
from pydantic import BaseModel, ConfigDict, Field

from hotpool_core.errors import ApiError
from hotpool_core.secrets import digest, new_secret
from hotpool_core.settings.values import Name
from hotpool_gateway.http.listings import After, Limit, Page, converted
from hotpool_gateway.identity import audit
from hotpool_gateway.identity.caller import Caller
from hotpool_gateway.identity.membership import PROJECT_KEY
from hotpool_gateway.identity.owners import owners
from hotpool_gateway.storage.database import Database, metadata

PREFIX = "hp"
MAX_PER_PERSON = 100
SERVICE_NAME = r"^[^\x00-\x1f\x7f/]+$"  # a slash would let one service's name pass for another's end user
_LOGINS_EACH = 50  # the oldest makes way
_SECRET_HEADERS = ("authorization", "proxy-authorization", "x-api-key", "cookie")
_KEEP_ENDED = 30 * 86400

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
    sa.Column("personal", sa.Boolean, nullable=False, server_default=sa.false()),
    sa.Column("parent_id", sa.Text),
    sa.Column("models", sa.JSON),
    sa.Column("end_user_header", sa.Text),
    sa.Column("expires_at", sa.Double),
    sa.Column("revoked_at", sa.Double, index=True),
    sa.Column("metrics", sa.Boolean, nullable=False, server_default=sa.false()),
    sa.Column("project", sa.Text),
    sa.Column("login", sa.Boolean, nullable=False, server_default=sa.false()),
)

_WITH_OWNERS = sa.select(keys, sa.func.coalesce(owners.c.username, keys.c.person).label("owner")).select_from(
    keys.outerjoin(owners, owners.c.person == keys.c.person)
)

ModelName = Annotated[str, Field(pattern=r"^\S+$", max_length=200)]
Label = Annotated[str, Field(pattern=r"^[^\x00-\x1f\x7f]+$", max_length=100)]


class KeyRequest(BaseModel):
    model_config = ConfigDict(extra="forbid")

    name: Label
    expires_in: float | None = Field(default=None, gt=0, le=100 * 365 * 86400, description="Seconds.")
    models: list[ModelName] | None = Field(default=None, min_length=1, max_length=200, description="Default: all.")
    project: Name | None = Field(default=None, description="The only one that it charges.")


class ServiceKeyRequest(KeyRequest):
    name: str = Field(pattern=SERVICE_NAME, max_length=100)
    admin: bool = False
    metrics: bool = Field(default=False, description="It reads `/metrics`, and can do nothing else.")
    groups: list[Label] = []
    end_user_header: str | None = Field(default=None, pattern=r"^[A-Za-z0-9-]{1,100}$")


class Key(BaseModel):
    id: str
    name: str
    person: str
    owner: str = Field(default="", description="The person's username, or else their id.")
    personal: bool
    parent_id: str | None = None
    admin: bool = False
    metrics: bool = False
    groups: list[str] = []
    models: list[str] | None = None
    end_user_header: str | None = None
    project: str | None = None
    login: bool = Field(default=False, description="It is what a sign-in gave, and has all its owner's rights.")
    created_at: float
    expires_at: float | None = None
    revoked_at: float | None = None


class NewKey(Key):
    key: str = Field(description="The secret. It is shown only this once.")


class KeyQuery(BaseModel):
    after: After = None
    limit: Limit = 1000
    order: Literal["asc", "desc"] = Field(default="asc", description="By when they were made.")
    q: str = Field(
        default="", pattern=r"^[^\x00]*$", max_length=200, description="A part of an id, a name or an owner."
    )


class KeyList(Page):
    data: Sequence[Key]
    total: int = Field(description="On all pages.")


class Keys:
    def __init__(self, database: Database, max_life: float = math.inf) -> None:
        self.max_life = max_life  # of a personal key. If the site lowers it, that holds for those that exist too
        self._database = database

    async def create_for_service(self, request: ServiceKeyRequest, *, actor: Caller = audit.OPERATOR) -> NewKey:
        """Service keys of one name share their limits and usage, so one can replace another."""
        if request.admin and request.end_user_header:
            raise ApiError(400, "A key that speaks for end users cannot be an admin's.", param="admin")
        if request.metrics and (request.admin or request.groups or request.models or request.end_user_header):
            message = "A key for metrics can do nothing else, so it takes no admin rights, groups, models or end users."
            raise ApiError(400, message, param="metrics")
        if (request.end_user_header or "").lower() in _SECRET_HEADERS:
            raise ApiError(400, "That header holds secrets, which must not become names.", param="end_user_header")
        if request.project and (request.admin or request.metrics):
            raise ApiError(400, "A project's key is neither an admin's nor for metrics.", param="project")
        expires_at = time.time() + request.expires_in if request.expires_in else None
        person = f"{PROJECT_KEY}{request.project}:{request.name}" if request.project else f"service:{request.name}"
        fields = request.model_dump(exclude={"expires_in"}) | {"person": person}
        if request.metrics:
            fields["models"] = []
        return await self._create(actor, **fields, personal=False, expires_at=expires_at)

    async def create_for(
        self, owner: Caller, name: str, models: list[str] | None, life: float, project: str | None = None
    ) -> NewKey:
        expires_at = time.time() + life
        if parent := owner.key_id and await self.find(keys.c.id == owner.key_id):
            expires_at = min(expires_at, parent[0].expires_at or expires_at)
        return await self._create(
            owner,
            name=name,
            person=owner.person,
            personal=True,
            parent_id=owner.key_id,
            admin=False,
            groups=sorted(owner.groups) if parent else [],
            models=models,
            expires_at=expires_at,
            project=project,
        )

    async def create_login(self, owner: Caller, name: str, life: float) -> NewKey:
        own = (keys.c.person == owner.person) & keys.c.login & _live(now := time.time())
        newest = sa.select(keys.c.id).where(own).order_by(keys.c.created_at.desc()).limit(_LOGINS_EACH - 1)
        await self.end_logins(own, keys.c.id.not_in(newest.correlate(None)))
        fields = {"person": owner.person, "personal": True, "admin": False, "groups": [], "login": True}
        return await self._create(owner, name=name, expires_at=now + life, **fields)

    async def end_logins(self, *conditions: sa.ColumnElement[bool]) -> None:
        live = keys.update().where(keys.c.login, keys.c.revoked_at.is_(None), *conditions)
        await self._database.change(live.values(revoked_at=time.time()))

    async def find(self, *conditions: sa.ColumnElement[bool]) -> Sequence[Key]:
        return await self._read(_WITH_OWNERS.where(*conditions).order_by(keys.c.created_at))

    async def page(self, wanted: KeyQuery, *conditions: sa.ColumnElement[bool]) -> KeyList:
        query, place = _WITH_OWNERS.where(*conditions), (keys.c.created_at, keys.c.id)
        if wanted.q:
            texts = keys.c.id, keys.c.name, keys.c.person, owners.c.username
            query = query.where(sa.or_(*(text.icontains(wanted.q, autoescape=True) for text in texts)))
        [(total,)] = await self._database.read(query.with_only_columns(sa.func.count()))
        if wanted.after:
            if not (last := await self.find(keys.c.id == wanted.after, *conditions)):
                raise ApiError(400, "`after` is not a key of this list. Begin again without it.", param="after")
            own, seen = sa.tuple_(*place), (last[0].created_at, last[0].id)
            query = query.where(own > seen if wanted.order == "asc" else own < seen)
        order = map(sa.asc if wanted.order == "asc" else sa.desc, place)
        found = await self._read(query.order_by(*order).limit(wanted.limit + 1))
        shown = found[: wanted.limit]
        return KeyList(
            data=shown, total=total, has_more=len(found) > len(shown), last_id=shown[-1].id if shown else None
        )

    async def revoke(self, key_id: str, *conditions: sa.ColumnElement[bool], actor: Caller) -> Key:
        await self.end(key_id, *conditions, actor=actor)
        return (await self.find(keys.c.id == key_id))[0]

    async def end(self, key_id: str, *conditions: sa.ColumnElement[bool], actor: Caller = audit.OPERATOR) -> None:
        """Revoke a key, if it meets the conditions, with the keys that it made. It works on every released schema."""
        named = sa.select(keys.c.id).where(keys.c.id == key_id, *conditions)
        if not key_id.isprintable() or not await self._database.read(named):
            raise ApiError(
                404,
                "There is no such key. `hotpool keys list` or `projects keys` gives their ids.",
                code="key_not_found",
            )
        family = (keys.c.id == key_id) | (keys.c.parent_id == key_id)
        async with self._database.write() as connection:
            update = keys.update().where(family, keys.c.revoked_at.is_(None)).values(revoked_at=time.time())
            if (await connection.execute(update)).rowcount:
                await connection.execute(audit.entry(actor, "key.revoke", key_id))

    async def revoked_since(self, since: float) -> list[str]:
        """Their digests."""
        rows = await self._database.read(sa.select(keys.c.digest).where(keys.c.revoked_at > since))
        return [row.digest for row in rows]

    async def prune(self) -> None:
        """Forget keys that ended long ago, and the refresh token of anyone whose keys and batches have ended."""
        now = time.time()
        await self._database.change(
            keys.delete().where(sa.func.coalesce(keys.c.revoked_at, keys.c.expires_at) < now - _KEEP_ENDED)
        )
        keyless = owners.c.person.not_in(sa.select(keys.c.person).where(_live(now)))
        await self._database.change(
            owners.delete().where(keyless, owners.c.checked_at < now - 600, owners.c.needed_until < now)
        )

    async def _read(self, query: sa.Executable) -> list[Key]:
        return await converted(self._key_of, await self._database.read(query))

    def _key_of(self, row: sa.Row[*tuple[Any, ...]]) -> Key:
        key = Key.model_validate(row._asdict())
        if key.personal and key.created_at + self.max_life < (key.expires_at or math.inf):
            key.expires_at = key.created_at + self.max_life
        return key

    async def _create(self, actor: Caller, **fields: Any) -> NewKey:
        secret, now = new_secret(PREFIX), time.time()
        fields |= {"id": f"key_{secrets.token_hex(8)}", "created_at": now}
        key = NewKey(
            key=secret, owner=actor.name if actor.usernames and fields["personal"] else fields["person"], **fields
        )
        alike = of_project(key.project) if key.project and not key.personal else keys.c.person == key.person
        async with self._database.write() as connection:
            held = await connection.scalar(sa.select(sa.func.count()).where(alike, ~keys.c.login, _live(now)))
            if (held or 0) >= MAX_PER_PERSON and not key.login:
                raise ApiError(400, f"You have {held} keys already. Revoke one first.", code="too_many_keys")
            await connection.execute(keys.insert().values(digest=digest(secret), **fields))
            details = key.model_dump(exclude={"key", "id", "owner", "created_at"}, exclude_defaults=True)
            await connection.execute(audit.entry(actor, "login" if key.login else "key.create", key.id, **details))
        return key


def of_project(project: str) -> sa.ColumnElement[bool]:
    """Its own keys, not its members'."""
    return (keys.c.project == project) & ~keys.c.personal


def _live(now: float) -> sa.ColumnElement[bool]:
    return keys.c.revoked_at.is_(None) & (keys.c.expires_at.is_(None) | (keys.c.expires_at > now))
