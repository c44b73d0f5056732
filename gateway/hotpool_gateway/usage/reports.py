"""Reading usage back."""

from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any, Literal

import sqlalchemy as sa
from pydantic import BaseModel, Field

from hotpool_core.errors import ApiError
from hotpool_gateway.database import Database
from hotpool_gateway.records.gpu_hours import gpu_time
from hotpool_gateway.usage.recorder import UsageRecorder
from hotpool_gateway.usage.tables import COUNTS, SECONDS, hours, requests

Dimension = Literal["person", "group", "model", "cluster", "hour", "day"]

MAX_ROWS = 100_000
_WEIGHT = hours.c.input_tokens + hours.c.output_tokens + hours.c.requests  # never zero
_TEXT = r"^[^\x00]*$"


class Period(BaseModel):
    since: datetime | None = Field(default=None, description="A date or time, in UTC unless it says; or epoch seconds.")
    until: datetime | None = None


class Selection(Period):
    person: str | None = Field(default=None, pattern=_TEXT, description="An id or a name.")
    group: str | None = Field(default=None, pattern=_TEXT)
    model: str | None = Field(default=None, pattern=_TEXT)
    cluster: str | None = Field(default=None, pattern=_TEXT)


class UsageReports:
    """Each report first writes what this process has buffered, so that it includes the request before it."""

    def __init__(self, database: Database, recorder: UsageRecorder) -> None:
        self._database = database
        self._recorder = recorder

    async def sums(
        self, selection: Selection, by: Sequence[Dimension], *, owner: str | None = None
    ) -> list[dict[str, Any]]:
        """Sums over the whole hours that the period touches."""
        day, rates = _day(hours), _gpu_hours_per_weight(selection)
        same = (rates.c.day == day) & (rates.c.model == hours.c.model) & (rates.c.cluster == hours.c.cluster)
        gpu_hours = sa.func.coalesce(sa.func.sum(_WEIGHT * rates.c.rate), 0).label("gpu_hours")
        dimensions = [day if name == "day" else hours.c[name] for name in dict.fromkeys(by)]
        names = [sa.func.max(hours.c.name).label("name")] if "person" in by else []
        sums = [sa.func.coalesce(sa.func.sum(hours.c[name]), 0).label(name) for name in COUNTS + SECONDS]
        query = (
            sa.select(*dimensions, *names, *sums, gpu_hours)
            .select_from(hours.outerjoin(rates, same))
            .where(*_conditions(hours, hours.c.hour, selection, span=3600))
            .where(sa.true() if owner is None else hours.c.person == owner)
            .group_by(*dimensions)
            .order_by(*dimensions)
        )
        rows = await self._read(query.limit(MAX_ROWS + 1))
        if len(rows) > MAX_ROWS:
            raise ApiError(400, f"That is over {MAX_ROWS:,} rows. Choose a shorter period.", code="too_many_rows")
        return [_with_means(row) for row in rows]

    async def gpu_hours(self, period: Period) -> list[dict[str, Any]]:
        """All that replicas held, by day, model and cluster: also on days when nobody used them."""
        key = _day(gpu_time), gpu_time.c.model, gpu_time.c.cluster
        query = sa.select(*key, (sa.func.sum(gpu_time.c.gpu_seconds) / 3600).label("gpu_hours"))
        query = query.where(*_conditions(gpu_time, gpu_time.c.hour, Selection(**dict(period)), span=3600))
        rows = await self._read(query.group_by(*key).order_by(*key))
        return [row | {"gpu_hours": round(row["gpu_hours"], 4)} for row in rows]

    async def requests(self, selection: Selection, limit: int) -> list[dict[str, Any]]:
        """The newest first."""
        query = requests.select().where(*_conditions(requests, requests.c.time, selection, span=0))
        return await self._read(query.order_by(requests.c.time.desc()).limit(limit))

    async def tokens_since(self, start: int) -> list[tuple[str, str, int]]:
        """By person and model."""
        tokens = sa.func.sum(hours.c.input_tokens + hours.c.output_tokens)
        query = sa.select(hours.c.person, hours.c.model, tokens).where(hours.c.hour >= start)
        rows = await self._database.read(query.group_by(hours.c.person, hours.c.model))
        return [(person, model, int(total)) for person, model, total in rows]

    async def _read(self, query: sa.Executable) -> list[dict[str, Any]]:
        await self._recorder.flush()
        return [row._asdict() for row in await self._database.read(query)]


def _day(table: sa.Table) -> sa.Label[int]:
    return (table.c.hour - table.c.hour % sa.literal_column("86400")).label("day")


def _gpu_hours_per_weight(period: Period) -> sa.Subquery:
    """A day's GPU-hours of a model on a cluster, the idle ones too, are shared out over that day's usage there."""

    def daily(table: sa.Table, amount: sa.ColumnElement[Any]) -> sa.Subquery:
        key = _day(table), table.c.model, table.c.cluster
        since = int(epoch(period.since)) // 86400 * 86400 if period.since else 0
        query = sa.select(*key, sa.func.sum(amount).label("total")).where(table.c.hour >= since)
        if period.until:
            query = query.where(table.c.hour < int(epoch(period.until)) + 86400)
        return query.group_by(*key).subquery()

    held, used = daily(gpu_time, gpu_time.c.gpu_seconds), daily(hours, _WEIGHT)
    same = sa.and_(*(held.c[name] == used.c[name] for name in ("day", "model", "cluster")))
    rate = (held.c.total / 3600 / sa.cast(used.c.total, sa.Double)).label("rate")
    return sa.select(held.c.day, held.c.model, held.c.cluster, rate).select_from(held.join(used, same)).subquery()


def _conditions(
    table: sa.Table, time: sa.Column[Any], selection: Selection, *, span: int
) -> list[sa.ColumnElement[bool]]:
    """Each row covers `span` seconds from its time."""
    conditions = [
        table.c[name] == value for name in ("group", "model", "cluster") if (value := getattr(selection, name))
    ]
    if selection.person:
        conditions.append((table.c.person == selection.person) | (table.c.name == selection.person))
    if selection.since:
        conditions.append(time > epoch(selection.since) - span)
    if selection.until:
        conditions.append(time < epoch(selection.until))
    return conditions


def epoch(moment: datetime) -> float:
    return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()


def _with_means(row: dict[str, Any]) -> dict[str, Any]:
    row |= {name: int(row[name]) for name in COUNTS} | {"gpu_hours": round(float(row["gpu_hours"]), 6)}
    waited, first_token, streams = row.pop("waited"), row.pop("first_token_after"), row.pop("streams")
    row["mean_wait"] = round(waited / row["requests"], 3) if row["requests"] else None
    row["mean_time_to_first_token"] = round(first_token / streams, 3) if streams else None
    return row
