"""Signing in with a key, with a link that works once, or through a provider; and signing out."""

import hmac
import re
import secrets
from urllib.parse import quote, unquote

import msgspec
from fastapi import APIRouter, Request, Response
from fastapi.responses import RedirectResponse

from hotpool_core.errors import ApiError
from hotpool_core.secrets import digest
from hotpool_gateway.console.api_client import COOKIE, ApiClient, SessionApi
from hotpool_gateway.console.rendering import render
from hotpool_gateway.console.sessions import LIFE, Sessions
from hotpool_gateway.http.strangers import read_a_strangers
from hotpool_gateway.identity.caller import IdentityUnavailable
from hotpool_gateway.identity.logins import Logins, failed_at
from hotpool_gateway.identity.providers.provider import Provider

_LOGIN = "the console"  # its name among a person's keys
_AGAIN = "again-"  # how the proof of a second sign-in begins
_STATE, _STATE_LIFE = "hotpool_state", 900
_OWN_PAGE = re.compile(r"/console/(?!api/)[\w/%?=&+.~-]*", re.ASCII)
_SECRET = re.compile(r"[!-~]{1,4096}")


class _Credentials(msgspec.Struct):
    key: str = ""
    link: str = ""


def sign_in_router(sessions: Sessions, logins: Logins, public_url: str) -> APIRouter:
    router = APIRouter(prefix="/console")

    def set_cookie(request: Request, response: Response, name: str, value: str, life: int) -> None:
        # Lax, not Strict, or the browser would leave it out on the way back from a provider.
        secure = request.headers.get("origin", public_url).startswith("https:")
        response.set_cookie(name, value, life, path="/console", secure=secure, httponly=True, samesite="lax")

    async def end(request: Request) -> None:
        if secret := await sessions.secret_of(cookie := request.cookies.get(COOKIE, "")):
            await sessions.end(cookie)
            await logins.end(secret, only_named=_LOGIN)

    async def begin(request: Request, response: Response, secret: str) -> Response:
        me = await ApiClient(request, secret).get("/v1/whoami")
        await end(request)
        set_cookie(request, response, COOKIE, await sessions.begin(me["person"], secret), LIFE)
        return response

    @router.get("/sign-in")
    async def page(request: Request, next: str = "") -> Response:
        return render(request, "sign_in", providers=logins.providers, next=_own_page(next))

    @router.post("/sign-in")
    async def with_a_secret(request: Request) -> Response:
        # There is no session yet to have a CSRF token, but no other site can send this type without our leave.
        if request.headers.get("content-type") != "application/json":
            raise ApiError(415, "Send JSON.")
        body = await read_a_strangers(request.scope, request.receive)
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
        await end(api.request)
        set_cookie(api.request, response := Response(status_code=204), COOKIE, "", 0)
        return response

    def add_routes_of(provider: Provider) -> None:
        """Each has its own callback, so that one's code cannot be taken for another's."""
        callback = f"{public_url.rstrip('/')}/console/{provider.path}/callback"

        async def away(request: Request, next: str, *, again: bool) -> Response:
            proof = _AGAIN * again + secrets.token_urlsafe(48)
            response = RedirectResponse(await provider.sign_in_url(callback, proof, again=again), 303)
            set_cookie(request, response, _STATE, f"{proof}.{quote(_own_page(next), safe='')}", _STATE_LIFE)
            return response

        def failure(request: Request, error: Exception) -> Response:
            error = error if isinstance(error, ApiError) else failed_at(provider, error)
            values = {"providers": logins.providers, "next": "/console", "problem": error.message}
            return render(request, "sign_in", error.status, **values)

        @router.get(f"/{provider.path}")
        async def to_the_provider(request: Request, next: str = "") -> Response:
            try:
                return await away(request, next, again=False)
            except IdentityUnavailable as error:
                return failure(request, error)

        @router.get(f"/{provider.path}/callback")
        async def from_the_provider(request: Request, state: str = "", code: str = "") -> Response:
            proof, _, next = request.cookies.get(_STATE, "").partition(".")
            try:
                if not proof or not hmac.compare_digest(state.encode(), digest(proof).encode()):
                    raise ApiError(400, "This sign-in was not begun in this browser, or took too long. Try again.")
                if not code:
                    message = f"{provider.label} did not sign you in. Try again, and allow the access that it asks for."
                    raise ApiError(401, message)
                given = await provider.finish_sign_in(code, callback, proof)
                secret = given if isinstance(given, str) else (await logins.begin(given, _LOGIN, LIFE)).key
                response = await begin(request, RedirectResponse(_own_page(unquote(next)), 303), secret)
            except (ApiError, IdentityUnavailable) as error:
                if isinstance(error, ApiError) and error.code == "policy_not_met" and not proof.startswith(_AGAIN):
                    return await away(request, unquote(next), again=True)
                response = failure(request, error)
            set_cookie(request, response, _STATE, "", 0)
            return response

    for provider in logins.providers:
        add_routes_of(provider)
    return router


def _own_page(path: str) -> str:
    return path if _OWN_PAGE.fullmatch(path) and ".." not in unquote(path) else "/console"
