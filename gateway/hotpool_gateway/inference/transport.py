"""Step 5 of 6: send a call to one replica, and read its answer. After the last attempt comes `meter.py`.

A replica's `upstream` carries the bytes: over its node's link, or straight to a server in `urls`. Either way the engine
is asked on the route that the client called, and its answer arrives as an `Exchange`.
"""

import asyncio
import re
import time
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache, partial
from typing import Any

import msgspec

from hotpool_core.errors import ApiError
from hotpool_core.exchange import AnswerTooLarge, Exchange, UpstreamBusy, UpstreamFailed
from hotpool_core.link.frames import Status
from hotpool_endpoints.recognition import TRANSFORMERS
from hotpool_endpoints.vllm_hooks import JOURNAL_HEADER, SLOW_REPLY
from hotpool_gateway.http import sse
from hotpool_gateway.http.bodies import LARGE
from hotpool_gateway.inference import adapters
from hotpool_gateway.inference.call import Call, Listener, Reply
from hotpool_gateway.inference.formats import ignored_fields
from hotpool_gateway.inference.formats.arguments import ArgumentMender
from hotpool_gateway.inference.formats.dialects import SlowReplyReader, StreamReader, Usage, engine_error, usage_of
from hotpool_gateway.inference.progress import Progress
from hotpool_gateway.routing.listing import Listing
from hotpool_gateway.routing.replica import Replica, UpstreamRequest

MAX_EVENT = 32 << 20
EVENT_STREAM = "text/event-stream"
_OF_THE_REPLICA = (401, 429, 502, 503, 504)  # any other status of a model's own route is its answer

Edit = Callable[[bytes], bytes]


class NoRoom(Exception):
    """For the answer, in the gateway's memory. No replica is to blame."""

    def __init__(self, refusal: ApiError) -> None:
        self.refusal = refusal.copy()


