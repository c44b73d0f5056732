"""The routes for stored responses."""

import time
from collections.abc import AsyncGenerator, AsyncIterator, Sequence
from contextlib import aclosing
from typing import Annotated, Any, Literal

import msgspec
from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import StreamingResponse
from pydantic import BaseModel, Field

from hotpool_core.errors import ApiError
from hotpool_core.replicas import version_of
from hotpool_gateway.agents.background import Background
from hotpool_gateway.agents.conversations import OUR_ITEM
from hotpool_gateway.agents.inputs import no_such_response
from hotpool_gateway.agents.response_shapes import as_listed
from hotpool_gateway.agents.store import TurnStore
from hotpool_gateway.agents.transcript import Json, as_object
from hotpool_gateway.http import sse
from hotpool_gateway.http.sdks import openai_page
from hotpool_gateway.identity.caller import Caller, CurrentCaller
from hotpool_gateway.inference.formats.dialects import DIALECTS
from hotpool_gateway.inference.responder import STREAM_HEADERS
from hotpool_gateway.storage.database import DatabaseUnavailable


class ItemPage(BaseModel):
    after: str | None = None
    limit: int = Field(default=20, ge=1, le=100)
    order: Literal["asc", "desc"] = "desc"


def responses_router(store: TurnStore, background: Background, heartbeat: float) -> APIRouter:
    router = APIRouter(prefix="/v1/responses", tags=["agents"])

    async def stored(caller: Caller, response_id: str) -> bytes:
        if not (response := await store.response(caller, response_id)):
            raise no_such_response(response_id)
        return response

    @router.get("/{response_id}")
    async def retrieve_response(
        response_id: str,
        caller: CurrentCaller,
        stream: bool = False,
        starting_after: Annotated[int, Query(ge=-1, lt=2**31, description="An event's `sequence_number`.")] = -1,
    ) -> Response:
        if not stream:
            return Response(await stored(caller, response_id), media_type="application/json")
        await anext(events := background.store.follow(caller, response_id, starting_after))
        return StreamingResponse(_as_text(events, starting_after, heartbeat), headers=STREAM_HEADERS)

    @router.post("/{response_id}/cancel")
    async def cancel_response(response_id: str, caller: CurrentCaller) -> Response:
        """One that has ended stays as it is."""
        if not as_object(await stored(caller, response_id)).get("background"):
            raise ApiError(400, "Only a response with `background` can be cancelled.", code="not_cancellable")
        await background.cancel(caller.person, response_id)
        return Response(await stored(caller, response_id), media_type="application/json")

    @router.get("/{response_id}/input_items")
    async def list_input_items(
        response_id: str, page: Annotated[ItemPage, Query()], caller: CurrentCaller, request: Request
    ) -> Response:
        """With those of the responses that it follows."""
        if (items := await store.chain(caller, response_id, request.state.holding, skip=1)) is None:
            raise no_such_response(response_id)
        prefix = f"{OUR_ITEM}{version_of(response_id)}_"
        return item_listing([item | {"id": item.get("id") or f"{prefix}{n}"} for n, item in enumerate(items)], page)

    @router.delete("/{response_id}")
    async def delete_response(response_id: str, caller: CurrentCaller) -> dict[str, Any]:
        if not await background.store.delete(caller, response_id):
            raise no_such_response(response_id)
        return {"id": response_id, "object": "response", "deleted": True}

    return router


def item_listing(items: Sequence[Json], page: ItemPage) -> Response:
    ordered = items if page.order == "asc" else items[::-1]
    places = {str(item["id"]): place for place, item in enumerate(ordered, 1)}
    if page.after and page.after not in places:
        raise ApiError(404, f"There is no item `{page.after[:100]}` here.", param="after", code="item_not_found")
    start = places[page.after] if page.after else 0
    listing = openai_page(list(map(as_listed, ordered[start : start + page.limit + 1])), page.limit)
    return Response(msgspec.json.encode(listing), media_type="application/json")


async def _as_text(
    arriving: AsyncGenerator[list[sse.Event], None], after: int, heartbeat: float
) -> AsyncIterator[bytes]:
    wrote_at = time.monotonic()
    try:
        async with aclosing(arriving):
            async for events in arriving:
                if events or time.monotonic() - wrote_at > heartbeat / 2:
                    yield b"".join(map(sse.Event.encode, events)) or sse.HEARTBEAT
                    wrote_at, after = time.monotonic(), after + len(events)
    except (ApiError, DatabaseUnavailable) as error:
        told = (
            error if isinstance(error, ApiError) else ApiError(503, "The database is unavailable. Resume the stream.")
        )
        yield DIALECTS["/v1/responses"].error_event(told, after=after + 1).encode()
