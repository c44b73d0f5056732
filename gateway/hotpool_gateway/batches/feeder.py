"""Runs one batch's lines for one model, as fast as the replicas take them."""

import asyncio
import logging
import math
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from functools import partial
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Raw, Struct
from msgspec.structs import replace

from hotpool_core.errors import ApiError
from hotpool_gateway.accounting.usage.tables import BATCH_ROUTE, UsageRecord
from hotpool_gateway.batches.allowance import Allowance
from hotpool_gateway.batches.context import GRACE, BatchContext
from hotpool_gateway.batches.journal import Journal, LineResult
from hotpool_gateway.batches.lines import Line
from hotpool_gateway.http.requests import new_request_id
from hotpool_gateway.identity.caller import Caller
from hotpool_gateway.inference.call import Call, Listener, Outcome
from hotpool_gateway.inference.formats.body import Body
from hotpool_gateway.inference.formats.dialects import Dialect
from hotpool_gateway.inference.meter import usage_record
from hotpool_gateway.inference.progress import Progress
from hotpool_gateway.routing.listing import Listing
from hotpool_gateway.routing.replica import Replica, Urgency

log = logging.getLogger(__name__)

# A few lines always wait in the model's queue, where they fill each slot that frees and take turns with other batches.
_WAITING = 8
_MOST_RETRYING = 256  # so that a replica which fails at once does not spend every line's attempts
_PATIENCE = 60  # then the line is queued anew, with its owner's access and the settings as they are by then
_FIRST_PAUSE, _LONGEST_PAUSE = 0.5, 30


class Feeder:
    def __init__(
        self,
        batch: str,
        dialect: Dialect,
        context: BatchContext,
        owner: Callable[[], Awaitable[Caller]],
        journal: Journal,
        allowance: Allowance,
    ) -> None:
        self._batch = batch
        self._dialect = dialect
        self._context = context
        self._owner = owner
        self._journal = journal
        self._allowance = allowance
        self._waiting: set[int] = set()  # for a slot
        self._retrying: set[int] = set()
        self._changed = asyncio.Event()
        self._shut_out_at: float | None = None

    async def run(self, lines: AsyncIterator[Line]) -> None:
        async with asyncio.TaskGroup() as group:
            async for line in lines:
                while len(self._waiting) >= _WAITING or len(self._retrying) >= _MOST_RETRYING:
                    self._changed.clear()
                    await self._changed.wait()
                await self._journal.has_room.wait()
                await self._allowance.hold(line.model, len(line.body))
                self._waiting.add(line.number)
                task = group.create_task(self._see_through(line))
                task.add_done_callback(partial(self._done, line))

    async def _see_through(self, line: Line) -> None:
        attempts, failed_on, progress = 0.0, frozenset[Replica](), Progress()
        while True:
            attempt = _Attempt(
                partial(self._placed, line), partial(self._waiting.add, line.number), partial(self._mark_of, line)
            )
            try:
                answer = await self._try(line, attempt, failed_on, progress)
            except asyncio.CancelledError:
                self._charge_apart(attempt)
                raise
            if not isinstance(answer, ApiError):
                break
            attempts += self._attempts_spent(answer, attempt)
            if attempt.aftermath:
                answer.message += f" {attempt.aftermath}"
            if attempt.aftermath or attempts >= self._context.settings.batches.attempts:
                break
            self._charge_apart(attempt)
            if attempt.outcome.replica:
                failed_on |= {attempt.outcome.replica}
            if line.number not in self._waiting:
                self._retrying.add(line.number)
            if answer.code != "preempted":
                await asyncio.sleep(min(_FIRST_PAUSE * 2.0 ** min(max(0, attempts - 1), 10), _LONGEST_PAUSE))
        self._journal.add(self._result(line, answer, attempt))

    def _charge_apart(self, attempt: "_Attempt") -> None:
        """An agent's finished turns, where no result will carry their usage."""
        for turn in attempt.finished:
            self._context.inference.record(replace(turn, route=BATCH_ROUTE))

    def _attempts_spent(self, error: ApiError, attempt: "_Attempt") -> float:
        if (outcome := attempt.outcome).replica is None:
            if attempt.is_shut_out:
                return 0 if self._may_be_a_mistake(error) else math.inf
            return 0 if error.status == 503 else math.inf  # on a 503 it has not been the line's turn
        if outcome.unreached:
            return 0
        if error.status == 429:  # the server asks for patience
            return 0.25
        return 1 if error.status >= 500 else math.inf

    def _may_be_a_mistake(self, error: ApiError) -> bool:
        if self._shut_out_at is None:
            self._shut_out_at = time.monotonic()
            log.warning("a batch waits for its model: %s", error.message, extra={"batch": self._batch})
        return time.monotonic() - self._shut_out_at < GRACE

    def _done(self, line: Line, _: object) -> None:
        self._waiting.discard(line.number)
        self._retrying.discard(line.number)
        self._allowance.release(line.model, len(line.body))
        self._changed.set()

    def _placed(self, line: Line) -> None:
        self._shut_out_at = None
        self._waiting.discard(line.number)
        self._changed.set()

    async def _try(
        self, line: Line, attempt: "_Attempt", avoid: frozenset[Replica], progress: Progress
    ) -> Raw | ApiError:
        caller, request_id, now = await self._owner(), new_request_id(), time.monotonic()
        call = Call(
            id=request_id,
            caller=caller,
            dialect=self._dialect,
            body=Body(msgspec.json.encode({"model": line.model.decode()})),
            started=now,
            deadline=now + _PATIENCE,
            headers={"x-request-id": request_id},
            urgency=Urgency.BATCH,
            avoid=avoid,
            only_budgets=True,
            attempts=1,
            progress=progress,
        )
        context = self._context
        try:
            call.body = Body(line.body)
            if b'"mcp"' in line.body or context.catalog.is_agent(call.body.model):
                call.retried = await asyncio.to_thread(self._mark_of(line).exists)
            return _on_one_line(
                (await (context.agent_loop(call, attempt) or context.inference.run(call, attempt))).body
            )
        except ApiError as error:
            if error.code in ("model_not_found", "not_allowed"):  # of its model, and not of a tool server that it names
                attempt.is_shut_out = context.refusal(call.body.model, self._dialect, caller) is not None
            if not attempt.turns:
                attempt.ended(refused := Outcome(error.status), usage_record(context.catalog, call, "", refused))
            return error

    def _mark_of(self, line: Line) -> Path:
        """A file that shows, also after a crash, that the line's agent has called a tool that changes things."""
        return self._context.batches.folder(self._batch) / f"wrote-{line.number}"

    def _result(self, line: Line, answer: Raw | ApiError, attempt: "_Attempt") -> LineResult:
        usage = replace(
            attempt.charged,
            route=BATCH_ROUTE,
            status=answer.status if isinstance(answer, ApiError) else 200,
            input_tokens=_count(attempt.charged.input_tokens),
            output_tokens=_count(attempt.charged.output_tokens),
            waited=0,
            duration=attempt.seconds,
        )
        response = {"status_code": usage.status, "request_id": usage.id} | attempt.provenance
        if isinstance(answer, ApiError):
            body = answer.openai()
            error = {"code": answer.code or body["error"]["type"], "message": answer.message}
            text = line.result(self._batch, response | {"body": body}, error)
            return LineResult(line.number, line.model.decode(), False, text, usage)
        text = line.result(self._batch, response | {"body": answer}, None)
        tokens = usage.input_tokens, usage.output_tokens, *_details(answer)
        return LineResult(line.number, line.model.decode(), True, text, usage, tokens)


