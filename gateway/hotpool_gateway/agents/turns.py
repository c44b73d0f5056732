"""Runs the model turns of one response, and decides which of their events the client gets, and when."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Collection, Sequence

import msgspec
from msgspec.structs import replace

from hotpool_core.errors import ApiError
from hotpool_gateway.accounting.usage.tables import UsageRecord
from hotpool_gateway.agents.transcript import Json, Transcript
from hotpool_gateway.http.sse import Event
from hotpool_gateway.inference.admit import Inference
from hotpool_gateway.inference.call import Call, Listener, Outcome, Reply
from hotpool_gateway.inference.formats.body import Body
from hotpool_gateway.routing.listing import Listing
from hotpool_gateway.routing.replica import Replica, Urgency
from hotpool_speculation.calls import ToolCall

_PAUSE = 0.5


class Clock:
    """A time limit, which stands still while a turn waits for a slot."""

    def __init__(self, limit: asyncio.Timeout) -> None:
        self._limit = limit
        self._left: float | None = None

    def stop(self) -> None:
        if (end := self._limit.when()) is not None and not self._limit.expired():
            self._left = end - asyncio.get_running_loop().time()
            self._limit.reschedule(None)

    def start(self) -> None:
        if self._left is not None:
            self._limit.reschedule(asyncio.get_running_loop().time() + self._left)
            self._left = None


class Turns(Listener):
    """It is each turn's `Listener`. Between turns it holds no slot."""

    def __init__(self, call: Call, client: Listener, inference: Inference, transcript: Transcript) -> None:
        self.transcript = transcript
        self.count = 0
        self.has_spoken = False  # in this turn
        self.held: list[Event] = []  # from this turn's first tool call on
        self.on_call: Callable[[ToolCall], None] = lambda call: None
        self.on_placed: Callable[[], None] = lambda: None
        self.client = client
        self.clock: Clock | None = None
        self.replica: Replica | None = None  # of the latest turn that had one
        self._call = call
        self._output_tokens = 0  # of this turn
        self._inference = inference
        self._patience = call.deadline - call.started
        self._holds_calls: Callable[[], Awaitable[bool]] | None = None
        self._announcement: Sequence[Event] = ()

    async def next(
        self, fields: Json, holds_calls: Callable[[], Awaitable[bool]], announcement: Sequence[Event] = ()
    ) -> None:
        """`holds_calls` is asked at the first tool call. The `announcement` goes before the turn's first event."""
        self.count += 1
        self.held, self.has_spoken = [], False
        self._holds_calls, self._announcement = holds_calls, announcement
        body = self._call.body if fields == self._call.body.fields else Body(msgspec.json.encode(fields))
        last = self.replica
        try:  # the same replica has the prompt in its prefix cache
            reply = await self._run(body, last.id if last and last.ready else None)
        except ApiError as error:
            if error.code != "replica_gone":
                raise
            reply = await self._run(body, None)
        finally:
            self._holds_calls = None  # which may refer to this object, and so would keep the body after the request
        await self.announce()
        self.transcript.end_turn(reply, self._output_tokens)

    async def finish(self, hidden: Collection[str] = ()) -> Reply:
        events, reply = self.transcript.finish(self.held, hidden)
        await self.tell(events)
        return reply

    async def tell(self, events: Sequence[Event]) -> None:
        if events and self._call.body.stream:
            await self.client.send(list(events))

    async def announce(self) -> None:
        events, self._announcement = self._announcement, ()
        await self.tell(events)

    def admitted(self, model: Listing, headers: dict[str, str]) -> None:
        self.client.admitted(model, headers)

    def placed(self, replica: Replica) -> None:
        self.replica = replica
        self.client.placed(replica)
        if self.clock:
            self.clock.start()
        self.on_placed()

    def requeued(self) -> None:
        self.client.requeued()
        if self.clock:
            self.clock.stop()

    def ended(self, outcome: Outcome, charged: UsageRecord) -> None:
        self._output_tokens = charged.output_tokens
        self.client.ended(outcome if self._call.in_background else replace(outcome, replica=self.replica), charged)

    def expect_stream(self) -> None:
        self.client.expect_stream()

    async def send(self, events: list[Event]) -> None:
        self.has_spoken = True
        await self.announce()
        passed = []
        for event in events:
            for call in self.transcript.absorb(event):
                self.on_call(call)
            if self.held:
                self.held.append(event)
            elif (
                self._holds_calls
                and self.transcript.may_hold_from(event)
                and await self._asks_to_hold(self._holds_calls)
            ):
                self.held = [event]
            else:
                passed += self.transcript.outward(event)
        await self.tell(passed)

    async def _asks_to_hold(self, holds_calls: Callable[[], Awaitable[bool]]) -> bool:
        self._holds_calls = None
        return await holds_calls()

    async def _run(self, body: Body, replica: str | None) -> Reply:
        first, now = self.count == 1, time.monotonic()
        turn_id = self._call.id if first else f"{self._call.id}-{self.count}"
        turn = replace(
            self._call,
            id=turn_id,
            body=body,
            started=self._call.started if first else now,
            deadline=self._call.deadline if first else now + self._patience,
            headers=self._call.headers | {"x-request-id": turn_id},
            replica=replica,
            progress=self._call.progress if first else None,
        )
        while True:
            if self.clock:
                self.clock.stop()
            try:
                return await self._inference.run(turn, self)
            except ApiError as error:
                # A batch's line that gave way waits here, since beginning again would repeat its tool calls.
                if first or turn.urgency is not Urgency.BATCH or error.code not in ("preempted", "model_not_ready"):
                    raise
            await asyncio.sleep(_PAUSE)
            turn = replace(turn, started=(now := time.monotonic()), deadline=now + self._patience)
