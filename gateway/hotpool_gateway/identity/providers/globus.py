"""Globus as a provider."""

import re
import time

from hotpool_core.errors import ApiError
from hotpool_core.secrets import digest
from hotpool_core.settings.access import Auth
from hotpool_gateway.identity.caller import Caller, Verdict, let_in, signed_in, unauthenticated
from hotpool_gateway.identity.providers.globus_client import GlobusAuth, Introspection
from hotpool_gateway.identity.providers.provider import Account, Grant, NoConsent, looks_like_a_jwt

_SERVICE_ACCOUNT_DOMAIN = "@clients.auth.globus.org"
_CLOCK_SKEW = 60
# Another service's key, pasted here by mistake, is not passed on to Globus.
_COULD_BE_A_TOKEN = re.compile(r"(?!sk-)[\w.~+/=-]{1,4096}", re.ASCII)


def is_service_account(person: str, username: str) -> bool:
    """It has no consent page, and is listed by name."""
    return person.startswith(GlobusProvider.prefix) and username.endswith(_SERVICE_ACCOUNT_DOMAIN)


class GlobusProvider:
    name = path = "globus"
    label, prefix = "Globus", "globus:"

    def __init__(self, auth: Auth, globus: GlobusAuth, how_to_log_in: str) -> None:
        assert auth.globus
        self._auth = auth
        self._settings = auth.globus
        self._globus = globus
        self._how_to_log_in = how_to_log_in

    def issued(self, secret: str) -> bool:
        return bool(_COULD_BE_A_TOKEN.fullmatch(secret)) and not looks_like_a_jwt(secret)

    async def authenticate(self, secret: str) -> Verdict:
        checked_at = time.time()
        token = await self._globus.introspect(secret)
        self._check_token(token, checked_at)
        # A linked identity alone is not enough: it stays linked after its holder has left that institution.
        used = token.session_info.authentications if token.session_info else {}
        names = [identity.username for identity in token.identity_set_detail if identity.sub in used]
        account = Account(self.prefix + token.sub, token.username, [], names)
        if is_service_account(account.person, account.username):
            self.admit(account)
        else:
            self._check_session(token, names)
        account = account._replace(group_ids=await self._group_ids(secret, account))
        return Verdict(self.admit(account), checked_at, token.exp)

    def admit(self, account: Account) -> Caller:
        person, username, group_ids, other_names = account
        groups = (name for name, group in self._settings.groups.items() if str(group) in group_ids)
        usernames = dict.fromkeys(name.lower() for name in (username, *other_names))
        caller = signed_in(self._auth, person, username, usernames, groups)
        if not is_service_account(person, username):
            return let_in(self._auth, caller)
        if username.removesuffix(_SERVICE_ACCOUNT_DOMAIN) not in map(str, self._settings.service_accounts):
            message = f"The service account {username} is not in `auth.globus.service_accounts`. Ask the admins."
            raise ApiError(403, message, code="not_allowed")
        return caller

    async def lasting_access(self, caller: Caller, secret: str) -> Grant:
        group_ids, refresh_token = await self._globus.lasting_access(secret)
        return Grant(Account(caller.person, caller.name, group_ids, caller.usernames[1:]), refresh_token)

    async def renew(self, grant: Grant) -> Grant:
        group_ids, refresh_token = await self._globus.groups_again(grant.refresh_token)
        return Grant(grant.account._replace(group_ids=group_ids), refresh_token)

    async def sign_in_url(self, redirect_uri: str, proof: str, *, again: bool = False) -> str:
        return self._globus.sign_in_url(redirect_uri, digest(proof), again=again)

    async def finish_sign_in(self, code: str, redirect_uri: str, proof: str) -> str:
        return await self._globus.exchange_code(code, redirect_uri)

    def _check_token(self, token: Introspection, now: float) -> None:
        if not token.active or not token.sub or not token.nbf - _CLOCK_SKEW <= now < token.exp:
            raise self._refusal("has expired, was revoked, or never existed")
        if str(self._settings.client_id) not in token.aud:
            raise self._refusal("is for another service")
        if self._settings.required_scope not in token.scope.split():
            raise self._refusal(f"lacks the scope {self._settings.required_scope}")

    def _check_session(self, token: Introspection, usernames: list[str]) -> None:
        domains = self._settings.domains
        if domains and not any(username.rpartition("@")[2].lower() in domains for username in usernames):
            message = f"Sign in with an identity from {' or '.join(domains)}. {self._how_to_log_in}"
            raise ApiError(403, message, code="identity_not_allowed")
        for policy in map(str, self._settings.policies):
            if policy not in token.policy_evaluations or not token.policy_evaluations[policy].evaluation:
                message = f"Your sign-in does not meet the Globus authentication policy {policy}. {self._how_to_log_in}"
                raise ApiError(403, message, code="policy_not_met")

    async def _group_ids(self, secret: str, account: Account) -> list[str]:
        try:
            return await self._globus.groups(secret) if self._settings.groups else []
        except NoConsent:
            if is_service_account(account.person, account.username):
                return []
            raise self._refusal("does not let this service read your groups") from None

    def _refusal(self, problem: str) -> ApiError:
        return unauthenticated(f"This token {problem}. {self._how_to_log_in}", "invalid_token")
