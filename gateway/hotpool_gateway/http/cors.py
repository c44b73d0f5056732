"""Lets the pages at `cors_origins` call the API from a browser, with a key. Cookies are never allowed."""

from collections.abc import Awaitable, Sequence

from starlette.middleware.cors import CORSMiddleware
from starlette.types import ASGIApp, Receive, Scope, Send

from hotpool_gateway.http.connection import WRAPPED

_READABLE = [
    *("retry-after", "x-request-id", "x-should-retry", "x-hotpool-cluster", "x-hotpool-eta", "x-hotpool-replica"),
    *("mcp-session-id", "request-id", "sunset", "x-hotpool-provenance", "x-hotpool-warning"),
    *(f"x-ratelimit-{part}-{unit}" for part in ("limit", "remaining", "reset") for unit in ("requests", "tokens")),
]


def open_to(origins: Sequence[str], app: ASGIApp) -> ASGIApp:
    if not origins:
        return app
    for_browsers = CORSMiddleware(
        app, origins, allow_methods=["*"], allow_headers=["*"], expose_headers=_READABLE, allow_private_network=True
    )

    def dispatch(scope: Scope, receive: Receive, send: Send) -> Awaitable[None]:
        if b"origin" not in dict(scope["headers"]) or scope["path"].startswith("/console"):
            return app(scope, receive, send)
        scope["state"][WRAPPED] = True
        return for_browsers(scope, receive, send)

    return dispatch
