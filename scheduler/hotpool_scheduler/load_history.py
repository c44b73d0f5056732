"""One model's past load: its recent peaks, its days, and how often it is used."""

import itertools
import math
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from operator import attrgetter

from hotpool_core.calendar import DAY

SLOT = 300
DAYS_KEPT = 14

_PER_DAY = DAY // SLOT
_PEAKS_KEPT = DAY
_DAYS_COMPARED, _REGULAR = 5, 0.8
_LONGEST_GAP = 60  # between two samples; in a longer one the scheduler was not running
_LATELY, _USUALLY = 1800, 2 * DAY  # in so long, a slot's weight in `chances` falls by two thirds
_BUSY = attrgetter("busy")
LONG_WAIT = 30  # seconds, for a replica


@dataclass(slots=True)
class Slot:
    """Five minutes in which the model was asked for."""

    peak: int = 0  # running and waiting
    busy: float = 0  # seconds that its requests ran, added up


class LoadHistory:
    def __init__(self) -> None:
        self.slots: dict[int, Slot] = {}  # by the time divided by SLOT, oldest first
        self.highest = 0.0  # the mean load of the busiest slot that it has had; no forecast is above that
        self._peaks: deque[tuple[float, int]] = deque()  # when and how high; each is higher than all later ones
        self._sampled_at: float | None = None
        self._surge: tuple[object, float] = (None, 0)
        self._forecasts: dict[tuple[int, int], float | None] = {}
        self._chances: tuple[object, tuple[float, float]] = (None, (0, 0))
        self._last_slot = 0
        self._lately = self._usually = 0.0  # the weighted share of slots that were used, as of the last that was

    def restore(self, number: int, slot: Slot, now: float) -> None:
        """Oldest first."""
        self._add_slot(number, slot)
        self.highest = max(self.highest, slot.busy / SLOT)
        self._add_peak(min((number + 1) * SLOT, now), slot.peak)

    def sample(self, now: float, running: int, waiting: int, last_request_at: float | None) -> None:
        before, self._sampled_at = self._sampled_at, now
        if not running + waiting and (before is None or last_request_at is None or last_request_at <= before):
            return
        # Waiting requests are left out, or the backlog of one cold start would be expected every day.
        self.add(now, running + waiting, running * min(max(0, now - (before or now)), _LONGEST_GAP))

    def add(self, now: float, peak: int, busy: float) -> None:
        number = int(now // SLOT)
        if number not in self.slots:
            self._add_slot(number, Slot())
            while (oldest := next(iter(self.slots))) < number - DAYS_KEPT * _PER_DAY:
                del self.slots[oldest]
        slot = self.slots[number]
        slot.peak = max(slot.peak, peak)
        slot.busy += busy
        self.highest = max(self.highest, slot.busy / SLOT)
        self._add_peak(now, peak)

    def peak(self, since: float) -> int:
        return next((load for moment, load in self._peaks if moment > since), 0)

    def chances(self, now: float) -> tuple[float, float]:
        """Of a request in the next five minutes; and in any five minutes, going by the last days alone."""
        if (key := (int(now // SLOT), self._last_slot)) != self._chances[0]:
            known_for = max(DAY, (key[0] - next(iter(self.slots), 0)) * SLOT)
            usual = self._usually * self._fading(key[0], _USUALLY) / (1 - math.exp(-known_for / _USUALLY))
            self._chances = key, ((self._lately * self._fading(key[0], _LATELY) + usual) / 2, usual)
        return self._chances[1]

    def forecast(self, since: float, until: float) -> float | None:
        """The load to expect at the busiest time of a period, or None if there is no reason to expect a request."""
        period = int(since // SLOT), int(min(until, since + DAY / 2) // SLOT)
        if period not in self._forecasts:
            if len(self._forecasts) > 16:
                self._forecasts.clear()
            self._forecasts[period] = self._on_like_days(*period)
        return self._forecasts[period]

    def surge(self, now: float, seconds: float, *, above: float) -> float:
        """The load at which requests ran for this many seconds a day before today, or 0 if that is not `above`."""
        key = int(now // DAY), seconds, above
        if self._surge[0] != key:
            today, least = key[0] * _PER_DAY, above * SLOT
            busiest = sorted([s.busy for n, s in self.slots.items() if s.busy > least and n < today], reverse=True)
            # Fewer than seven days count as seven, so that one burst does not pass for a daily one.
            needed = seconds * max(7, (today - next(iter(self.slots), today)) / _PER_DAY)
            totals = zip(busiest, itertools.accumulate(busiest), strict=True)
            self._surge = key, next((busy / SLOT for busy, total in totals if total >= needed), 0)
        return self._surge[1]

    def _on_like_days(self, first: int, last: int) -> float | None:
        """What nearly all of the last like days had, and at least two, so that one day's burst is no pattern."""
        known_days = (last - next(iter(self.slots), last)) // _PER_DAY
        compared, needed = _like_days(first // _PER_DAY, min(known_days, DAYS_KEPT))
        loads, may_lack = [], len(compared) - needed
        for back in compared:
            slots = filter(None, map(self.slots.get, range(first - back, last - back + 1)))
            if busiest := max(slots, key=_BUSY, default=None):
                loads.append(busiest.busy / SLOT)
            elif (may_lack := may_lack - 1) < 0:
                break
        return sorted(loads)[-needed] if may_lack >= 0 else None

    def _add_slot(self, number: int, slot: Slot) -> None:
        self.slots[number] = slot
        self._lately = self._lately * self._fading(number, _LATELY) + 1 - math.exp(-SLOT / _LATELY)
        self._usually = self._usually * self._fading(number, _USUALLY) + 1 - math.exp(-SLOT / _USUALLY)
        self._last_slot = number

    def _fading(self, slot: float, period: float) -> float:
        return math.exp(min(0, self._last_slot - slot) * SLOT / period)

    def _add_peak(self, moment: float, load: int) -> None:
        while self._peaks and self._peaks[-1][1] <= load:
            self._peaks.pop()
        self._peaks.append((moment, load))
        while self._peaks[0][0] < moment - _PEAKS_KEPT:
            self._peaks.popleft()


@lru_cache(maxsize=64)
def _like_days(day: int, known: int) -> tuple[Sequence[int], int]:
    """How many slots back the days to compare are, and how many of them make a pattern."""
    ago = range(1, known + 1)
    alike = [days for days in ago if _is_weekend(day - days) == _is_weekend(day)]
    compared = (alike if len(alike) > 1 else ago)[:_DAYS_COMPARED]
    return [days * _PER_DAY for days in compared], max(2, math.ceil(_REGULAR * len(compared)))


def _is_weekend(day: int) -> bool:
    return (day + 3) % 7 >= 5  # in UTC; the epoch began on a Thursday
