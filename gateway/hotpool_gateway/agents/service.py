"""Stands before `Inference.run`, for the requests that may take more than one model turn, or are stored."""

from collections.abc import Awaitable

import msgspec
from msgspec.structs import replace

from hotpool_core.errors import ApiError
from hotpool_core.settings import Settings
from hotpool_gateway.agents.chat import ChatWeaver
from hotpool_gateway.agents.continuation import continue_from_cache
from hotpool_gateway.agents.memory import Memory
from hotpool_gateway.agents.metrics import SpeculationMetrics
from hotpool_gateway.agents.plans import Planner
from hotpool_gateway.agents.responses import ResponsesWeaver
from hotpool_gateway.agents.stored import StoredResponses
from hotpool_gateway.agents.tool_cache import ToolCache
from hotpool_gateway.agents.tool_loop import ToolLoop
from hotpool_gateway.agents.turns import Turns
from hotpool_gateway.agents.weaver import Json
from hotpool_gateway.inference.call import Call, Listener, Reply
from hotpool_gateway.inference.catalog import Catalog
from hotpool_gateway.inference.dialects import DIALECTS
from hotpool_gateway.inference.service import Inference

_CHAT, _RESPONSES = DIALECTS["/v1/chat/completions"], DIALECTS["/v1/responses"]


class Agents:
    def __init__(
        self,
        settings: Settings,
        catalog: Catalog,
        inference: Inference,
        cache: ToolCache,
        stored: StoredResponses,
        memory: Memory,
        metrics: SpeculationMetrics,
    ) -> None:
        self._agents = settings.agents
        plugged = ((name, *model.aliases) for name, model in settings.models.items() if model.tool_cache == "engine")
        self._with_plugin = {name for names in plugged for name in names}
        self._planner = Planner(settings, catalog)
        self._inference = inference
        self._cache = cache
        self._stored = stored
        self._memory = memory
        self._metrics = metrics

    def run(self, call: Call, listener: Listener) -> Awaitable[Reply]:
        body, agent = call.body, call.body.model if call.body.model in self._agents else None
        if call.dialect is _RESPONSES:
            return self._respond(call, listener, agent)
        if call.dialect is _CHAT and (agent or "tools" in body.fields) and body.get("n", float) in (None, 1):
            return self._weave(call, Turns(call, listener, self._inference, ChatWeaver(body, agent)))
        if agent:
            raise ApiError(
                400, f"{agent} is an agent: it serves chat completions with `n` of 1, and responses.", param="model"
            )
        return self._inference.run(call, listener)

    async def _respond(self, call: Call, listener: Listener, agent: str | None) -> Reply:
        person, earlier, store = call.caller.person, [], call.body.get("store", bool) is not False
        if previous := call.body.get("previous_response_id", str):
            stored = await self._stored.load(person, previous, "previous_response_id")
            earlier = msgspec.json.decode(stored.items, type=list[Json])
        first = ResponsesWeaver(call.body, f"resp_{call.id.removeprefix('req_')}", earlier, agent)
        reply = await self._weave(call, turns := Turns(call, listener, self._inference, first))
        weaver = turns.weaver  # which may have gone back to a snapshot
        assert isinstance(weaver, ResponsesWeaver)
        if weaver.response and store:
            await self._stored.save(person, weaver.response, weaver.items)
        return reply

    async def _weave(self, call: Call, turns: Turns) -> Reply:
        if not (plan := await self._planner.plan(call)):
            in_engine = call.body.model in self._with_plugin
            return await continue_from_cache(call, turns, self._cache, self._metrics, in_engine=in_engine)
        call.caller = replace(call.caller, models=None)  # a key for an agent is one for its models
        return await ToolLoop(call, plan, turns, self._inference).run(self._memory, self._metrics)
