"""Checks the tokens that an OpenID Connect provider has signed."""

import time
from contextlib import suppress
from typing import Any

import jwt

from hotpool_core.settings.access import Auth
from hotpool_gateway.identity.caller import IdentityUnavailable
from hotpool_gateway.identity.providers.oidc_client import Json, OidcClient, Published

# With a shared secret, or none, anyone who could check a token could also make one.
_ALGORITHMS = [*(f"{kind}{bits}" for kind in ("RS", "PS", "ES") for bits in (256, 384, 512)), "EdDSA"]
_CLOCK_SKEW = 60
_RETRY_AFTER = 5


class BadToken(Exception):
    """Its text goes on from "This token"."""


def unverified_issuer(token: str) -> str:
    with suppress(jwt.PyJWTError, RecursionError):
        return str(jwt.decode(token, options={"verify_signature": False}).get("iss", ""))
    return ""


class SignedTokens:
    def __init__(self, auth: Auth, issuer: str, client: OidcClient) -> None:
        self._auth = auth
        self._issuer = issuer
        self._client = client
        self._failed_at = 0.0

    async def claims(self, token: str, audience: str) -> tuple[Json, float]:
        """And when the provider last stood by the key. Raises `BadToken` or `IdentityUnavailable`."""
        try:
            header = jwt.get_unverified_header(token)
            if (algorithm := header.get("alg")) not in _ALGORITHMS:
                raise BadToken(f"has the algorithm {ascii(algorithm)[:20]}, which is not accepted")
            published = await self._published()
            if (claims := self._decoded(token, header, audience, published)) is None:  # its keys may have changed
                claims = self._decoded(token, header, audience, published := await self._client.look())
        except jwt.InvalidAudienceError:
            raise BadToken(f"is for another audience than `{audience}`") from None
        except jwt.InvalidIssuerError:
            raise BadToken(f"has another issuer than {self._issuer}") from None
        except jwt.ExpiredSignatureError:
            raise BadToken("has expired") from None
        except jwt.ImmatureSignatureError:
            raise BadToken("is not valid yet. A clock may be wrong") from None
        except jwt.MissingRequiredClaimError as error:
            raise BadToken(f"lacks the claim `{error.claim}`") from None
        except (jwt.PyJWTError, RecursionError, TypeError):
            raise BadToken("is malformed") from None
        if claims is None:
            raise BadToken("has a signature that is by none of its issuer's present keys")
        if float(claims["exp"]) <= time.time():
            raise BadToken("has expired")
        if "events" in claims:
            raise BadToken("tells of a logout, and lets nobody in")
        return claims, published.fetched_at

    async def _published(self) -> Published:
        known, now, auth = self._client.known, time.time(), self._auth
        if not known or now - known.fetched_at > max(auth.grace, auth.recheck):
            return await self._client.look()
        if now - known.fetched_at > auth.recheck / 2 and now - self._failed_at > min(_RETRY_AFTER, auth.recheck):
            try:
                return await self._client.look()
            except IdentityUnavailable:
                self._failed_at = time.time()
        return known

    def _decoded(self, token: str, header: dict[str, Any], audience: str, published: Published) -> Json | None:
        """None if none of these keys has signed it."""
        algorithm = header["alg"]
        for key in published.keys:
            fits = key.get("use", "sig") == "sig" and key.get("alg", algorithm) == algorithm
            if fits and header.get("kid") in (None, key.get("kid")):
                with suppress(jwt.InvalidSignatureError, jwt.InvalidKeyError, jwt.PyJWKError):
                    return jwt.decode(
                        token,
                        jwt.PyJWK(key, algorithm),
                        [algorithm],
                        {"require": ["exp", "iss", "sub", "aud"]},
                        audience=audience,
                        issuer=self._issuer,
                        leeway=_CLOCK_SKEW,
                    )
        return None
