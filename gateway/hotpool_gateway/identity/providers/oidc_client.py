"""An OpenID Connect provider's endpoints, through Authlib."""

import asyncio
import logging
import math
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import Any

import httpx2
import msgspec
from authlib.integrations.httpx_client import AsyncOAuth2Client, OAuthError
from authlib.oauth2.rfc7636 import create_s256_code_challenge

from hotpool_core.addresses import is_private_channel
from hotpool_core.settings.access import Oidc
from hotpool_gateway.http.trust import system_trust
from hotpool_gateway.identity.caller import IdentityUnavailable

log = logging.getLogger(__name__)

Json = dict[str, Any]

DEVICE_GRANT = "urn:ietf:params:oauth:grant-type:device_code"
_TIMEOUT = 10
_BETWEEN_LOOKS = 1  # seconds, so that made-up key ids cannot make us flood the provider
# These are about the person. Any other error may be about our own credentials, which is no fault of theirs.
_REFUSALS = {"invalid_grant", "access_denied", "expired_token", "authorization_pending", "slow_down"}
_REFUSALS |= {"interaction_required", "consent_required", "login_required", "authorization_declined"}


class Refused(Exception):
    """Its text is OAuth's error code."""


class Endpoints(msgspec.Struct):
    issuer: str
    jwks_uri: str
    authorization_endpoint: str = ""
    token_endpoint: str = ""
    userinfo_endpoint: str = ""
    device_authorization_endpoint: str = ""
    token_endpoint_auth_methods_supported: tuple[str, ...] = ("client_secret_basic",)


class Published(msgspec.Struct):
    endpoints: Endpoints
    keys: list[Json]
    fetched_at: float


class Tokens(msgspec.Struct):
    access_token: str
    id_token: str | None = None
    refresh_token: str | None = None


class DeviceCode(msgspec.Struct):
    device_code: str
    user_code: str
    verification_uri: str
    expires_in: float
    verification_uri_complete: str | None = None
    interval: float = 5


class _KeySet(msgspec.Struct):
    keys: list[Json]


