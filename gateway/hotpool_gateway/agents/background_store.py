"""The state and the events of background responses, which any gateway process must be able to read and cancel."""

import asyncio
import time
from collections import Counter
from collections.abc import AsyncGenerator, Collection, Sequence

import msgspec
import sqlalchemy as sa
from sqlalchemy.ext.asyncio import AsyncConnection

from hotpool_core.errors import ApiError
from hotpool_gateway.agents.inputs import no_such_response
from hotpool_gateway.agents.store import AT_ONCE, FETCHED_WITHIN, UNFINISHED, StoredTurn, TurnStore
from hotpool_gateway.agents.transcript import Json, as_object
from hotpool_gateway.http.sse import Event
from hotpool_gateway.identity.caller import Caller
from hotpool_gateway.storage.database import Database, metadata

MOST_EACH = 100  # that one person may have running, and may be following
FLUSH_INTERVAL = 0.2
_SILENT_FOR = 60  # then its gateway process is taken to have died
_MOST_ENDED = 100  # of one person's responses, whose events are kept
_LARGEST_ECHO = 256 << 10
_LONGEST_PAUSE, _ROWS = 1, 20

runs = sa.Table(
    "background_responses",
    metadata,
    sa.Column("id", sa.Text, primary_key=True),
    sa.Column("person", sa.Text, nullable=False, index=True),
    sa.Column("streams", sa.Boolean, nullable=False),
    sa.Column("heard_at", sa.Double, nullable=False),
    sa.Column("ended_at", sa.Double),
)

events = sa.Table(
    "background_events",
    metadata,
    sa.Column("response", sa.Text, primary_key=True),
    sa.Column("last", sa.Integer, primary_key=True, autoincrement=False),  # its sequence number
    sa.Column("lines", sa.LargeBinary, nullable=False),  # an event's JSON on each
)

_RUNNING = runs.c.ended_at.is_(None)


def failure(error: ApiError) -> Json:
    code = "rate_limit_exceeded" if error.status == 429 else "invalid_prompt" if error.status < 500 else "server_error"
    return {"status": "failed", "error": {"code": code, "message": error.message}}


STOPPED = failure(ApiError(503, "The gateway that ran this response has stopped. Send it again."))


