"""Globus Auth and Groups. The SDK blocks, so each call runs in one of a few threads that nothing else uses."""

import asyncio
import logging
import re
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import globus_sdk
import msgspec
from globus_sdk.services.auth import GlobusAuthorizationCodeFlowManager
from globus_sdk.transport import RequestsTransport, RetryConfig

from hotpool_core.secrets import digest
from hotpool_core.settings.access import Globus
from hotpool_gateway.identity.caller import IdentityUnavailable
from hotpool_gateway.identity.providers.provider import NoConsent

log = logging.getLogger(__name__)

Result = TypeVar("Result")

GROUPS_SERVER = "groups.api.globus.org"
GROUPS_SCOPE = f"urn:globus:auth:scope:{GROUPS_SERVER}:view_my_groups_and_memberships"
_TIMEOUT = 5
_TOKENS_KEPT = 100_000


class _LinkedIdentity(msgspec.Struct):
    sub: str
    username: str


class _SessionInfo(msgspec.Struct):
    authentications: dict[str, Any] = {}  # by identity


class _PolicyEvaluation(msgspec.Struct):
    evaluation: bool = False


class Introspection(msgspec.Struct):
    active: bool
    sub: str = ""
    username: str = ""
    scope: str = ""
    aud: list[str] = []
    exp: float = 0
    nbf: float = 0
    identity_set_detail: list[_LinkedIdentity] = []
    session_info: _SessionInfo | None = None
    policy_evaluations: dict[str, _PolicyEvaluation] = {}


class _Membership(msgspec.Struct):
    status: str


class _Group(msgspec.Struct):
    id: str
    my_memberships: list[_Membership] = []


