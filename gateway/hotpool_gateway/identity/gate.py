"""From a request's headers to its caller."""

import ipaddress
import time
from collections.abc import Sequence
from functools import partial

from msgspec.structs import replace
from starlette.types import Scope

from hotpool_core.errors import ApiError, unavailable
from hotpool_core.secrets import digest
from hotpool_core.settings import Settings
from hotpool_gateway.http.bodies import Headers
from hotpool_gateway.identity.cache import VerdictCache
from hotpool_gateway.identity.caller import Caller, IdentityUnavailable, Verdict, unauthenticated
from hotpool_gateway.identity.key_check import KeyCheck
from hotpool_gateway.identity.keys import PREFIX, Keys
from hotpool_gateway.identity.membership import PROJECT_HEADER, Membership
from hotpool_gateway.identity.owners import Owners
from hotpool_gateway.identity.providers.provider import Provider, looks_like_a_jwt
from hotpool_gateway.identity.throttle import Throttle

METRICS = "/metrics"


class Gate:
    def __init__(
        self, settings: Settings, keys: Keys, owners: Owners, providers: Sequence[Provider], how_to_log_in: str
    ) -> None:
        self.membership = Membership(settings.projects)
        self._how_to_log_in = how_to_log_in
        self._keys = keys
        self._providers = providers
        self._key_check = KeyCheck(keys, owners)
        self._cache = VerdictCache(settings.auth.recheck, settings.auth.grace)
        self._proxies = settings.trusted_proxies
        # One each, so that a provider that hangs holds up no key, and no other's people.
        self._key_throttle, self._token_throttles = Throttle(), {each.name: Throttle() for each in providers}

    async def authenticate(self, scope: Scope, headers: Headers) -> Caller:
        """Raises `ApiError`."""
        secret = self.secret(headers)
        hashed = digest(secret)
        caller = self._cache.warm(hashed) or await self._look_up(secret, hashed, self.address(scope))
        if caller.metrics_only and scope["path"] != METRICS:
            raise ApiError(403, f"This key is only for {METRICS}.", code="not_allowed")
        if caller.end_user_header and (end_user := headers.get(caller.end_user_header)):
            caller = _as_end_user(caller, end_user)
        if self.membership.projects or caller.project or PROJECT_HEADER in headers:
            return self.membership.charging(caller, headers.get(PROJECT_HEADER, b"")[:100].decode("latin-1").strip())
        return caller

    async def require_still_allowed(self, headers: Headers) -> None:
        """For work that goes on long after its request. That a provider's token has run out does not end it."""
        try:
            await self.authenticate({"path": "", "headers": (), "client": None}, headers)
        except ApiError as refusal:
            if refusal.status != 401 or self.secret(headers).startswith(f"{PREFIX}_"):
                raise

    def secret(self, headers: Headers) -> str:
        scheme, _, token = headers.get(b"authorization", b"").partition(b" ")
        secret = (token.strip() if scheme.lower() == b"bearer" else b"") or headers.get(b"x-api-key")
        secret = secret or headers.get(b"api-key") or (b"" if token or scheme.lower() == b"bearer" else scheme)
        if not secret:
            message = f"No API key or token was sent. Send one as `Authorization: Bearer <key>`. {self._how_to_log_in}"
            raise unauthenticated(message.strip(), "missing_api_key")
        return secret.decode("latin-1")

    async def forget_revoked(self) -> None:
        """Any process may revoke a key, the command line too, so the database is where to learn of it."""
        for hashed in await self._keys.revoked_since(time.time() - self._cache.longest_memory - 60):
            self._cache.forget(hashed)

    async def _look_up(self, secret: str, hashed: str, address: str) -> Caller:
        async def lookup() -> Verdict:
            new = not self._cache.knows(hashed)
            if self._providers and not secret.startswith(f"{PREFIX}_"):
                check = partial((provider := self._issuer_of(secret)).authenticate, secret)
                return await (self._token_throttles[provider.name].run(address, check) if new else check())
            if new:
                await self._key_throttle.run(address, partial(self._key_check.live_key, secret))
            return await self._key_check.authenticate(secret)

        try:
            return await self._cache.get(hashed, lookup)
        except IdentityUnavailable:
            raise unavailable("Your identity cannot be checked just now. Try again.", code="auth_unavailable") from None

    def _issuer_of(self, secret: str) -> Provider:
        if provider := next((each for each in self._providers if each.issued(secret)), None):
            return provider
        labels = " or ".join(each.label for each in self._providers)
        problem = f"is neither a {labels} token nor a Hotpool key"
        if looks_like_a_jwt(secret):
            problem = f"has another issuer than {labels}"
        raise unauthenticated(f"This token {problem}. {self._how_to_log_in}", "invalid_token")

    def address(self, scope: Scope) -> str:
        """The nearest address that is not a proxy of ours. What lies beyond it, the client could have made up."""
        forwarded = b",".join(value for name, value in scope["headers"] if name == b"x-forwarded-for")
        hops = [*filter(None, map(str.strip, forwarded.decode("latin-1").split(","))), (scope["client"] or ["?"])[0]]
        while len(hops) > 1 and self._is_proxy(hops[-1]):
            hops.pop()
        return str(hops[-1])[:64]

    def _is_proxy(self, hop: str) -> bool:
        try:
            return any(ipaddress.ip_address(hop) in network for network in self._proxies)
        except ValueError:
            return False


def _as_end_user(service: Caller, header: bytes) -> Caller:
    """The end user gets limits, usage and a cache of their own, but only the service's access."""
    name = header.decode(errors="replace")
    if len(name) > 200 or not name.isprintable():
        raise ApiError(400, "The end user's name must be at most 200 printable characters.", code="invalid_end_user")
    return replace(service, person=f"{service.person}/{name}", name=f"{service.name}/{name}")
