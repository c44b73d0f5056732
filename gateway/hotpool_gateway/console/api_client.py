"""Calls the API inside this process, for a browser's request and with its session's secret."""

import asyncio
import hmac
import itertools
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Annotated, Any, TypeVar
from urllib.parse import urlencode

import httpx2
import msgspec
from fastapi import Depends, Request
from starlette.types import Message, Receive, Scope, Send

from hotpool_core.errors import ApiError
from hotpool_gateway.console.sessions import Sessions, csrf_token
from hotpool_gateway.http.bodies import read_body
from hotpool_gateway.http.connection import CONNECTION, WRAPPED
from hotpool_gateway.http.holdings import Holding, Holdings
from hotpool_gateway.http.pacing import give_way
from hotpool_gateway.identity.caller import unauthenticated
from hotpool_gateway.identity.membership import PROJECT_HEADER

COOKIE = "hotpool_session"
Json = dict[str, Any]

_LEFT_OUT = (b"authorization", b"x-api-key", b"cookie", b"origin")
_OF_THE_BODY = (b"content-", b"transfer-encoding", b"range", b"if-")
_BODIES = Holdings(requests_each=20, largest_body=512 << 10, memory=64 << 20)
T = TypeVar("T")


@dataclass
class ApiClient:
    request: Request
    secret: str
    project: str = ""

    async def get(self, path: str, **params: Any) -> Json:
        """Raises the API's own errors."""
        query = urlencode({name: value for name, value in params.items() if value not in (None, "")})
        return await self._json(partial(self._exchange, "GET", path, query=query))

    async def post(self, path: str, body: Json) -> Json:
        return await self.send(httpx2.Request("POST", path, json=body))

    async def send(self, request: httpx2.Request) -> Json:
        assert isinstance(request.stream, httpx2.SyncByteStream)
        options: Json = {"headers": request.headers.raw, "pieces": request.stream}
        return await self._json(partial(self._exchange, request.method, request.url.path, **options))

    async def download(self, path: str, to: Path, *, most: int) -> int:
        """Returns its size."""
        with await asyncio.to_thread(to.open, "w+b") as file:

            def write(piece: bytes) -> None:
                if file.tell() <= most:
                    file.write(piece)

            if (status := await self._exchange("GET", path, write)) != 200:
                raise ApiError(status, "A file that this needs has expired, or was deleted.")
            if file.tell() > most:
                raise ApiError(413, "That is too large for the console. Use the command `hotpool batch`.")
            return file.tell()

    async def body(self, kind: type[T]) -> T:
        """Of the browser's request."""
        with closing(Holding(_BODIES, self.secret)) as holding:
            raw = await read_body(dict(self.request.scope["headers"]), self.request.receive, holding)
        try:
            return msgspec.json.decode(raw, type=kind)
        except (ValueError, RecursionError) as error:
            raise ApiError(400, f"The request is not valid: {error}.") from None

    async def rows(self, path: str, **params: Any) -> list[Json]:
        return list((await self.get(path, **params))["data"])

    async def pass_on(self, path: str, receive: Receive, send: Send) -> None:
        state = {CONNECTION: self.request.scope["state"][CONNECTION], WRAPPED: True}
        await self.request.app.state.api(self._scope(path) | {"state": state}, receive, send)

    async def _json(self, exchange: Callable[[Callable[[bytes], None]], Awaitable[int]]) -> Json:
        pieces: list[bytes] = []
        if 300 <= (status := await exchange(pieces.append)) < 400:  # a name that ends in a slash
            raise ApiError(404, "There is no such page.")
        await give_way()
        reply: Json = msgspec.json.decode(b"".join(pieces))
        if status != 200:
            raise ApiError(status, reply["error"]["message"], code=reply["error"].get("code"))
        return reply

    async def _exchange(
        self,
        method: str,
        path: str,
        take: Callable[[bytes], None],
        query: str = "",
        headers: Sequence[tuple[bytes, bytes]] = (),
        pieces: Iterable[bytes] = (),
    ) -> int:
        """Returns the status."""
        scope, status = self._scope(path), 500
        scope.update(method=method, query_string=query.encode(), state={"unlogged": True} if method == "GET" else {})
        kept = [(name, value) for name, value in scope["headers"] if not name.startswith(_OF_THE_BODY)]
        scope["headers"] = kept + [(name.lower(), value) for name, value in headers]
        unread: Iterator[Json] = itertools.chain(
            ({"body": piece, "more_body": True} for piece in pieces), [{"body": b""}]
        )

        async def receive() -> Message:
            await asyncio.sleep(0)
            return {"type": "http.request", **message} if (message := next(unread, None)) else await asyncio.Future()

        async def send(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            take(message.get("body", b""))

        await self.request.app.state.api(scope, receive, send)
        return status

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
