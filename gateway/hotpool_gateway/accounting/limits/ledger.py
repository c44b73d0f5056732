"""This process's view of the shared counters. Requests use it at once; it is exchanged in the background."""

import logging
import time
from collections.abc import Callable
from dataclasses import dataclass

from hotpool_gateway.accounting.limits.counters import Counters, CountersUnavailable, Fill, Share

log = logging.getLogger(__name__)

SYNC_INTERVAL = 0.5
WATCH_FOR = 120  # how long an unused account is kept up to date
_KEEP_UNDRAINING = 32 * 86400


@dataclass(slots=True)
class Account:
    """A level that drains, or that does not (a month's tokens); or, if `leased`, a count of what is held now."""

    drain: float
    leased: bool
    measured_at: float
    used_at: float
    level: float = 0
    own: float = 0  # if leased, what this process holds; otherwise what it has added and not yet reported
    floor: float = 0

    def read(self, now: float) -> float:
        level = self.level - self.drain * (now - self.measured_at)
        self.level, self.measured_at = level if level > self.floor else self.floor, now  # `max` takes twice as long
        return self.level

    def add(self, amount: float, now: float) -> None:
        level = (self.read(now) if self.drain and self.measured_at != now else self.level) + amount
        self.level = level if level > self.floor else self.floor
        self.own += amount


class Ledger:
    def __init__(self, counters: Counters, process: str, clock: Callable[[], float] = time.monotonic) -> None:
        self.clock = clock
        self._counters = counters
        self._process = process
        self._accounts: dict[str, Account] = {}
        self._alone = False

    def account(self, key: str, now: float, *, drain: float = 0, leased: bool = False) -> Account:
        if not (account := self._accounts.get(key)):
            account = self._accounts[key] = Account(drain, leased, now, now)
        account.drain, account.used_at = drain, now
        return account

    async def sync(self) -> None:
        now = self.clock()
        self._accounts = {key: account for key, account in self._accounts.items() if _matters(account, now)}
        accounts = list(self._accounts.values())
        changes = [_change(key, account) for key, account in self._accounts.items()]
        try:
            totals = await self._counters.exchange(self._process, changes) if changes else []
        except CountersUnavailable as error:
            self._go_alone(accounts, error)
            return
        if self._alone and changes:
            log.info("limits are shared again")
            self._alone = False
        now = self.clock()
        for account, change, total in zip(accounts, changes, totals, strict=True):
            meanwhile = account.own - change.amount
            account.level, account.measured_at = max(0, total + meanwhile), now
            if not account.leased:
                account.own = meanwhile

    def _go_alone(self, accounts: list[Account], error: CountersUnavailable) -> None:
        if not self._alone:
            log.warning("Redis does not answer, so this process applies the limits by itself: %s", error)
        self._alone = True
        for account in accounts:
            if account.leased:
                account.level = account.own
            elif account.drain:  # reported whole after a long outage, it would lock the person out
                account.own = min(account.own, account.read(self.clock()))
            else:  # the exchange may have been made all the same, and must not count twice
                account.own = 0


def _matters(account: Account, now: float) -> bool:
    return account.own != 0 or now - account.used_at < WATCH_FOR


def _change(key: str, account: Account) -> Fill | Share:
    if account.leased:
        return Share(key, account.own)
    if account.drain:
        return Fill(key, account.own, account.drain)
    # It only ever grows, so what we know of it is a floor, which restores it after Redis has lost it.
    return Fill(key, account.own, floor=max(account.floor, account.level), keep=_KEEP_UNDRAINING)
