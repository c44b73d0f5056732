"""Days and months, in UTC and in epoch seconds, and lengths of time."""

from datetime import UTC, datetime

HOUR = 3600
DAY = 86400


def day_of(moment: float) -> int:
    """When its day began."""
    return int(moment) // DAY * DAY


def month_start(moment: float) -> int:
    return int(datetime.fromtimestamp(day_of(moment), UTC).replace(day=1).timestamp())


def month_name(moment: float) -> str:
    """Such as 2026-01."""
    return f"{datetime.fromtimestamp(moment, UTC):%Y-%m}"


def as_duration(seconds: float) -> str:
    """Exactly, as the settings have it."""
    units = (("d", DAY), ("h", HOUR), ("m", 60))
    return next(
        (f"{seconds / size:g}{unit}" for unit, size in units if seconds and not seconds % size), f"{seconds:g}s"
    )
