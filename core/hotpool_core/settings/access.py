"""The settings for who may use the service, how much, and what is kept about it."""

import math
from typing import Annotated, Any, Self
from uuid import UUID

from pydantic import BeforeValidator, Field, SecretStr, field_validator, model_validator

from hotpool_core.addresses import is_private_channel
from hotpool_core.calendar import DAY
from hotpool_core.settings.values import Duration, ExactUrl, Interval, Misplaced, Name, Section, nearest

EVERYONE = "*"

# Each is a group's local name, a username, or EVERYONE.
Members = list[str]


class Globus(Section):
    client_id: UUID
    client_secret: SecretStr
    scope: str | None = None
    login_client_id: UUID | None = None
    groups: dict[Name, UUID] = {}
    domains: list[str] = []
    policies: list[UUID] = []
    service_accounts: list[UUID] = []

    @property
    def required_scope(self) -> str:
        return self.scope or f"https://auth.globus.org/scopes/{self.client_id}/inference"

    @field_validator("domains")
    @classmethod
    def _as_in_usernames(cls, domains: list[str]) -> list[str]:
        return [domain.lower().removeprefix("@") for domain in domains]


class Oidc(Section):
    issuer: ExactUrl
    client_id: str
    client_secret: SecretStr | None = None
    label: str | None = None
    audience: str | None = None
    scopes: list[str] = ["openid", "profile", "offline_access"]
    ask_consent: bool = True  # by the standard, only such a sign-in gets offline access
    username_claim: str | None = None
    groups_claim: str = "groups"
    groups: dict[Name, str] | None = None

    @field_validator("issuer")
    @classmethod
    def _encrypted(cls, issuer: str) -> str:
        if not is_private_channel(issuer):
            raise ValueError("must start with https://")
        return issuer

    @field_validator("scopes")
    @classmethod
    def _with_openid(cls, scopes: list[str]) -> list[str]:
        return list(dict.fromkeys(["openid", *scopes]))


class Auth(Section):
    globus: Globus | None = None
    oidc: dict[Name, Oidc] = {}
    require_project: bool = False
    allow: Members | None = None
    admins: Members = []
    recheck: Annotated[Interval, Field(le=15 * 60)] = 300
    grace: Duration = 3600
    max_key_life: Interval = 90 * DAY

    def why_nobody_is(self, member: str) -> str | None:
        provider, colon, _ = member.partition(":")
        if colon and provider not in self.oidc:
            return f"`{provider}` is no provider in `auth.oidc`. {nearest(provider, self.oidc)}".strip()
        if "@" in member and not (colon or self.globus):
            return "is a Globus username, and there is no `auth.globus`. Another provider's is like `campus:ada`"
        return "must be written without the `/`" if member.startswith("/") else None

    @field_validator("oidc", mode="before")
    @classmethod
    def _by_name(cls, providers: Any) -> Any:
        if isinstance(providers, dict) and isinstance(providers.get("issuer"), str):
            raise ValueError("needs a name for the provider, such as `campus:`, with `issuer` and the rest under that")
        return providers

    @model_validator(mode="after")
    def _says_who_may_enter(self) -> Self:
        if self.globus and not (self.allow or self.globus.domains or self.globus.policies):
            raise Misplaced(
                "anyone in the world can make a Globus account, so say who may enter: "
                "set `auth.allow`, `auth.globus.domains` or `auth.globus.policies`",
                "globus",
            )
        if EVERYONE in self.admins:
            raise Misplaced("must name groups or people", "admins")
        if "globus" in self.oidc:
            raise Misplaced("is Globus's own name. Choose another", "oidc", "globus")
        names: dict[str, str] = {}
        for name, provider in self.oidc.items():
            if (first := names.setdefault(provider.issuer, name)) != name:
                raise Misplaced(f"is also the issuer of `{first}`", "oidc", name, "issuer")
        return self


def _parse_amount(value: Any) -> float:
    text = str(value).strip()
    if text == "unlimited":
        return math.inf
    if not text.replace("_", "").isdecimal():
        raise ValueError("must be a whole number, such as 500_000, or `unlimited`")
    return int(text.replace("_", ""))


Amount = Annotated[float, BeforeValidator(_parse_amount)]


class Allowance(Section):
    requests_per_minute: Amount | None = None
    tokens_per_minute: Amount | None = None
    concurrent: Amount | None = None
    tokens_per_month: Amount | None = None


class Limits(Allowance):
    groups: dict[str, Allowance] = {}


class Project(Section):
    members: Members = []
    managers: Members = []
    tokens_per_month: Amount | None = None
    gpu_hours_per_month: Annotated[float, Field(ge=0, allow_inf_nan=False)] | None = None

    @field_validator("managers")
    @classmethod
    def _not_everyone(cls, managers: Members) -> Members:
        if EVERYONE in managers:
            raise ValueError("must name groups or people")
        return managers


class Usage(Section):
    keep_requests: Interval = 30 * DAY
    keep_hours: Annotated[Interval, Field(ge=31 * DAY)] = 730 * DAY  # monthly budgets are counted from these
    max_buffered: Annotated[int, Field(gt=0)] = 100_000
