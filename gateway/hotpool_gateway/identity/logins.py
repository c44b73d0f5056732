"""Signing in. An OpenID Connect provider's tokens last minutes, so the gateway keeps the grant and gives a login."""

import secrets
from collections.abc import Sequence
from typing import Annotated, Literal
from uuid import UUID

import msgspec
from fastapi import APIRouter, Request
from pydantic import BaseModel, Field

from hotpool_core.calendar import DAY
from hotpool_core.errors import ApiError, unavailable
from hotpool_core.secrets import digest
from hotpool_core.settings.access import Auth
from hotpool_gateway.identity.caller import IdentityUnavailable, unauthenticated
from hotpool_gateway.identity.gate import Gate
from hotpool_gateway.identity.keys import Keys, Label, NewKey, keys
from hotpool_gateway.identity.owners import Owners
from hotpool_gateway.identity.providers.oidc import OidcProvider
from hotpool_gateway.identity.providers.oidc_client import Refused
from hotpool_gateway.identity.providers.provider import Grant, Provider
from hotpool_gateway.identity.throttle import Throttle
from hotpool_gateway.storage.vault import Vault

_LIFE = 30 * DAY
_ENDINGS = {"expired_token": "The code has expired.", "access_denied": "The sign-in was declined."}


class Logins:
    def __init__(self, auth: Auth, providers: Sequence[Provider], store: Keys, owners: Owners, gate: Gate) -> None:
        self.providers = providers
        self._auth = auth
        self._store = store
        self._owners = owners
        self._gate = gate

    async def begin(self, grant: Grant, name: str, life: float = _LIFE) -> NewKey:
        """Raises a 403 for someone who may not enter, of whom nothing is then kept."""
        caller = self._owners.provider_of(grant.account.person).admit(grant.account)
        if await self._owners.was_refused(caller.person):  # or the new grant would bring those logins back
            await self._store.end_logins(keys.c.person == caller.person)
        await self._owners.keep(grant)
        return await self._store.create_login(caller, name, min(life, self._auth.max_key_life))

    async def end(self, secret: str, *, only_named: str | None = None) -> None:
        """Any other secret stays as it is."""
        await self._store.end_logins(keys.c.digest == digest(secret), *([keys.c.name == only_named] * bool(only_named)))
        await self._gate.forget_revoked()


class ProviderCard(BaseModel):
    name: str
    label: str


class LoginSettings(BaseModel):
    """Those of Globus's native flow are null without Globus."""

    providers: list[ProviderCard]
    client_id: UUID | None = None
    scope: str | None = None
    domains: list[str] = []
    policies: list[UUID] = []


class DeviceRequest(BaseModel):
    provider: Annotated[str, Field(max_length=100)]
    name: Label = Field(default="hotpool login", description="What the login is called among your keys.")


class Device(BaseModel):
    device_code: str
    user_code: str
    verification_uri: str
    verification_uri_complete: str | None
    expires_in: float
    interval: float


class TokenRequest(BaseModel):
    device_code: Annotated[str, Field(max_length=6000, pattern=r"^[!-~]+$")]


class Token(BaseModel):
    status: Literal["authorization_pending", "slow_down", "complete"]
    token: str | None = None
    expires_at: float | None = None


def login_router(auth: Auth, logins: Logins, gate: Gate, vault: Vault) -> APIRouter:
    router, throttle = APIRouter(prefix="/v1", tags=["account"]), Throttle(counts_all=True)
    by_name = {each.name: each for each in logins.providers if isinstance(each, OidcProvider)}

    def provider_named(name: str) -> OidcProvider:
        if name not in by_name:
            raise ApiError(404, "There is no such provider. /v1/login lists them.", param="provider", code="no_login")
        return by_name[name]

    @router.get("/login")
    async def login_settings() -> LoginSettings:
        """What `hotpool login` needs. None of it is secret."""
        if not logins.providers:
            raise ApiError(
                404, "This service has no Globus or campus sign-in. Ask its operator for a key.", code="no_login"
            )
        globus = auth.globus if auth.globus and auth.globus.login_client_id else None
        if not (globus or by_name):
            message = "The operator has not set `auth.globus.login_client_id`, which `hotpool globus setup` prints."
            raise ApiError(404, message, code="no_login")
        cards = [ProviderCard(name=p.name, label=p.label) for p in logins.providers if globus or p.name in by_name]
        if not globus:
            return LoginSettings(providers=cards)
        rules = globus.model_dump(include={"domains", "policies"})
        return LoginSettings(providers=cards, client_id=globus.login_client_id, scope=globus.required_scope, **rules)

    @router.post("/login/device")
    async def begin_device_login(wanted: DeviceRequest, request: Request) -> Device:
        """OAuth's device flow, by way of the gateway, which holds the client's secret."""
        provider, verifier = provider_named(wanted.provider), secrets.token_urlsafe(48)
        try:
            if not (await provider.client.endpoints()).device_authorization_endpoint:
                message = f"{provider.label} has no device flow. Sign in to the console, and make a key there."
                raise ApiError(404, message, code="no_login")
            code = await throttle.run(gate.address(request.scope), lambda: provider.client.device_code(verifier))
        except (IdentityUnavailable, Refused) as failure:
            raise failed_at(provider, failure) from None
        sealed = vault.seal(msgspec.json.encode([provider.name, code.device_code, verifier, wanted.name]).decode())
        return Device(**msgspec.structs.asdict(code) | {"device_code": sealed})

    @router.post("/login/token")
    async def finish_device_login(wanted: TokenRequest, request: Request) -> Token:
        """Ask every `interval` seconds, until it is complete."""
        try:
            name, code, verifier, label = msgspec.json.decode(vault.unseal(wanted.device_code) or "", type=list[str])
        except ValueError:
            raise ApiError(400, "This is no code that /v1/login/device gave.", param="device_code") from None
        provider = provider_named(name)
        try:
            tokens = await throttle.run(
                gate.address(request.scope), lambda: provider.client.device_tokens(code, verifier)
            )
            login = await logins.begin(await provider.grant_of(tokens), label)
        except IdentityUnavailable as failure:
            raise failed_at(provider, failure) from None
        except Refused as refusal:
            if (cause := str(refusal)) in ("authorization_pending", "slow_down"):
                return Token.model_validate({"status": cause})
            ending = _ENDINGS.get(cause, f"{provider.label} did not sign you in ({cause}).")
            raise unauthenticated(f"{ending} Run `hotpool login` again.", "login_failed") from None
        return Token(status="complete", token=login.key, expires_at=login.expires_at)

    @router.post("/logout", status_code=204)
    async def log_out(request: Request) -> None:
        """Ends the login with which it is called. It does nothing to an API key."""
        await logins.end(gate.secret(dict(request.scope["headers"])))

    return router


def failed_at(provider: Provider, failure: Exception) -> ApiError:
    return unavailable(f"{provider.label} did not complete the sign-in: {failure}", code="auth_unavailable")
