"""`/v1/conversations`."""

from typing import Annotated

import msgspec
from fastapi import APIRouter, Query, Request, Response
from pydantic import AfterValidator, BaseModel, Field

from hotpool_core.batch_format import HALF_A_CHARACTER
from hotpool_core.errors import ApiError
from hotpool_gateway.agents.conversations import Conversations, with_ids
from hotpool_gateway.agents.inputs import Inputs
from hotpool_gateway.agents.response_routes import ItemPage, item_listing
from hotpool_gateway.agents.response_shapes import as_listed
from hotpool_gateway.agents.transcript import Json
from hotpool_gateway.http.sdks import Metadata, openai_page
from hotpool_gateway.identity.caller import CurrentCaller

_AT_ONCE = 100


def _storable(item: Json) -> Json:
    try:
        msgspec.json.encode(item)
    except UnicodeEncodeError:
        raise ApiError(400, HALF_A_CHARACTER, param="items", code="invalid_value") from None
    return item


Item = Annotated[Json, AfterValidator(_storable)]


class NewConversation(BaseModel):
    items: list[Item] | None = Field(default=None, max_length=_AT_ONCE)
    metadata: Metadata | None = None


class ConversationUpdate(BaseModel):
    metadata: Metadata | None


class NewItems(BaseModel):
    items: list[Item] = Field(max_length=_AT_ONCE)


def conversations_router(conversations: Conversations, inputs: Inputs) -> APIRouter:
    router = APIRouter(prefix="/v1/conversations", tags=["agents"])

    @router.post("")
    async def create_conversation(
        caller: CurrentCaller, request: Request, wanted: NewConversation | None = None
    ) -> Json:
        wanted = wanted or NewConversation()
        items = await inputs.resolved(caller, wanted.items or [], request.state.holding)
        return await conversations.create(caller, wanted.metadata or {}, items)

    @router.get("/{conversation_id}")
    async def retrieve_conversation(conversation_id: str, caller: CurrentCaller, request: Request) -> Json:
        return (await conversations.get(caller, conversation_id, request.state.holding)).about

    @router.post("/{conversation_id}")
    async def update_conversation(conversation_id: str, wanted: ConversationUpdate, caller: CurrentCaller) -> Json:
        async with conversations.changing(caller, conversation_id) as conversation:
            conversation.about["metadata"] = wanted.metadata or {}
        return conversation.about

    @router.delete("/{conversation_id}")
    async def delete_conversation(conversation_id: str, caller: CurrentCaller) -> Json:
        await conversations.delete(caller, conversation_id)
        return {"id": conversation_id, "object": "conversation.deleted", "deleted": True}

    @router.post("/{conversation_id}/items")
    async def add_items(conversation_id: str, wanted: NewItems, caller: CurrentCaller, request: Request) -> Json:
        items = with_ids(await inputs.resolved(caller, wanted.items, request.state.holding))
        async with conversations.changing(caller, conversation_id) as conversation:
            conversation.items += items
        return openai_page(list(map(as_listed, items)), _AT_ONCE)

    @router.get("/{conversation_id}/items")
    async def list_items(
        conversation_id: str, page: Annotated[ItemPage, Query()], caller: CurrentCaller, request: Request
    ) -> Response:
        return item_listing((await conversations.get(caller, conversation_id, request.state.holding)).items, page)

    @router.get("/{conversation_id}/items/{item_id}")
    async def retrieve_item(conversation_id: str, item_id: str, caller: CurrentCaller, request: Request) -> Json:
        items = (await conversations.get(caller, conversation_id, request.state.holding)).items
        return as_listed(items[_place_of(item_id, items)])

    @router.delete("/{conversation_id}/items/{item_id}")
    async def delete_item(conversation_id: str, item_id: str, caller: CurrentCaller) -> Json:
        async with conversations.changing(caller, conversation_id) as conversation:
            del conversation.items[_place_of(item_id, conversation.items)]
        return conversation.about

    return router


def _place_of(item_id: str, items: list[Json]) -> int:
    for place, item in enumerate(items):
        if item["id"] == item_id:
            return place
    raise ApiError(404, f"The conversation has no item `{item_id[:100]}`.", code="item_not_found")