class GlobusAuth:
    """Every method may raise `IdentityUnavailable`."""

    def __init__(self, settings: Globus) -> None:
        self._settings = settings
        self._threads = ThreadPoolExecutor(32, thread_name_prefix="globus")
        self._groups_tokens: dict[str, tuple[str, float]] = {}  # by what each was had for, with its expiry
        self._transport = RequestsTransport(http_timeout=_TIMEOUT)
        self._client = globus_sdk.ConfidentialAppAuthClient(
            settings.client_id, settings.client_secret.get_secret_value(), **self._options()
        )

    async def introspect(self, token: str) -> Introspection:
        form = {"token": token, "include": "identity_set_detail,session_info"}
        if self._settings.policies:
            form["authentication_policies"] = ",".join(map(str, self._settings.policies))

        def call() -> Introspection:
            # The SDK's own method cannot send policies.
            reply = self._client.post("/v2/oauth2/token/introspect", data=form, encoding="form")
            return msgspec.convert(reply.data, Introspection)

        return await self._run(call)

    async def groups(self, token: str) -> list[str]:
        """The ids of the groups in which the token's holder is an active member. May raise `NoConsent`."""
        return (await self._with_a_kept_token(token, lambda: self._dependent_tokens(token, refresh=False)))[0]

    async def lasting_access(self, token: str) -> tuple[list[str], str]:
        """The same, and a refresh token for `groups_again`."""

        def call() -> tuple[list[str], str]:
            tokens = self._dependent_tokens(token, refresh=True)
            if not tokens["refresh_token"]:
                raise NoConsent
            return self._groups(tokens["access_token"]), tokens["refresh_token"]

        return await self._run(call)

    async def groups_again(self, refresh_token: str) -> tuple[list[str], str]:
        def refreshed() -> dict[str, Any]:
            return _groups_tokens(lambda: self._client.oauth2_refresh_token(refresh_token))

        groups, newer = await self._with_a_kept_token(refresh_token, refreshed)
        return groups, newer or refresh_token

    def sign_in_url(self, redirect_uri: str, state: str, *, again: bool) -> str:
        """Globus takes only one kind of rule at a time. Its session remembers each sign-in."""
        settings = self._settings
        if settings.domains and not again:
            rules = {"session_required_single_domain": ",".join(settings.domains)}
        else:
            rules = {"session_required_policies": ",".join(map(str, settings.policies))}
        # A flow of its own: the client would keep one for everybody.
        flow = GlobusAuthorizationCodeFlowManager(self._client, redirect_uri, settings.required_scope, state=state)
        return flow.get_authorize_url({name: rule for name, rule in rules.items() if rule})

    async def exchange_code(self, code: str, redirect_uri: str) -> str:
        """The access token for this service."""
        flow = GlobusAuthorizationCodeFlowManager(self._client, redirect_uri, self._settings.required_scope)
        return str((await self._run(lambda: flow.exchange_code_for_tokens(code)))["access_token"])

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
        self._transport.close()

    async def _with_a_kept_token(self, source: str, get: Callable[[], dict[str, Any]]) -> tuple[list[str], str | None]:
        """The groups, and any new refresh token. A token for Groups is used until it expires or is refused."""
        kept = self._groups_tokens.get(key := digest(source))

        def call() -> tuple[list[str], dict[str, Any] | None]:
            try:
                if kept and time.time() < kept[1]:
                    return self._groups(kept[0]), None
            except globus_sdk.GlobusAPIError as error:
                if error.http_status not in (401, 403):
                    raise
            return self._groups((tokens := get())["access_token"]), tokens

        groups, tokens = await self._run(call)
        if tokens:
            self._groups_tokens[key] = tokens["access_token"], tokens["expires_at_seconds"]
            if len(self._groups_tokens) > _TOKENS_KEPT:
                del self._groups_tokens[next(iter(self._groups_tokens))]
        return groups, tokens["refresh_token"] if tokens else None

    def _dependent_tokens(self, token: str, *, refresh: bool) -> dict[str, Any]:
        return _groups_tokens(
            lambda: self._client.oauth2_get_dependent_tokens(token, refresh_tokens=refresh, scope=GROUPS_SCOPE)
        )

    def _groups(self, access_token: str) -> list[str]:
        client = globus_sdk.GroupsClient(authorizer=globus_sdk.AccessTokenAuthorizer(access_token), **self._options())
        groups = msgspec.convert(client.get_my_groups().data, list[_Group])
        return [group.id for group in groups if any(member.status == "active" for member in group.my_memberships)]

    def _options(self) -> dict[str, Any]:
        # With the SDK's defaults, an outage would cost each caller six tries and 18 s.
        retries = RetryConfig(max_retries=1, max_sleep=0.5)
        return {"app_name": "Hotpool", "transport": self._transport, "retry_config": retries}

    async def _run(self, call: Callable[[], Result]) -> Result:
        try:
            async with asyncio.timeout(3 * _TIMEOUT):
                return await asyncio.get_running_loop().run_in_executor(self._threads, call)
        except (globus_sdk.GlobusError, ValueError, TypeError, TimeoutError) as error:
            log.warning("Globus failed: %s", describe(error))
            raise IdentityUnavailable(describe(error)) from error


def _groups_tokens(request: Callable[[], globus_sdk.OAuthTokenResponse]) -> dict[str, Any]:
    try:
        return request().by_resource_server[GROUPS_SERVER]
    except KeyError:
        raise NoConsent from None
    except globus_sdk.GlobusAPIError as error:
        # Any other refusal may be about our own credentials, which is no fault of the caller's.
        if error.http_status < 500 and re.search("invalid_grant|invalid_scope|consent", error.text, re.IGNORECASE):
            raise NoConsent from error
        raise


def describe(error: Exception) -> str:
    if isinstance(error, globus_sdk.GlobusAPIError):
        hint = " Check `client_id` and `client_secret`." if error.http_status == 401 else ""
        return f"it answered {error.http_status} {error.message or error.http_reason}.{hint}"
    return f"no usable answer ({type(error).__name__})."