class Transfer:
    """One call's answer, from one replica after another. However `run` ends, the attributes say how far it got."""

    def __init__(self, call: Call, model: Listing, listener: Listener) -> None:
        self.usage: Usage | None = None
        self.answered, self.events = False, 0
        self.first_token_after: float | None = None
        self.progress = call.progress
        self.journalled: Exchange | None = None  # this run's, if its engine sends a journal
        self._call = call
        self._received, self._reloaded = 0, False
        self._model = model
        self._listener = listener
        self._reader: StreamReader | None = None
        self._mend: Edit | None = None
        self._unsent: list[sse.Event] = []  # until the listener has room for them

    @property
    def can_continue(self) -> bool:
        return self.progress is not None and self.progress.can_continue

    async def run(self, replica: Replica, owned_fields: dict[str, Any], on_journal: Callable[[Replica], None]) -> Reply:
        """Raises `UpstreamBusy`, `UpstreamFailed`, or the engine's own error as an `ApiError`."""
        call, engine, self.journalled = self._call, replica.status, None
        if call.is_large:
            await call.take_turns()
        if not self.events:
            self.usage = None
            self._reader = call.dialect.reader(call.body) if call.body.stream and call.dialect.reader else None
            self._mend = ArgumentMender() if "tools" in call.body.fields else None
        name = await adapters.loaded(self._model, replica, call) if self._model.adapter else engine.own_name
        method, path = call.own_route or (call.dialect.method, call.dialect.path)
        headers, reader = call.headers, self._reader
        body = self._body(engine, name, owned_fields) if method != "GET" else b""
        journal = self.progress.journal_for(engine.weights) if self.progress else b""
        assert journal or not self.events, "an answer that has begun is continued, never begun again"
        if journals := engine.weights and call.dialect.generates:
            headers, body = headers | {JOURNAL_HEADER: f"{len(journal)}"}, journal + body
        exchange = await replica.upstream.send(
            UpstreamRequest(path, headers, body, call.caller.person, call.urgency, method)
        )
        try:
            content_type = exchange.headers.get("content-type", "application/json")
            if call.own_route and exchange.status not in _OF_THE_REPLICA:
                return Reply(await exchange.read_all(self._hold), content_type, status=exchange.status)
            if exchange.status != 200:
                raise self._refusal(replica, name, await exchange.read_all(), exchange)
            edit = self._editor(name) if name else self._mend
            if streams := reader is not None and content_type.startswith(EVENT_STREAM):
                self._listener.expect_stream()
            elif content_type != SLOW_REPLY:
                reply = await exchange.read_all(self._hold)
                self.usage, self.answered = usage_of(reply), True
                if journal and self.progress:
                    self.progress.note_continued()  # so little was left that it came with no report
                return Reply(edit(reply) if edit else reply, content_type)
            if journals:
                self.progress, self.journalled = self.progress or Progress(), exchange
                self.progress.weights = engine.weights
                on_journal(replica)
            last = await self._stream(exchange, reader or SlowReplyReader(call.body), edit)
            if len(last.data) > LARGE:
                await self._hold(len(last.data))
            return Reply(last.encode(), EVENT_STREAM, streamed=True) if streams else Reply(last.data)
        except AnswerTooLarge as error:
            raise ApiError(400, f"{error} Ask for less at a time.", code="too_large") from None
        except (UpstreamFailed, ApiError):
            if self.journalled and self.progress:
                self.progress.note_cut()
            raise
        finally:
            exchange.close()

    async def _hold(self, size: int) -> None:
        if self._call.holding:
            try:
                self._call.holding.take(size)
            except ApiError as refusal:
                self.answered = True  # and so it is charged
                raise NoRoom(refusal) from None
        self._received += size
        if self._received > LARGE:
            await self._call.take_turns()

    def _refusal(self, replica: Replica, name: str | None, reply: bytes, exchange: Exchange) -> Exception:
        if exchange.status == 404 and name in replica.adapters and not self._reloaded:  # a server may have restarted
            replica.adapters.clear()
            self._reloaded = True
            return UpstreamBusy()
        return engine_error(reply, exchange.status, exchange.headers)

    def _editor(self, engines_name: str) -> Edit:
        rename, mend = _renamer(engines_name, self._model.name), self._mend
        return (lambda data: mend(rename(data))) if mend else rename

    def _body(self, engine: Status, name: str | None, owned_fields: dict[str, Any]) -> bytes:
        body = self._call.body
        fields = {each: owned_fields[each] for each in engine.accepts.intersection(owned_fields)}
        fields["model"] = name or self._model.name
        if self._reader:
            fields |= self._reader.owned_fields()
        if engine.server == TRANSFORMERS:
            fields |= ignored_fields.substitutes(body)
        return body.for_engine(fields)

    async def _stream(self, exchange: Exchange, reader: StreamReader, edit: Edit | None) -> sse.Event:
        """Passes each event on as it comes, but for the last, which it returns."""
        pass_on = partial(self._pass_on, sse.Decoder(MAX_EVENT), reader, edit)
        while reader.last is None and not exchange.finished:
            try:
                await exchange.hand_over(pass_on)
            except sse.EventTooLarge as error:
                raise ApiError(502, f"The engine's stream was stopped: {error}.", code="upstream_error") from None
            finally:
                if unsent := self._unsent:
                    self._unsent = []
                    await self._listener.send(unsent)
        if reader.last is None:
            reader.closed_cleanly()
        if reader.last is None:
            raise UpstreamFailed("the engine's stream ended before its last event")
        self.answered = True
        await _let_finish(exchange)
        return reader.last

    def _pass_on(self, decoder: sse.Decoder, reader: StreamReader, edit: Edit | None, piece: bytes) -> bool:
        """Returns whether the next piece may come at once."""
        passed, progress = [], self.progress
        try:
            for event in decoder.feed(piece):
                if edit:
                    event.data = edit(event.data)
                if reader.last is None and reader.passes(event):
                    passed.append(event)
                if progress and progress.weights:
                    progress.add(event.id)
        finally:
            # Also on an error event: what came before it is part of the answer.
            self.usage, self.answered = reader.usage, reader.last is not None
            if passed:
                if not self.events:
                    self.first_token_after = time.monotonic() - self._call.started
                self.events += len(passed)
                if not self._listener.send_at_once(passed):  # a client's `Responder` writes them to its socket
                    self._unsent = passed
        return reader.last is None and not self._unsent


async def _let_finish(exchange: Exchange) -> None:
    """The response ends an instant after its last event. Closing it earlier would cost the engine's connection."""
    if not exchange.finished:
        with suppress(TimeoutError, UpstreamFailed):
            async with asyncio.timeout(0.5):
                while not exchange.finished:
                    await exchange.read()


@lru_cache(maxsize=1024)
def _renamer(served: str, public: str) -> Edit:
    """Gives a reply the model's name here. An unescaped `"model":` cannot be inside a string."""
    theirs = re.escape(msgspec.json.encode(served)[:-1])
    ours = b'"model":' + msgspec.json.encode(public).replace(b"\\", b"\\\\")
    return partial(re.compile(rb'"model": ?' + theirs + rb'(?:@[\w.-]+)?"').sub, ours)
