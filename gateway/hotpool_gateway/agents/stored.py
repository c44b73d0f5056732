"""Stored responses, which a later request may follow with `previous_response_id`."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import msgspec
from fastapi import APIRouter, Response

from hotpool_core.errors import ApiError, unavailable
from hotpool_core.settings.agents import StoredResponses as Limits
from hotpool_gateway.agents import tables  # noqa: F401
from hotpool_gateway.agents.tool_cache import RESPONSE_ID
from hotpool_gateway.agents.weaver import Json
from hotpool_gateway.auth.caller import CurrentCaller
from hotpool_gateway.expiring.store import Caps, ExpiringStore, Item, StoreUnavailable

log = logging.getLogger(__name__)

_MOST_EACH = 10_000
_KEY = "response"


class Stored(msgspec.Struct):
    response: msgspec.Raw
    items: msgspec.Raw  # the whole conversation, so it outlives the responses before it


class StoredResponses:
    def __init__(self, store: ExpiringStore, limits: Limits) -> None:
        self._store = store
        self._limits = limits

    async def save(self, person: str, response: Json, items: list[Json]) -> None:
        """An answer that cannot be stored is still an answer."""
        item = Item(msgspec.json.encode({"response": response, "items": items}), self._limits.keep)
        try:
            await self._store.put(
                person, response["id"], {_KEY: item}, Caps(_MOST_EACH, self._limits.max_each, evicts=True)
            )
        except StoreUnavailable as error:
            log.warning("a response was not stored: %s", error)

    async def load(self, person: str, response_id: str, param: str | None = None) -> Stored:
        with _as_api_error():
            found = await self._store.get(person, response_id) if RESPONSE_ID.fullmatch(response_id) else {}
        if not found:
            message = f"You have no stored response `{response_id[:100]}`. It may have expired."
            raise ApiError(
                404, message, param=param, code="previous_response_not_found" if param else "response_not_found"
            )
        return msgspec.json.decode(found[_KEY], type=Stored)

    async def delete(self, person: str, response_id: str) -> None:
        await self.load(person, response_id)
        with _as_api_error():
            await self._store.delete(person, response_id, [_KEY])


def stored_router(stored: StoredResponses) -> APIRouter:
    router = APIRouter(prefix="/v1/responses", tags=["agents"])

    @router.get("/{response_id}")
    async def retrieve_response(response_id: str, caller: CurrentCaller) -> Response:
        return Response(bytes((await stored.load(caller.person, response_id)).response), media_type="application/json")

    @router.delete("/{response_id}")
    async def delete_response(response_id: str, caller: CurrentCaller) -> dict[str, Any]:
        await stored.delete(caller.person, response_id)
        return {"id": response_id, "object": "response", "deleted": True}

    return router


@contextmanager
def _as_api_error() -> Iterator[None]:
    try:
        yield
    except StoreUnavailable:
        raise unavailable("Stored responses are unavailable. Try again shortly.", code="store_unavailable") from None
