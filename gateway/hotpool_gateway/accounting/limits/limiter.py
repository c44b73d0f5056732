"""Admits a request within the limits of its person and its project.

It decides from this process's ledger, which is why it is written by hand: the libraries ask Redis for each request.
Only a request that the ledger cannot yet decide stands in line: one for whose tokens the person's running requests
leave no room in the budget, or one in a burst that the other processes must hear of first.
"""

import asyncio
import math
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import lru_cache

from msgspec import Struct
from msgspec.structs import replace

from hotpool_core.errors import ApiError
from hotpool_core.settings import Settings
from hotpool_gateway.accounting.limits.ledger import WATCH_FOR, Ledger
from hotpool_gateway.accounting.limits.limit import WARNING_HEADER, Budget, Limit, Sharing, Tokens, headers_of
from hotpool_gateway.accounting.limits.lines import Lines
from hotpool_gateway.accounting.limits.projects import Payer, ProjectRules
from hotpool_gateway.accounting.limits.quotas import Kind, Quota, month_of, quotas
from hotpool_gateway.identity.caller import Caller

_KEEP_LIMITS = WATCH_FOR / 4  # so that the ledger cannot have dropped their accounts
_MOST_KEPT = 50_000
_LEAST_PATIENCE = 1
_NO_TOKENS = Tokens()
_RECORDED_WITHIN = 15  # seconds, in which every live process has written what it charged


class Wish(Struct):
    caller: Caller
    model: str
    estimate: Callable[[], Tokens]
    only_budgets: bool = False
    made_at: float = 0


class Reservation(Struct, eq=False):
    """What a request holds. It must be settled, however the request ends."""

    wish: Wish
    limits: list[Limit]
    tokens: Tokens
    headers: dict[str, str]
    written: int = 0  # further tokens of its stream that count towards the minute's


