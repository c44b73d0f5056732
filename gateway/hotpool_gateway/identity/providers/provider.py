"""The seam behind which Globus and OpenID Connect providers look alike."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

from hotpool_gateway.identity.caller import Caller, IdentityUnavailable, Verdict


class NoConsent(Exception):
    """The provider will not tell us about this person, or no longer."""


class Interrupted(IdentityUnavailable):
    """A renewal has spent the old refresh token, and failed only afterwards."""

    def __init__(self, refresh_token: str, problem: str) -> None:
        super().__init__(problem)
        self.refresh_token = refresh_token


class Account(NamedTuple):
    """A person as their provider describes them, before any rule of ours."""

    person: str
    username: str
    group_ids: Sequence[str]
    other_names: Sequence[str] = ()  # of linked identities with which they signed in


class Grant(NamedTuple):
    """Lasting access to an account."""

    account: Account
    refresh_token: str


class Provider(Protocol):
    """Every async method may raise `IdentityUnavailable`."""

    name: str
    label: str  # as people know it
    prefix: str  # of its people's ids, which no other's begin with
    path: str  # under `/console`, where a browser's sign-in begins

    def issued(self, secret: str) -> bool:
        """By its looks alone. A secret goes to no provider but the one that issued it."""

    async def authenticate(self, secret: str) -> Verdict:
        """Raises `ApiError`: 401 for a bad token, 403 for someone who may not enter."""

    def admit(self, account: Account) -> Caller:
        """Raises a 403 for someone who may not enter."""

    async def lasting_access(self, caller: Caller, secret: str) -> Grant | None:
        """None if a token cannot be traded for that, but only a sign-in gives it. Raises `NoConsent`."""

    async def renew(self, grant: Grant) -> Grant:
        """The account as it is now. The old refresh token may be spent. Raises `NoConsent`."""

    async def sign_in_url(self, redirect_uri: str, proof: str, *, again: bool = False) -> str:
        """Only the browser that signs in knows `proof`. Its digest is the state.

        It is done `again` if the first sign-in has not met a policy.
        """

    async def finish_sign_in(self, code: str, redirect_uri: str, proof: str) -> str | Grant:
        """A token that lasts a day, or else a grant."""


def looks_like_a_jwt(secret: str) -> bool:
    return secret.startswith("eyJ") and secret.count(".") == 2
