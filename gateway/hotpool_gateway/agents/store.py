"""Keeps responses and agents' tool turns in the database, within their expiry and their person's quota."""

import hashlib
import time
from collections import Counter
from collections.abc import AsyncIterator, Collection, Iterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

import msgspec
import sqlalchemy as sa
from sqlalchemy.ext.asyncio import AsyncConnection

from hotpool_core.errors import ApiError
from hotpool_core.settings.agents import StoredResponses as Limits
from hotpool_gateway.agents.transcript import Json
from hotpool_gateway.http.bodies import LARGE
from hotpool_gateway.http.holdings import Holding
from hotpool_gateway.http.json_size import has_more_than
from hotpool_gateway.http.pacing import give_way
from hotpool_gateway.identity.caller import Caller
from hotpool_gateway.inference.formats.body import MAX_CONTAINERS, MAX_VALUES
from hotpool_gateway.storage.database import Database, metadata

CONVERSATION = "conv_"  # how the ids of such rows begin
UNFINISHED = ("queued", "in_progress")
FETCHED_WITHIN = 600  # seconds from a background response's end
AT_ONCE = 500  # ids in one query
_MOST_ROWS = 20_000  # for one person; a response takes two
_LONGEST_CHAIN = 32 << 20
_AFTER_EVICTION = 0.9  # of the quota, so that not every save has to evict

_encode, _decode = msgspec.json.Encoder().encode, msgspec.json.Decoder(list[Json]).decode

# Each row holds only what it adds to the row before it.
turns = sa.Table(
    "stored_turns",
    metadata,
    sa.Column("id", sa.Text, primary_key=True),
    sa.Column("person", sa.Text, nullable=False),
    sa.Column("key_id", sa.Text),  # if a confined key made it
    sa.Column("previous", sa.Text),
    # By these two an agent's answer is recognised when a client sends it back.
    sa.Column("history_mark", sa.Text),
    sa.Column("exchange_mark", sa.Text, index=True),
    sa.Column("expires_at", sa.Double, index=True),  # null if it is kept only for the rows that follow it
    sa.Column("size", sa.BigInteger, nullable=False),
    # These come last, because SQLite reads through a large value to get at the columns after it.
    sa.Column("response", sa.LargeBinary),
    sa.Column("entries", sa.LargeBinary, nullable=False),  # a JSON array of items, or of chat messages
    sa.Index("ix_stored_turns_person", "person", "expires_at", "size"),
)

# Which response has each item, for a client that sends only the item's id.
item_places = sa.Table(
    "stored_items",
    metadata,
    *(sa.Column(name, sa.Text, primary_key=True) for name in ("id", "turn")),
    sa.Column("expires_at", sa.Double, nullable=False, index=True),
)


class _Output(msgspec.Struct):
    output: list[msgspec.Raw]


class _Named(msgspec.Struct):
    id: Any = None


class Marks(NamedTuple):
    """Digests of an answer: with all that came before it, and with only the message that it answers."""

    history: str
    exchange: str


@dataclass
class StoredTurn:
    id: str
    made: Sequence[Json]
    response: Json | None = None
    given: Sequence[Json] = ()
    previous: str | None = None
    earlier: Sequence[Json] = ()  # the conversation of `previous`, which may be deleted while this one is made
    marks: Marks | None = None
    recalled: Collection[str] = ()  # the turns that were put back into its history, which it keeps alive


