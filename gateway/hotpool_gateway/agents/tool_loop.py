"""One response for which the gateway runs the tools."""

import asyncio
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import msgspec
from msgspec.structs import replace

from hotpool_core.errors import ApiError
from hotpool_core.settings.agents import Looping
from hotpool_core.speculation.calls import Kind, Message, ToolCall, calls_in
from hotpool_core.speculation.predictors import DraftModel, FromTheStream
from hotpool_core.speculation.speculator import Predictor, Speculator, ToolFailed
from hotpool_gateway.agents.memory import Memory
from hotpool_gateway.agents.metrics import SpeculationMetrics
from hotpool_gateway.agents.tool_servers import Tool
from hotpool_gateway.agents.turns import Turns
from hotpool_gateway.agents.weaver import Json, as_object
from hotpool_gateway.http import new_request_id
from hotpool_gateway.inference.body import Body
from hotpool_gateway.inference.call import Call, Outcome, Reply, Unstreamed
from hotpool_gateway.inference.catalog import Listing
from hotpool_gateway.inference.dialects import DIALECTS
from hotpool_gateway.inference.service import Inference
from hotpool_gateway.upstreams.upstream import Urgency

_DRAFT_TOKENS = 256
_MOST_CALLS, _MOST_CALLS_A_TURN = 1000, 64


@dataclass(frozen=True)
class Plan:
    name: str  # under which it learns, and is counted
    model: Listing
    rules: Looping
    tools: Mapping[str, Tool]
    instructions: str | None
    labels: Mapping[str, str]  # for the tools that the client asked for by server: that server's name


class ToolLoop:
    def __init__(self, call: Call, plan: Plan, turns: Turns, inference: Inference) -> None:
        self._call = call
        self._plan = plan
        self._turns = turns
        self._inference = inference
        self._kinds = {name: tool.kind for name, tool in plan.tools.items()}

    async def run(self, memory: Memory, metrics: SpeculationMetrics) -> Reply:
        plan, weaver = self._plan, self._turns.weaver
        if self._call.urgency is Urgency.SPECULATIVE:
            raise ApiError(400, "The gateway runs no tools for a draft. Name a model.", param="model")
        if self._call.retried and Kind.WRITE in self._kinds.values():
            message = "This agent's tools can change things, so it takes no automatic retry. Send the request anew."
            raise ApiError(409, message, code="retry_refused", headers={"x-should-retry": "false"})
        weaver.offer([tool.function for tool in plan.tools.values()], plan.instructions)
        start = len(weaver.messages)
        speculator = Speculator(
            self._run_tool,
            self._kinds,
            self._predictors(memory),
            budget=memory.budget(plan.name, plan.rules.max_launches),
            keep_alive=plan.rules.keep_alive,
            may_guess=lambda: not plan.model.pool.interest.waiting.total(),  # guesses are the first thing shed
        )
        self._turns.on_call = speculator.streamed
        try:
            async with speculator, asyncio.timeout(plan.rules.timeout):
                await self._loop(speculator)
        except TimeoutError:
            message = f"The agent was not done in {plan.rules.timeout:g} s."
            raise ApiError(504, message, code="agent_timeout", headers={"x-should-retry": "false"}) from None
        finally:
            metrics.count(plan.name, speculator.counts)
        memory.learn(plan.name, [*weaver.messages, weaver.message], speculator.kind, start)
        return await self._turns.finish(hidden=plan.tools)

    async def _loop(self, speculator: Speculator) -> None:
        turns, weaver, plan = self._turns, self._turns.weaver, self._plan
        own = {
            str((tool.get("function") or tool).get("name")) for tool in self._call.body.get("tools", list[Json]) or ()
        }
        allowed = self._call.body.get("max_tool_calls", int)
        left = _MOST_CALLS if allowed is None else max(0, min(allowed, _MOST_CALLS))
        while True:
            last = turns.count + 1 == plan.rules.max_turns or (turns.count > 0 and not left)
            speculator.begin_turn(weaver.messages)
            await turns.next(weaver.request(last=last) | {"model": plan.model.name}, _always)
            calls = [call for _, call in calls_in(weaver.message)]
            # With one of the client's own among them, ours are left out, and the model asks for them again later.
            if last or not calls or not weaver.may_continue or any(call.name in own for call in calls):
                return
            outputs = await speculator.run(calls[: min(left, _MOST_CALLS_A_TURN)])
            left -= len(outputs)
            outputs += ["Error: too many calls."] * (len(calls) - len(outputs))
            await turns.tell(weaver.consume(outputs, turns.held, plan.labels))

    async def _run_tool(self, call: ToolCall) -> str:
        if not (tool := self._plan.tools.get(call.name)):
            raise ToolFailed(f"there is no tool `{call.name}`.")
        if tool.kind is Kind.WRITE:  # whatever goes wrong from here on, a retry would repeat it
            self._call.outcome.headers["x-should-retry"] = "false"
        return await tool.server.call(call)

    def _predictors(self, memory: Memory) -> list[Predictor]:
        rules = self._plan.rules
        drafts = [DraftModel(self._draft, rules.draft_samples)] if rules.draft_model else []
        return [FromTheStream(), memory.predictor(self._plan.name), *drafts] if rules.max_launches > 1 else []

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
            outcome=Outcome(),
        )
        try:
            reply = await self._inference.run(draft, Unstreamed())
        except ApiError:  # it is cold, busy, or not for this person
            return None
        message: Message = as_object(reply.body)["choices"][0]["message"]
        return message


async def _always() -> bool:
    return True
