"""Remembers verdicts by the secret's digest, so that a warm request asks nobody."""

import asyncio
import logging
import math
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import TypeVar

from hotpool_core.errors import ApiError
from hotpool_core.tasks import wait_for
from hotpool_gateway.identity.caller import Caller, IdentityUnavailable, Verdict

log = logging.getLogger(__name__)

Value = TypeVar("Value")
Lookup = Callable[[], Awaitable[Verdict]]

_MAX_ENTRIES = 100_000
_REFUSAL_MEMORY = 10
_RENEW_AT = 0.8  # of `recheck`, so that a steady caller never waits
_RETRY_AFTER = 5
_OUTAGE_MEMORY = 30
_PATIENCE = 2  # a known caller waits no longer for a recheck; one that takes longer is an outage


@dataclass(slots=True)
class _Entry:
    caller: Caller
    renew_at: float
    fresh_until: float
    usable_until: float
    failed_at: float = -math.inf  # when a recheck last got no answer


class VerdictCache:
    def __init__(self, recheck: float, grace: float, clock: Callable[[], float] = time.time) -> None:
        self._recheck = recheck
        self.longest_memory = max(grace, recheck)
        self._clock = clock
        self._entries: dict[str, _Entry] = {}
        # Apart from the entries, so that no flood of bad secrets can push a good one out.
        self._refusals: dict[str, tuple[float, ApiError]] = {}
        self._lookups: dict[str, asyncio.Task[Caller]] = {}

    def warm(self, key: str) -> Caller | None:
        entry = self._entries.get(key)
        return entry.caller if entry and self._clock() < entry.renew_at else None

    def knows(self, key: str) -> bool:
        return key in self._entries

    def forget(self, key: str) -> None:
        self._entries.pop(key, None)

    async def get(self, key: str, lookup: Lookup) -> Caller:
        """Raises what `lookup` does. Simultaneous callers share one lookup, which goes on if they leave."""
        if caller := self.warm(key):
            return caller
        now = self._clock()
        if (refusal := self._refusals.get(key)) and now < refusal[0]:
            raise refusal[1].copy()
        if not (running := self._lookups.get(key)):
            running = self._lookups[key] = asyncio.create_task(self._look_up(key, lookup))
            running.add_done_callback(_log_the_unexpected)
        if (entry := self._entries.get(key)) and now < entry.usable_until:
            if now < entry.fresh_until or now - entry.failed_at < min(_OUTAGE_MEMORY, self._recheck):
                return entry.caller
            try:
                return await wait_for(asyncio.shield(running), _PATIENCE)
            except (TimeoutError, IdentityUnavailable):
                entry.failed_at = self._clock()
                return entry.caller
        return await asyncio.shield(running)

    async def _look_up(self, key: str, lookup: Lookup) -> Caller:
        try:
            verdict = await lookup()
        except IdentityUnavailable:
            if entry := self._entries.get(key):
                entry.failed_at = self._clock()
                entry.renew_at = min(self._clock() + min(_RETRY_AFTER, self._recheck), entry.usable_until)
            raise
        except ApiError as refusal:
            if refusal.status in (401, 403):
                self.forget(key)
                _remember(self._refusals, key, (self._clock() + min(_REFUSAL_MEMORY, self._recheck), refusal.copy()))
            raise
        finally:
            del self._lookups[key]
        _remember(self._entries, key, self._entry(verdict))
        return verdict.caller

    def _entry(self, verdict: Verdict) -> _Entry:
        def after(seconds: float) -> float:
            return min(verdict.checked_at + seconds, verdict.expires_at)

        entry = _Entry(
            verdict.caller, after(_RENEW_AT * self._recheck), after(self._recheck), after(self.longest_memory)
        )
        if entry.renew_at <= (now := self._clock()):  # it rests on an old check, since no new one could be had
            entry.failed_at = self._clock()
            entry.renew_at = min(now + min(_RETRY_AFTER, self._recheck), entry.usable_until)
        return entry


def _log_the_unexpected(lookup: asyncio.Task[Caller]) -> None:
    """Nobody waits for a recheck that begins early."""
    error = None if lookup.cancelled() else lookup.exception()
    if error and not isinstance(error, ApiError | IdentityUnavailable):
        log.error("checking a caller failed", exc_info=error)


def _remember(memory: dict[str, Value], key: str, value: Value) -> None:
    memory.pop(key, None)
    memory[key] = value
    if len(memory) > _MAX_ENTRIES:
        del memory[next(iter(memory))]