class _Attempt(Listener):
    outcome: Outcome
    charged: UsageRecord

    def __init__(
        self, on_placed: Callable[[], None], on_requeued: Callable[[], None], mark: Callable[[], Path]
    ) -> None:
        self.turns = 0
        self.finished: list[UsageRecord] = []
        self.is_shut_out = False
        self._mark = mark
        self._model: Listing | None = None
        self._on_placed = on_placed
        self._on_requeued = on_requeued
        self._placed_at: float | None = None

    @property
    def seconds(self) -> float:
        return 0 if self._placed_at is None else time.monotonic() - self._placed_at

    @property
    def provenance(self) -> dict[str, str]:
        found = self._model and self.outcome.replica and self._model.provenance_on(self.outcome.replica)
        return {"provenance": found["id"]} if found else {}

    def admitted(self, model: Listing, headers: dict[str, str]) -> None:
        self._model = model

    def forbid_retry(self, aftermath: str) -> None:
        if not self.aftermath:
            self._mark().touch()  # before the call is made, so it cannot wait for a thread
        super().forbid_retry(aftermath)

    def placed(self, replica: Replica) -> None:
        self._placed_at = self._placed_at if self.turns else time.monotonic()
        self._on_placed()

    def requeued(self) -> None:
        self._on_requeued()

    def ended(self, outcome: Outcome, charged: UsageRecord) -> None:
        if outcome.reply:
            self.finished.append(charged)
        if self.turns:  # of an agent
            given, made = (self.charged.input_tokens, self.charged.output_tokens)
            charged = replace(
                charged, input_tokens=charged.input_tokens + given, output_tokens=charged.output_tokens + made
            )
        self.outcome, self.charged, self.turns = outcome, charged, self.turns + 1


def _on_one_line(reply: bytes) -> Raw:
    try:
        if not reply.isascii():
            reply.decode()
        return Raw(msgspec.json.format(reply, indent=-1))
    except (ValueError, RecursionError):
        raise ApiError(502, "The engine's answer is not JSON.", code="upstream_error") from None


class _Reply(Struct):
    usage: dict[str, Any] | None = None


def _details(reply: Raw) -> tuple[int, int]:
    """The cached and the reasoning tokens, in either dialect."""
    try:
        usage = msgspec.json.decode(reply, type=_Reply).usage or {}
    except msgspec.DecodeError:
        return 0, 0
    details = [value for name, value in usage.items() if name.endswith("_details") and isinstance(value, dict)]
    cached, reasoning = (
        sum(_count(part.get(name)) for part in details) for name in ("cached_tokens", "reasoning_tokens")
    )
    return cached, reasoning


def _count(value: Any) -> int:
    """A count that the database would refuse must not hold up the batch."""
    return min(max(0, value), 1 << 31) if isinstance(value, int) else 0
