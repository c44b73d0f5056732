"""One attempt: send a call to one replica, and read its answer."""

import asyncio
import re
import time
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache, partial
from typing import Any

import msgspec

from hotpool_core import sse
from hotpool_core.errors import ApiError
from hotpool_endpoints.recognition import TRANSFORMERS
from hotpool_gateway.inference import ignored_fields
from hotpool_gateway.inference.call import Call, Listener, Reply
from hotpool_gateway.inference.dialects import StreamReader, usage_of
from hotpool_gateway.inference.engine_errors import engine_error
from hotpool_gateway.routing.replica import Replica
from hotpool_gateway.routing.upstream import Exchange, UpstreamFailed, UpstreamRequest

MAX_REPLY = 256 << 20
MAX_EVENT = 32 << 20
EVENT_STREAM = "text/event-stream"


async def forward(call: Call, model: str, replica: Replica, extras: dict[str, Any], listener: Listener) -> Reply:
    reader = call.dialect.reader(call.body) if call.body.stream and call.dialect.reader else None
    owned = {name: value for name, value in extras.items() if name in replica.status.accepts}
    own_name = replica.status.own_name
    owned["model"] = own_name or model
    if reader:
        owned |= reader.owned_fields()
    if replica.status.server == TRANSFORMERS:
        owned |= ignored_fields.substitutes(call.body)
    body = call.body.for_engine(owned)
    exchange = await replica.upstream.send(
        UpstreamRequest(call.dialect.path, call.headers, body, call.caller.person, call.urgency)
    )
    try:
        if exchange.status != 200:
            raise engine_error(await read_whole(exchange), exchange.status, exchange.headers)
        rename = _renamer(own_name, model) if own_name else None
        content_type = exchange.headers.get("content-type", "application/json")
        if reader and content_type.startswith(EVENT_STREAM):
            # In a task of its own, a token wakes two frames, not all those of the request.
            return await asyncio.create_task(_stream(call, exchange, reader, rename, listener))
        reply = await read_whole(exchange)
        call.outcome.usage, call.outcome.answered = usage_of(reply), True
        return Reply(rename(reply) if rename else reply, content_type)
    finally:
        exchange.close()


async def read_whole(exchange: Exchange) -> bytes:
    pieces, size = [], 0
    while not exchange.finished:
        pieces.append(await exchange.read())
        size += len(pieces[-1])
        if size > MAX_REPLY:
            raise ApiError(400, f"The answer is over {MAX_REPLY >> 20} MB. Ask for less at a time.", code="too_large")
    return b"".join(pieces)


async def _stream(
    call: Call, exchange: Exchange, reader: StreamReader, rename: Callable[[bytes], bytes] | None, listener: Listener
) -> Reply:
    outcome = call.outcome
    decoder = sse.Decoder(MAX_EVENT)
    listener.expect_stream()
    while reader.last is None:
        if exchange.finished:
            reader.closed_cleanly()
            break
        passed = []
        try:
            for event in decoder.feed(await exchange.read()):
                if rename:
                    event.data = rename(event.data)
                if reader.last is None and reader.passes(event):
                    passed.append(event)
        except sse.EventTooLarge as error:
            raise ApiError(502, f"The engine's stream was stopped: {error}.", code="upstream_error") from None
        finally:
            # Also on an error event: what came before it is part of the answer.
            outcome.usage, outcome.answered = reader.usage, reader.last is not None
            if passed:
                if outcome.first_token_after is None:
                    outcome.first_token_after = time.monotonic() - call.started
                outcome.events += len(passed)
                await listener.send(passed)
    if reader.last is None:
        raise UpstreamFailed("the engine's stream ended before its last event")
    outcome.answered = True
    await _let_finish(exchange)
    return Reply(reader.last.encode(), EVENT_STREAM, streamed=True)


async def _let_finish(exchange: Exchange) -> None:
    """The response ends an instant after its last event. Closing it earlier would cost the engine's connection."""
    if not exchange.finished:
        with suppress(TimeoutError, UpstreamFailed):
            async with asyncio.timeout(0.5):
                while not exchange.finished:
                    await exchange.read()


@lru_cache(maxsize=1024)
def _renamer(served: str, public: str) -> Callable[[bytes], bytes]:
    """Gives a reply the model's name here. An unescaped `"model":` cannot be inside a string."""
    theirs = re.escape(msgspec.json.encode(served)[:-1])
    ours = b'"model":' + msgspec.json.encode(public).replace(b"\\", b"\\\\")
    return partial(re.compile(rb'"model": ?' + theirs + rb'(?:@[\w.-]+)?"').sub, ours)
