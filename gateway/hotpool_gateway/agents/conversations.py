"""OpenAI's conversations. Each is one row among the stored responses, and so shares their quota."""

import secrets
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass

import msgspec
import sqlalchemy as sa

from hotpool_core.errors import ApiError
from hotpool_gateway.agents.store import CONVERSATION, TurnStore, entries_of, open_to, release, row_of, turns
from hotpool_gateway.agents.transcript import Json
from hotpool_gateway.http.holdings import Holding
from hotpool_gateway.identity.caller import Caller
from hotpool_gateway.storage.database import Database

OUR_ITEM = "item_"  # how the ids begin that we give to items that have none


@dataclass
class Conversation:
    about: Json  # as the API shows it
    items: list[Json]


def with_ids(items: Sequence[Json]) -> list[Json]:
    return [item | {"id": item.get("id") or f"{OUR_ITEM}{secrets.token_hex(12)}"} for item in items]


class Conversations:
    def __init__(self, database: Database, store: TurnStore) -> None:
        self._database = database
        self._store = store

    async def create(self, caller: Caller, labels: dict[str, str], items: Sequence[Json]) -> Json:
        name = f"{CONVERSATION}{secrets.token_hex(16)}"
        about = {"id": name, "object": "conversation", "created_at": int(time.time()), "metadata": labels}
        async with self._store.writing_for(caller.person) as connection:
            await connection.execute(turns.insert(), self._row(caller, Conversation(about, with_ids(items))))
            await self._store.make_room(connection, caller, name)
        return about

    async def get(self, caller: Caller, name: str, holding: Holding | None) -> Conversation:
        return await _decoded(await self._database.read(_query(caller, name)), name, holding)

    @asynccontextmanager
    async def changing(self, caller: Caller, name: str) -> AsyncIterator[Conversation]:
        """What the block does to it is stored, and its time begins anew."""
        async with self._store.writing_for(caller.person) as connection:
            conversation = await _decoded((await connection.execute(_query(caller, name))).all(), name, None)
            yield conversation
            row = self._row(caller, conversation)
            values = {name: row[name] for name in ("entries", "response", "size", "expires_at")}
            await connection.execute(turns.update().where(turns.c.id == name).values(values))
            await self._store.make_room(connection, caller, name)

    async def delete(self, caller: Caller, name: str) -> None:
        async with self._store.writing_for(caller.person) as connection:
            if not await release(connection, caller.person, _named(caller, name)):
                raise _not_found(name)

    def _row(self, caller: Caller, conversation: Conversation) -> Json:
        items, about = map(msgspec.json.encode, (conversation.items, conversation.about))
        expiry = {"expires_at": time.time() + self._store.limits.keep_conversations}
        return row_of(caller, conversation.about["id"], None, items, about) | expiry


def _named(caller: Caller, name: str) -> sa.ColumnElement[bool]:
    return (
        (turns.c.id == name) & open_to(caller) if name.startswith(CONVERSATION) and name.isprintable() else sa.false()
    )


def _query(caller: Caller, name: str) -> sa.Select[bytes, bytes]:
    return sa.select(turns.c.response, turns.c.entries).where(_named(caller, name))


async def _decoded(rows: Sequence[sa.Row[bytes, bytes]], name: str, holding: Holding | None) -> Conversation:
    if not rows:
        raise _not_found(name)
    return Conversation(msgspec.json.decode(rows[0].response), await entries_of([rows[0].entries], holding))


def _not_found(name: str) -> ApiError:
    message = f"You have no conversation `{name[:100]}`. It may have expired."
    return ApiError(404, message, param="conversation", code="conversation_not_found")
