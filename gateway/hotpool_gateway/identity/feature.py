"""Sign-in, put together."""

from collections.abc import Callable
from contextlib import AsyncExitStack, closing

from fastapi import APIRouter

from hotpool_core.settings import Settings
from hotpool_core.tasks import Chores
from hotpool_gateway.identity.absent import AbsentCallers
from hotpool_gateway.identity.caller import Caller
from hotpool_gateway.identity.gate import Gate
from hotpool_gateway.identity.keys import Keys
from hotpool_gateway.identity.logins import Logins, login_router
from hotpool_gateway.identity.membership import Membership
from hotpool_gateway.identity.owners import Owners
from hotpool_gateway.identity.project_keys import project_keys_router
from hotpool_gateway.identity.providers.globus import GlobusProvider
from hotpool_gateway.identity.providers.globus_client import GlobusAuth
from hotpool_gateway.identity.providers.oidc import OidcProvider
from hotpool_gateway.identity.providers.provider import Provider
from hotpool_gateway.identity.routes import identity_router, keys_router
from hotpool_gateway.storage.database import Database
from hotpool_gateway.storage.vault import Vault


class IdentityFeature:
    def __init__(
        self, settings: Settings, database: Database, vault: Vault, public_url: str, cleanup: AsyncExitStack
    ) -> None:
        self.keys = Keys(database)
        self._database = database
        self._vault = vault
        self._public_url = public_url
        self._cleanup = cleanup
        self._make_gate(settings)

    def configure(self, settings: Settings) -> None:
        # A new gate knows nobody, which during a provider's outage would lock everybody out.
        if (settings.auth, settings.trusted_proxies) != (self._settings.auth, self._settings.trusted_proxies):
            self._make_gate(settings)
        elif settings.projects != self.gate.membership.projects:
            self.gate.membership = Membership(settings.projects)
            self.absent = AbsentCallers(self.gate, self.keys, self._owners)

    def routers(
        self, name_of: Callable[[str, Caller], str], warnings_for: Callable[[Caller], list[str]]
    ) -> list[APIRouter]:
        auth = self._settings.auth
        return [
            identity_router(warnings_for),
            login_router(auth, self.logins, self.gate, self._vault),
            keys_router(self.keys, self.absent, self.gate, name_of, auth.max_key_life),
            project_keys_router(self.keys, self.gate, name_of, auth.allow or ()),
        ]

    def chores(self) -> Chores:
        return [(1, lambda: self.gate.forget_revoked()), (600, self.keys.prune)]  # a reload may replace the gate

    def _make_gate(self, settings: Settings) -> None:
        self._settings, auth = settings, settings.auth
        self.keys.max_life = auth.max_key_life
        how_to_log_in = f"Run `hotpool login {self._public_url}`, then `hotpool token`."
        providers: list[Provider] = [OidcProvider(name, auth) for name in auth.oidc]
        if auth.globus:
            globus = self._cleanup.enter_context(closing(GlobusAuth(auth.globus)))
            providers.append(GlobusProvider(auth, globus, how_to_log_in))
        self._owners = owners = Owners(self._database, auth, providers, self._vault)
        self.gate = Gate(settings, self.keys, owners, providers, how_to_log_in if providers else "")
        self.absent = AbsentCallers(self.gate, self.keys, owners)
        self.logins = Logins(auth, providers, self.keys, owners, self.gate)
