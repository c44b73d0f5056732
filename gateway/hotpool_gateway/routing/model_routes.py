"""`/v1/models`, in OpenAI's shape or in Anthropic's."""

import asyncio
from collections.abc import Awaitable, Callable
from datetime import UTC, datetime
from functools import partial
from typing import Annotated, Any

from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import JSONResponse
from msgspec.structs import replace

from hotpool_core.errors import ApiError
from hotpool_gateway.accounting.limits.limiter import Limiter
from hotpool_gateway.http.listings import converted
from hotpool_gateway.http.sdks import anthropic_page, is_anthropic
from hotpool_gateway.identity.caller import Caller, CurrentCaller
from hotpool_gateway.routing.cards import CARDS_AT_ONCE, ModelCard, ModelList, ToolCard, model_card
from hotpool_gateway.routing.catalog import Catalog
from hotpool_gateway.routing.fleet import FleetView
from hotpool_gateway.routing.listing import Listing

ToolsOf = Callable[[str], Awaitable[list[ToolCard] | None]]
ForAnthropic = Annotated[str | None, Query(include_in_schema=False)]


def models_router(catalog: Catalog, fleet: Callable[[], FleetView], tools_of: ToolsOf, limiter: Limiter) -> APIRouter:
    router = APIRouter(tags=["models"])

    def card(model: Listing, caller: Caller, name: str | None = None) -> ModelCard:
        found = model_card(model, sorted(model.clusters - catalog.barred_clusters(caller)), fleet())
        if caller.admin:
            try:
                catalog.find_behind(name or model.name, replace(caller, admin=False))
            except ApiError:
                found.open_to_keys = False
        return found

    async def agent_card(name: str, model: Listing, caller: Caller) -> ModelCard:
        own = {"id": name, "aliases": [], "agent_of": model.name, "parent": None, "capabilities": ["chat", "tools"]}
        return card(model, caller, name).model_copy(update=own | {"tools": await tools_of(name)})

    @router.get("/v1/models", response_model=ModelList)
    async def list_models(
        caller: CurrentCaller,
        request: Request,
        after_id: ForAnthropic = None,
        before_id: ForAnthropic = None,
        limit: Annotated[int, Query(ge=1, include_in_schema=False)] = 1000,
    ) -> ModelList | Response:
        agents = await asyncio.gather(*(agent_card(*pair, caller) for pair in catalog.agents_open_to(caller).items()))
        cards = await converted(partial(card, caller=caller), catalog.open_to(caller), CARDS_AT_ONCE) + agents
        if not is_anthropic(request.scope):
            return ModelList(data=cards)
        place = {each.id: place for place, each in enumerate(cards)}.get(before_id or after_id, -1)
        rest = cards[: max(place, 0)][::-1] if before_id else cards[place + 1 :]
        return JSONResponse(anthropic_page(list(map(_for_anthropic, rest)), limit, backwards=bool(before_id)))

    @router.get("/v1/models/{model:path}", response_model=ModelCard)
    async def retrieve_model(model: str, caller: CurrentCaller, request: Request) -> Response:
        listing = catalog.find_behind(model, caller)
        found = await agent_card(model, listing, caller) if catalog.is_agent(model) else card(listing, caller)
        body = _for_anthropic(found) if is_anthropic(request.scope) else found.model_dump(mode="json")
        return JSONResponse(body, headers=listing.headers)

    @router.post("/v1/models/{model:path}/warm")
    async def warm_model(model: str, caller: CurrentCaller) -> ModelCard:
        """Start it as a request would, or put off its going cold."""
        listing = catalog.find_behind(model, caller)
        limiter.require_means(caller, listing.name)
        found = card(listing, caller)
        confined_to = catalog.confinement(listing, caller)
        if found.status == "hot":
            listing.replica_set.demand.note(confined_to)
        elif fleet().expects_nodes(listing.base):
            listing.replica_set.demand.note_miss(confined_to)
        else:
            raise ApiError(
                409, f"Hotpool starts no replica of {listing.name}. Ask the admins.", code="model_unavailable"
            )
        return found

    return router


def _for_anthropic(card: ModelCard) -> dict[str, Any]:
    """Beside ours, but for `capabilities`, which is another thing there."""
    created_at = datetime.fromtimestamp(card.created, UTC).isoformat()
    theirs = {"type": "model", "display_name": card.id, "created_at": created_at, "capabilities": None}
    retires_at = card.retires and f"{card.retires}T00:00:00Z"
    ending = {"lifecycle": "deprecated" if retires_at else "active", "retires_at": retires_at}
    return (
        card.model_dump(mode="json")
        | theirs
        | ending
        | dict.fromkeys(("max_input_tokens", "max_tokens"), card.max_model_len)
    )
