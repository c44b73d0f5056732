"""Stands before `Inference.run`, for the requests that may take more than one model turn, or are stored."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress

from msgspec.structs import replace

from hotpool_core.errors import ApiError
from hotpool_core.settings import Settings
from hotpool_gateway.agents.chat_transcript import ChatTranscript
from hotpool_gateway.agents.continuation import continue_from_cache
from hotpool_gateway.agents.learner import Learner
from hotpool_gateway.agents.mcp_items import for_the_model
from hotpool_gateway.agents.plans import Planner
from hotpool_gateway.agents.recall import History
from hotpool_gateway.agents.responses_transcript import ResponsesTranscript
from hotpool_gateway.agents.routes import not_found
from hotpool_gateway.agents.speculation_counts import SpeculationMetrics
from hotpool_gateway.agents.store import StoredTurn, TurnStore
from hotpool_gateway.agents.tool_cache import RESPONSE_ID, ToolCache
from hotpool_gateway.agents.tool_loop import Plan, ToolLoop
from hotpool_gateway.agents.transcript import Json
from hotpool_gateway.agents.turns import Turns
from hotpool_gateway.identity.caller import Caller
from hotpool_gateway.inference.admit import Inference
from hotpool_gateway.inference.call import Call, Reply
from hotpool_gateway.inference.formats.dialects import DIALECTS
from hotpool_gateway.inference.formats.unsupported import refuse_unsupported
from hotpool_gateway.inference.responder import Responder
from hotpool_gateway.routing.catalog import Catalog
from hotpool_gateway.storage.database import DatabaseUnavailable

log = logging.getLogger(__name__)

_CHAT, _RESPONSES = DIALECTS["/v1/chat/completions"], DIALECTS["/v1/responses"]
_FEW_ITEMS = 10
_UNREAD = "The conversation's earlier turns cannot be read, because the database is unavailable. Try again shortly."
_UNSTORED = "The answer could not be stored, because the database is unavailable. Try again, or set `store` to false."


class Agents:
    def __init__(
        self,
        settings: Settings,
        catalog: Catalog,
        inference: Inference,
        cache: ToolCache,
        store: TurnStore,
        learner: Learner,
        metrics: SpeculationMetrics,
    ) -> None:
        self._agents = settings.agents
        self._names = {each: name for name, model in settings.models.items() for each in (name, *model.aliases)}
        self._models = {each: settings.models[name] for each, name in self._names.items()}
        self._with_plugin = {name for name, model in self._models.items() if model.tool_cache == "engine"}
        self._planner = Planner(settings, catalog)
        self._inference = inference
        self._cache = cache
        self._store = store
        self._learner = learner
        self._metrics = metrics

    def run(self, call: Call, client: Responder) -> Awaitable[Reply] | None:
        """None for a call that is one plain model turn."""
        body, agent = call.body, call.body.model if call.body.model in self._agents else None
        if call.dialect is _RESPONSES:
            return self._respond(call, client, agent)
        if call.dialect is _CHAT and (agent or "tools" in body.fields) and body.get("n", float) in (None, 1):
            if agent:
                return self._chat_with(agent, call, client)
            return self._continue(call, Turns(call, client, self._inference, ChatTranscript(body)))
        if agent:
            raise ApiError(
                400, f"{agent} is an agent: it serves chat completions with `n` of 1, and responses.", param="model"
            )
        return None

    async def _chat_with(self, agent: str, call: Call, client: Responder) -> Reply:
        caller, plan = call.caller, await self._planner.plan(call)
        assert plan
        history, stores = History(call, call.body.get("messages", list[Json]) or []), _asks_to_store(call)
        with _needing_the_database(_UNREAD, "store_unavailable"):
            messages = await history.with_tool_turns(self._store, caller) if stores else None
        turns = Turns(call, client, self._inference, ChatTranscript(call.body, agent, messages))

        async def keep(whole: bool) -> None:
            transcript = turns.transcript  # a later snapshot than the first
            assert isinstance(transcript, ChatTranscript)
            marks = history.marks_of([transcript.as_received(plan.tools)]) if whole else history.marks_of_unfinished()
            turn = StoredTurn(call.id, transcript.tool_turns, marks=marks, recalled=history.recalled)
            # An answer without calls is kept only so that another conversation's are not taken for its own.
            with nullcontext() if turn.made else suppress(ApiError):
                await self._save(caller, turn)

        return await self._run_tools(call, plan, turns, keep if stores else None)

    async def _respond(self, call: Call, client: Responder, agent: str | None) -> Reply:
        caller, body, stores = call.caller, call.body, _asks_to_store(call)
        refuse_unsupported(body, self._models.get(body.model), runs_mcp=True)
        plan, previous = await self._planner.plan(call), body.get("previous_response_id", str) or None
        sent: str | list[Json] = body.get("input", str | list[Json]) or []  # type: ignore[arg-type]
        own = [{"role": "user", "content": sent}] if isinstance(sent, str) else sent
        given = for_the_model(own, plan.origins if plan else {})
        history = History(call, given) if plan else None
        with _needing_the_database(_UNREAD, "store_unavailable"):
            earlier = await self._conversation(call, previous) if previous else []
            given = await history.with_tool_turns(self._store, caller) if history and stores else given
        if len(earlier) > _FEW_ITEMS or call.is_large:
            await call.take_turns()
        if stores:
            self._store.require_room_for(earlier, given)
        items, response_id = [*earlier, *given], f"resp_{call.id.removeprefix('req_')}"
        turns = Turns(call, client, self._inference, ResponsesTranscript(body, response_id, items, items != own, agent))

        async def keep(whole: bool) -> None:
            transcript = turns.transcript  # which may be a snapshot of the first
            assert isinstance(transcript, ResponsesTranscript)
            if history and not whole:
                await self._save(caller, StoredTurn(response_id, transcript.made, marks=history.marks_of_unfinished()))
            elif transcript.response:
                turn = StoredTurn(response_id, transcript.made, transcript.response, given, previous, earlier)
                if history:
                    without_ours = [item for item in transcript.response["output"] if item.get("type") != "mcp_call"]
                    turn.marks, turn.recalled = history.marks_of(without_ours), history.recalled
                await self._save(caller, turn)

        if plan:
            return await self._run_tools(call, plan, turns, keep if stores else None)
        reply = await self._continue(call, turns)
        if stores:
            await keep(True)
        return reply

    def _continue(self, call: Call, turns: Turns) -> Awaitable[Reply]:
        in_engine = call.body.model in self._with_plugin
        return continue_from_cache(call, turns, self._cache, self._metrics, in_engine=in_engine)

    async def _run_tools(
        self, call: Call, plan: Plan, turns: Turns, keep: Callable[[bool], Awaitable[None]] | None
    ) -> Reply:
        """`keep` is told whether the answer is whole."""
        if call.caller.models is not None:  # a key for an agent is one for its models
            draft = self._names.get(plan.rules.draft_model or "", plan.model.name)
            call.caller = replace(call.caller, models=call.caller.models | {plan.model.name, draft})
        try:
            reply = await ToolLoop(call, plan, turns, self._inference).run(self._learner, self._metrics)
        except (ApiError, asyncio.CancelledError) as error:
            if keep and turns.client.aftermath:  # or the model might repeat its writes in the next turn
                with suppress(ApiError):
                    await keep(False)
            if isinstance(error, ApiError):
                await turns.announce()  # the calls whose results the failed turn was to see
            raise
        if keep:
            await keep(True)
        return reply

    async def _conversation(self, call: Call, previous: str) -> list[Json]:
        await call.take_turns()  # making the query takes a millisecond
        is_an_id = RESPONSE_ID.fullmatch(previous)
        if not is_an_id or (items := await self._store.conversation(call.caller, previous, call.holding)) is None:
            raise not_found(previous, "previous_response_id")
        return items

    async def _save(self, caller: Caller, turn: StoredTurn) -> None:
        # It has been made and charged, and each retry would be too.
        with _needing_the_database(_UNSTORED, "not_stored", {"x-should-retry": "false"}):
            await asyncio.shield(self._store.save(caller, turn))  # some clients leave before a stream's last event


def _asks_to_store(call: Call) -> bool:
    return call.body.get("store", bool) is not False


@contextmanager
def _needing_the_database(message: str, code: str, headers: Mapping[str, str] | None = None) -> Iterator[None]:
    try:
        yield
    except DatabaseUnavailable as error:
        log.warning("%s", error)
        raise ApiError(503, message, code=code, headers=headers or {"retry-after": "5"}) from None
