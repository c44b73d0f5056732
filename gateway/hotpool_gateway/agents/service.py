"""Stands before `Inference.run`, for the requests that may take more than one model turn, or are stored."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from functools import partial

from msgspec.structs import replace

from hotpool_core.errors import ApiError
from hotpool_core.settings import Settings
from hotpool_gateway.agents import input_tokens
from hotpool_gateway.agents.as_messages import answer_as_messages
from hotpool_gateway.agents.background import Background, Save
from hotpool_gateway.agents.chat_transcript import ChatTranscript
from hotpool_gateway.agents.continuation import continue_from_cache
from hotpool_gateway.agents.inputs import Inputs
from hotpool_gateway.agents.mcp_items import for_the_model
from hotpool_gateway.agents.plans import Planner
from hotpool_gateway.agents.recall import History
from hotpool_gateway.agents.response_shapes import valid_response
from hotpool_gateway.agents.responses_transcript import ResponsesTranscript
from hotpool_gateway.agents.store import StoredTurn, TurnStore
from hotpool_gateway.agents.tool_cache import ToolCache
from hotpool_gateway.agents.tool_loop import Plan, Services, ToolLoop
from hotpool_gateway.agents.transcript import Json
from hotpool_gateway.agents.turns import Turns
from hotpool_gateway.inference.call import Call, Listener, Reply
from hotpool_gateway.inference.formats.dialects import DIALECTS, FOR_AGENTS
from hotpool_gateway.inference.formats.unsupported import refuse_unsupported
from hotpool_gateway.routing.catalog import Catalog
from hotpool_gateway.routing.replica import Urgency
from hotpool_gateway.storage.database import DatabaseUnavailable

log = logging.getLogger(__name__)

_CHAT, _RESPONSES = DIALECTS["/v1/chat/completions"], DIALECTS["/v1/responses"]
_MESSAGES, _INPUT_TOKENS = DIALECTS["/v1/messages"], DIALECTS["/v1/responses/input_tokens"]
_FEW_ITEMS = 10
_UNSTARTED = "The response cannot be stored, because the database is unavailable. Try again shortly."
_UNREAD = "The conversation's earlier turns cannot be read, because the database is unavailable. Try again shortly."
_UNSTORED = "The answer could not be stored, because the database is unavailable. Try again, or set `store` to false."


class Agents:
    def __init__(
        self,
        settings: Settings,
        catalog: Catalog,
        planner: Planner,
        cache: ToolCache,
        store: TurnStore,
        inputs: Inputs,
        background: Background,
        services: Services,
    ) -> None:
        self._agents = settings.agents
        self._catalog = catalog
        self._planner = planner
        self._inference = services.inference
        self._cache = cache
        self._store = store
        self._inputs = inputs
        self._background = background
        self._services = services

    def run(self, call: Call, client: Listener) -> Awaitable[Reply] | None:
        """None for a call that is one plain model turn."""
        body, agent = call.body, call.body.model if call.body.model in self._agents else None
        if call.dialect is _RESPONSES:
            return self._respond(call, client, agent)
        if call.dialect is _CHAT and (agent or "tools" in body.fields) and body.get("n", float) in (None, 1):
            if agent:
                return self._chat_with(agent, call, client)
            return self._continue(call, Turns(call, client, self._inference, ChatTranscript(body)))
        if agent and call.dialect is _MESSAGES:
            return answer_as_messages(call, client, partial(self._chat_with, agent))
        if agent:
            raise ApiError(
                400, f"{agent} is an agent: it serves {', '.join(FOR_AGENTS)}, with `n` of 1.", param="model"
            )
        return self._count(call, client) if call.dialect is _INPUT_TOKENS else None

    async def _chat_with(self, agent: str, call: Call, client: Listener) -> Reply:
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
                await _storing(self._store.save(caller, turn))

        return await self._run_tools(call, plan, turns, keep if stores else None)

    async def _respond(self, call: Call, client: Listener, agent: str | None) -> Reply:
        caller, body, model = call.caller, call.body, self._catalog.get(call.body.model)
        goes_on_alone = not call.in_background and bool(body.get("background", bool))
        stores = goes_on_alone or _asks_to_store(call)
        refuse_unsupported(body, model.settings if model else None)
        plan = await self._planner.plan(call)
        with _needing_the_database(_UNREAD, "store_unavailable"):
            asked = await self._inputs.of(call)
            given = for_the_model([*asked.so_far, *asked.own], plan.origins if plan else {})
            history = History(call, given) if plan else None
            given = await history.with_tool_turns(self._store, caller) if history and stores else given
        if len(items := [*asked.earlier, *given]) > len(asked.sent) + _FEW_ITEMS or call.is_large:
            await call.take_turns()
        if stores or asked.conversation:
            self._store.require_room_for(items)
        response_id = f"resp_{call.id.removeprefix('req_')}"
        ours: Json = {
            "id": response_id,
            "previous_response_id": asked.previous,
            "store": _asks_to_store(call),
            "background": goes_on_alone,
        }
        ours |= {"model": agent} if agent else {}
        ours |= {"conversation": {"id": asked.conversation}} if asked.conversation else {}
        ours |= {"created_at": int(time.time())} if goes_on_alone else {}

        async def answer(call: Call, client: Listener, save: Save) -> Reply:
            turns = Turns(call, client, self._inference, ResponsesTranscript(body, ours, items, items != asked.sent))

            async def keep(whole: bool) -> None:
                transcript = turns.transcript  # which may be a snapshot of the first
                assert isinstance(transcript, ResponsesTranscript)
                turn = StoredTurn(
                    response_id, transcript.made, marks=history.marks_of_unfinished() if history else None
                )
                if whole and transcript.response:
                    output = transcript.response["output"]
                    await self._inputs.add_to_conversation(caller, asked, output)
                    turn = StoredTurn(
                        response_id, transcript.made, transcript.response, given, asked.previous, asked.earlier
                    )
                    if history:
                        without_ours = [item for item in output if item.get("type") != "mcp_call"]
                        turn.marks, turn.recalled = history.marks_of(without_ours), history.recalled
                if stores and (turn.response or not whole):
                    await save(turn)

            if plan:
                return await self._run_tools(call, plan, turns, lambda whole: _storing(keep(whole)))
            reply = await self._continue(call, turns)
            await _storing(keep(True))
            return reply

        if not goes_on_alone:
            return await answer(call, client, partial(self._store.save, caller))
        queued = {"object": "response", "status": "queued", "model": self._catalog.name_of(body.model, caller)}
        queued = valid_response(queued | ours, body)
        with _needing_the_database(_UNSTARTED, "store_unavailable"):
            first = StoredTurn(response_id, (), queued, given, asked.previous, asked.earlier)
            return await self._background.start(call, client, first, answer)

    async def _count(self, call: Call, client: Listener) -> Reply:
        with _needing_the_database(_UNREAD, "store_unavailable"):
            asked = await self._inputs.of(call)
        items = [*asked.earlier, *for_the_model([*asked.so_far, *asked.own], {})]
        return await input_tokens.count(call, items, self._inference, client)

    def _continue(self, call: Call, turns: Turns) -> Awaitable[Reply]:
        model = self._catalog.get(call.body.model)
        in_engine = bool(model and model.may_have_plugin)
        return continue_from_cache(call, turns, self._cache, self._services.metrics, in_engine=in_engine)

    async def _run_tools(
        self, call: Call, plan: Plan, turns: Turns, keep: Callable[[bool], Awaitable[None]] | None
    ) -> Reply:
        """`keep` is told whether the answer is whole."""
        if call.caller.models is not None:  # a key for an agent is one for its models
            draft = self._catalog.canonical(plan.rules.draft_model or plan.model.name)
            call.caller = replace(call.caller, models=call.caller.models | {plan.model.name, draft})
        try:
            reply = await ToolLoop(call, plan, turns, self._services).run()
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


async def _storing(work: Awaitable[None]) -> None:
    # It has been made and charged, and each retry would be too.
    with _needing_the_database(_UNSTORED, "not_stored", {"x-should-retry": "false"}):
        await asyncio.shield(work)  # some clients leave before a stream's last event


def _asks_to_store(call: Call) -> bool:
    """A batch's results are in its files, and by their number would push out all of its person's others."""
    return bool(asked) if (asked := call.body.get("store", bool)) is not None else call.urgency is not Urgency.BATCH


@contextmanager
def _needing_the_database(message: str, code: str, headers: Mapping[str, str] | None = None) -> Iterator[None]:
    try:
        yield
    except DatabaseUnavailable as error:
        log.warning("%s", error)
        raise ApiError(503, message, code=code, headers=headers or {"retry-after": "5"}) from None
