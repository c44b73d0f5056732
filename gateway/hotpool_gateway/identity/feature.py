"""Sign-in, put together."""

from collections.abc import Callable
from contextlib import AsyncExitStack, closing

from fastapi import APIRouter

from hotpool_core.settings import Settings
from hotpool_core.tasks import Chores
from hotpool_gateway.identity.absent import AbsentCallers
from hotpool_gateway.identity.caller import Caller
from hotpool_gateway.identity.gate import Gate
from hotpool_gateway.identity.globus import GlobusAuth
from hotpool_gateway.identity.keys import Keys
from hotpool_gateway.identity.owners import Owners
from hotpool_gateway.identity.routes import identity_router, keys_router
from hotpool_gateway.identity.tokens import GlobusTokens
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
        # A new gate knows nobody, which during an outage of Globus would lock everybody out.
        if (settings.auth, settings.trusted_proxies) != (self._settings.auth, self._settings.trusted_proxies):
            self._make_gate(settings)

    def routers(self, name_of: Callable[[str, Caller], str]) -> list[APIRouter]:
        auth = self._settings.auth
        return [identity_router(auth), keys_router(self.keys, self.absent, self.gate, name_of, auth.max_key_life)]

    def chores(self) -> Chores:
        return [(1, lambda: self.gate.forget_revoked()), (600, self.keys.prune)]  # a reload may replace the gate

    def _make_gate(self, settings: Settings) -> None:
        self._settings, auth, owners, tokens = settings, settings.auth, None, None
        self.globus = self._cleanup.enter_context(closing(GlobusAuth(auth.globus))) if auth.globus else None
        if self.globus:
            owners = Owners(self._database, auth, self.globus, self._vault)
            tokens = GlobusTokens(auth, self.globus, self._public_url)
        self.gate = Gate(settings, self.keys, owners, tokens, tokens.how_to_log_in if tokens else "")
        self.absent = AbsentCallers(auth, self.gate, self.keys, owners)
