"""One model over time: its demand, its replicas and its latency."""

import math
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import accumulate
from typing import Annotated, Any

from fastapi import APIRouter, Query
from pydantic import BaseModel, Field

from hotpool_core.calendar import DAY
from hotpool_gateway.accounting.usage.reports import UsageReports
from hotpool_gateway.control.controller import Controller
from hotpool_gateway.http.listings import converted
from hotpool_gateway.identity.caller import CurrentCaller
from hotpool_gateway.routing.catalog import Catalog
from hotpool_scheduler.load_history import DAYS_KEPT, SLOT, LoadHistory
from hotpool_scheduler.records import ReplicaRecord

_MOST_POINTS = 200


class Point(BaseModel):
    """One step. Latencies are means in seconds, over answered requests that were not a batch's."""

    time: int
    peak: int = Field(description="The most requests at once, running and waiting.")
    replicas: int = Field(description="The most that were ready or asleep at once, of those with a node agent.")
    requests: int
    duration: float | None
    wait: float | None
    time_to_first_token: float | None


class History(BaseModel):
    step: int
    data: list[Point]


def history_router(catalog: Catalog, controller: Controller, reports: UsageReports) -> APIRouter:
    router = APIRouter(prefix="/admin/v1", tags=["admin"])

    @router.get("/history")
    async def model_history(
        model: str, caller: CurrentCaller, seconds: Annotated[int, Query(ge=SLOT, le=DAYS_KEPT * DAY)] = DAY
    ) -> History:
        name, now = catalog.find_base(model, caller).name, time.time()
        step = SLOT * math.ceil(seconds / SLOT / _MOST_POINTS)
        starts = range(int(now - seconds) // step * step, int(now) + 1, step)
        load = controller.load.histories.get(name) or LoadHistory()
        replicas = await controller.replicas.recent(ended_since=starts[0], model=name)
        latencies = defaultdict(list)
        for row in await reports.latency(name, starts[0]):
            latencies[row["time"] // step * step].append(row)
        points = await converted(lambda start: _point(start, step, load, replicas, latencies[start]), starts, 25)
        return History(step=step, data=points)

    return router


def _point(
    start: int, step: int, load: LoadHistory, replicas: Sequence[ReplicaRecord], latencies: Sequence[Mapping[str, Any]]
) -> Point:
    def total(name: str) -> Any:
        return sum(row[name] for row in latencies)

    def mean(name: str, of: str) -> float | None:
        return round(total(name) / total(of), 3) if total(of) else None

    slots = (load.slots.get(number) for number in range(start // SLOT, (start + step) // SLOT))
    return Point(
        time=start,
        peak=max((slot.peak for slot in slots if slot), default=0),
        replicas=_most_ready(replicas, start, start + step),
        requests=total("requests"),
        duration=mean("duration", "requests"),
        wait=mean("waited", "requests"),
        time_to_first_token=mean("first_token_after", "streams"),
    )


def _most_ready(replicas: Sequence[ReplicaRecord], start: float, end: float) -> int:
    lives = [(max(r.ready_at, start), r.ended_at or math.inf) for r in replicas if r.ready_at and r.ready_at < end]
    changes = sorted(change for since, until in lives if until > start for change in ((since, 1), (until, -1)))
    return max(accumulate(step for _, step in changes), default=0)
