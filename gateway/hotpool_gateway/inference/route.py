"""The inference routes, as raw ASGI ahead of FastAPI, whose routing alone would triple a request's cost."""

import asyncio
import logging
import re
import time
from functools import cached_property
from typing import Any

from starlette.types import Receive, Scope, Send

from hotpool_core.errors import ApiError, unavailable
from hotpool_core.settings import Settings
from hotpool_gateway.http.bodies import Bodies, ClientLeft, Headers, internal_error, new_request_id
from hotpool_gateway.http.request_log import Entry, RequestLog
from hotpool_gateway.http.single_write import chunk_write, single_write
from hotpool_gateway.identity.gate import Gate
from hotpool_gateway.inference.body import Body
from hotpool_gateway.inference.call import CLIENT_LEFT, Answerer, Call, Outcome
from hotpool_gateway.inference.dialects import DIALECTS, Dialect
from hotpool_gateway.inference.responder import Responder
from hotpool_gateway.routing.upstream import Urgency

log = logging.getLogger(__name__)

_PASSED_HEADERS = frozenset({b"anthropic-beta", b"anthropic-version", b"openai-beta", b"traceparent", b"tracestate"})
_AGENT_HEADERS = frozenset({b"x-response-id", b"x-stainless-retry-count", b"x-hotpool-class"})
_PREFER_WAIT = re.compile(rb'(?:^|[,;\s])wait\s*=\s*"?(\d{1,9})', re.IGNORECASE)


class InFlight(set[asyncio.Task[Any]]):
    async def idle(self) -> None:
        """Wait for a moment when no request is in flight."""
        while self:
            await asyncio.wait(self)

    async def abort_all(self) -> None:
        """End the requests in flight, each with an error that its client can see."""
        for task in self:
            task.cancel()
        if self:
            await asyncio.wait(self, timeout=2)


class InferenceRoute:
    def __init__(
        self, settings: Settings, gate: Gate, inference: Answerer, request_log: RequestLog, in_flight: InFlight
    ) -> None:
        self._in_flight = in_flight
        self._bodies = Bodies(each=settings.max_body, together=settings.max_bodies)
        self._settings = settings
        self._gate = gate
        self._inference = inference
        self._request_log = request_log

    @cached_property
    def _loop(self) -> asyncio.AbstractEventLoop:
        return asyncio.get_running_loop()

    async def __call__(self, dialect: Dialect, scope: Scope, receive: Receive, send: Send) -> None:
        started, request_id, outcome, person = time.monotonic(), new_request_id(), Outcome(), None
        headers: Headers = dict(scope["headers"])
        raw, task, heartbeat = b"", asyncio.current_task(self._loop), self._settings.stream_heartbeat
        assert task
        responder = Responder(receive, send, request_id, outcome, heartbeat, single_write(scope), task)
        self._in_flight.add(task)
        try:
            caller = await self._gate.admit(scope, headers)
            person = caller.person
            raw = await self._bodies.read(headers, receive)
            call = Call(
                id=request_id,
                caller=caller,
                dialect=dialect,
                body=Body(raw),
                started=started,
                deadline=time.monotonic() + self._patience(headers),
                headers=_engine_headers(headers, request_id),
                cluster=headers.get(b"x-hotpool-cluster", b"").decode("latin-1") or None,
                outcome=outcome,
            )
            if not _AGENT_HEADERS.isdisjoint(headers):
                _read_agent_headers(call, headers)
            if call.body.stream and dialect.reader:
                responder.chunk_write = chunk_write(scope)
                if self._settings.max_silent_wait:
                    responder.begin_within(self._settings.max_silent_wait)
            with responder:
                reply = await self._inference.run(call, responder)
            if not responder.client_left:
                await responder.finish(reply)
            else:
                outcome.status = CLIENT_LEFT
        except ClientLeft:
            outcome.status = CLIENT_LEFT
        except ApiError as error:
            outcome.status = error.status
            await responder.fail(dialect, error)
        except asyncio.CancelledError:
            outcome.status = 503
            await responder.fail(
                dialect, unavailable("This gateway is shutting down. Try again.", code="shutting_down")
            )
        except Exception:  # a stream that has begun must still end with an error event
            log.exception("a request failed", extra={"request_id": request_id})
            await responder.fail(dialect, internal_error(request_id))
        finally:
            self._in_flight.discard(task)
            self._bodies.release(raw)
            self._request_log.add(_entry(request_id, scope["path"], person, outcome, started))

    def _patience(self, headers: Headers) -> float:
        preferred = _PREFER_WAIT.search(headers[b"prefer"]) if b"prefer" in headers else None
        return min(int(preferred[1]), self._settings.max_wait) if preferred else self._settings.max_wait


def _read_agent_headers(call: Call, headers: Headers) -> None:
    call.response_id = headers.get(b"x-response-id", b"").decode("latin-1") or None
    call.retried = headers.get(b"x-stainless-retry-count", b"0") != b"0"
    if headers.get(b"x-hotpool-class") == b"speculative":  # it is worth nothing if it has to wait
        call.urgency, call.deadline = Urgency.SPECULATIVE, call.started


def _engine_headers(headers: Headers, request_id: str) -> dict[str, str]:
    passed = {name.decode(): headers[name].decode("ascii", "ignore") for name in _PASSED_HEADERS.intersection(headers)}
    passed["x-request-id"] = request_id
    return passed


def _entry(request_id: str, path: str, person: str | None, outcome: Outcome, started: float) -> Entry:
    usage = outcome.usage
    return Entry(
        level="info",
        message="request",
        request_id=request_id,
        method="POST",
        path=path,
        status=outcome.status,
        duration_ms=int((time.monotonic() - started) * 10_000) / 10,
        person=person,
        model=outcome.model,
        replica=outcome.replica.id if outcome.replica else None,
        input_tokens=usage.input_tokens if usage else None,
        output_tokens=usage.output_tokens if usage else None,
    )


def openapi_paths() -> dict[str, Any]:
    """These routes for the OpenAPI page, since FastAPI does not see them."""
    return {path: {"post": _operation(dialect)} for path, dialect in DIALECTS.items()}


def _operation(dialect: Dialect) -> dict[str, Any]:
    properties = {"model": {"type": "string", "description": "A model's name or alias."}}
    answers: dict[str, Any] = {"application/json": {}}
    if dialect.reader:
        properties["stream"] = {"type": "boolean", "description": "Answer with server-sent events."}
        answers["text/event-stream"] = {}
    schema = {"type": "object", "required": ["model"], "properties": properties, "additionalProperties": True}
    return {
        "tags": ["inference"],
        "summary": dialect.summary,
        "description": "Every other field goes to the model's engine as it is.",
        "operationId": dialect.path.removeprefix("/v1").strip("/").replace("/", "_"),
        "requestBody": {
            "required": True,
            "content": {"application/json": {"schema": schema, "example": {"model": "…", **dialect.example}}},
        },
        "responses": {"200": {"description": "The engine's answer.", "content": answers}},
    }
