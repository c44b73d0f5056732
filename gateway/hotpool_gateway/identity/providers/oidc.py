"""An OpenID Connect provider, such as Keycloak, Entra or CILogon."""

import re
from typing import Any, TypeGuard

from hotpool_core.errors import ApiError
from hotpool_core.secrets import digest
from hotpool_core.settings.access import Auth
from hotpool_core.settings.values import NAME
from hotpool_gateway.identity.caller import Caller, IdentityUnavailable, Verdict, let_in, signed_in, unauthenticated
from hotpool_gateway.identity.providers.oidc_client import Json, OidcClient, Refused, Tokens
from hotpool_gateway.identity.providers.oidc_tokens import BadToken, SignedTokens, unverified_issuer
from hotpool_gateway.identity.providers.provider import Account, Grant, Interrupted, NoConsent, looks_like_a_jwt

_LONGEST_NAME = 255
_NO_REFRESH_TOKEN = (
    "{} signed you in, but gave no refresh token, so this service could not learn when your access ends. "
    "Ask its admins to allow the client `offline_access`."
)


class OidcProvider:
    def __init__(self, name: str, auth: Auth) -> None:
        self._auth, self._settings = auth, auth.oidc[name]
        self.name, self.label, self.path = name, self._settings.label or name, f"oidc/{name}"
        # By the issuer, so that a name which is given to another provider does not hand it these people.
        self.prefix = f"oidc:{digest(self._settings.issuer)[:12]}:"
        self.client = OidcClient(name, self._settings)
        self._tokens = SignedTokens(auth, self._settings.issuer, self.client)

    def issued(self, secret: str) -> bool:
        return looks_like_a_jwt(secret) and unverified_issuer(secret) == self._settings.issuer

    async def authenticate(self, secret: str) -> Verdict:
        try:
            claims, checked_at = await self._tokens.claims(secret, self._settings.audience or self._settings.client_id)
            return Verdict(self.admit(self._account(claims)), checked_at, float(claims["exp"]))
        except BadToken as problem:
            raise unauthenticated(f"This token {problem}.", "invalid_token") from None

    def admit(self, account: Account) -> Caller:
        # At many providers, people choose their own username, so it counts only where the admins say that it may.
        sure = account.username.lower() if self._settings.username_claim else account.person.removeprefix(self.prefix)
        if (named := self._settings.groups) is not None:
            groups = [name for name, value in named.items() if value in account.group_ids]
        else:  # only plain names, so that none can pass for a username in a rule
            groups = [name for each in account.group_ids if re.fullmatch(NAME, name := each.removeprefix("/"))]
        name, usernames = f"{self.name}:{account.username}", [f"{self.name}:{sure}"]
        return let_in(self._auth, signed_in(self._auth, account.person, name, usernames, groups))

    async def lasting_access(self, caller: Caller, secret: str) -> None:
        return None

    async def renew(self, grant: Grant) -> Grant:
        try:
            tokens = await self.client.refresh(grant.refresh_token)
        except Refused:
            raise NoConsent from None
        refresh_token = tokens.refresh_token or grant.refresh_token
        try:
            account = await self._account_behind(tokens)
        except (IdentityUnavailable, BadToken, ApiError) as error:
            raise Interrupted(refresh_token, str(error)) from None
        if account.person != grant.account.person:
            raise NoConsent
        return Grant(account, refresh_token)

    async def sign_in_url(self, redirect_uri: str, proof: str, *, again: bool = False) -> str:
        return await self.client.authorization_url(redirect_uri, digest(proof), proof, _nonce(proof))

    async def finish_sign_in(self, code: str, redirect_uri: str, proof: str) -> Grant:
        try:
            return await self.grant_of(await self.client.exchange_code(code, redirect_uri, proof), _nonce(proof))
        except Refused as refusal:
            raise unauthenticated(f"{self.label} did not sign you in ({refusal}). Try again.", "login_failed") from None

    async def grant_of(self, tokens: Tokens, nonce: str | None = None) -> Grant:
        try:
            account = await self._account_behind(tokens, nonce)
        except BadToken as problem:
            raise unauthenticated(f"The token that {self.label} gave {problem}.", "login_failed") from None
        if not tokens.refresh_token:
            raise unauthenticated(_NO_REFRESH_TOKEN.format(self.label), "login_failed")
        return Grant(account, tokens.refresh_token)

    async def _account_behind(self, tokens: Tokens, nonce: str | None = None) -> Account:
        """Some providers put the claims in the ID token, and others behind their userinfo endpoint."""
        settings = self._settings
        claims = (await self._tokens.claims(tokens.id_token, settings.client_id))[0] if tokens.id_token else {}
        if nonce and claims.get("nonce") != nonce:
            raise BadToken("is of another sign-in")
        if any(_claim(claims, name) is None for name in (settings.groups_claim, self._username_claim)):
            more = await self.client.userinfo(tokens.access_token)
            if claims and more and more.get("sub") != claims["sub"]:
                raise BadToken("is of another person than the provider then described")
            claims = more | claims
        return self._account(claims)

    @property
    def _username_claim(self) -> str:
        return self._settings.username_claim or "preferred_username"

    def _account(self, claims: Json) -> Account:
        settings, subject, username = self._settings, claims.get("sub"), _claim(claims, self._username_claim)
        if not _is_a_name(subject):
            raise BadToken("has no usable claim `sub`")
        if settings.username_claim and not _is_a_name(username):
            raise BadToken(f"has no usable claim `{settings.username_claim}`")
        if settings.username_claim == "email" and claims.get("email_verified") in (False, "false"):
            raise BadToken("has an email address that is not verified")
        if (groups := _claim(claims, settings.groups_claim)) is None and _claim(claims, "_claim_names.groups"):
            message = (
                f"You are in too many groups for {self.label} to name. Ask its admins to send only this service's."
            )
            raise ApiError(403, message, code="not_allowed")
        group_ids = [each for each in (groups if isinstance(groups, list) else [groups]) if _is_a_name(each)]
        return Account(f"{self.prefix}{subject}", username if _is_a_name(username) else subject, group_ids)


def _claim(claims: Json, name: str) -> Any:
    """Such as `groups`, or `realm_access.roles`."""
    first, _, rest = name.partition(".")
    if name not in claims and isinstance(inner := claims.get(first), dict):
        return _claim(inner, rest)
    return claims.get(name)


def _is_a_name(value: Any) -> TypeGuard[str]:
    return isinstance(value, str) and 0 < len(value) <= _LONGEST_NAME and value.isprintable()


def _nonce(proof: str) -> str:
    return digest(f"nonce {proof}")
