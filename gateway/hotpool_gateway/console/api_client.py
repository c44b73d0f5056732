"""Calls the API inside this process, for a browser's request and with its session's secret."""

import asyncio
import hmac
from dataclasses import dataclass
from typing import Annotated, Any
from urllib.parse import urlencode

import msgspec
from fastapi import Depends, Request
from starlette.types import Message, Receive, Scope, Send

from hotpool_core.errors import ApiError
from hotpool_gateway.console.sessions import Sessions, csrf_token
from hotpool_gateway.http.connection import CONNECTION, WRAPPED
from hotpool_gateway.http.pacing import give_way
from hotpool_gateway.identity.caller import unauthenticated
from hotpool_gateway.identity.membership import PROJECT_HEADER

COOKIE = "hotpool_session"
Json = dict[str, Any]

_LEFT_OUT = (b"authorization", b"x-api-key", b"cookie", b"origin")


@dataclass
class ApiClient:
    request: Request
    secret: str
    project: str = ""

    async def get(self, path: str, **params: Any) -> Json:
        """Raises the API's own errors."""
        query = urlencode({name: value for name, value in params.items() if value not in (None, "")})
        scope = self._scope(path)
        scope.update(method="GET", query_string=query.encode(), state={"unlogged": True})
        scope["headers"] = [(name, value) for name, value in scope["headers"] if name != b"content-length"]
        sent: list[Message] = []
        unread = asyncio.Queue[Message]()
        unread.put_nowait({"type": "http.request", "body": b""})

        async def send(message: Message) -> None:
            sent.append(message)

        await self.request.app.state.api(scope, unread.get, send)
        status, body = sent[0]["status"], b"".join(message["body"] for message in sent[1:])
        if 300 <= status < 400:  # a name that ends in a slash
            raise ApiError(404, "There is no such page.")
        await give_way()
        reply: Json = msgspec.json.decode(body)
        if status != 200:
            raise ApiError(status, reply["error"]["message"], code=reply["error"].get("code"))
        return reply

    async def rows(self, path: str, **params: Any) -> list[Json]:
        return list((await self.get(path, **params))["data"])

    async def pass_on(self, path: str, receive: Receive, send: Send) -> None:
        state = {CONNECTION: self.request.scope["state"][CONNECTION], WRAPPED: True}
        await self.request.app.state.api(self._scope(path) | {"state": state}, receive, send)

    def _scope(self, path: str) -> dict[str, Any]:
        own = self.request.scope
        kept = ("type", "asgi", "http_version", "method", "scheme", "client", "server", "query_string")
        headers = [(name, value) for name, value in own["headers"] if name not in _LEFT_OUT]
        headers.append((b"authorization", f"Bearer {self.secret}".encode()))
        headers += [(PROJECT_HEADER, self.project.encode())] if self.project else []
        return {name: own[name] for name in kept} | {"path": path, "root_path": "", "headers": headers}


async def signed_in(request: Request) -> ApiClient:
    sessions: Sessions = request.app.state.sessions
    cookie = request.cookies.get(COOKIE, "")
    if not (secret := await sessions.secret_of(cookie)):
        raise unauthenticated("Your session has ended. Sign in again.", "session_ended")
    sent = request.headers.get("x-csrf-token", "")
    if request.method not in ("GET", "HEAD") and not hmac.compare_digest(sent.encode(), csrf_token(cookie).encode()):
        raise ApiError(403, "This page is from another session. Reload it.", code="csrf_token")
    api = ApiClient(request, secret)
    if project := request.cookies.get("hotpool_project"):  # which may be one that they have left, or someone else's
        api.project = project if project in (await api.get("/v1/whoami"))["projects"] else ""
    return api


SessionApi = Annotated[ApiClient, Depends(signed_in)]


class ApiProxy:
    """The API under `/console/api`. Only here does a cookie count as a credential."""

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        api, path = await signed_in(Request(scope)), "/" + scope["path_params"]["path"]
        if not path.startswith(("/v1/", "/admin/v1/")):
            raise ApiError(404, "The console has no such route.", code="unknown_route")
        await api.pass_on(path, receive, send)
