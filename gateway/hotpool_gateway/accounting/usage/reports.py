"""Reading usage back."""

from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any, Literal

import sqlalchemy as sa
from pydantic import BaseModel, Field

from hotpool_core.calendar import DAY, HOUR, day_of
from hotpool_core.errors import ApiError
from hotpool_gateway.accounting.usage.charging import AMOUNTS, FOR_EVER, Charging, day_column
from hotpool_gateway.accounting.usage.recorder import UsageRecorder
from hotpool_gateway.accounting.usage.tables import COUNTS, gpu_time, hours, latency, requests
from hotpool_gateway.storage.database import Database

Dimension = Literal["person", "group", "model", "cluster", "hour", "day"]

MAX_ROWS = 100_000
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
        self.charging = Charging(database)

    async def sums(
        self, selection: Selection, by: Sequence[Dimension], *, owner: str | None = None
    ) -> list[dict[str, Any]]:
        """Sums over the whole hours that the period touches."""
        await self._recorder.flush()
        source = await self._source(selection, by, owner)
        dimensions = [source.c[name] for name in dict.fromkeys(by)]
        names = [sa.func.max(source.c.name).label("name")] if "person" in by else []
        sums = [sa.func.coalesce(sa.func.sum(source.c[name]), 0).label(name) for name in AMOUNTS]
        query = sa.select(*dimensions, *names, *sums).group_by(*dimensions).order_by(*dimensions)
        rows = await self._read(query.limit(MAX_ROWS + 1))
        if len(rows) > MAX_ROWS:
            raise ApiError(400, f"That is over {MAX_ROWS:,} rows. Choose a shorter period.", code="too_many_rows")
        return [_with_means(row) for row in rows]

    async def gpu_hours(self, period: Period) -> list[dict[str, Any]]:
        """All that jobs held, by day, model and cluster: also on days when nobody used them."""
        key = day_column(gpu_time), gpu_time.c.model, gpu_time.c.cluster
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

    async def latency(self, model: str, since: int) -> list[dict[str, Any]]:
        return await self._read(latency.select().where(latency.c.model == model, latency.c.time >= since))

    async def _source(self, selection: Selection, by: Sequence[Dimension], owner: str | None) -> sa.Subquery:
        since = epoch(selection.since) if selection.since else 0
        until = epoch(selection.until) if selection.until else day_of(FOR_EVER)
        whole_days = day_of(since), day_of(until + DAY - 1e-3)
        everyone = not (owner or selection.person or selection.group or selection.model or selection.cluster)
        if (
            everyone
            and whole_days == (since, until)
            and (daily := await self.charging.by_day(*whole_days, by)) is not None
        ):
            return daily
        hourly = await self.charging.by_hour(*whole_days)
        owned = sa.true() if owner is None else hourly.c.person == owner
        return hourly.select().where(owned, *_conditions(hourly, hourly.c.hour, selection, span=HOUR)).subquery()

    async def _read(self, query: sa.Executable) -> list[dict[str, Any]]:
        await self._recorder.flush()
        return [row._asdict() for row in await self._database.read(query)]


def _conditions(
    table: sa.FromClause, time: sa.ColumnElement[Any], selection: Selection, *, span: int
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