class TurnStore:
    """Every method may raise `DatabaseUnavailable`."""

    def __init__(self, database: Database, limits: Limits) -> None:
        self._database = database
        self.limits = limits

    def require_room_for(self, *conversation: Sequence[Json]) -> None:
        if len(_encode(conversation)) > self.limits.max_each:
            raise self._too_large()

    async def save(self, caller: Caller, turn: StoredTurn) -> None:
        made, response = _encode(turn.made), turn.response and _encode(turn.response)
        expires_at = time.time() + self.limits.keep
        history_mark, exchange_mark = turn.marks or (None, None)
        async with self.writing_for(caller.person) as connection:
            row = row_of(caller, turn.id, await _add_given(connection, caller, turn), made, response or None)
            marks = {"history_mark": history_mark, "exchange_mark": exchange_mark}
            await connection.execute(turns.insert(), row | marks | {"expires_at": expires_at})
            await self._index(connection, turn.id, turn.response, expires_at)
            if turn.recalled:
                recalled = turns.update().where(turns.c.id.in_(turn.recalled), turns.c.expires_at.is_not(None))
                await connection.execute(recalled.values(expires_at=expires_at))
            await self.make_room(connection, caller, turn.id)

    async def revise(self, person: str, turn: StoredTurn, guard: sa.Update) -> None:
        """Lays the turn's response over the stored one, and sets its items, unless the `guard` changes no row."""
        async with self.writing_for(person) as connection:
            query = sa.select(turns.c.response, turns.c.entries).where(turns.c.id == turn.id)
            if not (await connection.execute(guard)).rowcount:
                return
            if not (row := (await connection.execute(query.where(turns.c.response.is_not(None)))).first()):
                return
            whole = msgspec.json.decode(row.response) | (turn.response or {})
            is_only_for_fetching = not whole.get("store") and whole.get("status") not in UNFINISHED
            expires_at = time.time() + (
                min(FETCHED_WITHIN, self.limits.keep) if is_only_for_fetching else self.limits.keep
            )
            response, entries = _encode(whole), _encode(turn.made) if turn.made else row.entries
            values = {"response": response, "entries": entries, "size": len(response) + len(entries)}
            values |= {"history_mark": turn.marks.history, "exchange_mark": turn.marks.exchange} if turn.marks else {}
            await connection.execute(
                turns.update().where(turns.c.id == turn.id).values(**values, expires_at=expires_at)
            )
            await self._index(connection, turn.id, turn.response, expires_at)

    async def items(self, caller: Caller, ids: Sequence[str], holding: Holding | None) -> dict[str, Json]:
        """Those of the caller's responses' output. Each counts in the holding as often as it is named."""
        wanted, texts = [each for each in set(ids) if each.isprintable()], {}
        for start in range(0, len(wanted), AT_ONCE):
            places = sa.select(item_places.c.turn).where(item_places.c.id.in_(wanted[start : start + AT_ONCE]))
            query = sa.select(turns.c.response).where(turns.c.id.in_(places), open_to(caller))
            for row in await self._database.read(query.order_by(turns.c.expires_at)):
                await (holding.turn() if holding else give_way())
                for item in msgspec.json.decode(row.response, type=_Output).output:
                    texts[str(msgspec.json.decode(item, type=_Named).id)] = b"[%b]" % bytes(item)
        found = [each for each in ids if each in texts]
        return dict(zip(found, await entries_of([texts[each] for each in found], holding), strict=True))

    async def response(self, caller: Caller, response_id: str) -> bytes | None:
        found = await self._database.read(sa.select(turns.c.response).where(_response_of(caller, response_id)))
        return found[0].response if found else None

    async def chain(
        self, caller: Caller, response_id: str, holding: Holding | None = None, *, skip: int = 0
    ) -> list[Json] | None:
        """All the items up to a response's last, or with `skip=1` its input's. They count in the holding."""
        last = sa.select(turns.c.id, turns.c.previous, sa.literal_column("0", sa.Integer).label("back"))
        chain = last.where(_response_of(caller, response_id)).cte(recursive=True)
        chain = chain.union_all(
            sa.select(turns.c.id, turns.c.previous, chain.c.back + 1).join(chain, turns.c.id == chain.c.previous)
        )
        rows = await self._database.read(
            sa.select(turns.c.entries).join(chain, turns.c.id == chain.c.id).order_by(chain.c.back.desc())
        )
        return await entries_of([row.entries for row in rows[: len(rows) - skip]], holding) if rows else None

    async def marked(self, caller: Caller, exchanges: Collection[str]) -> dict[Marks, list[str]]:
        """The turns that have each pair of marks, the oldest first."""
        query = sa.select(turns.c.id, turns.c.history_mark, turns.c.exchange_mark).order_by(turns.c.expires_at)
        found: dict[Marks, list[str]] = {}
        for row in await self._database.read(query.where(turns.c.exchange_mark.in_(exchanges), open_to(caller))):
            found.setdefault(Marks(row.history_mark, row.exchange_mark), []).append(row.id)
        return found

    async def made(self, turn_ids: Collection[str]) -> dict[str, list[Json]]:
        rows = await self._database.read(sa.select(turns.c.id, turns.c.entries).where(turns.c.id.in_(turn_ids)))
        return {row.id: _decode(row.entries) for row in rows}

    async def delete(self, caller: Caller, response_id: str) -> bool:
        async with self.writing_for(caller.person) as connection:
            return await release(connection, caller.person, _response_of(caller, response_id))

    async def prune(self) -> None:
        await self._database.change(item_places.delete().where(item_places.c.expires_at <= time.time()))
        expired = turns.c.expires_at <= time.time()
        for (person,) in await self._database.read(sa.select(turns.c.person).where(expired).distinct()):
            async with self.writing_for(person) as connection:
                await release(connection, person, expired)

    @asynccontextmanager
    async def writing_for(self, person: str) -> AsyncIterator[AsyncConnection]:
        """One at a time, or a row could be deleted just as another comes to need it."""
        async with self._database.write() as connection:
            if not self._database.is_sqlite:
                await connection.execute(sa.select(sa.func.pg_advisory_xact_lock(sa.func.hashtext(person))))
            yield connection

    async def make_room(self, connection: AsyncConnection, caller: Caller, new: str) -> None:
        """The oldest go, unless even that is not enough. A person's confined keys share a quota of their own."""
        kind = turns.c.key_id.is_not(None) if caller.confined_key else turns.c.key_id.is_(None)
        own = (turns.c.person == caller.person) & kind
        totals = await connection.execute(sa.select(sa.func.count(), sa.func.sum(turns.c.size)).where(own))
        if self._share(*totals.one()) <= 1:
            return
        may_go = _reached_by(caller) & (turns.c.id != new)
        response_size = sa.func.coalesce(sa.func.length(turns.c.response), 0)
        rows = await connection.execute(
            sa.select(turns.c.id, turns.c.previous, turns.c.expires_at, turns.c.size)
            .add_columns(response_size.label("response_size"), may_go.label("may_go"))
            .where(own)
        )
        shares = [(expires_at, self._share(count, size)) for expires_at, count, size in _evictions(rows.all())]
        # A key's own few would all go for a margin that the other keys' leave no room for.
        goals = (1,) if caller.confined_key else (_AFTER_EVICTION, 1)
        until = next((expires_at for goal in goals for expires_at, share in shares if share <= goal), None)
        if until is None:
            raise self._too_large()
        await release(connection, caller.person, own & may_go & (turns.c.expires_at <= until))

    async def _index(self, connection: AsyncConnection, turn: str, response: Json | None, expires_at: float) -> None:
        ids = {item.get("id") for item in (response or {}).get("output") or ()}
        if rows := [{"id": each, "turn": turn, "expires_at": expires_at} for each in ids if isinstance(each, str)]:
            await connection.execute(self._database.upsert(item_places).on_conflict_do_nothing(), rows)

    def _share(self, rows: int, size: int) -> float:
        """Of the quota."""
        return max(rows / _MOST_ROWS, int(size) / max(1, self.limits.max_each))

    def _too_large(self) -> ApiError:
        message = (
            f"This conversation cannot be stored: one person may keep {self.limits.max_each:,} bytes "
            f"(`responses.max_each`) and {_MOST_ROWS // 2:,} responses. Begin a new one, or set `store` to false."
        )
        return ApiError(413, message, param="store", code="too_large_to_store")


