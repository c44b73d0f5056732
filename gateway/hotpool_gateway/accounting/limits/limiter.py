"""Admits a request within its person's limits.

It never waits, for Redis or anything else. That is why it is written by hand: the libraries ask Redis for each request.
"""

import math
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import lru_cache

from hotpool_core.errors import LONGEST_RETRY_AFTER, ApiError, unavailable
from hotpool_core.settings import Settings
from hotpool_gateway.accounting.limits.ledger import WATCH_FOR, Account, Ledger
from hotpool_gateway.accounting.limits.quotas import Kind, Quota, month_of, quotas
from hotpool_gateway.identity.caller import Caller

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


class _Rule:
    """A quota, with all that would otherwise be worked out from it for every request."""

    __slots__ = ("drain", "header_names", "in_tokens", "key", "leased", "limit", "monthly", "quota")

    def __init__(self, quota: Quota) -> None:
        self.quota, self.limit = quota, quota.limit
        self.key = f"{quota.kind} {quota.model} "  # a model's name has no space, so no two keys can read the same
        self.monthly = quota.kind is Kind.MONTH
        self.in_tokens = quota.kind in (Kind.TOKENS, Kind.MONTH)
        # A month's reservations are leased like slots, or those of a process that crashed would stay all month.
        self.leased = quota.kind in (Kind.CONCURRENT, Kind.MONTH)
        self.drain = 0 if self.leased else quota.limit / 60
        self.header_names = _HEADER_NAMES.get(quota.kind)


Charge = tuple[_Rule, Account, int]


@dataclass(slots=True)
class Reservation:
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
        self._rules = lru_cache(maxsize=4096)(lambda groups, model: tuple(map(_Rule, self.quotas(groups, model))))
        self._record = lru_cache(maxsize=50_000)(self._recorded_under)

    def reserve(
        self, caller: Caller, model: str, estimate: Callable[[], int], *, only_budgets: bool = False
    ) -> Reservation:
        """Reserve a slot, a request and the estimated tokens: all of them, or none and a 429."""
        now, tokens = self._ledger.clock(), 0
        charges: list[Charge] = []
        for rule in self._rules(caller.groups, model):
            if rule.monthly or not only_budgets:
                amount = (tokens := tokens or estimate()) if rule.in_tokens else 1
                charges.append((rule, self._account(caller.person, rule, now), amount))
        for rule, account, amount in reversed(charges):  # the limit that lasts longest is the one to name
            spent = self._spent(caller, rule, now).read(now) if rule.monthly else 0
            if (used := account.read(now) + spent) + amount <= rule.limit:
                continue
            if only_budgets and spent + amount <= rule.limit:  # running requests hold more than they will use
                raise unavailable("The rest of your budget is reserved for other requests.", code="budget_reserved")
            for _, other, _ in charges:
                other.read(now)
            raise self._refusal(rule.quota, used, amount, _headers(charges))
        for _, account, amount in charges:
            account.add(amount, now)
        return Reservation(caller, charges, _headers(charges))

    def settle(self, reservation: Reservation, tokens: int) -> None:
        """Give the slot back, and replace the estimate by the true count."""
        now = self._ledger.clock()
        for rule, account, reserved in reservation.charges:
            if rule.leased:
                account.add(-reserved, now)
            elif rule.in_tokens:
                dropped = now - account.used_at >= WATCH_FOR  # by the ledger, while a long request ran
                (self._account(reservation.caller.person, rule, now) if dropped else account).add(
                    tokens - reserved, now
                )
            if rule.monthly:
                self._spent(reservation.caller, rule, now).add(tokens, now)

    def use_of_limits(self, caller: Caller, models: Iterable[str]) -> list[tuple[Quota, int]]:
        """Each limit that applies to a person, and how much of it is used."""
        now = self._ledger.clock()

        def account(rule: _Rule) -> Account:
            return self._spent(caller, rule, now) if rule.monthly else self._account(caller.person, rule, now)

        applying = {rule.quota: rule for model in (None, *models) for rule in self._rules(caller.groups, model)}
        return [(quota, math.ceil(account(rule).read(now))) for quota, rule in applying.items()]

    def restore_month(self, start: int, spent: Iterable[tuple[str, str, int]]) -> None:
        """`spent` has the tokens that the database knows of, by person and model."""
        self._recorded = {}
        self._record.cache_clear()
        for person, model, tokens in spent:
            self._recorded.setdefault((start, person), {})[model] = tokens

    def _account(self, person: str, rule: _Rule, now: float) -> Account:
        return self._ledger.account(rule.key + person, now, drain=rule.drain, leased=rule.leased)

    def _spent(self, caller: Caller, rule: _Rule, now: float) -> Account:
        if self._calendar() >= self._month[1]:
            self._month = month_of(self._calendar())
        key, floor = self._record(self._month[0], caller.person, caller.groups, rule)
        account = self._ledger.account(key, now)
        account.floor = floor
        return account

    def _recorded_under(self, month: int, person: str, groups: frozenset[str], rule: _Rule) -> tuple[str, int]:
        """The key of the month's account, and the tokens that the database has for it."""
        recorded, quota = self._recorded.get((month, person), {}), rule.quota
        spent = sum(tokens for model, tokens in recorded.items() if quota in self.quotas(groups, model))
        return f"spent-{month} {quota.model} {person}", spent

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


def _headers(charges: list[Charge]) -> dict[str, str]:
    headers = {}
    for rule, account, _ in charges:
        if rule.header_names:
            limit, remaining, reset = rule.header_names
            level = account.level  # which `reserve` has just brought up to date
            headers[limit] = f"{rule.limit}"
            headers[remaining] = f"{int(rule.limit - level)}" if level < rule.limit else "0"
            headers[reset] = f"{math.ceil(level / rule.drain) if rule.drain else 0}s"
    return headers
