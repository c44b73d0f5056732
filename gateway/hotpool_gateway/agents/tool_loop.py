"""One response for which the gateway runs the tools."""

import asyncio
import time
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass

import msgspec
from msgspec.structs import replace

from hotpool_core.errors import ApiError
from hotpool_core.settings.agents import Looping
from hotpool_gateway.agents.couriers import Couriers
from hotpool_gateway.agents.learner import Learner
from hotpool_gateway.agents.speculation_counts import SpeculationMetrics
from hotpool_gateway.agents.tools.results import as_text, capped
from hotpool_gateway.agents.tools.servers import Tool
from hotpool_gateway.agents.tools.sessions import Session
from hotpool_gateway.agents.tools.writes import Writes
from hotpool_gateway.agents.transcript import Json, Origin, as_object, snapshot
from hotpool_gateway.agents.truncation import ToolOutputs, cut
from hotpool_gateway.agents.turns import Clock, Turns
from hotpool_gateway.http.requests import new_request_id
from hotpool_gateway.inference.admit import Inference
from hotpool_gateway.inference.call import Call, Listener, Reply
from hotpool_gateway.inference.formats.body import Body
from hotpool_gateway.inference.formats.dialects import DIALECTS
from hotpool_gateway.routing.listing import Listing
from hotpool_gateway.routing.replica import Urgency
from hotpool_speculation.calls import Message, ToolCall, ToolKind, as_output, binding_fields, calls_in
from hotpool_speculation.predictors import DraftModel, FromTheStream
from hotpool_speculation.speculator import Predictor, Speculator, ToolFailed, ToolResult

_DRAFT_TOKENS = 256
_MOST_CALLS, _MOST_CALLS_A_TURN = 1000, 64
_WRITES_NAMED, _ARGUMENTS_SHOWN = 20, 200


@dataclass(frozen=True)
class Plan:
    name: str  # under which it learns, and is counted
    model: Listing
    rules: Looping
    tools: Mapping[str, Tool]
    instructions: str | None
    origins: Mapping[str, Origin]  # of each of the tools
    first_choice: Json  # the request's fields for its first turn, if its `tool_choice` names a server's tools


@dataclass(frozen=True)
class Services:
    inference: Inference
    learner: Learner
    writes: Writes
    couriers: Couriers
    metrics: SpeculationMetrics