async def entries_of(texts: list[bytes], holding: Holding | None) -> list[Json]:
    """A chain of responses may not grow past what one request may hold."""
    if (size := sum(map(len, texts))) <= _LONGEST_CHAIN:
        if holding:
            holding.take(size)
            if size > LARGE:
                await holding.turn()
        whole = b"[%b]" % b",".join(filter(None, (text[1:-1] for text in texts)))
        if not has_more_than(whole, values=MAX_VALUES, containers=MAX_CONTAINERS):
            return _decode(whole)
    message = "This conversation is too long to go on with. Begin a new one, with a summary of it."
    raise ApiError(400, message, param="input", code="context_length_exceeded")


def _reached_by(caller: Caller) -> sa.ColumnElement[bool]:
    own = turns.c.person == caller.person
    return own & (turns.c.key_id == caller.confined_key) if caller.confined_key else own


def open_to(caller: Caller) -> sa.ColumnElement[bool]:
    return _reached_by(caller) & (turns.c.expires_at > time.time())


def _response_of(caller: Caller, response_id: str) -> sa.ColumnElement[bool]:
    if response_id.startswith(CONVERSATION) or not response_id.isprintable():
        return sa.false()
    return (turns.c.id == response_id) & open_to(caller) & turns.c.response.is_not(None)


