"""Globus access tokens."""

import re
import time

from hotpool_core.errors import ApiError
from hotpool_core.settings.access import Auth
from hotpool_gateway.identity import caller as access
from hotpool_gateway.identity.caller import Verdict, unauthenticated
from hotpool_gateway.identity.globus import GlobusAuth, Introspection, NoConsent

_CLOCK_SKEW = 60
# Another service's key, pasted here by mistake, is not passed on to Globus.
_COULD_BE_A_TOKEN = re.compile(r"(?!sk-)[\w.~+/=-]{1,4096}", re.ASCII)


class GlobusTokens:
    def __init__(self, auth: Auth, globus: GlobusAuth, public_url: str) -> None:
        assert auth.globus
        self._auth = auth
        self._settings = auth.globus
        self._globus = globus
        self.how_to_log_in = f"Run `hotpool login {public_url}`, then `hotpool token`."

    async def authenticate(self, secret: str) -> Verdict:
        if not _COULD_BE_A_TOKEN.fullmatch(secret):
            raise self._refusal("is neither a Globus token nor a Hotpool key")
        checked_at = time.time()
        token = await self._globus.introspect(secret)
        self._check_token(token, checked_at)
        if access.is_service_account(token.username):
            access.check_service_account(self._auth, token.username)
        else:
            self._check_session(token)
        caller = access.admit(self._auth, f"globus:{token.sub}", token.username, await self._group_ids(secret, token))
        return Verdict(caller, checked_at, token.exp)

    def _check_token(self, token: Introspection, now: float) -> None:
        if not token.active or not token.sub or not token.nbf - _CLOCK_SKEW <= now < token.exp:
            raise self._refusal("has expired, was revoked, or never existed")
        if str(self._settings.client_id) not in token.aud:
            raise self._refusal("is for another service")
        if self._settings.required_scope not in token.scope.split():
            raise self._refusal(f"lacks the scope {self._settings.required_scope}")

    def _check_session(self, token: Introspection) -> None:
        if domains := self._settings.domains:
            # A linked identity is not enough: it stays linked after its holder has left that institution.
            signed_in = token.session_info.authentications if token.session_info else {}
            usernames = [identity.username for identity in token.identity_set_detail if identity.sub in signed_in]
            if not any(username.rpartition("@")[2].lower() in domains for username in usernames):
                message = f"Sign in with an identity from {' or '.join(domains)}. {self.how_to_log_in}"
                raise ApiError(403, message, code="identity_not_allowed")
        for policy in map(str, self._settings.policies):
            if policy not in token.policy_evaluations or not token.policy_evaluations[policy].evaluation:
                message = f"Your sign-in does not meet the Globus authentication policy {policy}. {self.how_to_log_in}"
                raise ApiError(403, message, code="policy_not_met")

    async def _group_ids(self, secret: str, token: Introspection) -> list[str]:
        try:
            return await self._globus.groups(secret) if self._settings.groups else []
        except NoConsent:
            if access.is_service_account(token.username):  # it has no consent page, and is listed by name
                return []
            raise self._refusal("does not let this service read your groups") from None

    def _refusal(self, problem: str) -> ApiError:
        return unauthenticated(f"This token {problem}. {self.how_to_log_in}", "invalid_token")