class ToolLoop:
    def __init__(self, call: Call, plan: Plan, turns: Turns, services: Services) -> None:
        self._call = call
        self._plan = plan
        self._turns = turns
        self._services = services
        self._sessions = {tool.server: Session(tool.server, call.caller) for tool in plan.tools.values()}
        self._kinds = {name: tool.kind for name, tool in plan.tools.items()}
        self._binding = binding_fields(lambda name: call.body.get(name, object))
        self._writes: list[str] = []

    async def run(self) -> Reply:
        plan, transcript, learner = self._plan, self._turns.transcript, self._services.learner
        if self._call.urgency is Urgency.SPECULATIVE:
            raise ApiError(400, "The gateway runs no tools for a draft. Name a model.", param="model")
        if self._call.retried and ToolKind.WRITE in self._kinds.values():
            message = "This agent's tools can change things, so it takes no automatic retry. Send the request anew."
            raise ApiError(409, message, code="retry_refused", headers={"x-should-retry": "false"})
        transcript.offer([tool.function for tool in plan.tools.values()], plan.instructions)
        start = len(transcript.messages)
        speculator = Speculator(
            self._run_tool,
            self._kinds,
            self._predictors(learner),
            budget=learner.budget(plan.name, plan.rules.max_launches),
            keep_alive=plan.rules.keep_alive,
            may_guess=lambda: not plan.model.replica_set.demand.waiting.total(),  # guesses are the first thing shed
        )
        self._turns.on_call = speculator.streamed
        try:
            async with speculator, asyncio.timeout(plan.rules.timeout) as limit:
                if self._call.in_background or self._call.body.get("background", bool):  # nobody waits for it
                    self._turns.clock = Clock(limit)
                with self._told_to_the_engine(speculator):
                    await self._loop(speculator)
        except TimeoutError:
            message = f"The agent was not done in {plan.rules.timeout:g} s."
            raise ApiError(504, message, code="agent_timeout", headers={"x-should-retry": "false"}) from None
        finally:
            self._services.metrics.count(plan.name, speculator.counts)
            for session in self._sessions.values():
                session.close()
        transcript = self._turns.transcript  # each turn has its own snapshot
        learner.learn(plan.name, plan.tools, [*transcript.messages, transcript.message], start)
        return await self._turns.finish(hidden=plan.tools)

    def _told_to_the_engine(self, speculator: Speculator) -> AbstractContextManager[None]:
        async def guessed() -> list[Json]:
            return [{"name": call.name, "arguments": call.arguments} for call in speculator.guessed]

        if not self._plan.model.may_have_plugin:
            return nullcontext()
        return self._services.couriers.sent_with(self._call, self._turns, guessed, speculator.changed)

    async def _loop(self, speculator: Speculator) -> None:
        turns, body = self._turns, self._call.body
        allowed = body.get("max_tool_calls", int)
        left = _MOST_CALLS if allowed is None else max(0, min(allowed, _MOST_CALLS))
        results: list[ToolResult] = []
        last = body.get("tool_choice", object) == "none"
        while True:
            await self._take_turn(speculator, results, last=last)
            transcript = turns.transcript
            # With one of the client's own among them, ours are left out, and the model asks for them again later.
            if last or transcript.calls_the_client:
                return
            if (calls := [call for _, call in calls_in(transcript.message)]) and transcript.may_continue:
                if self._call.recheck:
                    await self._call.recheck()
                results = await speculator.run(calls[: min(left, _MOST_CALLS_A_TURN)])
                left -= len(results)
                results += [ToolResult("Error: too many calls.", failed=True)] * (len(calls) - len(results))
                last = turns.count + 1 == self._plan.rules.max_turns or not left
            elif transcript.tentative and not (
                calls or transcript.cut_short
            ):  # it needs no more tools, so it is asked again, with the format
                transcript.drop()
                results, last = [], True
            else:
                return

    async def _take_turn(self, speculator: Speculator, results: Sequence[ToolResult], *, last: bool) -> None:
        """`results` answer the turn before. The client is told of them once it is known how much of them fits."""
        turns, plan = self._turns, self._plan
        before, held, most = turns.transcript, turns.held, None
        while True:
            turns.transcript = transcript = snapshot(before)
            fitted = [result._replace(text=cut(result.text, most)) for result in results]
            announcement = transcript.consume(fitted, held, plan.origins) if results else ()
            transcript.tentative = bool(self._binding) and not last
            unbound = self._binding if transcript.tentative else ()
            fields = {name: value for name, value in transcript.request(last=last).items() if name not in unbound}
            history, messages = fields[transcript.history_field], transcript.messages
            if most:
                fields[transcript.history_field] = ToolOutputs(history, messages, plan.tools).cut_to(most)
            if not last:
                fields |= {} if turns.count else plan.first_choice
                speculator.begin_turn(messages)
            try:
                return await turns.next(fields | {"model": plan.model.name}, _always, announcement)
            except ApiError as error:
                if turns.has_spoken or not (most := ToolOutputs(history, messages, plan.tools).next_limit(error, most)):
                    raise
                turns.count -= 1

    async def _run_tool(self, call: ToolCall) -> str:
        if not (tool := self._plan.tools.get(call.name)):
            raise ToolFailed(f"there is no tool `{call.name}`.")
        if tool.kind is not ToolKind.WRITE:
            return await self._output_of(tool, call)
        async with self._services.writes.recorded(self._call.caller, tool, self._call.id):
            self._note_write(call)
            return await self._output_of(tool, call)

    async def _output_of(self, tool: Tool, call: ToolCall) -> str:
        most = tool.server.settings.max_output
        try:
            result = await self._sessions[tool.server].call(tool.name, call.arguments)
        except ToolFailed as failure:
            raise ToolFailed(capped(str(failure), most)) from None
        if result.is_error:
            raise ToolFailed(capped(as_text(result), most))
        return capped(as_text(result), most)

    def _note_write(self, call: ToolCall) -> None:
        """Whatever goes wrong from here on, a retry would repeat it."""
        self._writes.append(f"{call.name}({as_output(call.arguments)[:_ARGUMENTS_SHOWN]})")
        named = ", ".join(self._writes[:_WRITES_NAMED])
        more = f" and {count} more" if (count := len(self._writes) - _WRITES_NAMED) > 0 else ""
        self._turns.client.forbid_retry(f"These calls were already made, and may have changed things: {named}{more}.")

    def _predictors(self, learner: Learner) -> list[Predictor]:
        rules = self._plan.rules
        drafts = [DraftModel(self._draft, rules.draft_samples)] if rules.draft_model else []
        return [FromTheStream(), learner.predictor(self._plan.name), *drafts] if rules.max_launches > 1 else []

    async def _draft(self, messages: Sequence[Message], number: int) -> Message | None:
        tools = [{"type": "function", "function": tool.function} for tool in self._plan.tools.values()]
        fields = {"model": self._plan.rules.draft_model, "messages": messages, "tools": tools}
        body = Body(msgspec.json.encode(fields | {"max_tokens": _DRAFT_TOKENS, "temperature": min(number, 1)}))
        request_id, now = new_request_id(), time.monotonic()
        draft = replace(
            self._call,
            id=request_id,
            dialect=DIALECTS["/v1/chat/completions"],
            body=body,
            started=now,
            deadline=now,
            headers={"x-request-id": request_id},
            urgency=Urgency.SPECULATIVE,
            cluster=None,
            only_budgets=True,
        )
        try:
            reply = await self._services.inference.run(draft, Listener())
        except ApiError:  # it is cold, busy, or not for this person
            return None
        message: Message = as_object(reply.body)["choices"][0]["message"]
        return message


async def _always() -> bool:
    return True
