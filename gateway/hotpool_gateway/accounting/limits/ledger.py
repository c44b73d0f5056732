"""This process's view of the shared counters. Requests use it at once; it is exchanged in the background."""

import asyncio
import logging
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from hotpool_core.tasks import in_background, spawn
from hotpool_gateway.accounting.limits.counters import Counters, CountersUnavailable, Fill, Share

log = logging.getLogger(__name__)

SYNC_INTERVAL = 0.5
WATCH_FOR = 120  # how long an unused account is kept up to date
_KEEP_UNDRAINING = 60  # after that. By then the usage records have all of it
_AT_ONCE = 500  # accounts in one exchange, which holds both this loop and Redis
# An exchange is late after so many naps. Unlike a timeout, they stretch when it is this process that is busy.
_NAPS, _NAP = 10, 0.02


@dataclass(slots=True, eq=False)
class Account:
    """A level that drains, or that does not (a month's tokens); or, if `leased`, a count of what is held now."""

    key: str
    drain: float
    leased: bool
    measured_at: float
    used_at: float
    level: float = 0
    own: float = 0  # if leased, what this process holds; otherwise what it has added and not yet reported
    reported: float = 0  # if leased, what the others are sure to know of that
    heard_at: float = 0  # when its last exchange began
    floor: float = 0
    unproven: tuple[float, float] | None = None  # a level that was above the usage records, and when

    def read(self, now: float) -> float:
        level = self.level - self.drain * (now - self.measured_at)
        self.level, self.measured_at = level if level > self.floor else self.floor, now  # `max` takes twice as long
        return self.level

    def add(self, amount: float, now: float) -> None:
        level = (self.read(now) if self.drain and self.measured_at != now else self.level) + amount
        self.level = level if level > self.floor else self.floor
        self.own += amount

    def agree_with(self, recorded: float, complete_until: float, now: float) -> None:
        """The usage records are the truth. What never reached them, as in a crash, is taken back."""
        self.floor = recorded
        if self.unproven and self.unproven[1] < complete_until:
            self.add(min(0, recorded - self.unproven[0]), now)
            self.unproven = None
        if self.read(now) > recorded and not self.unproven:
            self.unproven = self.level, now


class Ledger:
    def __init__(
        self, counters: Counters, process: str, clock: Callable[[], float] = time.monotonic, *, is_shared: bool = False
    ) -> None:
        self.clock = clock
        self.others = self._least_others = int(is_shared)  # processes that hear from this one; one may be starting
        self.problem: str | None = None  # with the counters, for which it is on its own
        self.on_news: Callable[[], None] = lambda: None
        self._counters = counters
        self._process = process
        self._accounts: dict[str, Account] = {}
        self._processes = Account("processes", 0, True, 0, 0, own=1)
        self._exchanging = asyncio.Lock()
        self._urgent: set[Account] = set()
        self._hurrying: asyncio.Task[None] | None = None

    def account(self, key: str, now: float, *, drain: float = 0, leased: bool = False) -> Account:
        if not (account := self._accounts.get(key)):
            account = self._accounts[key] = Account(key, drain, leased, now, now)
        account.drain, account.used_at = drain, now
        return account

    async def sync(self) -> None:
        now = self.clock()
        self._accounts = {key: account for key, account in self._accounts.items() if _matters(account, now)}
        accounts = list(self._accounts.values())
        for start in range(0, max(1, len(accounts)), _AT_ONCE):
            if not await self._exchange(accounts[start : start + _AT_ONCE]):
                return

    def hurry(self, accounts: Iterable[Account]) -> None:
        """Have these exchanged now, ahead of the next `sync`."""
        self._urgent.update(accounts)
        self._hurrying = self._hurrying or spawn(self._exchange_the_urgent())

    async def _exchange_the_urgent(self) -> None:
        try:
            while self._urgent and not self.problem:
                accounts, self._urgent = list(self._urgent), set()
                await self._exchange(accounts)
        finally:
            self._hurrying = None

    async def _exchange(self, accounts: Sequence[Account]) -> bool:
        accounts = [self._processes, *accounts]
        async with self._exchanging:
            began, changes = self.clock(), list(map(_change, accounts))
            for account in accounts:
                account.reported = min(account.reported, account.own) if account.leased else 0
            try:
                async with in_background(self._notice_lateness()):
                    totals = await self._counters.exchange(self._process, changes)
            except CountersUnavailable as error:
                self._go_alone(error)
                return False
            now = self.clock()
            for account, change, total in zip(accounts, changes, totals, strict=True):
                meanwhile = account.own - change.amount
                account.level, account.measured_at, account.heard_at = max(account.floor, total + meanwhile), now, began
                account.own, account.reported = (account.own, change.amount) if account.leased else (meanwhile, 0)
        if self.problem:
            log.info("limits are shared again")
        self.problem = None
        self._note_others(max(self._least_others, int(self._processes.level) - 1))
        return True

    async def _notice_lateness(self) -> None:
        for _ in range(_NAPS):
            await asyncio.sleep(_NAP)
        self._note_others(0)

    def _note_others(self, others: int) -> None:
        self.others = others
        self.on_news()

    def _go_alone(self, error: CountersUnavailable) -> None:
        if not self.problem:
            log.warning("Redis does not work, so this process applies the limits by itself: %s", error)
        self.problem = str(error)
        for account in self._accounts.values():
            if account.leased:
                account.level, account.reported = account.own, 0
            elif account.drain:  # reported whole after a long outage, it would lock the person out
                account.own = min(account.own, account.read(self.clock()))
            else:  # the exchange may have been made all the same, and must not count twice
                account.own = 0
        self._note_others(0)


def _matters(account: Account, now: float) -> bool:
    return account.own != 0 or now - account.used_at < WATCH_FOR


def _change(account: Account) -> Fill | Share:
    if account.leased:
        return Share(account.key, account.own)
    if account.drain:
        return Fill(account.key, account.own, account.drain)
    return Fill(account.key, account.own, floor=account.floor, keep=_KEEP_UNDRAINING)
