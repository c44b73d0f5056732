"""A load trace: read from a CSV file, or drawn from a seed."""

import math
import random
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import NamedTuple

from hotpool_core.calendar import DAY
from hotpool_core.settings.values import nearest
from hotpool_core.tables import Table
from hotpool_core.textfiles import BadFile, naming, read_lines

WEEK = 7 * DAY
MONDAY = datetime(2024, 1, 8, tzinfo=UTC).timestamp()  # where a drawn week, or a trace that counts from 0, begins
LONGEST = 400 * DAY
USUAL_DURATION = 15.0

_BUSIEST_SESSIONS_A_DAY = 3000
_POPULARITY = 2  # the n-th model has 1/n² of the first one's sessions
_REQUESTS_A_SESSION = 12
_THINKING = 60
_WEEKEND = 0.3
_BURSTS_A_WEEK = 2
_BURST_HEIGHT = 3  # times the model's busiest hour
_SPREADSHEET_DAYS = range(36_000, 56_000)
_MAYBE_THOUSANDS = re.compile(r"\+?[1-9]\d{0,2}[.,]\d{3}")
_CLOCK_TIME = re.compile(r"\d{4}[-/]\d\d?[-/]\d\d?[T ].*")


class Arrival(NamedTuple):
    time: float
    model: str
    duration: float  # at the engine


def drawn(models: Sequence[str], seed: int, *, weeks_before: int = 0) -> list[Arrival]:
    """The week from `MONDAY`, after as many earlier ones. People work in sessions, mostly on weekday afternoons."""
    arrivals: list[Arrival] = []
    for week in range(-weeks_before, 1):
        for rank, model in enumerate(models, 1):
            draw = random.Random(f"{seed} {week} {rank}")
            peak_hour = random.Random(f"{seed} {rank}").uniform(12, 16)
            for start in _sessions(draw, _BUSIEST_SESSIONS_A_DAY / rank**_POPULARITY, peak_hour):
                time = MONDAY + week * WEEK + start
                for _ in range(1 + int(draw.expovariate(1 / _REQUESTS_A_SESSION))):
                    duration = USUAL_DURATION * draw.lognormvariate(-0.32, 0.8)
                    arrivals.append(Arrival(time, model, duration))
                    time += duration + draw.expovariate(1 / _THINKING)
    return sorted(arrival for arrival in arrivals if arrival.time < MONDAY + WEEK)


def _sessions(draw: random.Random, a_day: float, peak_hour: float) -> Iterator[float]:
    def height(time: float) -> float:
        hours = (time / 3600 - peak_hour + 12) % 24 - 12
        return (0.03 + 0.97 * math.exp(-(hours**2) / 18)) * (_WEEKEND if time >= 5 * DAY else 1)

    peak_rate, time = a_day / (8 * 3600), 0.0
    while (time := time + draw.expovariate(peak_rate)) < WEEK:
        if draw.random() < height(time):
            yield time
    for _ in range(_BURSTS_A_WEEK):  # at any hour
        time = draw.uniform(0, WEEK - 3600)
        end = time + draw.uniform(600, 3600)
        while (time := time + draw.expovariate(_BURST_HEIGHT * peak_rate)) < end:
            yield time


def read(path: Path, names: Mapping[str, str] | None = None) -> list[Arrival]:
    """Columns `time`, `model` and, if known, `duration`. `names` has the models that may appear, by name and alias."""
    with naming(path):
        table = Table(read_lines(path), {"time", "model"}.issubset, "the columns `time` and `model`")
        table.header.require_once(("time", "model", "duration"))
        if "duration" not in table.columns and (near := [name for name in table.columns if "duration" in name]):
            raise BadFile(f"The column `{near[0]}` would go unread. Name it `duration`, and give it in seconds.")
        arrivals, numbers = [], _Numbers(table.delimiter)
        for line, row in table:
            try:
                arrivals += _arrivals(row, names, partial(numbers.read, line, row))
            except ValueError as error:
                raise BadFile(str(error), line) from None
        numbers.require_one_meaning()
        if not arrivals:
            raise BadFile("It has no arrivals.")
        arrivals.sort()
        if arrivals[-1].time - arrivals[0].time > LONGEST:
            raise BadFile(f"It spans over {LONGEST // DAY} days. Are all of its times in seconds, from one origin?")
        if int(arrivals[0].time - MONDAY) in _SPREADSHEET_DAYS and arrivals[-1].time - arrivals[0].time < LONGEST / DAY:
            raise BadFile("Its times may be a spreadsheet's day numbers. Write them like 2027-01-31T09:30:00.")
        return arrivals


class _Numbers:
    """Where the comma marks decimals, the point marks thousands. So only the whole file tells what 4.000 means."""

    def __init__(self, delimiter: str) -> None:
        self._delimiter = delimiter
        self._decimal_marks: set[str] = set()
        self._doubt: BadFile | None = None

    def read(self, line: int, row: Mapping[str, str], column: str) -> float:
        text = row[column].strip()
        if self._delimiter != "," and _MAYBE_THOUSANDS.fullmatch(text):
            doubt = f"`{column}` is {text}, where the mark may be for thousands or for decimals."
            doubt += f" Write {text[:-4]}{text[-3:]}, or {text}0."
            if "," in text:
                raise BadFile(doubt, line)
            self._doubt = self._doubt or BadFile(doubt, line)
        else:
            self._decimal_marks.update(mark for mark in ".," if mark in text)
        number = text if self._delimiter == "," else text.replace(",", ".")
        if not re.fullmatch(r"\+?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", number) or float(number) > 1e10:
            also = ", or be a time like 2027-01-31T09:30:00" if column == "time" else ""
            raise BadFile(f"`{column}` is `{text[:40]}`. It must be a number of seconds{also}.", line)
        return float(number)

    def require_one_meaning(self) -> None:
        # Spreadsheets save with semicolons where the comma marks decimals.
        decimal_comma = "," in self._decimal_marks or (self._delimiter == ";" and not self._decimal_marks)
        if self._doubt and decimal_comma:
            raise self._doubt


def _arrivals(
    row: Mapping[str, str], names: Mapping[str, str] | None, seconds: Callable[[str], float]
) -> list[Arrival]:
    model = row["model"].strip()
    exported = "waited" in row and "status" in row  # Hotpool's own usage, where `time` is a request's end
    if exported and (row.get("route") == "/v1/batches" or not model or (names is not None and model not in names)):
        return []
    if not model:
        raise ValueError("`model` is empty. Remove rows that are not requests, such as totals.")
    if names is not None and model not in names:
        raise ValueError(f"There is no model `{model[:100]}`. {nearest(model, names)}".strip())
    if _CLOCK_TIME.fullmatch(text := row["time"].strip()):
        moment = datetime.fromisoformat(text.replace("/", "-"))
        time = moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    else:
        time = seconds("time")
        time += MONDAY if time < LONGEST else 0
    duration = seconds("duration") if row.get("duration", "").strip() else USUAL_DURATION
    if exported:
        time, duration = time - duration, max(0, duration - seconds("waited"))
    return [Arrival(time, names[model] if names else model, duration)]
