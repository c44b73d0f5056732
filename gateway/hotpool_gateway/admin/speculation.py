"""What speculative tool calls have gained and cost."""

from typing import Annotated, Any

from fastapi import APIRouter, Query

from hotpool_gateway.agents.tally import Tally
from hotpool_gateway.usage.charging import FOR_EVER
from hotpool_gateway.usage.reports import Period, epoch


def speculation_router(tally: Tally) -> APIRouter:
    router = APIRouter(prefix="/admin/v1", tags=["admin"])

    @router.get("/speculation")
    async def speculation_sums(period: Annotated[Period, Query()]) -> dict[str, list[dict[str, Any]]]:
        """By agent. Of `tool cache`, whose guesses are the clients' own, only `reads` and `hits` are known."""
        since, until = epoch(period.since) if period.since else 0, epoch(period.until) if period.until else FOR_EVER
        return {"data": await tally.sums(since, until)}

    return router