def row_of(caller: Caller, row_id: str, previous: str | None, entries: bytes, response: bytes | None = None) -> Json:
    owner = {"person": caller.person, "key_id": caller.confined_key}
    size = len(entries) + len(response or b"")
    return {"id": row_id, **owner, "previous": previous, "entries": entries, "response": response, "size": size}


async def _add_given(connection: AsyncConnection, caller: Caller, turn: StoredTurn) -> str | None:
    """Stores a request's input, and returns the row that ends it.

    That row's id is a digest of the input, so a client that sends its whole history each time adds only what is new.
    """
    previous, given = turn.previous, turn.given
    if previous and not await connection.scalar(sa.select(turns.c.id).where(turns.c.id == previous)):
        previous, given = None, [*turn.earlier, *given]
    if not given:
        return previous
    unsought = max(0, len(given) - AT_ONCE)
    digest, ends = hashlib.sha256(_encode([caller.person, caller.confined_key, previous])), {}
    digest.update(b"".join(map(_encode, given[:unsought])))
    for count, entry in enumerate(given[unsought:], unsought + 1):
        digest.update(_encode(entry))
        ends[digest.hexdigest()] = count
    stored = await connection.scalars(sa.select(turns.c.id).where(turns.c.id.in_(ends)))
    longest, whole = max(stored, key=ends.__getitem__, default=None), digest.hexdigest()
    if longest != whole:
        new = _encode(given[ends[longest] :] if longest else given)
        await connection.execute(turns.insert(), row_of(caller, whole, longest or previous, new))
    return whole


def _evictions(rows: Sequence[sa.Row[Any]]) -> Iterator[tuple[float, int, int]]:
    """For each turn that may go, oldest first: its expiry, and the rows and bytes that are left once it has gone."""
    followers = Counter(row.previous for row in rows)
    ended = {row.id: row for row in rows if row.expires_at is None}
    count, size = len(rows), sum(row.size for row in rows)
    for turn in sorted((row for row in rows if row.may_go and row.id not in ended), key=lambda row: row.expires_at):
        ended[turn.id], size, row_id = turn, size - turn.response_size, turn.id
        while row_id in ended and not followers[row_id]:
            row = ended.pop(row_id)
            count, size, row_id = count - 1, size - (row.size - row.response_size), row.previous
            followers[row_id] -= 1
        yield turn.expires_at, count, size


async def release(connection: AsyncConnection, person: str, which: sa.ColumnElement[bool]) -> bool:
    """Ends these turns, and deletes each row that no living turn follows. Returns whether there were any."""
    own, follows = turns.c.person == person, turns.c.previous.is_not(None)
    ended = dict.fromkeys(("expires_at", "response", "history_mark", "exchange_mark"))
    ending = turns.update().where(own, which).values(**ended, size=sa.func.length(turns.c.entries))
    if not (await connection.execute(ending)).rowcount:
        return False
    needed = sa.select(turns.c.previous).where(own, follows, turns.c.expires_at.is_not(None)).cte(recursive=True)
    needed = needed.union(sa.select(turns.c.previous).join(needed, turns.c.id == needed.c.previous).where(follows))
    await connection.execute(
        turns.delete().where(own, turns.c.expires_at.is_(None), turns.c.id.not_in(needed.select()))
    )
    return True
