"""Acting for someone who is not there: a key's owner, or a batch's."""

from contextlib import suppress

from fastapi import Request
from msgspec.structs import replace

from hotpool_core.errors import unavailable
from hotpool_gateway.identity.caller import Caller, IdentityUnavailable, unauthenticated
from hotpool_gateway.identity.gate import Gate
from hotpool_gateway.identity.key_check import KeyCheck
from hotpool_gateway.identity.keys import Keys, keys
from hotpool_gateway.identity.owners import Owners
from hotpool_gateway.identity.providers.globus import is_service_account
from hotpool_gateway.identity.providers.provider import Account, NoConsent

_NO_CONSENT = "This needs lasting access to your groups, which your sign-in has not given. Run `hotpool login` again."


class AbsentCallers:
    def __init__(self, gate: Gate, store: Keys, owners: Owners) -> None:
        self._gate = gate
        self._owners = owners
        self._key_check = KeyCheck(store, owners)

    async def enrol(self, caller: Caller, request: Request, *, until: float = 0) -> None:
        """Get what it takes to check a person later: while they have a key, and at least until `until`."""
        if caller.key_id:
            return
        try:
            await self._owners.enrol(caller, self._gate.secret(dict(request.scope["headers"])), until)
        except IdentityUnavailable:
            label = self._owners.provider_of(caller.person).label
            raise unavailable(f"{label} does not answer. Try again later.", code="auth_unavailable") from None
        except NoConsent:
            if not (until and is_service_account(caller.person, caller.name)):
                raise unauthenticated(_NO_CONSENT, "consent_required") from None

    async def current(self, person: str, name: str, key_id: str | None, project: str = "") -> Caller:
        """What an earlier caller may do now. Raises `ApiError`, `IdentityUnavailable` or `DatabaseUnavailable`."""
        if key_id:
            # The person is the key's own, or the end user for whom it spoke.
            caller = replace((await self._key_check.check(keys.c.id == key_id)).caller, person=person, name=name)
        else:
            caller = await self._signed_in(person, name)
        # Work that was accepted without a project stays so.
        return self._gate.membership.charging(caller, project) if project or caller.project else caller

    async def _signed_in(self, person: str, name: str) -> Caller:
        with suppress(NoConsent):
            return (await self._owners.current(person)).caller
        with suppress(NoConsent):
            if is_service_account(person, name):
                return self._owners.provider_of(person).admit(Account(person, name, []))
        raise unauthenticated(_NO_CONSENT, "consent_required")
