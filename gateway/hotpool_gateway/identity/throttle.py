"""Slows the lookups of an address that keeps sending bad secrets."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import TypeVar

from hotpool_core.errors import ApiError, unavailable

Result = TypeVar("Result")

_FREE_FAILURES = 20
_COST = 0.1  # seconds that each further failure adds, so 10 a second
_AT_ONCE = 12
_PATIENCE = 10
_MAX_WAITING = 5000
_MAX_ADDRESSES = 10_000


@dataclass(slots=True)
class _Address:
    turns: asyncio.Semaphore = field(default_factory=lambda: asyncio.Semaphore(_AT_ONCE))
    clear_at: float = 0

    def charge(self) -> None:
        self.clear_at = max(self.clear_at, time.monotonic()) + _COST

    def delay(self) -> float:
        return self.clear_at - _FREE_FAILURES * _COST - time.monotonic()


class Throttle:
    """It paces rather than bans, because a whole campus may share one address. Good secrets cost nothing."""

    def __init__(self, *, counts_all: bool = False) -> None:
        """With `counts_all`, every lookup costs as a bad secret does."""
        self._counts_all = counts_all
        self._addresses: dict[str, _Address] = {}
        self._waiting = 0

    async def run(self, client: str, lookup: Callable[[], Awaitable[Result]]) -> Result:
        address = self._addresses.pop(client) if client in self._addresses else _Address()
        self._addresses[client] = address  # now the newest
        if len(self._addresses) > _MAX_ADDRESSES:
            del self._addresses[next(iter(self._addresses))]
        await self._take_turn(address)
        try:
            if self._counts_all:
                address.charge()
            if (delay := address.delay()) > 0:
                await asyncio.sleep(delay)
            return await lookup()
        except ApiError as refusal:
            if refusal.status == 401:
                address.charge()
            raise
        finally:
            address.turns.release()

    async def _take_turn(self, address: _Address) -> None:
        self._waiting += 1
        try:
            async with asyncio.timeout(_PATIENCE if self._waiting <= _MAX_WAITING else 0):
                await address.turns.acquire()
        except TimeoutError:
            if address.clear_at > time.monotonic():
                message = "Too many bad keys or tokens came from your address. Try again shortly."
                raise ApiError(429, message, code="too_many_failures", headers={"retry-after": "2"}) from None
            raise unavailable("Sign-ins are slow just now. Try again shortly.", code="auth_unavailable") from None
        finally:
            self._waiting -= 1