class Limiter:
    def __init__(self, settings: Settings, ledger: Ledger, calendar: Callable[[], float] = time.time) -> None:
        self.projects = ProjectRules()
        self._ledger = ledger
        self._calendar = calendar
        self._recorded: dict[int, dict[Payer, Counter[str]]] = {}  # tokens by month, payer and model
        self._recorded_until = -math.inf
        self._lines = Lines()
        self._streams: dict[Reservation, Callable[[], int]] = {}
        ledger.on_news = self._lines.wake_everyone
        self.configure(settings)

    def configure(self, settings: Settings) -> None:
        self._quotas = lru_cache(maxsize=4096)(lambda groups, model: tuple(quotas(settings, groups, model)))
        self.projects.configure(settings)
        self._forget_limits()

    def reserve(self, wish: Wish, *, in_turn: bool = False) -> Reservation | None:
        """A slot, a request and the estimated tokens: all of them, or none and a 429. None if it is undecided."""
        if wish.caller.project and not in_turn and self._lines.anyone_waits_in(wish.caller.project):
            return None
        now, others, tokens, undecided = self._ledger.clock(), self._ledger.others, _NO_TOKENS, False
        if self.projects.apply:
            self.projects.require_a_payer(wish.caller)
            if refusal := self.projects.refusal(wish.caller):
                raise refusal
        limits = self._limits_of(wish.caller, wish.model, now)
        if wish.only_budgets:
            limits = [limit for limit in limits if limit.budget]
        for limit in reversed(limits):  # the limit that lasts longest is the one to name
            if limit.in_tokens and tokens is _NO_TOKENS:
                tokens = wish.estimate()
            account = limit.account
            if limit.budget:
                used, amount = limit.committed(), tokens.needed
            else:
                used, amount = (
                    account.level if account.leased else account.read(now),
                    tokens.likely if limit.in_tokens else 1,
                )
            if used + amount > limit.size:
                self._refuse_unless_it_may_pass(wish, limit, amount, limits)
                undecided = True
            elif others and (
                ((untold := limit.untold) > 0 and (untold + amount) * others > limit.slack)
                or (limit.sharing and not account.heard_at)  # other members may have spent it elsewhere
            ):
                self._ledger.hurry(limit.accounts)
                undecided = True
        if undecided:
            return None
        for limit in limits:  # each has just been read
            held = (tokens.most if limit.budget else tokens.likely) if limit.in_tokens else 1
            limit.account.level += held
            limit.account.own += held
            if limit.sharing:
                limit.sharing.hold(tokens, 1, now)
        if others:
            self._tell_in_good_time(limits)
        headers = headers_of(limits)
        for warning in self.projects.warnings(wish.caller) if wish.caller.project else ():
            headers[WARNING_HEADER] = warning
        return Reservation(wish, limits, tokens, headers)

    async def reserve_in_turn(self, wish: Wish, deadline: float) -> Reservation:
        """For a wish that is undecided."""
        caller, is_urgent, now = wish.caller, not wish.only_budgets, self._ledger.clock()
        if self._lines.anyone_waits_in(caller.project):
            await asyncio.sleep(0)  # those who have just been woken look first
            if reservation := self.reserve(wish, in_turn=True):
                return reservation
        for limit in self._at_once(caller, wish.model) if is_urgent else ():
            if limit.account.own + self._lines.urgent(caller.person) >= limit.size:
                raise limit.refusal(limit.size, 1, {})
        try:
            async with (
                asyncio.timeout(max(deadline - now, _LEAST_PATIENCE)),
                self._lines.at_the_front(caller, wish.model, is_urgent=is_urgent) as waiter,
            ):
                while waiter.gives_way or not (reservation := self.reserve(wish, in_turn=True)):
                    waiter.news.clear()
                    await waiter.news.wait()
                return reservation
        except TimeoutError:
            raise _still_undecided(wish, self._limits_of(caller, wish.model, self._ledger.clock())) from None

    def follow(self, reservation: Reservation, written: Callable[[], int]) -> None:
        """Count a stream's tokens while they are written, unless they are reserved already."""
        if reservation.tokens.most > reservation.tokens.likely:
            self._streams[reservation] = written

    async def count_streams(self) -> None:
        now = self._ledger.clock()
        for reservation, written in self._streams.items():
            more = written() - reservation.written
            reservation.written += more
            for limit in self._limits_of(reservation.wish.caller, reservation.wish.model, now):
                if limit.in_tokens and not (limit.budget or reservation.wish.only_budgets):
                    limit.account.add(more, now)

    def settle(self, reservation: Reservation, tokens: int) -> None:
        """Give the slot back, and replace the estimate by the true count."""
        now, wish = self._ledger.clock(), reservation.wish
        self._streams.pop(reservation, None)
        for held in reservation.limits:
            if held.account.leased:
                held.account.add(-reservation.tokens.most if held.in_tokens else -1, now)
            if held.sharing:
                held.sharing.hold(reservation.tokens, -1, now)
        for limit in (limits := self._limits_of(wish.caller, wish.model, now)):  # the month may have changed, say
            if budget := limit.budget:
                budget.spent.add(tokens, now)
                budget.spent.floor += tokens
                budget.by_model[wish.model] += tokens
            elif limit.in_tokens and not wish.only_budgets:
                limit.account.add(tokens - reservation.tokens.likely - reservation.written, now)
        if self._ledger.others:
            self._tell_in_good_time(limits)
        self._lines.wake_after(wish.caller)

    @contextmanager
    def one_more_at_once(self, caller: Caller, model: str) -> Iterator[None]:
        slots = [limit.account for limit in self._at_once(caller, model)]
        for account in slots:
            account.add(1, self._ledger.clock())
        try:
            yield
        finally:
            for account in slots:
                account.add(-1, self._ledger.clock())

    def is_spent(self, caller: Caller, model: str) -> bool:
        limits = self._limits_of(caller, model, self._ledger.clock())
        no_tokens = any(limit.budget and limit.budget.spent.level >= limit.size for limit in limits)
        return no_tokens or bool(self.projects.refusal(caller))

    def require_means(self, caller: Caller, model: str) -> None:
        """Of someone who would start a model without calling it."""
        if not caller.projects:
            self.projects.require_a_payer(caller)
        if not caller.admin and self.is_spent(caller, model):
            raise ApiError(
                429,
                "Your budget for this month is spent.",
                code="insufficient_quota",
                headers={"x-should-retry": "false"},
            )

    def warnings(self, caller: Caller) -> list[str]:
        """Of the person's general budget, and of those in each of their projects."""
        found: list[str | None] = []
        for each in [replace(caller, project=project) for project in caller.projects] or [caller]:
            found += (limit.warning() for limit in self._limits_of(each, None, self._ledger.clock()))
            found += self.projects.warnings(each)
        return list(dict.fromkeys(filter(None, found)))

    def use_of_limits(self, caller: Caller, models: Iterable[str]) -> list[tuple[Quota, int]]:
        """Each limit that applies to a person, and how much of it is used."""
        now = self._ledger.clock()
        limits = {limit.quota: limit for model in (None, *models) for limit in self._limits_of(caller, model, now)}
        return [(quota, math.ceil(limit.accounts[-1].read(now))) for quota, limit in limits.items()]

    def restore_month(
        self, start: int, spent: Iterable[tuple[str, str, int]], in_projects: Iterable[tuple[Payer, int]] = ()
    ) -> None:
        """`spent` has the tokens that the database knows of, by person and model."""
        recorded = defaultdict[Payer, Counter[str]](Counter)
        for person, model, tokens in spent:
            recorded["", person][model] = tokens
        for payer, tokens in in_projects:
            recorded[payer][""] = tokens
        self._recorded[start] = recorded
        for month in sorted(self._recorded.keys() - {start})[:-1]:  # one other is kept, since the clock may go back
            del self._recorded[month]
        self._recorded_until = self._ledger.clock() - _RECORDED_WITHIN
        self._forget_limits()

    def _refuse_unless_it_may_pass(self, wish: Wish, limit: Limit, amount: int, limits: list[Limit]) -> None:
        account = limit.account
        if limit.budget and limit.budget.spent.level + amount <= limit.size:
            return  # running requests hold more than they will use
        in_doubt = account.leased and account.level > account.own and account.heard_at < wish.made_at
        if in_doubt and self._ledger.others and not limit.budget:  # the person's request elsewhere may have ended
            self._ledger.hurry([account])
            return
        for other in limits:
            other.account.read(self._ledger.clock())
        raise limit.refusal(limit.accounts[-1].level, amount, headers_of(limits))

    def _at_once(self, caller: Caller, model: str) -> list[Limit]:
        limits = self._limits_of(caller, model, self._ledger.clock())
        return [limit for limit in limits if limit.quota.kind is Kind.CONCURRENT]

    def _tell_in_good_time(self, limits: list[Limit]) -> None:
        for limit in limits:
            if 2 * abs(limit.untold) * self._ledger.others > limit.slack:
                self._ledger.hurry(limit.accounts)

    def _limits_of(self, caller: Caller, model: str | None, now: float) -> list[Limit]:
        if now - self._renewed_at > _KEEP_LIMITS or not self._month[0] <= self._calendar() < self._month[1]:
            self._forget_limits()
        if (limits := self._limits.get(key := (caller.person, caller.groups, caller.project, model))) is None:
            if len(self._limits) > _MOST_KEPT:
                self._forget_limits()
            applying = *self._quotas(caller.groups, model), *self.projects.token_quotas(caller)
            limits = self._limits[key] = [self._open(caller, quota, now) for quota in applying]
        return limits

    def _forget_limits(self) -> None:
        self._limits: dict[tuple[str, frozenset[str], str, str | None], list[Limit]] = {}
        self._renewed_at, self._month = self._ledger.clock(), month_of(self._calendar())

    def _open(self, caller: Caller, quota: Quota, now: float) -> Limit:
        # A month's reservations are leased like slots, or those of a process that crashed would stay all month.
        leased = quota.kind in (Kind.CONCURRENT, Kind.MONTH)
        payer = quota.project, quota.member if quota.project else caller.person
        # Neither a model's name nor a project's has a space, and no person's begins with `in`, so no two read the same.
        whose = f" in {quota.project} {payer[1]}" if quota.project else f"{quota.model} {caller.person}"
        account = self._ledger.account(
            f"{quota.kind} {whose}", now, drain=0 if leased else quota.limit / 60, leased=leased
        )
        if quota.kind is not Kind.MONTH:
            return Limit(quota, account, None)
        start, end = self._month
        by_model = self._recorded.setdefault(start, {}).setdefault(payer, Counter())
        counted = (model for model in by_model if quota.project or quota in self._quotas(caller.groups, model))
        recorded = sum(map(by_model.__getitem__, counted))
        spent = self._ledger.account(f"spent-{start} {whose}", now)
        spent.agree_with(recorded, self._recorded_until, now)
        keys = f"likely {whose}", f"running {whose} {caller.person}"
        sharing = Sharing(*(self._ledger.account(key, now, leased=True) for key in keys)) if quota.is_shared else None
        return Limit(quota, account, Budget(spent, by_model, end), sharing)


def _still_undecided(wish: Wish, limits: list[Limit]) -> ApiError:
    message, code = "You have sent too many requests at once. Try again.", "rate_limit_exceeded"
    if any(limit.budget and limit.account.level for limit in limits):
        message = "Your running requests may take the rest of your budget. Wait for them, or set `max_tokens`."
        if any(limit.sharing and limit.committed() + wish.estimate().needed > limit.size for limit in limits):
            message = "Running requests may take the rest of your project's budget. Wait for them, or set `max_tokens`."
        code = "budget_reserved"
    return ApiError(503 if wish.only_budgets else 429, message, code=code, headers={"retry-after": "5"})
