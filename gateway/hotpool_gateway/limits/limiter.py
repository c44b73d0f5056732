"""Admits a request within its person's limits. It never waits, for Redis or anything else."""

import math
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import lru_cache

from hotpool_core.errors import LONGEST_RETRY_AFTER, ApiError, unavailable
from hotpool_core.settings import Settings
from hotpool_gateway.auth.caller import Caller
from hotpool_gateway.limits.ledger import Account, Ledger
from hotpool_gateway.limits.quotas import Kind, Quota, month_of, quotas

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

    caller: Caller
    charges: list[Charge]
    headers: dict[str, str]


class Limiter:
    def __init__(self, settings: Settings, ledger: Ledger, calendar: Callable[[], float] = time.time) -> None:
        self._ledger = ledger
        self._calendar = calendar
        self._month = month_of(calendar())
        self._recorded: dict[tuple[int, str], dict[str, int]] = {}  # tokens by month and person, then by model
        self.configure(settings)

    def configure(self, settings: Settings) -> None:
        self._settings = settings
        self.quotas = lru_cache(maxsize=4096)(lambda groups, model: tuple(quotas(settings, groups, model)))
        self._floor = lru_cache(maxsize=50_000)(self._recorded_under)

    def admit(self, caller: Caller, model: str, estimate: Callable[[], int], *, only_budgets: bool = False) -> Lease:
        """Reserve a slot, a request and the estimated tokens: all of them, or none and a 429."""
        now, tokens = self._ledger.clock(), None
        charges: list[Charge] = []
        for quota in self.quotas(caller.groups, model):
            if only_budgets and quota.kind is not Kind.MONTH:
                continue
            if quota.kind in (Kind.TOKENS, Kind.MONTH):
                amount = tokens = tokens or estimate()
            else:
                amount = 1
            charges.append((quota, self._account(caller.person, quota, now), amount))
        for quota, account, amount in reversed(charges):  # the limit that lasts longest is the one to name
            spent = self._spent(caller, quota, now).read(now) if quota.kind is Kind.MONTH else 0
            if (used := account.read(now) + spent) + amount <= quota.limit:
                continue
            if only_budgets and spent + amount <= quota.limit:  # running requests hold more than they will use
                raise unavailable("The rest of your budget is reserved for other requests.", code="budget_reserved")
            for _, other, _ in charges:
                other.read(now)
            raise self._refusal(quota, used, amount, _headers(charges))
        for _, account, amount in charges:
            account.add(amount, now)
        return Lease(caller, charges, _headers(charges))

    def settle(self, lease: Lease, tokens: int) -> None:
        """Give the slot back, and replace the estimate by the true count."""
        now = self._ledger.clock()
        for quota, _, reserved in lease.charges:
            # Looked up again, since the ledger may have dropped an account while a long request ran.
            if quota.kind is not Kind.REQUESTS:
                used = tokens if quota.kind is Kind.TOKENS else 0
                self._account(lease.caller.person, quota, now).add(used - reserved, now)
            if quota.kind is Kind.MONTH:
                self._spent(lease.caller, quota, now).add(tokens, now)

    def standing(self, caller: Caller, models: Iterable[str]) -> list[tuple[Quota, int]]:
        """Each limit that applies to a person, and how much of it is used."""
        now = self._ledger.clock()

        def account(quota: Quota) -> Account:
            monthly = quota.kind is Kind.MONTH
            return self._spent(caller, quota, now) if monthly else self._account(caller.person, quota, now)

        applying = dict.fromkeys(quota for model in (None, *models) for quota in self.quotas(caller.groups, model))
        return [(quota, math.ceil(account(quota).read(now))) for quota in applying]

    def restore_month(self, start: int, spent: Iterable[tuple[str, str, int]]) -> None:
        """`spent` has the tokens that the database knows of, by person and model."""
        self._recorded = {}
        self._floor.cache_clear()
        for person, model, tokens in spent:
            self._recorded.setdefault((start, person), {})[model] = tokens

    def _account(self, person: str, quota: Quota, now: float) -> Account:
        """A month's reservations are leased like slots, or those of a process that crashed would stay all month."""
        key = _key(quota.kind, quota.model, person)
        if quota.kind in (Kind.CONCURRENT, Kind.MONTH):
            return self._ledger.account(key, now, leased=True)
        return self._ledger.account(key, now, drain=quota.limit / 60)

    def _spent(self, caller: Caller, quota: Quota, now: float) -> Account:
        if self._calendar() >= self._month[1]:
            self._month = month_of(self._calendar())
        account = self._ledger.account(_key(f"spent-{self._month[0]}", quota.model, caller.person), now)
        account.floor = self._floor(self._month[0], caller.person, caller.groups, quota)
        return account

    def _recorded_under(self, month: int, person: str, groups: frozenset[str], quota: Quota) -> int:
        recorded = self._recorded.get((month, person), {})
        return sum(tokens for model, tokens in recorded.items() if quota in self.quotas(groups, model))

    def _refusal(self, quota: Quota, used: float, amount: int, headers: dict[str, str]) -> ApiError:
        limit = f"your limit of {quota.limit:,} {_IN_WORDS[quota.kind]}" + (
            f" for {quota.model}" if quota.model else ""
        )
        code, wait = "rate_limit_exceeded", float(LONGEST_RETRY_AFTER)
        if quota.kind is Kind.MONTH:
            code, headers["x-should-retry"] = "insufficient_quota", "false"
            renewal = time.strftime("%Y-%m-%d", time.gmtime(self._month[1]))
            left = max(0, quota.limit - used)
            message = (
                f"This request may take {amount:,} tokens, and {left:,.0f} are left of {limit}. It renews on {renewal}."
            )
        elif amount > quota.limit:
            headers["x-should-retry"] = "false"
            message = (
                f"This request alone counts as {amount:,}, over {limit}. Shorten it, or lower `max_tokens` or `n`."
            )
        else:
            wait = 1 if quota.kind is Kind.CONCURRENT else (used + amount - quota.limit) * 60 / quota.limit
            message = f"You have reached {limit}. Try again in {math.ceil(wait)} s."
        headers["retry-after"] = str(min(math.ceil(wait), LONGEST_RETRY_AFTER))
        return ApiError(429, message, code=code, headers=headers)


@lru_cache(maxsize=50_000)
def _key(kind: str, model: str, person: str) -> str:
    return f"{kind} {model} {person}"  # a model's name has no space, so no two keys can read the same


def _headers(charges: list[Charge]) -> dict[str, str]:
    headers = {}
    for quota, account, _ in charges:
        if names := _HEADER_NAMES.get(quota.kind):
            level = account.level  # which `admit` has just brought up to date
            headers[names[0]] = str(quota.limit)
            headers[names[1]] = str(max(0, int(quota.limit - level)))
            headers[names[2]] = f"{math.ceil(level / account.drain) if account.drain else 0}s"
    return headers
