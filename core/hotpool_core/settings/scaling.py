"""The settings for how many replicas a model has."""

import math
import re
from collections.abc import Iterator
from datetime import date, datetime, time, timedelta
from typing import Annotated, Any, Literal, Self, get_args
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from hotpool_core.calendar import DAY
from hotpool_core.settings.values import Count, Duration, Interval, Misplaced, Positive, Section

Weekday = Literal["mon", "tue", "wed", "thu", "fri", "sat", "sun"]
WEEKDAYS = get_args(Weekday)
_FULL_NAMES = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_TARGET_SHARE = 0.8


def _day(given: Any) -> Any:
    text = str(given).strip().lower()
    if names := [name[:3] for name in _FULL_NAMES if len(text) > 2 and name.startswith(text)]:
        return names[0]
    try:
        return date.fromisoformat(text)
    except ValueError:
        raise ValueError("must be a weekday, such as `tue`, or a date, such as 2027-01-31") from None


def _time_of_day(given: Any) -> Any:
    found = re.fullmatch(r"(\d\d?)(?::([0-5]\d)(?::00)?)?", str(given).strip())
    if not found or (int(found[1]), int(found[2] or 0)) > (24, 0):
        raise ValueError("must be a time of day, such as 9:00 or 17:30")
    return time(int(found[1]) % 24, int(found[2] or 0))


def _zone(name: str) -> str:
    try:
        return ZoneInfo(name).key
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise ValueError("must be a time zone, such as America/Chicago") from None


TimeOfDay = Annotated[time, BeforeValidator(_time_of_day)]
Day = Annotated[Weekday | date, BeforeValidator(_day)]
GpuHours = Annotated[float, Field(ge=0, allow_inf_nan=False)]


class Reservation(Section):
    """One that ends at or before its start ends on the next day."""

    replicas: Annotated[int, Field(gt=0, le=1000)]
    days: Annotated[list[Day], BeforeValidator(lambda given: [given] if isinstance(given, str) else given)] = []
    start: TimeOfDay
    end: TimeOfDay
    timezone: Annotated[str, AfterValidator(_zone)] = "UTC"

    def __str__(self) -> str:
        days = ", ".join(str(day).title() for day in self.days) or "every day"
        return f"{days} {self.start:%H:%M} to {self.end:%H:%M} {self.timezone}"

    def is_over(self, now: float) -> bool:
        if not self.days or not all(isinstance(day, date) for day in self.days):
            return False
        today = datetime.fromtimestamp(now, ZoneInfo(self.timezone)).date()
        return all(day <= today for day in self.days if isinstance(day, date)) and not self.touches(now, now + 2 * DAY)

    def touches(self, since: float, until: float) -> bool:
        return any(start <= until and since < end for start, end in self._periods_around(since, until))

    def _periods_around(self, since: float, until: float) -> Iterator[tuple[float, float]]:
        zone = ZoneInfo(self.timezone)
        day = datetime.fromtimestamp(since, zone).date() - timedelta(days=1)
        while (start := datetime.combine(day, self.start, zone).timestamp()) <= until:
            if not self.days or day in self.days or WEEKDAYS[day.weekday()] in self.days:
                yield start, datetime.combine(day + timedelta(days=self.end <= self.start), self.end, zone).timestamp()
            day += timedelta(days=1)


class Replicas(Section):
    min: Count = 1
    max: Count | None = None
    idle: Duration = 1800
    concurrency: Positive = 512
    target: Positive | None = None
    scale_down_after: Duration = 600
    predict: bool = True
    hedge_after: Interval | None = None
    gpu_hours_per_month: GpuHours | None = None
    reservations: list[Reservation] = []

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.max is not None and self.max < self.min:
            raise Misplaced(f"is less than `min`, which is {self.min}", "max")
        if self.max and any(reservation.replicas > self.max for reservation in self.reservations):
            raise Misplaced(f"asks for more replicas than `max`, which is {self.max}", "reservations")
        if self.target and self.target > self.concurrency:
            raise Misplaced(f"is more than `concurrency`, which is {self.concurrency}", "target")
        return self

    @property
    def patience(self) -> float:
        """How long it takes for a fall in load to count."""
        return min(self.scale_down_after, self.idle)

    @property
    def requests_each(self) -> int:
        """The load for which one replica is started."""
        return self.target or math.ceil(_TARGET_SHARE * self.concurrency)
