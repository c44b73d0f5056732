"""Step 1 of 6: from HTTP to a `Call`, and from its reply back to HTTP. Next is `admit.py`.

A `Responder` is the call's listener: it writes events and the reply to the client. This is raw ASGI,
ahead of FastAPI, whose routing alone would triple a request's cost.
"""

import asyncio
import logging
import re
import time
from collections.abc import Awaitable
from functools import partial

from starlette.types import ASGIApp, Receive, Scope, Send

from hotpool_core.errors import ApiError, unavailable
from hotpool_core.settings import Settings
from hotpool_gateway.http.bodies import LARGE, ClientLeft, Headers, read_body
from hotpool_gateway.http.holdings import Holding, Holdings
from hotpool_gateway.http.requests import CLIENT_LEFT, InFlight, RequestLog, internal_error, new_request_id
from hotpool_gateway.identity.caller import Caller
from hotpool_gateway.identity.gate import Gate
from hotpool_gateway.inference.admit import Inference
from hotpool_gateway.inference.call import AgentLoop, Call
from hotpool_gateway.inference.formats.body import Body
from hotpool_gateway.inference.formats.dialects import DIALECTS, Dialect
from hotpool_gateway.inference.formats.uploads import Upload
from hotpool_gateway.inference.intake import Intake, own_url
from hotpool_gateway.inference.responder import PIECE, Responder
from hotpool_gateway.inference.urls import Target, target_of
from hotpool_gateway.routing.catalog import Catalog
from hotpool_gateway.routing.replica import Urgency

log = logging.getLogger(__name__)

_USUAL = {(dialect.method, path): Target(dialect) for path, dialect in DIALECTS.items()}
_PASSED_HEADERS = frozenset({b"anthropic-beta", b"anthropic-version", b"openai-beta", b"traceparent", b"tracestate"})
_READ_HEADERS = _PASSED_HEADERS.union(
    (b"prefer", b"x-hotpool-class", b"x-hotpool-cluster", b"x-response-id", b"x-stainless-retry-count")
)
_PREFER_WAIT = re.compile(rb'(?:^|[,;\s])wait\s*=\s*"?(\d{1,9})', re.IGNORECASE)


class InferenceRoutes:
    """The gateway's outermost application. It hands what is not inference to `others`."""

    def __init__(
        self,
        settings: Settings,
        catalog: Catalog,
        gate: Gate,
        inference: Inference,
        agent_loop: AgentLoop,
        request_log: RequestLog,
        in_flight: InFlight,
        holdings: Holdings,
        others: ASGIApp,
    ) -> None:
        self._settings = settings
        self._catalog = catalog
        self._intake = Intake(catalog, settings.max_upload)
        self._gate = gate
        self._inference = inference
        self._agent_loop = agent_loop
        self._request_log = request_log
        self._in_flight = in_flight
        self._others = others
        self._holdings = holdings
        self._loop = asyncio.get_running_loop()  # kept, since before Python 3.12 each look-up is a system call

    def __call__(self, scope: Scope, receive: Receive, send: Send) -> Awaitable[None]:
        if scope["type"] == "http":
            target = _USUAL.get((scope["method"], scope["path"])) or target_of(scope, self._catalog)
            if target:
                return self._serve(target, scope, receive, send)
        return self._others(scope, receive, send)

    async def _serve(self, target: Target, scope: Scope, receive: Receive, send: Send) -> None:
        dialect = target.dialect
        started, request_id, headers = time.monotonic(), new_request_id(), dict(scope["headers"])
        status, person, holding, task = CLIENT_LEFT, None, None, asyncio.current_task(self._loop)
        assert task
        responder = Responder(scope, send, request_id, task)
        if b"anthropic-version" in headers:
            responder.also_name_the_request("request-id")
        self._in_flight.add(task)
        try:
            caller = await self._gate.authenticate(scope, headers)
            person, holding = caller.person, Holding(self._holdings, caller.person)
            if dialect.by_time or not dialect.uses_model:
                read = self._intake.upload if dialect.by_time else self._intake.for_the_tokenizer
                body = await read(target, scope, headers, receive, caller, holding)
            else:
                if len(raw := await read_body(headers, receive, holding)) > LARGE:
                    await holding.turn()
                body = Body(raw, target.model)
            call = self._call_of(request_id, caller, dialect, headers, body, holding, started)
            if isinstance(body, Upload):
                _describe_upload(call, body, target, scope, headers)
            with responder:  # which cancels this block if the client leaves
                if call.is_streamed:
                    responder.keep_alive(self._settings.stream_heartbeat, self._settings.max_silent_wait)
                reply = await (self._agent_loop(call, responder) or self._inference.run(call, responder))
            if responder.client_left:
                return
            status = reply.status
            if len(reply.body) <= PIECE:
                await responder.finish(reply)
            else:
                with self._inference.still_open(caller, responder.model):
                    await responder.finish(reply)
        except ClientLeft:
            pass
        except (Exception, asyncio.CancelledError) as failure:  # a stream that has begun must end with an error event
            error = _as_api_error(failure, request_id)
            status = error.status
            await responder.fail(dialect, error)
        finally:
            self._in_flight.discard(task)
            if holding:
                holding.close()
            self._request_log.add(responder.log_line(scope, status, person, started))

    def _call_of(
        self,
        request_id: str,
        caller: Caller,
        dialect: Dialect,
        headers: Headers,
        body: Body,
        holding: Holding,
        started: float,
    ) -> Call:
        call = Call(
            id=request_id,
            caller=caller,
            dialect=dialect,
            body=body,
            holding=holding,
            started=started,
            deadline=time.monotonic() + self._settings.max_wait,
            headers={"x-request-id": request_id},
            recheck=partial(self._gate.require_still_allowed, headers),
        )
        if not _READ_HEADERS.isdisjoint(headers):
            _read_headers(call, headers)
        return call


def _describe_upload(call: Call, body: Upload, target: Target, scope: Scope, headers: Headers) -> None:
    call.started = time.monotonic()  # the time that it took to arrive is not charged
    call.headers["content-type"] = body.content_type
    if target.own_path:
        call.own_route = scope["method"], own_url(target, scope)
        call.headers["accept"] = headers.get(b"accept", b"*/*").decode("ascii", "ignore")


def _read_headers(call: Call, headers: Headers) -> None:
    for name in _PASSED_HEADERS.intersection(headers):
        call.headers[name.decode()] = headers[name].decode("ascii", "ignore")
    if b"prefer" in headers and (wait := _PREFER_WAIT.search(headers[b"prefer"])):
        call.deadline = min(call.deadline, time.monotonic() + int(wait[1]))
    if headers.get(b"x-hotpool-class") == b"speculative":  # it is worth nothing if it has to wait
        call.urgency, call.deadline = Urgency.SPECULATIVE, call.started
    call.cluster = headers.get(b"x-hotpool-cluster", b"").decode("latin-1") or None
    call.response_id = headers.get(b"x-response-id", b"").decode("latin-1") or None
    call.retried = headers.get(b"x-stainless-retry-count", b"0") != b"0"


def _as_api_error(failure: BaseException, request_id: str) -> ApiError:
    if isinstance(failure, ApiError):
        return failure.copy()  # without the traceback, which would keep the request's body
    if isinstance(failure, asyncio.CancelledError):
        return unavailable("This gateway is shutting down. Try again.", code="shutting_down")
    log.error("a request failed", exc_info=failure, extra={"request_id": request_id})
    return internal_error(request_id)
