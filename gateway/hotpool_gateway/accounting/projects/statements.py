"""A month's statement for each project. Between them, they have every GPU-hour that Hotpool's jobs held."""

import re
import time
from collections import defaultdict
from datetime import UTC, datetime
from typing import Annotated, Any

from pydantic import AfterValidator, Field

from hotpool_core.calendar import month_name
from hotpool_core.gpus import IDLE
from hotpool_gateway.accounting.limits.quotas import month_of
from hotpool_gateway.accounting.usage.reports import Dimension, Json, Period, Selection, UsageReports, epoch


def _month(text: str | None) -> str | None:
    if text and not re.fullmatch(r"2\d{3}-(0?[1-9]|1[0-2])", text, re.ASCII):
        raise ValueError("must be a year and a month, such as 2026-01")
    return text


Month = Annotated[str | None, AfterValidator(_month), Field(description="Such as 2026-01. Default: this one.")]

_COUNTS = ("requests", "input_tokens", "output_tokens")
_DIGITS = 6
_ROUNDING = 10 ** (2 - _DIGITS)  # GPU-hours up to this are no idle time
LINE = ("month", "project", "name", "person", "model", "cluster", *_COUNTS, "gpu_hours")


def period_of(month: str | None) -> Period:
    moment = datetime.strptime(month, "%Y-%m").replace(tzinfo=UTC).timestamp() if month else time.time()
    since, until = (datetime.fromtimestamp(each, UTC) for each in month_of(moment))
    return Period(since=since, until=until)


class Statements:
    """GPU-hours that went to no request are shared out on each cluster, by how much each project used of it.

    Where nobody used any, they stay with the project "", which also has the usage that named none.
    """

    def __init__(self, reports: UsageReports) -> None:
        self._reports = reports

    async def of_all(self, month: str | None, projects: list[str]) -> tuple[list[Json], Json]:
        """A row for each, also for any that has been removed since, and their totals."""
        period = period_of(month)
        used, idle = await self._by_cluster(period)
        lines = defaultdict[str, list[Json]](list, {name: [] for name in projects})
        for row in (*used, *idle):
            lines[row["project"]].append(row)
        rows = [{"month": _name(period), "project": name} | _totals(lines[name]) for name in sorted(lines)]
        return rows, {"month": _name(period)} | _totals([*used, *idle])

    async def of(self, project: str, month: str | None) -> tuple[list[Json], Json]:
        """A line for each member, model and cluster, then one for each cluster's idle time; and their totals."""
        period = period_of(month)
        _, idle = await self._by_cluster(period)
        used = await self._sums(Selection(project=project, **dict(period)), ["person", "model", "cluster"])
        heading = {"month": _name(period), "project": project}
        rows = [*sorted(used, key=lambda row: row["name"]), *(row for row in idle if row["project"] == project)]
        return [heading | {name: row[name] for name in LINE[2:]} for row in rows], heading | _totals(rows)

    async def _sums(self, selection: Selection, by: list[Dimension]) -> list[Json]:
        """Only answered requests count. Those that were refused cost nothing, and get no line."""
        rows = [row | {"requests": row["requests"] - row["failed"]} for row in await self._reports.sums(selection, by)]
        return [row for row in rows if any(row[name] for name in (*_COUNTS, "gpu_hours"))]

    async def _by_cluster(self, period: Period) -> tuple[list[Json], list[Json]]:
        used = await self._sums(Selection(**dict(period)), ["project", "cluster"])
        idle = []
        for cluster, held in (await self._reports.gpu_hours_by_cluster(period)).items():
            shares = {
                row["project"]: row["gpu_hours"] for row in used if row["cluster"] == cluster and row["gpu_hours"]
            }
            charged = sum(shares.values())
            for project, share in (shares or {"": 1}).items():
                if (hours := round((held - charged) * share / (charged or 1), _DIGITS)) > _ROUNDING:
                    line = {"project": project, "name": "", "person": "", "model": IDLE, "cluster": cluster}
                    idle.append(line | dict.fromkeys(_COUNTS, 0) | {"gpu_hours": hours})
        return used, idle


def _name(period: Period) -> str:
    assert period.since
    return month_name(epoch(period.since))


def _totals(rows: list[Json]) -> dict[str, Any]:
    idle, total = (
        sum(row["gpu_hours"] for row in some) for some in ([r for r in rows if r.get("model") == IDLE], rows)
    )
    hours = {"used_gpu_hours": total - idle, "idle_gpu_hours": idle, "gpu_hours": total}
    return {name: sum(row[name] for row in rows) for name in _COUNTS} | {
        k: round(float(v), _DIGITS) for k, v in hours.items()
    }
