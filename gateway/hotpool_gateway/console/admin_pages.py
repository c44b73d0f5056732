"""The admins' pages for what people have done: usage, batches, speculation, keys and the audit log."""

import asyncio
import time
from collections import defaultdict
from datetime import UTC
from typing import Literal
from urllib.parse import urlencode

from fastapi import APIRouter, Response

from hotpool_core.calendar import DAY, day_of, month_start
from hotpool_core.gpus import IDLE
from hotpool_gateway.accounting.usage.listings import listing
from hotpool_gateway.console.api_client import Json, SessionApi
from hotpool_gateway.console.rendering import compact, show
from hotpool_gateway.console.timeline import Timeline
from hotpool_gateway.http.listings import converted, in_pages

router = APIRouter(prefix="/console/admin")

Period = Literal["today", "week", "month", "last_month", "year"]

_PERIODS = {"today": "Today", "week": "7 days", "month": "This month", "last_month": "Last month", "year": "365 days"}
_PAGE = 100
_TOTALS = ("requests", "failed", "input_tokens", "output_tokens")
_SHOWN = (*_TOTALS, "mean_wait", "gpu_hours")


@router.get("/usage")
async def usage(
    api: SessionApi,
    by: Literal["person", "project", "group", "model", "cluster"] = "person",
    period: Period = "month",
    q: str = "",
    format: Literal["html", "csv"] = "html",
) -> Response:
    days = _days(period)
    bounds = {"since": days.start, "until": days.stop}
    rows, by_day, gpu_time = await asyncio.gather(
        api.rows("/admin/v1/usage", by=by, **bounds),
        api.rows("/admin/v1/usage", by="day", **bounds),
        api.rows("/admin/v1/usage/gpu-hours", **bounds),
    )
    daily, held = {row["day"]: row for row in by_day}, sum(row["gpu_hours"] for row in gpu_time)
    totals = {name: sum(row[name] for row in rows) for name in _TOTALS} | {"gpu_hours": held}
    idle = _idle(rows, gpu_time, by)
    timeline = Timeline([{"time": day, "requests": 0} | daily.get(day, {}) for day in days], DAY, UTC)
    timeline.add("Requests a day", {"requests": "requests"}, compact)
    rows = await converted(lambda row: row | {"label": row.get("name") or row[by]}, rows, 2000) + idle
    rows = [row for row in rows if q.lower() in row["label"].lower()]
    rows.sort(key=lambda row: (-row["gpu_hours"], -row["requests"]))
    if format == "csv":
        shown = await converted(lambda row: {by: row["label"]} | {name: row[name] for name in _SHOWN}, rows, 2000)
        first, last = (time.strftime("%Y-%m-%d", time.gmtime(day)) for day in (days[0], days[-1]))
        return listing(in_pages(shown), format, f"usage-by-{by}-{first}-to-{last}.csv")
    values = {"by": by, "period": period, "periods": _PERIODS, "q": q, "totals": totals, "timeline": timeline}
    csv = urlencode({**bounds, "format": "csv"})
    return await show(api, "all_usage", rows=rows[:_PAGE], count=len(rows), csv=csv, **values)


@router.get("/batches")
async def batches(api: SessionApi, after: str = "", unfinished: bool = False) -> Response:
    page = await api.get("/admin/v1/batches", after=after, unfinished=unfinished, limit=_PAGE // 2)
    return await show(api, "all_batches", page=page, unfinished=unfinished)


@router.get("/speculation")
async def speculation(api: SessionApi, period: Period = "month") -> Response:
    days = _days(period)
    rows = await api.rows("/admin/v1/speculation", since=days.start, until=days.stop)
    return await show(api, "speculation", rows=rows, period=period, periods=_PERIODS)


@router.get("/keys")
async def keys(api: SessionApi, q: str = "") -> Response:
    page = await api.get("/admin/v1/keys", q=q, order="desc", limit=_PAGE)
    return await show(api, "all_keys", keys=page["data"], count=page["total"], q=q)


@router.get("/audit")
async def audit(api: SessionApi, before: str = "") -> Response:
    entries = await api.rows("/admin/v1/audit", before=before, limit=_PAGE + 1)
    return await show(api, "audit", entries=entries[:_PAGE], has_more=len(entries) > _PAGE)


def _idle(rows: list[Json], gpu_time: list[Json], by: str) -> list[Json]:
    """Rows for the GPU-hours of days on which a model had no request on a cluster, and so nobody to charge."""
    left: dict[str, float] = defaultdict(float)
    for sign, some in ((1, gpu_time), (-1, rows)):
        for row in some:
            label = f"{row[by]} (unused)" if by in ("model", "cluster") else "(unused)"
            left[IDLE if row.get(by) == IDLE else label] += sign * row["gpu_hours"]
    nothing = dict.fromkeys(_TOTALS, 0) | {"mean_wait": None}
    return [nothing | {"label": label, "gpu_hours": hours} for label, hours in left.items() if hours >= 0.1]


def _days(period: Period) -> range:
    """In UTC, as budgets are."""
    today = day_of(time.time())
    if period == "last_month":
        return range(month_start(month_start(today) - DAY), month_start(today), DAY)
    first = {"today": today, "week": today - 6 * DAY, "month": month_start(today), "year": today - 364 * DAY}
    return range(first[period], today + DAY, DAY)
