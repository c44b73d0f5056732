"""Reading usage back."""

import math
import time
from collections.abc import AsyncIterator, Callable, Collection, Sequence
from datetime import UTC, datetime
from typing import Any, Literal

import sqlalchemy as sa
from pydantic import BaseModel, Field

from hotpool_core.calendar import DAY, HOUR, day_of, month_name
from hotpool_core.errors import ApiError
from hotpool_gateway.accounting.usage.charging import FOR_EVER, Charging, day_column, kind_with
from hotpool_gateway.accounting.usage.months import days_of, months_from
from hotpool_gateway.accounting.usage.recorder import UsageRecorder
from hotpool_gateway.accounting.usage.tables import AMOUNTS, COUNTS, days, gpu_time, hours, latency, requests
from hotpool_gateway.http.pacing import give_way
from hotpool_gateway.storage.database import Database

Json = dict[str, Any]
Dimension = Literal["person", "project", "group", "model", "cluster", "hour", "day", "month"]

MAX_ROWS = 100_000
_SAMPLE = 3 * MAX_ROWS // 2
_PAGE = 250
_REQUEST_FIELDS = list(map(str, requests.c.keys()))
_FILTERS = ("project", "group", "model", "cluster")
_TEXT = r"^[^\x00]*$"


class Period(BaseModel):
    since: datetime | None = Field(default=None, description="A date or time, in UTC unless it says; or epoch seconds.")
    until: datetime | None = None


class Selection(Period):
    person: str | None = Field(default=None, pattern=_TEXT, description="An id or a name.")
    project: str | None = Field(default=None, pattern=_TEXT)
    group: str | None = Field(default=None, pattern=_TEXT)
    model: str | None = Field(default=None, pattern=_TEXT)
    cluster: str | None = Field(default=None, pattern=_TEXT)


