"""One of a person's limits, with its accounts, and what a client is told of it."""

import math
import time
from collections import Counter
from dataclasses import dataclass

from msgspec import Struct

from hotpool_core.errors import LONGEST_RETRY_AFTER, ApiError
from hotpool_gateway.accounting.limits.ledger import Account
from hotpool_gateway.accounting.limits.quotas import Kind, Quota

NEARLY_SPENT = 0.8  # of a budget, from when its people are warned
WARNING_HEADER = "x-hotpool-warning"

_SLACK = 0.1  # of a limit, for what all other processes together have admitted and not yet told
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
class Budget:
    spent: Account
    by_model: Counter[str]  # the person's tokens in the usage records, and those charged here since they were read
    renews_at: int


class Tokens(Struct, frozen=True, gc=False):
    """What a request may take. These differ if it gives no `max_tokens`."""

    likely: int = 0  # which count towards the minute's
    needed: int = 0  # left in the month's: enough for all its answers at their longest, but for one
    most: int = 0  # which are held back from the month's while it runs


@dataclass(slots=True)
class Sharing:
    """A member's view of a project's budget.

    A request without `max_tokens` reserves far more than it will use. So that one member's cannot keep the others
    waiting, a member who has nothing running needs room only beside what the running requests are likely to use.
    """

    likely: Account  # of all members
    running: Account  # requests of this one

    def hold(self, tokens: Tokens, sign: int, now: float) -> None:
        self.likely.add(sign * tokens.likely, now)
        self.running.add(sign, now)


class Limit:
    """For a month's `budget`, the `account` holds only what running requests have reserved."""

    __slots__ = ("account", "budget", "header_names", "in_tokens", "quota", "sharing", "size", "slack")

    def __init__(self, quota: Quota, account: Account, budget: Budget | None, sharing: Sharing | None = None) -> None:
        self.quota, self.account, self.budget, self.sharing = quota, account, budget, sharing
        self.size, self.slack = quota.limit, quota.limit * _SLACK
        self.in_tokens = quota.kind in (Kind.TOKENS, Kind.MONTH)
        self.header_names = _HEADER_NAMES.get(quota.kind)

    @property
    def accounts(self) -> list[Account]:
        shared = [self.sharing.likely, self.sharing.running] if self.sharing else []
        return [*shared, self.account, self.budget.spent] if self.budget else [self.account]

    def committed(self) -> float:
        """Of a budget: what is spent, and what is held against one more request."""
        assert self.budget
        if not (sharing := self.sharing):
            return self.budget.spent.level + self.account.level
        used = self.budget.spent.level + (self.account if sharing.running.level else sharing.likely).level
        self.slack = max(0, self.size - used) * _SLACK  # a tenth of the whole would be many members' answers
        return used

    @property
    def in_words(self) -> str:
        quota = self.quota
        amount = f"{quota.limit:,} {_IN_WORDS[quota.kind]}"
        if quota.project:
            return f"the {amount} of {'' if quota.is_shared else 'your cap in '}the project {quota.project}"
        return f"your limit of {amount}{f' for {quota.model}' if quota.model else ''}"

    def warning(self) -> str | None:
        if self.budget and (spent := self.budget.spent.level) >= NEARLY_SPENT * self.size > 0:
            return f"{math.floor(100 * spent / self.size)}% of {self.in_words} are spent."
        return None

    @property
    def untold(self) -> float:
        """What the other processes have not heard of. It is negative for what was given back."""
        return self.account.own - self.account.reported + (self.budget.spent.own if self.budget else 0)

    def refusal(self, used: float, amount: int, headers: dict[str, str]) -> ApiError:
        quota, limit = self.quota, self.in_words
        code, wait = "rate_limit_exceeded", float(LONGEST_RETRY_AFTER)
        if self.budget:
            code, headers["x-should-retry"] = "insufficient_quota", "false"
            left = max(0, quota.limit - used)
            message = f"This request may take {amount:,} tokens, and {left:,.0f} are left of {limit}."
            message += f" {renewal_of(self.budget.renews_at)}" + (
                " A shorter prompt, or a lower `max_tokens` or `n`, may fit." if left else ""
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


def headers_of(limits: list[Limit]) -> dict[str, str]:
    """Their accounts must just have been read."""
    headers = {}
    for each in limits:
        if each.header_names:
            limit, remaining, reset = each.header_names
            most, level = each.size, each.account.level
            headers[limit] = f"{most}"
            headers[remaining] = f"{int(most - level)}" if level < most else "0"
            headers[reset] = f"{math.ceil(level * 60 / most) if most else 0}s"
        elif each.budget and (warning := each.warning()):
            headers[WARNING_HEADER] = warning.encode("ascii", "replace").decode()  # a model's name may be any text
    return headers


def renewal_of(moment: int) -> str:
    return f"It renews on {time.strftime('%Y-%m-%d', time.gmtime(moment))}."