class BackgroundStore:
    """Set its `turns` first. Every method may raise `DatabaseUnavailable`."""

    turns: TurnStore

    def __init__(self, database: Database) -> None:
        self._database = database
        self._followers: Counter[str] = Counter()
        self._silent: set[str] = set()

    async def add(self, caller: Caller, queued: StoredTurn, *, streams: bool) -> None:
        if streams and len(msgspec.json.encode(queued.response)) > _LARGEST_ECHO:  # several events repeat it
            message = f"A background stream's `instructions` and `tools` may have {_LARGEST_ECHO:,} bytes. Use `input`."
            raise ApiError(413, message, code="request_too_large")
        async with self.turns.writing_for(caller.person) as connection:
            running = await connection.scalar(
                sa.select(sa.func.count()).where(runs.c.person == caller.person, _RUNNING)
            )
            if (running or 0) >= MOST_EACH:
                message = f"You have {MOST_EACH} background responses running. Wait for one, or use a batch."
                raise ApiError(429, message, code="too_many_background_responses", headers={"retry-after": "5"})
            row = {"id": queued.id, "person": caller.person, "streams": streams, "heard_at": time.time()}
            await connection.execute(runs.insert(), row)
            ended = (
                sa.select(runs.c.id).where(runs.c.person == caller.person, ~_RUNNING).order_by(runs.c.ended_at.desc())
            )
            await _forget(connection, list(await connection.scalars(ended.offset(_MOST_ENDED))))
        try:
            await self.turns.save(caller, queued)
        except ApiError:
            await self.end(caller.person, queued)
            raise

    async def revise(self, person: str, turn: StoredTurn) -> None:
        await self.turns.revise(person, turn, _while_running(turn.id).values(heard_at=time.time()))

    async def end(self, person: str, turn: StoredTurn) -> None:
        """The first to end a response decides how."""
        await self.turns.revise(person, turn, _while_running(turn.id).values(ended_at=time.time()))

    async def delete(self, caller: Caller, name: str) -> bool:
        """Any stored response, with its events. If it is running, its process stops it within a second."""
        if found := await self.turns.delete(caller, name):
            async with self._database.write() as connection:
                await _forget(connection, [name])
        return found

    async def add_events(self, due: Sequence[tuple[str, int, list[bytes]]]) -> None:
        """For each response, the last event's number and the events."""
        rows = [{"response": name, "last": last, "lines": b"\n".join(lines)} for name, last, lines in due]
        async with self._database.write() as connection:
            await connection.execute(self._database.upsert(events).on_conflict_do_nothing(), rows)

    async def still_wanted(self, names: Sequence[str]) -> Collection[str]:
        """Of those that this process runs. Asking shows that it is alive."""
        wanted: set[str] = set()
        for start in range(0, len(names), AT_ONCE):
            heard = runs.update().where(runs.c.id.in_(names[start : start + AT_ONCE]), _RUNNING)
            async with self._database.write() as connection:
                wanted.update(await connection.scalars(heard.values(heard_at=time.time()).returning(runs.c.id)))
        return wanted

    async def follow(self, caller: Caller, name: str, after: int) -> AsyncGenerator[list[Event], None]:
        """It gives an empty list once it is known to be able to, and whenever there is nothing new."""
        if not await self.turns.response(caller, name):
            raise no_such_response(name)
        if not await self._database.read(sa.select(runs.c.id).where(runs.c.id == name, runs.c.streams)):
            message = (
                "Only a response with `background` and `stream` can be streamed again, until 10 minutes after its end."
            )
            raise ApiError(400, message, param="stream", code="not_streamable")
        if self._followers[caller.person] >= MOST_EACH:
            message = f"You follow {MOST_EACH} background responses. Close one."
            raise ApiError(429, message, code="too_many_open_requests", headers={"retry-after": "5"})
        self._followers[caller.person] += 1
        try:
            yield []
            async for found in self._events(name, after):
                yield found
            yield await self._last_event(caller, name, after)
        finally:
            self._followers -= Counter([caller.person])

    async def prune(self) -> None:
        """A run must be silent at two looks, since after an outage of the database all are."""
        silent = await self._database.read(runs.select().where(_RUNNING, runs.c.heard_at < time.time() - _SILENT_FOR))
        for row in silent:
            if row.id in self._silent:
                await self.end(row.person, StoredTurn(row.id, (), STOPPED))
        self._silent = {row.id for row in silent}
        old = sa.select(runs.c.id).where(runs.c.ended_at < time.time() - FETCHED_WITHIN)
        late = sa.select(events.c.response).where(events.c.response.not_in(sa.select(runs.c.id)))
        while rows := await self._database.read(old.union(late).limit(AT_ONCE)):
            async with self._database.write() as connection:
                await _forget(connection, [name for (name,) in rows])

    async def _events(self, name: str, after: int) -> AsyncGenerator[list[Event], None]:
        pause = FLUSH_INTERVAL
        while True:
            is_running = await self._database.read(sa.select(runs.c.id).where(runs.c.id == name, _RUNNING))
            later = events.select().where(events.c.response == name, events.c.last > after).order_by(events.c.last)
            for row in (rows := await self._database.read(later.limit(_ROWS))):
                yield list(map(_event, row.lines.split(b"\n")[after - row.last :]))
                after = row.last
            if len(rows) < _ROWS:
                if not is_running:
                    return
                yield []
                await asyncio.sleep(pause := FLUSH_INTERVAL if rows else min(2 * pause, _LONGEST_PAUSE))

    async def _last_event(self, caller: Caller, name: str, after: int) -> list[Event]:
        response = as_object(await self.turns.response(caller, name) or b"")
        if response.get("status") in (None, "cancelled", *UNFINISHED):
            raise ApiError(409, "This response was cancelled.", code="response_cancelled")
        [(last,)] = await self._database.read(sa.select(sa.func.max(events.c.last)).where(events.c.response == name))
        event = {"type": f"response.{response['status']}", "sequence_number": (last or 0) + 1, "response": response}
        return [_event(msgspec.json.encode(event))] if (last or 0) >= after else []


async def _forget(connection: AsyncConnection, names: Sequence[str]) -> None:
    if names:
        await connection.execute(runs.delete().where(runs.c.id.in_(names)))
        await connection.execute(events.delete().where(events.c.response.in_(names)))


def _while_running(name: str) -> sa.Update:
    return runs.update().where(runs.c.id == name, _RUNNING)


class _Typed(msgspec.Struct):
    type: str = ""


def _event(line: bytes) -> Event:
    return Event(line, msgspec.json.decode(line, type=_Typed).type.encode())