class UsageReports:
    """Each report first writes what this process has buffered, so that it includes the request before it."""

    def __init__(self, database: Database, recorder: UsageRecorder) -> None:
        self._database = database
        self._recorder = recorder
        self.charging = Charging(database)
        self.flush = recorder.flush
        self._service: tuple[float, dict[str, Json]] = 0, {}  # with the time until which it is good

    async def sums(self, selection: Selection, by: Sequence[Dimension], *, owner: str | None = None) -> list[Json]:
        """Sums over the whole hours that the period touches."""
        await self._recorder.flush()
        source = await self._source(selection, [name for name in by if name != "month"], owner)
        if "month" in by:
            source = sa.select(source, await self._month_of(source.c.get("hour", source.c.get("day")))).subquery()
        dimensions = [source.c[name] for name in dict.fromkeys(by)]
        names = [sa.func.max(source.c.name).label("name")] if "person" in by else []
        sums = [sa.func.coalesce(sa.func.sum(source.c[name]), 0).label(name) for name in AMOUNTS]
        query = sa.select(*dimensions, *names, *sums).group_by(*dimensions).order_by(*dimensions)
        return await self._all(query, _with_means)

    async def gpu_hours(self, period: Period) -> list[Json]:
        """All that jobs held, by day, model and cluster: also on days when nobody used them."""
        key = day_column(gpu_time), gpu_time.c.model, gpu_time.c.cluster
        query = sa.select(*key, (sa.func.sum(gpu_time.c.gpu_seconds) / 3600).label("gpu_hours"))
        query = query.where(*_conditions(gpu_time, gpu_time.c.hour, Selection(**dict(period)), span=3600))
        return await self._all(
            query.group_by(*key).order_by(*key), lambda row: row | {"gpu_hours": round(row["gpu_hours"], 4)}
        )

    async def gpu_hours_by_cluster(self, period: Period) -> dict[str, float]:
        query = sa.select(gpu_time.c.cluster, sa.func.sum(gpu_time.c.gpu_seconds) / HOUR).group_by(gpu_time.c.cluster)
        query = query.where(*_conditions(gpu_time, gpu_time.c.hour, Selection(**dict(period)), span=HOUR))
        return dict(sorted(map(tuple, await self._database.read(query))))

    async def requests(self, selection: Selection, limit: int) -> AsyncIterator[list[Json]]:
        """The newest first, in pages. Nothing is held between them."""
        await self._recorder.flush()
        query = requests.select().where(*_conditions(requests, requests.c.time, selection, span=0))
        if selection.person:  # by id alone, for which there is an index
            people = sa.select(hours.c.person).where(*_matches(hours, Selection(person=selection.person))).distinct()
            query = query.where(requests.c.person.in_([row.person for row in await self._database.read(people)]))
        query = older = query.order_by(requests.c.time.desc(), requests.c.id.desc())
        while limit and (rows := await self._database.read(older.limit(size := min(limit, _PAGE)))):
            await give_way()
            yield [dict(zip(_REQUEST_FIELDS, row, strict=True)) for row in rows]
            if len(rows) < size:
                return
            limit, last = limit - size, rows[-1]
            older = query.where(requests.c.time <= last.time, (requests.c.time < last.time) | (requests.c.id < last.id))

    async def tokens_since(self, start: int, apart: Collection[str]) -> list[tuple[str, str, int]]:
        """From a midnight on, by person and model. All models but those `apart` go by the empty name."""

        def tokens(table: sa.Table, model: Any, sign: int, *conditions: Any) -> sa.Select[*tuple[Any, ...]]:
            amount = sign * (table.c.input_tokens + table.c.output_tokens)
            return sa.select(table.c.person, model.label("model"), amount.label("tokens")).where(*conditions)

        others, fresh = sa.literal_column("''", sa.Text), max(start, await self.charging.settled_until())
        parts = [
            tokens(days, others, 1, days_of("person", start, fresh)),
            tokens(hours, others, 1, hours.c.hour >= fresh),
        ]
        if apart:
            theirs = hours.c.model.in_(apart), hours.c.hour >= start
            parts += [tokens(hours, hours.c.model, 1, *theirs), tokens(hours, others, -1, *theirs)]
        each = sa.union_all(*parts).subquery()
        query = sa.select(each.c.person, each.c.model, sa.func.sum(each.c.tokens)).group_by(each.c.person, each.c.model)
        return [(who, model, int(total)) async for rows in self._database.pages(query) for who, model, total in rows]

    async def latency(self, model: str, since: int) -> list[Json]:
        return await self._read(latency.select().where(latency.c.model == model, latency.c.time >= since))

    async def service_by_model(self, since: int) -> dict[str, Json]:
        """Everyone may ask for this, so it is read again only after a hundred times as long as that took."""
        if (began := time.monotonic()) > self._service[0]:
            sums = (
                sa.func.sum(latency.c[name]).label(name) for name in ("requests", "waited", "long_waits", "unserved")
            )
            rows = await self._read(
                sa.select(latency.c.model, *sums).where(latency.c.time >= since).group_by(latency.c.model)
            )
            self._service = began + min(600, 100 * (time.monotonic() - began)), {row["model"]: row for row in rows}
        return self._service[1]

    async def _source(self, selection: Selection, by: Sequence[Dimension], owner: str | None) -> sa.Subquery:
        since = int(epoch(selection.since)) // HOUR * HOUR if selection.since else 0
        until = math.ceil(epoch(selection.until) / HOUR) * HOUR if selection.until else day_of(FOR_EVER)
        needed = {*by, *(name for name in _FILTERS if getattr(selection, name))}
        is_fine = kind_with(needed) in (None, "all")
        if owner or selection.person or (is_fine and selection.model):  # the hours have an index for each
            source = await self.charging.by_hour(since, until)
        else:
            if is_fine and by:
                await self._refuse_too_many_early(selection, by)
            source = await self.charging.at_its_coarsest(since, until, needed)
        owned = sa.true() if owner is None else source.c.person == owner
        return source.select().where(owned, *_matches(source, selection)).subquery()

    async def _month_of(self, moment: Any) -> sa.Label[str]:
        [span] = await self._database.read(
            sa.select(*(sa.select(end(hours.c.hour)).scalar_subquery() for end in (sa.func.min, sa.func.max)))
        )
        first, last = (int(each or 0) for each in span)
        names = [(moment < end, month_name(start)) for start, end in months_from(first - DAY, last + 1)]
        return sa.case(*names, else_=month_name(time.time())).label("month")

    async def _refuse_too_many_early(self, selection: Selection, by: Sequence[Dimension]) -> None:
        """If the first rows alone make too many sums, the rest need not be read."""
        columns = [day_column(hours) if name == "day" else hours.c[name] for name in dict.fromkeys(by)]
        first = sa.select(*columns).where(*_conditions(hours, hours.c.hour, selection, span=HOUR))
        different = first.limit(_SAMPLE).subquery().select().distinct().subquery()
        if (await self._database.read(sa.select(sa.func.count()).select_from(different)))[0][0] > MAX_ROWS:
            raise _too_many()

    async def _all(self, query: sa.Select[*tuple[Any, ...]], finish: Callable[[Json], Json]) -> list[Json]:
        found = [
            finish(row._asdict()) async for rows in self._database.pages(query.limit(MAX_ROWS + 1)) for row in rows
        ]
        if len(found) > MAX_ROWS:
            raise _too_many()
        return found

    async def _read(self, query: sa.Executable) -> list[Json]:
        await self._recorder.flush()
        return [row._asdict() for row in await self._database.read(query)]


def _conditions(
    table: sa.FromClause, moment: sa.ColumnElement[Any], selection: Selection, *, span: int
) -> list[sa.ColumnElement[bool]]:
    """Each row covers `span` seconds from its time."""
    conditions = _matches(table, selection)
    if selection.since:
        conditions.append(moment > epoch(selection.since) - span)
    if selection.until:
        conditions.append(moment < epoch(selection.until))
    return conditions


def _matches(table: sa.FromClause, selection: Selection) -> list[sa.ColumnElement[bool]]:
    conditions = [table.c[name] == value for name in _FILTERS if (value := getattr(selection, name))]
    if selection.person:
        conditions.append((table.c.person == selection.person) | (table.c.name == selection.person))
    return conditions


def _too_many() -> ApiError:
    message = f"That is over {MAX_ROWS:,} rows. Choose a shorter period, or sum by fewer things."
    return ApiError(400, message, code="too_many_rows")


def epoch(moment: datetime) -> float:
    return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()


def _with_means(row: Json) -> Json:
    row |= {name: int(row[name]) for name in COUNTS} | {"gpu_hours": round(float(row["gpu_hours"]), 6)}
    seconds = round(float(row.pop("seconds")), 3)
    waited, first_token, streams = row.pop("waited"), row.pop("first_token_after"), row.pop("streams")
    row["mean_wait"] = round(waited / row["requests"], 3) if row["requests"] else None
    row["mean_time_to_first_token"] = round(first_token / streams, 3) if streams else None
    return row | {"seconds": seconds}
