"""Runs the responses that go on without their client. `background_store.py` has all that others see of them."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from contextlib import aclosing, closing, suppress

import msgspec
from msgspec.structs import replace

from hotpool_core.errors import ApiError
from hotpool_core.tasks import Chores, spawn
from hotpool_gateway.agents.background_store import FLUSH_INTERVAL, STOPPED, BackgroundStore, failure
from hotpool_gateway.agents.store import StoredTurn
from hotpool_gateway.agents.transcript import Json, as_object
from hotpool_gateway.http.holdings import Holding
from hotpool_gateway.http.requests import InFlight, internal_error
from hotpool_gateway.http.sse import Event
from hotpool_gateway.inference.call import Call, Listener, Reply
from hotpool_gateway.inference.transport import EVENT_STREAM
from hotpool_gateway.routing.listing import Listing
from hotpool_gateway.routing.replica import Replica
from hotpool_gateway.storage.database import DatabaseUnavailable

log = logging.getLogger(__name__)

Save = Callable[[StoredTurn], Awaitable[None]]
Answer = Callable[[Call, Listener, Save], Awaitable[Reply]]

_LONGEST_WAIT = 6 * 3600  # for a model that is cold or busy
_REFUSED_WITHIN = 2
_LONGEST_OUTAGE = 600  # of the database, for which a finished answer waits
_ENDS = (b"response.completed", b"response.incomplete", b"response.failed")


class _Run(Listener):
    def __init__(self, queued: Json, person: str, *, streams: bool) -> None:
        self.name, self.person = str(queued["id"]), person
        self.admission: asyncio.Future[tuple[Listing, dict[str, str]] | ApiError] = asyncio.Future()
        self.news: Json = {}  # for the stored response
        self.unstored: list[bytes] = []
        self.count = 0
        self.task: asyncio.Task[None] | None = None
        self._model: Listing | None = None
        for kind in ("created", "queued") if streams else ():
            self._add({"type": f"response.{kind}", "response": queued})

    def admitted(self, model: Listing, headers: dict[str, str]) -> None:
        self._model = model
        if not self.admission.done():
            self.admission.set_result((model, headers))

    def placed(self, replica: Replica) -> None:
        provenance = self._model and self._model.provenance_on(replica)
        self.news = {"status": "in_progress"} | ({"provenance": provenance["id"]} if provenance else {})

    async def send(self, events: list[Event]) -> None:
        for event in events:
            if (data := as_object(event.data)) and data.get("type") != "response.created":
                self._add(data)

    def _add(self, event: Json) -> None:
        self.unstored.append(msgspec.json.encode(event | {"sequence_number": self.count}))
        self.count += 1


class Background:
    def __init__(self, store: BackgroundStore, in_flight: InFlight) -> None:
        self.store = store
        self._in_flight = in_flight  # so that a gateway which shuts down lets them finish, as it does streams
        self._runs: dict[str, _Run] = {}
        self._due: list[tuple[str, int, list[bytes]]] = []
        self._flushing = asyncio.Lock()

    def chores(self) -> Chores:
        return [(FLUSH_INTERVAL, self._flush), (1, self._stop_the_unwanted), (10, self.store.prune)]

    async def start(self, call: Call, client: Listener, queued: StoredTurn, answer: Answer) -> Reply:
        """One that is refused at once is refused like any other request, and is not kept."""
        assert queued.response
        assert call.holding
        run = _Run(queued.response, call.caller.person, streams=call.body.stream)
        holding = Holding(call.holding.everyones, call.caller.person)
        try:
            holding.take(len(call.body.raw))
            await self.store.add(call.caller, queued, streams=call.body.stream)
        except BaseException:
            holding.close()
            raise
        own = replace(call, holding=holding, deadline=time.monotonic() + _LONGEST_WAIT)
        self._runs[run.name], run.task = run, spawn(self._see_through(run, own, holding, answer))
        self._in_flight.add(run.task)
        await asyncio.wait([run.admission], timeout=_REFUSED_WITHIN)
        if run.admission.done():
            if isinstance(admission := run.admission.result(), ApiError):
                await self.store.delete(call.caller, run.name)
                raise admission.copy()
            client.admitted(*admission)
        return (
            await self._stream(call, client, run.name)
            if call.body.stream
            else Reply(msgspec.json.encode(queued.response))
        )

    async def cancel(self, person: str, name: str) -> None:
        """Its process, if that is another, stops it within a second."""
        await self.store.end(person, StoredTurn(name, (), {"status": "cancelled"}))
        if (run := self._runs.get(name)) and run.task:
            run.task.cancel()

    async def _stream(self, call: Call, client: Listener, name: str) -> Reply:
        client.expect_stream()
        async with aclosing(self.store.follow(call.caller, name, -1)) as arriving:
            async for events in arriving:
                if events and events[-1].name in _ENDS:
                    return Reply(events[-1].encode(), EVENT_STREAM, streamed=True)
                if events:
                    await client.send(events)
        raise internal_error(call.id)

    async def _see_through(self, run: _Run, call: Call, holding: Holding, answer: Answer) -> None:
        async def save(turn: StoredTurn) -> None:
            await self._flush()  # whoever sees its end must find all of its events
            await (self.store.end if turn.response else self.store.revise)(run.person, turn)

        async def save_in_time(turn: StoredTurn) -> None:
            for _ in range(_LONGEST_OUTAGE):
                with suppress(DatabaseUnavailable):
                    return await save(turn)
                await asyncio.sleep(1)
            return await save(turn)

        ending = STOPPED
        try:
            with closing(holding):
                await answer(call, run, save_in_time)
        except ApiError as error:
            error.message = f"{error.message} {run.aftermath}".strip()
            ending = failure(error)
            if not run.admission.done():
                run.admission.set_result(error.copy())
        except Exception:
            log.exception("a background response failed", extra={"request_id": call.id})
            ending = failure(internal_error(call.id))
        finally:
            try:
                with suppress(DatabaseUnavailable):  # then its silence will end it
                    await save(StoredTurn(run.name, (), ending))
            finally:
                self._in_flight.discard(self._runs.pop(run.name).task)

    async def _flush(self) -> None:
        async with self._flushing:
            for run in self._runs.values():
                if run.unstored:
                    self._due.append((run.name, run.count - 1, run.unstored))
                    run.unstored = []
            if self._due:
                await self.store.add_events(self._due)
                self._due = []
            for run in [run for run in self._runs.values() if run.news]:
                await self.store.revise(run.person, StoredTurn(run.name, (), news := run.news))
                run.news = {} if run.news is news else run.news

    async def _stop_the_unwanted(self) -> None:
        runs = list(self._runs.values())
        wanted = await self.store.still_wanted([run.name for run in runs])
        for run in runs:
            if run.name not in wanted and run.task and not run.task.cancelling():
                run.task.cancel()
