"""Signing in with a key, with a link that works once, or through Globus; and signing out."""

import hmac
import re
import secrets
from contextlib import closing
from urllib.parse import quote, unquote

import msgspec
from fastapi import APIRouter, Request, Response
from fastapi.responses import RedirectResponse

from hotpool_core.errors import ApiError, unavailable
from hotpool_core.tasks import wait_for
from hotpool_gateway.console.api_client import COOKIE, ApiClient, SessionApi
from hotpool_gateway.console.rendering import render
from hotpool_gateway.console.sessions import LIFE, Sessions
from hotpool_gateway.http import protocol
from hotpool_gateway.http.bodies import read_body, too_slow
from hotpool_gateway.http.holdings import Holding, Holdings
from hotpool_gateway.identity.caller import IdentityUnavailable
from hotpool_gateway.identity.globus import GlobusAuth

_STATE, _STATE_LIFE = "hotpool_state", 900
_OWN_PAGE = re.compile(r"/console/(?!api/)[\w/%?=&+.~-]*", re.ASCII)
_SECRET = re.compile(r"[!-~]{1,4096}")


class _Credentials(msgspec.Struct):
    key: str = ""
    link: str = ""


def sign_in_router(sessions: Sessions, globus: GlobusAuth | None, public_url: str) -> APIRouter:
    router, callback = APIRouter(prefix="/console"), f"{public_url.rstrip('/')}/console/globus/callback"
    strangers = Holdings(requests_each=1000, largest_body=8192, memory=64 << 20)

    def set_cookie(request: Request, response: Response, name: str, value: str, life: int) -> None:
        # Lax, not Strict, or the browser would leave it out on the way back from Globus.
        secure = request.headers.get("origin", public_url).startswith("https:")
        response.set_cookie(name, value, life, path="/console", secure=secure, httponly=True, samesite="lax")

    async def begin(request: Request, response: Response, secret: str) -> Response:
        me = await ApiClient(request, secret).get("/v1/whoami")
        set_cookie(request, response, COOKIE, await sessions.begin(me["person"], secret), LIFE)
        return response

    @router.get("/sign-in")
    async def page(request: Request, next: str = "") -> Response:
        return render(request, "sign_in", globus=bool(globus), next=_own_page(next))

    @router.post("/sign-in")
    async def with_a_secret(request: Request) -> Response:
        # There is no session yet to have a CSRF token, but no other site can send this type without our leave.
        if request.headers.get("content-type") != "application/json":
            raise ApiError(415, "Send JSON.")
        try:  # anyone may send this, so it gets no longer than a head does
            with closing(Holding(strangers, request.client.host if request.client else "")) as holding:
                reading = read_body(dict(request.scope["headers"]), request.receive, holding)
                body = await wait_for(reading, protocol.PATIENCE)
        except TimeoutError:
            raise too_slow() from None
        try:
            given = msgspec.json.decode(body, type=_Credentials)
        except (ValueError, RecursionError):
            raise ApiError(400, "Send an object with a `key`.") from None
        secret = await sessions.spend_link(given.link) if given.link else given.key.strip()
        if secret is None:
            raise ApiError(401, "This link has been used, or has expired. Sign in with a key.", param="key")
        if not _SECRET.fullmatch(secret):
            raise ApiError(400, "Paste an API key. It begins with hp_.", param="key")
        return await begin(request, Response(status_code=204), secret)

    @router.post("/sign-out")
    async def sign_out(api: SessionApi) -> Response:
        await sessions.end(api.request.cookies[COOKIE])
        set_cookie(api.request, response := Response(status_code=204), COOKIE, "", 0)
        return response

    if globus:

        @router.get("/globus")
        async def to_globus(request: Request, next: str = "") -> Response:
            state = secrets.token_urlsafe(24)
            response = RedirectResponse(globus.sign_in_url(callback, state), 303)
            set_cookie(request, response, _STATE, f"{state}.{quote(_own_page(next), safe='')}", _STATE_LIFE)
            return response

        @router.get("/globus/callback")
        async def from_globus(request: Request, state: str = "", code: str = "") -> Response:
            expected, _, next = request.cookies.get(_STATE, "").partition(".")
            try:
                if not expected or not hmac.compare_digest(state.encode(), expected.encode()):
                    raise ApiError(400, "This sign-in was not begun in this browser, or took too long. Try again.")
                secret = await _token(globus, code, callback)
                response = await begin(request, RedirectResponse(_own_page(unquote(next)), 303), secret)
            except ApiError as error:
                response = render(request, "sign_in", error.status, globus=True, next="/console", problem=error.message)
            set_cookie(request, response, _STATE, "", 0)
            return response

    return router


async def _token(globus: GlobusAuth, code: str, callback: str) -> str:
    if not code:
        raise ApiError(401, "Globus did not sign you in. Try again, and allow the access that it asks for.")
    try:
        return await globus.exchange_code(code, callback)
    except IdentityUnavailable as error:
        raise unavailable(f"Globus did not complete the sign-in: {error}", code="auth_unavailable") from None


def _own_page(path: str) -> str:
    return path if _OWN_PAGE.fullmatch(path) and ".." not in unquote(path) else "/console"
