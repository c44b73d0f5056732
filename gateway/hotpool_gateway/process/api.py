"""All routes but inference and the link: a guard, FastAPI behind it, and the routes for monitoring."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import nullcontext
from functools import cache
from importlib.metadata import version
from typing import Any

from fastapi import APIRouter, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse, RedirectResponse
from fastapi_offline import FastAPIOffline
from starlette.exceptions import HTTPException
from starlette.types import Message, Receive, Scope, Send

from hotpool_core import file_tasks
from hotpool_core.errors import ApiError, unavailable
from hotpool_core.settings.agents import MCP_ROUTE
from hotpool_gateway.control.controller import Controller
from hotpool_gateway.control.member import Member
from hotpool_gateway.http.bodies import ClientLeft, Headers, read_body
from hotpool_gateway.http.holdings import Holding, Holdings
from hotpool_gateway.http.json_size import has_more_than
from hotpool_gateway.http.requests import CLIENT_LEFT, InFlight, LogLine, RequestLog, internal_error, new_request_id
from hotpool_gateway.http.sdks import error_body, is_anthropic
from hotpool_gateway.http.strangers import read_a_strangers
from hotpool_gateway.identity.caller import CurrentCaller
from hotpool_gateway.identity.gate import METRICS, Gate
from hotpool_gateway.inference.formats.dialects import DIALECTS
from hotpool_gateway.inference.openapi import openapi_paths
from hotpool_gateway.storage.database import DatabaseUnavailable

log = logging.getLogger(__name__)

# A route that is not named here needs a caller, so a new one is closed until someone opens it.
_LOGINS = ("/v1/login/device", "/v1/login/token")
PUBLIC = frozenset({"/", "/health", "/ready", "/docs", "/openapi.json", "/v1/login", *_LOGINS})
_UPLOADS = {("POST", "/v1/files"), ("POST", "/v1/messages/batches")}  # they read their own bodies, and bound them
_ERRANDS = f"{file_tasks.ROUTE}/"  # these check a token of their own, and then bound their bodies
_DOCS_FILES = "/docs/static"
_TOOL_CACHE = ("/cache-tool-output/", "/v1/cache-tool-output/")  # it bounds what it decodes
_MOST_VALUES, _MOST_FOR_A_TOOL = 2000, 20_000


def api_holdings() -> Holdings:
    """Apart from those of inference, so that a person whose script has run wild can still revoke its key."""
    return Holdings(requests_each=1000, largest_body=1 << 20, memory=256 << 20)


class GuardedApi:
    """The caller is checked here, not in a dependency, because FastAPI reads a body before it runs those."""

    def __init__(
        self, routers: Sequence[APIRouter], gate: Gate, request_log: RequestLog, in_flight: InFlight, holdings: Holdings
    ) -> None:
        self._in_flight = in_flight
        self._api = _fastapi(routers)
        self._gate = gate
        self._holdings = holdings
        self._request_log = request_log

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        started, path, status, caller, holding = time.monotonic(), scope["path"], CLIENT_LEFT, None, None
        request_id = scope["state"]["request_id"] = new_request_id()
        id_headers = [b"x-request-id", *([b"request-id"] if is_anthropic(scope) else [])]

        async def send_with_id(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                message["headers"] = [*message["headers"], *((name, request_id.encode()) for name in id_headers)]
            await send(message)

        task = asyncio.current_task()
        assert task
        self._in_flight.add(task)
        try:
            if path in _LOGINS:
                receive = _replay(await read_a_strangers(scope, receive), receive)
            elif path not in PUBLIC and not path.startswith((f"{_DOCS_FILES}/", _ERRANDS)):
                headers = dict(scope["headers"])
                if b"access-control-request-method" in headers:
                    raise ApiError(403, "Browsers may call only from the `cors_origins` that the admins have set.")
                caller = scope["state"]["caller"] = await self._gate.authenticate(scope, headers)
                if path.startswith("/admin/") and not caller.admin:
                    raise ApiError(403, "This route is for admins.", code="admin_required")
                if path.startswith("/v1/files") and is_anthropic(scope):
                    raise ApiError(404, "This service lacks Anthropic's Files API. Put the file's data in the message.")
                holding = scope["state"]["holding"] = Holding(self._holdings, caller.person)
                if (scope["method"], path) not in _UPLOADS:
                    receive = await self._read(scope, headers, receive, holding)
            # A tool's call only waits, and those that a client makes side by side must run so.
            if holding and path.startswith(MCP_ROUTE):
                await holding.turn()
            async with holding.seat() if holding and not path.startswith(MCP_ROUTE) else nullcontext():
                await self._api(scope, receive, send_with_id)
        except ApiError as error:
            await _render(scope, error)(scope, receive, send_with_id)
        except ClientLeft:
            pass
        except Exception:  # FastAPI has answered 500 by now, unless the guard itself failed
            log.exception("a request failed", extra={"request_id": request_id})
        finally:
            self._in_flight.discard(task)
            if holding:
                holding.close()
            if path not in PUBLIC and (path, status) != (METRICS, 200) and "unlogged" not in scope["state"]:
                self._request_log.add(
                    LogLine(
                        level="info",
                        message="request",
                        request_id=request_id,
                        method=scope["method"],
                        path=path[:200],
                        status=status,
                        duration_ms=round((time.monotonic() - started) * 1000, 1),
                        person=caller.person if caller else None,
                    )
                )

    async def _read(self, scope: Scope, headers: Headers, receive: Receive, holding: Holding) -> Receive:
        body = await read_body(headers, receive, holding)
        if body:  # which may have been held back until after a revocation
            await self._gate.authenticate(scope, headers)
        most = _MOST_FOR_A_TOOL if scope["path"].startswith(MCP_ROUTE) else _MOST_VALUES
        if not scope["path"].startswith(_TOOL_CACHE) and has_more_than(body, values=most, containers=most):
            raise ApiError(400, f"The body has more than {most:,} values.", code="invalid_json")
        return _replay(body, receive)


def _replay(body: bytes, receive: Receive) -> Receive:
    pending: list[Message] = [{"type": "http.request", "body": body}]

    async def replayed() -> Message:
        return pending.pop() if pending else await receive()

    return replayed


def _fastapi(routers: Sequence[APIRouter]) -> FastAPI:
    api = FastAPIOffline(
        title="Hotpool",
        version=version("hotpool"),
        summary="One OpenAI-compatible URL for the models on your HPC clusters.",
        redoc_url=None,
        static_url=_DOCS_FILES,
        swagger_ui_parameters={"validatorUrl": None},
    )
    for router in routers:
        api.include_router(router)
    for kind in (ApiError, HTTPException, RequestValidationError, DatabaseUnavailable, ClientLeft, Exception):
        api.add_exception_handler(kind, _handle)
    generate = api.openapi
    api.openapi = cache(lambda: _completed(generate()))  # type: ignore[method-assign]  # FastAPI's own way
    return api


def _completed(schema: dict[str, Any]) -> dict[str, Any]:
    schema["paths"] = openapi_paths() | schema["paths"]
    schema.setdefault("components", {})["securitySchemes"] = {"bearer": {"type": "http", "scheme": "bearer"}}
    for path, operations in schema["paths"].items():
        for operation in operations.values():
            operation["responses"].pop("422", None)
            operation["responses"]["default"] = {"description": "An error, with a message that says what to do."}
            if path not in PUBLIC:
                operation["security"] = [{"bearer": []}]
    return schema


async def _handle(request: Request, error: Exception) -> JSONResponse:
    return _render(request.scope, _as_api_error(request, error))


def _as_api_error(request: Request, error: Exception) -> ApiError:
    path = request.scope["path"]
    match error:
        case ApiError():
            return error
        case ClientLeft():
            return ApiError(CLIENT_LEFT, "The client left.")
        case HTTPException() if path in DIALECTS:
            return ApiError(
                405, f"{path} takes only {DIALECTS[path].method}.", headers={"allow": DIALECTS[path].method}
            )
        case HTTPException(status_code=404):
            return ApiError(404, f"There is no route {path[:200]}. /docs lists them.", code="unknown_route")
        case HTTPException():
            return ApiError(error.status_code, f"{error.detail}.", headers=error.headers)
        case RequestValidationError():
            first = error.errors()[0]
            place = (*first["loc"][1:], *getattr(first.get("ctx", {}).get("error"), "path", ()))
            param = ".".join(map(str, place)) if first["type"] != "json_invalid" else ""
            problem = first["msg"].removeprefix("Value error, ")
            return ApiError(400, f"`{param or 'body'}`: {problem}.", param=param or None, code="invalid_value")
        case DatabaseUnavailable():
            log.warning("%s", error)
            return unavailable("The database is unavailable. Try again shortly.", code="database_unavailable")
    return internal_error(request.state.request_id)


def _render(scope: Scope, error: ApiError) -> JSONResponse:
    return JSONResponse(error_body(scope, error), error.status, error.headers)


def status_router(controller: Controller, member: Member, metrics: Callable[[], Awaitable[bytes]]) -> APIRouter:
    router = APIRouter(tags=["status"])

    @router.get("/", include_in_schema=False)
    async def home() -> RedirectResponse:
        return RedirectResponse("docs")

    @router.get("/health")
    async def health() -> dict[str, str]:
        """The process is alive."""
        return {"status": "ok"}

    @router.get("/ready")
    async def ready() -> dict[str, str]:
        """The process should get traffic: it has found the ready replicas, and is not shutting down."""
        if member.draining:
            raise unavailable("This gateway is shutting down.", code="not_ready", retry_after=1)
        if not controller.settled:
            raise unavailable("This gateway is still finding its replicas.", code="not_ready", retry_after=1)
        return {"status": "ready"}

    @router.get(METRICS, response_class=Response)
    async def prometheus_metrics(caller: CurrentCaller) -> Response:
        """For admins and metrics keys, since it names every model and cluster."""
        if not (caller.admin or caller.metrics_only):
            message = "The metrics need an admin's key, or one made with `hotpool keys create NAME --metrics`."
            raise ApiError(403, message, code="not_allowed")
        return Response(await metrics(), media_type="text/plain; version=0.0.4")

    return router
