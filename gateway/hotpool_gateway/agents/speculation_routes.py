"""The route for what speculation has gained and cost."""

from typing import Annotated, Any

from fastapi import APIRouter, Query

from hotpool_gateway.accounting.usage.charging import FOR_EVER
from hotpool_gateway.accounting.usage.reports import Period, epoch
from hotpool_gateway.agents.speculation_counts import DailyCounts


def speculation_router(daily_counts: DailyCounts) -> APIRouter:
    router = APIRouter(prefix="/admin/v1", tags=["admin"])

    @router.get("/speculation")
    async def speculation_sums(period: Annotated[Period, Query()]) -> dict[str, list[dict[str, Any]]]:
        """By agent or MCP route. Of `tool cache`, which holds clients' guesses, only `reads` and `hits` are known."""
        since, until = epoch(period.since) if period.since else 0, epoch(period.until) if period.until else FOR_EVER
        return {"data": await daily_counts.sums(since, until)}

    return router
