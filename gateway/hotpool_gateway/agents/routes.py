"""The routes for stored responses, and for what speculation has gained and cost."""

from typing import Annotated, Any

from fastapi import APIRouter, Query, Response

from hotpool_core.errors import ApiError
from hotpool_gateway.accounting.usage.charging import FOR_EVER
from hotpool_gateway.accounting.usage.reports import Period, epoch
from hotpool_gateway.agents.speculation_counts import DailyCounts
from hotpool_gateway.agents.store import TurnStore
from hotpool_gateway.agents.tool_cache import RESPONSE_ID
from hotpool_gateway.identity.caller import CurrentCaller


def not_found(response_id: str, param: str | None = None) -> ApiError:
    message = f"You have no stored response `{response_id[:100]}`. It may have expired."
    return ApiError(404, message, param=param, code="previous_response_not_found" if param else "response_not_found")


def stored_router(store: TurnStore) -> APIRouter:
    router = APIRouter(prefix="/v1/responses", tags=["agents"])

    @router.get("/{response_id}")
    async def retrieve_response(response_id: str, caller: CurrentCaller) -> Response:
        if not (RESPONSE_ID.fullmatch(response_id) and (response := await store.response(caller, response_id))):
            raise not_found(response_id)
        return Response(response, media_type="application/json")

    @router.delete("/{response_id}")
    async def delete_response(response_id: str, caller: CurrentCaller) -> dict[str, Any]:
        if not (RESPONSE_ID.fullmatch(response_id) and await store.delete(caller, response_id)):
            raise not_found(response_id)
        return {"id": response_id, "object": "response", "deleted": True}

    return router


def speculation_router(daily_counts: DailyCounts) -> APIRouter:
    router = APIRouter(prefix="/admin/v1", tags=["admin"])

    @router.get("/speculation")
    async def speculation_sums(period: Annotated[Period, Query()]) -> dict[str, list[dict[str, Any]]]:
        """By agent. Of `tool cache`, whose guesses are the clients' own, only `reads` and `hits` are known."""
        since, until = epoch(period.since) if period.since else 0, epoch(period.until) if period.until else FOR_EVER
        return {"data": await daily_counts.sums(since, until)}

    return router
