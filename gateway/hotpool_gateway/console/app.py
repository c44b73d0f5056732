"""Everything under `/console`, with its security headers and its errors."""

from urllib.parse import urlencode

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse, RedirectResponse
from fastapi.staticfiles import StaticFiles
from starlette.exceptions import HTTPException
from starlette.routing import Route
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from hotpool_core.errors import ApiError, unavailable
from hotpool_gateway.console import admin_pages, fleet_pages, markdown, project_pages, table_pages, user_pages
from hotpool_gateway.console.api_client import ApiProxy
from hotpool_gateway.console.converters import Converters
from hotpool_gateway.console.rendering import render
from hotpool_gateway.console.sessions import Sessions
from hotpool_gateway.console.sign_in import sign_in_router
from hotpool_gateway.http.bodies import ClientLeft
from hotpool_gateway.identity.logins import Logins
from hotpool_gateway.storage.database import DatabaseUnavailable

_HEADERS = {
    b"content-security-policy": (
        b"default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        b"form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    b"x-content-type-options": b"nosniff",
    b"referrer-policy": b"same-origin",
}


class Console:
    def __init__(
        self, api: ASGIApp, sessions: Sessions, logins: Logins, converters: Converters, public_url: str
    ) -> None:
        self._pages = pages = FastAPI(openapi_url=None, redirect_slashes=False)
        pages.state.api, pages.state.sessions, pages.state.public_url = api, sessions, public_url.rstrip("/")
        pages.state.converters = converters
        pages.include_router(sign_in_router(sessions, logins, public_url))
        for module in (user_pages, table_pages, markdown, project_pages, fleet_pages, admin_pages):
            pages.include_router(module.router)
        pages.router.routes.append(Route("/console/api/{path:path}", ApiProxy()))
        pages.mount("/console/static", StaticFiles(packages=[(__package__, "static")]))
        for kind in (ApiError, HTTPException, RequestValidationError, DatabaseUnavailable, ClientLeft):
            pages.add_exception_handler(kind, _handle)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        caching = b"no-cache" if scope["path"].startswith("/console/static/") else b"no-store"

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message["headers"], *_HEADERS.items(), (b"cache-control", caching)]
            await send(message)

        await self._pages(scope, receive, send_with_headers)


async def _handle(request: Request, error: Exception) -> Response:
    problem, path = _as_api_error(error), request.scope["path"]
    if request.method != "GET" or path.startswith("/console/api/"):
        return JSONResponse(problem.openai(), problem.status)
    if problem.status == 401:
        wanted = request.scope["raw_path"].decode("latin-1") + (f"?{request.url.query}" if request.url.query else "")
        return RedirectResponse(f"/console/sign-in?{urlencode({'next': wanted})}", 303)
    if problem.code == "admin_required":
        return RedirectResponse("/console/refused", 303)
    return render(request, "error", problem.status, problem=problem)


def _as_api_error(error: Exception) -> ApiError:
    match error:
        case ApiError():
            return error
        case DatabaseUnavailable():
            return unavailable("The database is unavailable. Try again shortly.", code="database_unavailable")
        case HTTPException(status_code=404):
            return ApiError(404, "There is no such page.")
        case HTTPException():
            return ApiError(error.status_code, f"{error.detail}.")
    return ApiError(400, "This address is not valid.")