class OidcClient:
    """Every method may raise `IdentityUnavailable`, and those that get tokens `Refused`."""

    def __init__(self, name: str, settings: Oidc) -> None:
        self.known: Published | None = None
        self._name = name
        self._settings = settings
        self._looking: asyncio.Task[Published] | None = None
        self._looked_at = -math.inf

    async def look(self) -> Published:
        """Its endpoints and keys, anew. Simultaneous callers share one look."""
        if not self._looking or self._looking.done():
            self._looking = asyncio.create_task(self._look())
            self._looking.add_done_callback(lambda task: task.cancelled() or task.exception())  # if all have left
        return await asyncio.shield(self._looking)

    async def endpoints(self) -> Endpoints:
        return (self.known or await self.look()).endpoints

    async def authorization_url(self, redirect_uri: str, state: str, verifier: str, nonce: str) -> str:
        endpoints = await self.endpoints()
        prompt = {"prompt": "consent"} if self._settings.ask_consent else {}
        async with self._session(endpoints, scope=self._settings.scopes, code_challenge_method="S256") as session:
            url, _ = session.create_authorization_url(
                endpoints.authorization_endpoint, state, verifier, redirect_uri=redirect_uri, nonce=nonce, **prompt
            )
        return str(url)

    async def exchange_code(self, code: str, redirect_uri: str, verifier: str) -> Tokens:
        form = {"code": code, "redirect_uri": redirect_uri, "code_verifier": verifier}
        return await self._tokens(
            lambda session, url: session.fetch_token(url, grant_type="authorization_code", **form)
        )

    async def refresh(self, refresh_token: str) -> Tokens:
        return await self._tokens(lambda session, url: session.refresh_token(url, refresh_token=refresh_token))

    async def device_code(self, verifier: str) -> DeviceCode:
        endpoints = await self.endpoints()
        form = {"client_id": self._settings.client_id, "scope": " ".join(self._settings.scopes)}
        form |= {"code_challenge": create_s256_code_challenge(verifier), "code_challenge_method": "S256"}
        async with self._session(endpoints) as session:
            auth = session.client_auth(session.token_endpoint_auth_method)
            if session.token_endpoint_auth_method != "client_secret_basic":  # the others put it in the form themselves
                del form["client_id"]
            reply = await session.post(endpoints.device_authorization_endpoint, data=form, auth=auth)
            if reply.is_client_error and (error := reply.json().get("error")):
                raise OAuthError(error)
            return msgspec.json.decode(reply.raise_for_status().content, type=DeviceCode, strict=False)

    async def device_tokens(self, device_code: str, verifier: str) -> Tokens:
        form = {"device_code": device_code, "code_verifier": verifier}
        return await self._tokens(lambda session, url: session.fetch_token(url, grant_type=DEVICE_GRANT, **form))

    async def userinfo(self, access_token: str) -> Json:
        if not (endpoints := await self.endpoints()).userinfo_endpoint:
            return {}
        async with self._session(endpoints, token={"access_token": access_token, "token_type": "Bearer"}) as session:
            reply = await session.get(endpoints.userinfo_endpoint)
            return msgspec.json.decode(reply.raise_for_status().content, type=Json)

    async def _tokens(self, get: Callable[[Any, str], Awaitable[Json]]) -> Tokens:
        endpoints = await self.endpoints()
        async with self._session(endpoints) as session:
            return msgspec.convert(dict(await get(session, endpoints.token_endpoint)), Tokens)

    async def _look(self) -> Published:
        await asyncio.sleep(self._looked_at + _BETWEEN_LOOKS - time.monotonic())
        self._looked_at, now, issuer = time.monotonic(), time.time(), self._settings.issuer
        async with self._failures(), httpx2.AsyncClient(verify=system_trust()) as http:
            reply = await http.get(f"{issuer.rstrip('/')}/.well-known/openid-configuration")
            endpoints = msgspec.json.decode(reply.raise_for_status().content, type=Endpoints)
            if endpoints.issuer != issuer:
                raise self._failure(f"it calls itself {endpoints.issuer[:200]}. Make that the `issuer`.")
            if not all(is_private_channel(url) for url in msgspec.structs.astuple(endpoints)[:-1] if url):
                raise self._failure("one of its endpoints is not HTTPS.")
            reply = await http.get(endpoints.jwks_uri)
            self.known = Published(
                endpoints, msgspec.json.decode(reply.raise_for_status().content, type=_KeySet).keys, now
            )
        return self.known

    @asynccontextmanager
    async def _session(self, endpoints: Endpoints, **options: Any) -> AsyncIterator[Any]:
        """One for each call, since it remembers the last token."""
        secret = self._settings.client_secret and self._settings.client_secret.get_secret_value()
        is_basic = "client_secret_basic" in endpoints.token_endpoint_auth_methods_supported
        method: Any = "none" if not secret else "client_secret_basic" if is_basic else "client_secret_post"
        async with (
            self._failures(),
            AsyncOAuth2Client(self._settings.client_id, secret, method, verify=system_trust(), **options) as session,
        ):
            yield session

    @asynccontextmanager
    async def _failures(self) -> AsyncIterator[None]:
        try:
            async with asyncio.timeout(_TIMEOUT):
                yield
        except OAuthError as error:
            if error.error in _REFUSALS:
                raise Refused(error.error) from None
            raise self._failure(
                f"it answered {str(error.error)[:100]}. Check `client_id`, `client_secret` and its grants."
            ) from None
        except httpx2.HTTPStatusError as error:
            raise self._failure(f"{error.request.url} answered {error.response.status_code}.") from None
        except (httpx2.HTTPError, ValueError, AttributeError, TimeoutError) as error:
            raise self._failure(f"no usable answer ({type(error).__name__}).") from None

    def _failure(self, problem: str) -> IdentityUnavailable:
        log.warning("the identity provider %s failed: %s", self._name, problem)
        return IdentityUnavailable(problem)
