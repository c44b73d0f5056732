"""The geometry of charts over time. Positions are percentages, so that a chart fits any width."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import datetime, tzinfo
from typing import NamedTuple

from hotpool_core.calendar import DAY, HOUR
from hotpool_core.charts import round_up
from hotpool_gateway.console.api_client import Json

_TICK_STEPS = (60, 300, 900, HOUR, 2 * HOUR, 6 * HOUR, DAY, 2 * DAY, 7 * DAY, 30 * DAY, 90 * DAY, 365 * DAY)
_MOST_TICKS = 6


class Panel(NamedTuple):
    title: str
    top: str  # the value at its upper edge
    paths: Mapping[str, str]  # by the line's name
    bars: list[tuple[float, float, str]]  # each step's position, width and values in words
    filled: bool


class Timeline:
    """Each point stands for the `step` seconds from its `time`."""

    def __init__(self, points: Sequence[Json], step: int, zone: tzinfo) -> None:
        self.panels: list[Panel] = []
        self._points = points
        self._step = step
        self._zone = zone
        self._start, self._end = int(points[0]["time"]), int(points[-1]["time"]) + step

    def x(self, moment: float) -> float:
        return round(100 * (moment - self._start) / (self._end - self._start), 2)

    def add(self, title: str, fields: Mapping[str, str], words: Callable[[float], str], *, least: float = 1) -> None:
        """`fields` has each line's name, and its key in the points."""
        top = round_up(max([least, *(point[key] or 0 for point in self._points for key in fields.values())]))
        filled = len(fields) == 1
        paths = {name: "".join(self._path(key, top, filled)) for name, key in fields.items()}
        bars = []
        for point in self._points:
            if told := ", ".join(f"{name} {words(point[key])}" for name, key in fields.items() if point[key]):
                when = self._label(point["time"], "%d %b" if self._step >= DAY else "%d %b %H:%M")
                bars.append((self.x(point["time"]), self.x(self._start + self._step), f"{when}: {told}"))
        self.panels.append(Panel(title, words(top), paths, bars, filled))

    @property
    def ticks(self) -> list[tuple[float, str]]:
        fitting = (s for s in _TICK_STEPS if s >= self._step and (self._end - self._start) / s <= _MOST_TICKS)
        step = next(fitting, _TICK_STEPS[-1])
        shift = datetime.fromtimestamp(self._start, self._zone).utcoffset()
        first = self._start - (self._start + int(shift.total_seconds() if shift else 0)) % step
        moments = (moment for moment in range(first, self._end, step) if 0 <= self.x(moment) < 92)
        return [(self.x(moment), self._label(moment, "%H:%M" if step < DAY else "%d %b")) for moment in moments]

    def _label(self, moment: float, pattern: str) -> str:
        return datetime.fromtimestamp(moment, self._zone).strftime(pattern)

    def _path(self, key: str, top: float, filled: bool) -> Iterator[str]:
        """Steps, with a gap where there is no value."""
        joined = filled
        yield "M0 100" if filled else ""
        for point in self._points:
            if (value := point[key]) is not None:
                y = round(100 * (1 - value / top), 1)
                yield f"V{y}" if joined else f"M{self.x(point['time'])} {y}"
                yield f"H{self.x(point['time'] + self._step)}"
            joined = value is not None
        yield "V100" if filled else ""
