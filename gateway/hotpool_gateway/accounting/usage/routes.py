"""`/v1/usage`."""

import time
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Annotated

from fastapi import APIRouter, Query
from pydantic import BaseModel, Field

from hotpool_gateway.accounting.limits.limiter import Limiter
from hotpool_gateway.accounting.limits.quotas import Kind, month_of
from hotpool_gateway.accounting.usage.reports import Period, Selection, UsageReports, epoch
from hotpool_gateway.identity.caller import Caller, CurrentCaller

NamesFor = Callable[[Caller], list[str]]


class Sums(BaseModel):
    requests: int
    failed: int
    estimated: int
    input_tokens: int
    output_tokens: int
    seconds: float = Field(description="At the engine, on routes that are charged by time.")
    gpu_hours: float


class ModelSums(Sums):
    model: str


class LimitUse(BaseModel):
    kind: Kind
    model: str | None
    project: str | None = Field(description="If it is that project's budget, or your cap in it.")
    shared: bool = Field(description="With the project's other members.")
    limit: int
    used: int


class OwnUsage(Sums):
    since: float
    models: list[ModelSums]
    limits: list[LimitUse]


def own_usage_router(reports: UsageReports, limiter: Limiter, models: NamesFor, behind_agents: NamesFor) -> APIRouter:
    router = APIRouter(tags=["account"])

    @router.get("/v1/usage")
    async def own_usage(period: Annotated[Period, Query()], caller: CurrentCaller) -> OwnUsage:
        """By default, this calendar month in UTC. A key that is only for some models sees only those."""
        since = period.since or datetime.fromtimestamp(month_of(time.time())[0], UTC)
        rows = await reports.sums(Selection(since=since, until=period.until), ["model"], owner=caller.person)
        usable = models(caller)
        if caller.confined_key:
            shown = {*usable, *behind_agents(caller)}
            rows = [row for row in rows if row["model"] in shown]
        limits = limiter.use_of_limits(caller, usable)
        return OwnUsage(
            since=epoch(since),
            models=[ModelSums(**row) for row in rows],
            limits=[
                LimitUse(
                    kind=q.kind,
                    model=q.model or None,
                    project=q.project or None,
                    shared=q.is_shared,
                    limit=q.limit,
                    used=used,
                )
                for q, used in limits
            ],
            **{name: sum(row[name] for row in rows) for name in Sums.model_fields},
        )

    return router
