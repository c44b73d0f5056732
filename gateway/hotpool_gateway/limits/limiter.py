"""Admits a request within its person's limits. It never waits, for Redis or anything else."""

import math
import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import lru_cache

from hotpool_core.errors import ApiError
from hotpool_core.settings import Settings
from hotpool_gateway.auth.caller import Caller
from hotpool_gateway.limits.ledger import Account, Ledger
from hotpool_gateway.limits.quotas import Kind, Quota, month_of, quotas

_LONGEST_RETRY_AFTER = 60  # some releases of OpenAI's SDK give up on a longer one
_HEADER_NAMES = {
    kind: tuple(f"x-ratelimit-{part}-{unit}" for part in ("limit", "remaining", "reset"))
    for kind, unit in ((Kind.REQUESTS, "requests"), (Kind.TOKENS, "tokens"))
}
_IN_WORDS = {
    Kind.CONCURRENT: "requests at once",
    Kind.REQUESTS: "requests a minute",
    Kind.TOKENS: "tokens a minute",
    Kind.MONTH: "tokens a month",
}

Charge = tuple[Quota, Account, int]


@dataclass(slots=True)
class Lease:
    """What a request holds. It must be settled, however the request ends."""

    person: str
    charges: list[Charge]
    headers: dict[str, str]


class Limiter:
    def __init__(self, settings: Settings, ledger: Ledger, calendar: Callable[[], float] = time.time) -> None:
        self._settings = settings
        self._ledger = ledger
        self._calendar = calendar
        self._month = month_of(calendar())
        self.quotas = lru_cache(maxsize=4096)(lambda groups, model: tuple(quotas(settings, groups, model)))

    def admit(self, caller: Caller, model: str, estimate: Callable[[], int]) -> Lease:
        """Reserve a slot, a request and the estimated tokens: all of them, or none and a 429."""
        now, tokens = self._ledger.clock(), None
        charges: list[Charge] = []
        for quota in self.quotas(caller.groups, model):
            if quota.kind in (Kind.TOKENS, Kind.MONTH):
                amount = tokens = tokens or estimate()
            else:
                amount = 1
            charges.append((quota, self._account(caller.person, quota, now), amount))
        for quota, account, amount in reversed(charges):  # the limit that lasts longest is the one to name
            if account.read(now) + amount > quota.limit:
                raise self._refusal(quota, account, amount, _headers(charges, now))
        for _, account, amount in charges:
            account.add(amount, now)
        return Lease(caller.person, charges, _headers(charges, now))

    def settle(self, lease: Lease, tokens: int) -> None:
        """Give the slot back, and replace the estimate by the true count."""
        now = self._ledger.clock()
        for quota, _, reserved in lease.charges:
            # Looked up again, since the ledger may have dropped an account while a long request ran.
            if quota.kind is Kind.CONCURRENT:
                self._account(lease.person, quota, now).add(-1, now)
            elif quota.kind is not Kind.REQUESTS:
                self._account(lease.person, quota, now).add(tokens - reserved, now)

    def standing(self, caller: Caller, models: Iterable[str]) -> list[tuple[Quota, int]]:
        """Each limit that applies to a person, and how much of it is used."""
        now = self._ledger.clock()
        applying = dict.fromkeys(quota for model in (None, *models) for quota in self.quotas(caller.groups, model))
        return [(quota, math.ceil(self._account(caller.person, quota, now).read(now))) for quota in applying]

    def restore_month(self, start: int, spent: Iterable[tuple[str, str, int]]) -> None:
        """`spent` has the tokens that the database knows of, by person and model."""
        floors: dict[str, float] = defaultdict(float)
        for person, model, tokens in spent:
            own = self._settings.models[model].limits if model in self._settings.models else None
            counted_apart = own and any(a.tokens_per_month is not None for a in (own, *own.groups.values()))
            floors[_key(f"{Kind.MONTH} {start}", model if counted_apart else "", person)] += tokens
        self._ledger.set_floors(floors)

    def _account(self, person: str, quota: Quota, now: float) -> Account:
        if quota.kind is Kind.MONTH:
            if self._calendar() >= self._month[1]:
                self._month = month_of(self._calendar())
            return self._ledger.account(_key(f"{Kind.MONTH} {self._month[0]}", quota.model, person), now)
        key = _key(quota.kind, quota.model, person)
        if quota.kind is Kind.CONCURRENT:
            return self._ledger.account(key, now, leased=True)
        return self._ledger.account(key, now, drain=quota.limit / 60)

    def _refusal(self, quota: Quota, account: Account, amount: int, headers: dict[str, str]) -> ApiError:
        limit = f"your limit of {quota.limit:,} {_IN_WORDS[quota.kind]}" + (
            f" for {quota.model}" if quota.model else ""
        )
        code, wait = "rate_limit_exceeded", float(_LONGEST_RETRY_AFTER)
        if quota.kind is Kind.MONTH:
            code, headers["x-should-retry"] = "insufficient_quota", "false"
            renewal = time.strftime("%Y-%m-%d", time.gmtime(self._month[1]))
            left = max(0, quota.limit - account.level)
            message = (
                f"This request may take {amount:,} tokens, and {left:,.0f} are left of {limit}. It renews on {renewal}."
            )
        elif amount > quota.limit:
            headers["x-should-retry"] = "false"
            message = (
                f"This request alone counts as {amount:,}, over {limit}. Shorten it, or lower `max_tokens` or `n`."
            )
        else:
            wait = (account.level + amount - quota.limit) / account.drain if account.drain else 1
            message = f"You have reached {limit}. Try again in {math.ceil(wait)} s."
        headers["retry-after"] = str(min(math.ceil(wait), _LONGEST_RETRY_AFTER))
        return ApiError(429, message, code=code, headers=headers)


def _key(kind: str, model: str, person: str) -> str:
    return f"{kind} {model} {person}"  # a model's name has no space, so no two keys can read the same


def _headers(charges: list[Charge], now: float) -> dict[str, str]:
    headers = {}
    for quota, account, _ in charges:
        if names := _HEADER_NAMES.get(quota.kind):
            level = account.read(now)
            headers[names[0]] = str(quota.limit)
            headers[names[1]] = str(max(0, int(quota.limit - level)))
            headers[names[2]] = f"{math.ceil(level / account.drain) if account.drain else 0}s"
    return headers
