"""Acting for someone who is not there: a key's owner, or a batch's."""

from fastapi import Request
from msgspec.structs import replace

from hotpool_core.errors import unavailable
from hotpool_core.settings.access import Auth
from hotpool_gateway.identity import caller as access
from hotpool_gateway.identity.caller import Caller, IdentityUnavailable, unauthenticated
from hotpool_gateway.identity.gate import Gate
from hotpool_gateway.identity.globus import NoConsent
from hotpool_gateway.identity.key_check import KeyCheck
from hotpool_gateway.identity.keys import Keys, keys
from hotpool_gateway.identity.owners import Owners

_NO_CONSENT = "This needs lasting access to your groups, which Globus does not give. Run `hotpool login` again."


class AbsentCallers:
    def __init__(self, auth: Auth, gate: Gate, store: Keys, owners: Owners | None) -> None:
        self._auth = auth
        self._gate = gate
        self._owners = owners
        self._key_check = KeyCheck(store, owners, auth.max_key_life)

    async def enrol(self, caller: Caller, request: Request, *, until: float = 0) -> None:
        """Get what it takes to check a Globus user later: while they have a key, and at least until `until`."""
        if self._owners is None or caller.key_id:
            return
        try:
            await self._owners.enrol(caller, self._gate.secret(dict(request.scope["headers"])), until)
        except IdentityUnavailable:
            raise unavailable("Globus does not answer. Try again later.", code="auth_unavailable") from None
        except NoConsent:
            if not (until and access.is_service_account(caller.name)):
                raise unauthenticated(_NO_CONSENT, "consent_required") from None

    async def current(self, person: str, name: str, key_id: str | None) -> Caller:
        """What an earlier caller may do now. Raises `ApiError`, `IdentityUnavailable` or `DatabaseUnavailable`."""
        if key_id:
            # The person is the key's own, or the end user for whom it spoke.
            return replace((await self._key_check.check(keys.c.id == key_id)).caller, person=person, name=name)
        try:
            if self._owners is None:
                raise NoConsent
            return (await self._owners.current(person)).caller
        except NoConsent:
            if self._auth.globus and access.is_service_account(name):  # it has no consent page, and is listed by name
                return access.admit(self._auth, person, name, [])
            raise unauthenticated(_NO_CONSENT, "consent_required") from None
