"""All that a response follows from: its own input, the items that it refers to, and what went before."""

from dataclasses import dataclass, field

import msgspec

from hotpool_core.errors import ApiError
from hotpool_gateway.agents.conversations import OUR_ITEM, Conversations, with_ids
from hotpool_gateway.agents.store import UNFINISHED, TurnStore
from hotpool_gateway.agents.transcript import Json
from hotpool_gateway.http.holdings import Holding
from hotpool_gateway.identity.caller import Caller
from hotpool_gateway.inference.call import Call

_MOST_REFERENCES = 2000


class _Named(msgspec.Struct):
    id: str


class _State(msgspec.Struct):
    status: str | None = None


@dataclass
class Input:
    sent: list[Json]  # as the client wrote it
    own: list[Json]  # with its references resolved
    previous: str | None = None
    earlier: list[Json] = field(default_factory=list)  # up to the end of `previous`
    conversation: str | None = None
    so_far: list[Json] = field(default_factory=list)  # in that


def no_such_response(response_id: str, param: str | None = None) -> ApiError:
    message = f"You have no stored response `{response_id[:100]}`. It may have expired."
    return ApiError(404, message, param=param, code="previous_response_not_found" if param else "response_not_found")


class Inputs:
    """Every method may raise `DatabaseUnavailable`."""

    def __init__(self, store: TurnStore, conversations: Conversations) -> None:
        self._store = store
        self._conversations = conversations

    async def of(self, call: Call) -> Input:
        body, caller = call.body, call.caller
        given: str | list[Json] = body.get("input", str | list[Json]) or []  # type: ignore[arg-type]
        named: str | _Named | None = body.get("conversation", str | _Named)  # type: ignore[arg-type]
        sent = [{"role": "user", "content": given}] if isinstance(given, str) else given
        found = Input(
            sent, await self.resolved(caller, sent, call.holding), body.get("previous_response_id", str) or None
        )
        if found.previous and named:
            raise ApiError(400, "Give `conversation` or `previous_response_id`, not both.", param="conversation")
        if found.previous:
            found.earlier = await self._chain(call, found.previous)
        elif named:
            found.conversation = named if isinstance(named, str) else named.id
            found.so_far = list(
                map(_as_it_came, (await self._conversations.get(caller, found.conversation, call.holding)).items)
            )
        return found

    async def resolved(self, caller: Caller, items: list[Json], holding: Holding | None) -> list[Json]:
        if not (ids := [str(item.get("id")) for item in items if _is_a_reference(item)]):
            return items
        if len(ids) > _MOST_REFERENCES:
            raise ApiError(400, f"The input refers to over {_MOST_REFERENCES:,} items.", param="input")
        stored = await self._store.items(caller, ids, holding)
        if missing := [each for each in ids if each not in stored]:
            message = f"You have no stored item `{missing[0][:100]}`. It may have expired, or had `store` set to false."
            raise ApiError(404, message, param="input", code="item_not_found")
        return [stored[str(item.get("id"))] if _is_a_reference(item) else item for item in items]

    async def add_to_conversation(self, caller: Caller, given: Input, output: list[Json]) -> None:
        if given.conversation:
            async with self._conversations.changing(caller, given.conversation) as conversation:
                conversation.items += with_ids([*given.own, *output])

    async def _chain(self, call: Call, previous: str) -> list[Json]:
        await call.take_turns()  # making the query takes a millisecond
        response = await self._store.response(call.caller, previous)
        if response and msgspec.json.decode(response, type=_State).status in UNFINISHED:
            raise ApiError(400, f"The response `{previous}` has not ended yet.", param="previous_response_id")
        if not response or (items := await self._store.chain(call.caller, previous, call.holding)) is None:
            raise no_such_response(previous, "previous_response_id")
        return items


def _is_a_reference(item: Json) -> bool:
    return item.get("type") == "item_reference" or ("id" in item and not (item.get("type") or item.get("role")))


def _as_it_came(item: Json) -> Json:
    return (
        {name: value for name, value in item.items() if name != "id"} if str(item["id"]).startswith(OUR_ITEM) else item
    )
