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

_KEEP_LIMITS = WATCH_FOR / 4  # so that the ledger cannot have dropped their accounts
_MOST_KEPT = 50_000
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


@dataclass(slots=True)
class _Limit:
    """One of a person's quotas, with its accounts."""

    quota: Quota
    in_tokens: bool
    account: Account
    spent: Account | None  # for a month's budget, whose `account` holds only what running requests have reserved
    header_names: tuple[str, ...] | None


@dataclass(slots=True)
class Reservation:
    """What a request holds. It must be settled, however the request ends."""

    caller: Caller
    model: str
    limits: list[_Limit]
    tokens: int
    only_budgets: bool
    headers: dict[str, str]


class Limiter:
    def __init__(self, settings: Settings, ledger: Ledger, calendar: Callable[[], float] = time.time) -> None:
        self._ledger = ledger
        self._calendar = calendar
        self._recorded: dict[tuple[int, str], dict[str, int]] = {}  # tokens by month and person, then by model
        self.configure(settings)

    def configure(self, settings: Settings) -> None:
        self._quotas = lru_cache(maxsize=4096)(lambda groups, model: tuple(quotas(settings, groups, model)))
        self._forget_limits()

    def reserve(
        self, caller: Caller, model: str, estimate: Callable[[], int], *, only_budgets: bool = False
    ) -> Reservation:
        """Reserve a slot, a request and the estimated tokens: all of them, or none and a 429."""
        now, tokens = self._ledger.clock(), 0
        limits = self._limits_of(caller, model, now)
        if only_budgets:
            limits = [limit for limit in limits if limit.spent]
        for limit in reversed(limits):  # the limit that lasts longest is the one to name
            amount = (tokens := tokens or estimate()) if limit.in_tokens else 1
            spent = limit.spent.level if limit.spent else 0
            used = spent + (limit.account.level if limit.account.leased else limit.account.read(now))
            if used + amount <= limit.quota.limit:
                continue
            if only_budgets and spent + amount <= limit.quota.limit:  # running requests hold more than they will use
                raise unavailable("The rest of your budget is reserved for other requests.", code="budget_reserved")
            for other in limits:
                other.account.read(now)
            raise self._refusal(limit.quota, used, amount, _headers(limits))
        for limit in limits:  # each has just been read
            account, amount = limit.account, tokens if limit.in_tokens else 1
            account.level += amount
            account.own += amount
        return Reservation(caller, model, limits, tokens, only_budgets, _headers(limits))

    def settle(self, reservation: Reservation, tokens: int) -> None:
        """Give the slot back, and replace the estimate by the true count."""
        now = self._ledger.clock()
        for held in reservation.limits:
            if held.account.leased:
                held.account.add(-reservation.tokens if held.in_tokens else -1, now)
        for limit in self._limits_of(reservation.caller, reservation.model, now):  # the month may have changed, say
            if limit.spent:
                limit.spent.add(tokens, now)
            elif limit.in_tokens and not reservation.only_budgets:
                limit.account.add(tokens - reservation.tokens, now)

    def use_of_limits(self, caller: Caller, models: Iterable[str]) -> list[tuple[Quota, int]]:
        """Each limit that applies to a person, and how much of it is used."""
        now = self._ledger.clock()
        limits = {limit.quota: limit for model in (None, *models) for limit in self._limits_of(caller, model, now)}
        return [(quota, math.ceil((limit.spent or limit.account).read(now))) for quota, limit in limits.items()]

    def restore_month(self, start: int, spent: Iterable[tuple[str, str, int]]) -> None:
        """`spent` has the tokens that the database knows of, by person and model."""
        self._recorded = {}
        for person, model, tokens in spent:
            self._recorded.setdefault((start, person), {})[model] = tokens
        self._forget_limits()

    def _limits_of(self, caller: Caller, model: str | None, now: float) -> list[_Limit]:
        if (
            now - self._renewed_at > _KEEP_LIMITS
            or len(self._limits) > _MOST_KEPT
            or self._calendar() >= self._month[1]
        ):
            self._forget_limits()
        if (limits := self._limits.get(key := (caller.person, caller.groups, model))) is None:
            limits = [self._open(caller, quota, now) for quota in self._quotas(caller.groups, model)]
            self._limits[key] = limits
        return limits

    def _forget_limits(self) -> None:
        self._limits: dict[tuple[str, frozenset[str], str | None], list[_Limit]] = {}
        self._renewed_at, self._month = self._ledger.clock(), month_of(self._calendar())

    def _open(self, caller: Caller, quota: Quota, now: float) -> _Limit:
        # A month's reservations are leased like slots, or those of a process that crashed would stay all month.
        leased = quota.kind in (Kind.CONCURRENT, Kind.MONTH)
        whose = f"{quota.model} {caller.person}"  # a model's name has no space, so no two keys can read the same
        account = self._ledger.account(
            f"{quota.kind} {whose}", now, drain=0 if leased else quota.limit / 60, leased=leased
        )
        spent = self._ledger.account(f"spent-{self._month[0]} {whose}", now) if quota.kind is Kind.MONTH else None
        if spent:
            recorded = self._recorded.get((self._month[0], caller.person), {})
            spent.floor = sum(used for model, used in recorded.items() if quota in self._quotas(caller.groups, model))
            spent.read(now)  # which raises it to that floor
        in_tokens = quota.kind in (Kind.TOKENS, Kind.MONTH)
        return _Limit(quota, in_tokens, account, spent, _HEADER_NAMES.get(quota.kind))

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


def _headers(limits: list[_Limit]) -> dict[str, str]:
    headers = {}
    for each in limits:
        if each.header_names:
            limit, remaining, reset = each.header_names
            most, level = each.quota.limit, each.account.level  # which `reserve` has just brought up to date
            headers[limit] = f"{most}"
            headers[remaining] = f"{int(most - level)}" if level < most else "0"
            headers[reset] = f"{math.ceil(level * 60 / most) if most else 0}s"
    return headers
