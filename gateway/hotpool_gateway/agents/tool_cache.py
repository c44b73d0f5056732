"""Tool outputs that a client has guessed, kept under its person and a response's id."""

import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from typing import Annotated, Any

import msgspec
from fastapi import APIRouter, Request

from hotpool_core.errors import ApiError, unavailable
from hotpool_core.secrets import digest
from hotpool_gateway.agents.guesses import Guesses
from hotpool_gateway.http.json_size import has_more_than
from hotpool_gateway.identity.caller import Caller, CurrentCaller
from hotpool_gateway.storage.expiring.store import Caps, ExpiringStore, Item, StoreUnavailable
from hotpool_speculation.calls import ToolCall, as_output

RESPONSE_ID = re.compile(r"[!-~]{1,200}")
CAPS = Caps(items=4096, size=32 << 20, evicts=False)
_LONGEST_KEEP_ALIVE, _MOST_AT_ONCE = 600, 256
_MOST_VALUES = 20_000


class Entry(msgspec.Struct, forbid_unknown_fields=True):
    name: Annotated[str, msgspec.Meta(min_length=1, max_length=256)]
    output: Any
    params: dict[str, Any] | None = None
    keep_alive: Annotated[float, msgspec.Meta(gt=0)] | None = None


def group_of(caller: Caller, response_id: str) -> str:
    """The id under which entries are kept. A key that is only for some models has its own; no client's has a space."""
    return f"{caller.confined_key} {response_id}" if caller.confined_key else response_id


class ToolCache:
    """When its store is down, it holds nothing."""

    def __init__(self, store: ExpiringStore, guesses: Guesses | None) -> None:
        self.guesses = guesses  # if any model has the vLLM plugin
        self._store = store

    async def post(self, person: str, response_id: str, entries: Sequence[Entry]) -> None:
        calls = {ToolCall.of(entry.name, entry.params or {}): entry for entry in entries}
        lives = {call: min(entry.keep_alive or 60, _LONGEST_KEEP_ALIVE) for call, entry in calls.items()}
        items = {digest(call.key): Item(as_output(entry.output).encode(), lives[call]) for call, entry in calls.items()}
        try:
            fits = await self._store.put(person, response_id, items, CAPS)
        except StoreUnavailable:
            raise unavailable("The tool cache is unavailable.", code="cache_unavailable") from None
        if not fits:
            most = f"{CAPS.items:,} entries or {CAPS.size >> 20} MB, and less when it is busy"
            message = f"Your tool cache is full: it holds {most}. Lower `keep_alive`."
            raise ApiError(413, message, code="tool_cache_full")
        if self.guesses:
            await self.guesses.add(person, response_id, lives)

    async def entries(self, person: str, response_ids: Collection[str]) -> dict[str, bytes]:
        found: dict[str, bytes] = {}
        with suppress(StoreUnavailable):
            for response_id in response_ids:
                found |= await self._store.get(person, response_id)
        return found

    async def take(self, person: str, response_ids: Collection[str], calls: Sequence[ToolCall]) -> list[str] | None:
        """Every call's output, or none. An entry serves once: a model that asks again wants what has changed."""
        found, keys = await self.entries(person, response_ids), [digest(call.key) for call in calls]
        if not all(key in found for key in keys):
            return None
        await self.forget(person, response_ids, keys)
        return [found[key].decode() for key in keys]

    async def forget(self, person: str, response_ids: Collection[str], keys: Collection[str]) -> None:
        with suppress(StoreUnavailable):
            for response_id in response_ids:
                await self._store.delete(person, response_id, keys)
                if self.guesses:
                    await self.guesses.forget(person, response_id, keys)


def tool_cache_router(cache: ToolCache) -> APIRouter:
    router = APIRouter(tags=["agents"])
    entry = msgspec.json.schema_components([Entry])[1]["Entry"]
    body = {"requestBody": {"content": {"application/json": {"schema": {"type": "array", "items": entry}}}}}

    @router.post("/cache-tool-output/{response_id}", openapi_extra=body, operation_id="cache_tool_output")
    @router.post("/v1/cache-tool-output/{response_id}", openapi_extra=body)
    async def cache_tool_output(response_id: str, request: Request, caller: CurrentCaller) -> dict[str, int]:
        """Outputs of tool calls that a response may make. If it makes only those, it goes on without the client."""
        if not RESPONSE_ID.fullmatch(response_id):
            raise ApiError(400, "A response's id is up to 200 printable ASCII characters.", code="invalid_value")
        entries = _read(await request.body())
        await cache.post(caller.person, group_of(caller, response_id), entries)
        return {"cached": len(entries)}

    return router


def _read(body: bytes) -> list[Entry]:
    if has_more_than(body, values=_MOST_VALUES, containers=_MOST_VALUES // 2):
        message = f"A post may have at most {_MOST_VALUES:,} JSON values. Give a large `output` as a string."
        raise ApiError(413, message, code="request_too_large")
    try:
        texts = msgspec.json.decode(body, type=list[msgspec.Raw])
    except (ValueError, RecursionError) as error:
        raise ApiError(400, f"The body must be a JSON array of entries: {error}.", code="invalid_json") from None
    if len(texts) > _MOST_AT_ONCE:
        raise ApiError(413, f"Post at most {_MOST_AT_ONCE} entries at once.", code="request_too_large")
    entries = []
    for index, text in enumerate(texts):
        try:
            entries.append(entry := msgspec.json.decode(text, type=Entry))
            entry.output = as_output(entry.output)
            ToolCall.of(entry.name, {"params": entry.params})
        except (ValueError, RecursionError) as error:
            raise ApiError(
                400, f"Entry {index} is not valid: {error}.", param=f"[{index}]", code="invalid_value"
            ) from None
    return entries
