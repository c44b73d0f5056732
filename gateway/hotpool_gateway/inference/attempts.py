"""Step 3 of 6: try replicas until one answers, and return what happened.

Each attempt takes a slot (`slot.py`), sends the call there (`transport.py`), and gives the slot back. An answer
that has begun is continued by the next attempt, if its engine sent a journal (`progress.py`).
"""

import asyncio
import logging
import time
from collections.abc import Callable
from functools import partial
from typing import Any

from msgspec.structs import replace

from hotpool_core.errors import ApiError, unavailable
from hotpool_core.exchange import UpstreamBusy, UpstreamFailed, UpstreamUnreached
from hotpool_endpoints.recognition import TRANSFORMERS
from hotpool_endpoints.vllm_hooks import DIVERGED
from hotpool_gateway.http.requests import CLIENT_LEFT
from hotpool_gateway.inference.call import Call, Listener, Outcome, Reply
from hotpool_gateway.inference.formats import ignored_fields
from hotpool_gateway.inference.progress import Moved
from hotpool_gateway.inference.slot import wait_for_slot
from hotpool_gateway.inference.transport import NoRoom, Transfer
from hotpool_gateway.routing.fleet import FleetView
from hotpool_gateway.routing.listing import Listing
from hotpool_gateway.routing.replica import Claim, Replica

log = logging.getLogger(__name__)

# These speak of the replica. Any other status, 500 too, may be the request's own doing, and is relayed.
_TRY_ELSEWHERE = (429, 502, 503, 504)
_BUSY_WITHIN = 1.0  # how long a node's refusal may take to arrive
_END_KNOWN_WITHIN = 1.0  # and its report that an engine has ended


class Attempts:
    def __init__(
        self,
        call: Call,
        model: Listing,
        claim: Claim,
        owned_fields: dict[str, Any],
        fleet: Callable[[], FleetView],
        listener: Listener,
    ) -> None:
        self._call = call
        self._model = model
        self._claim = claim
        self._owned_fields = owned_fields
        self._fleet = fleet
        self._listener = listener
        self._failures = 0
        self._waited = 0.0
        self._unreached = self._was_busy = self._preempted = False
        self._transfer = Transfer(call, model, listener)
        self._at_work: Replica | None = None  # None while nothing is done for the call that could be charged
        self._moving_to: Replica | None = None  # whose slot it holds already
        self._cut_on: Replica | None = None

    def tokens_so_far(self) -> int:
        """An event is about a token."""
        return self._transfer.events

    async def run(self) -> Outcome:
        """An error is an outcome too, and so is a cancellation, which the caller must pass on."""
        replica_set, claim = self._model.replica_set, self._claim
        try:
            while True:
                replica = self._moving_to or replica_set.take(claim) or await self._wait()
                self._moving_to = None
                try:
                    if reply := await self._attempt(replica):
                        return self.outcome(reply.status, reply)
                finally:
                    replica_set.release(replica, claim)
                self._at_work = replica if self._transfer.events else None
                self._listener.requeued()
                if self._cut_on is replica:
                    await self._let_its_end_be_known(replica)
        except ApiError as error:
            return self.outcome(error.status, error=error.copy())  # whose traceback would keep the request's body
        except asyncio.CancelledError:
            return self.outcome(CLIENT_LEFT)
        finally:
            if self._moving_to:
                replica_set.release(self._moving_to, claim)

    async def _wait(self) -> Replica:
        began = time.monotonic()
        try:
            return await wait_for_slot(self._call, self._model, self._claim, self._fleet)
        except ApiError as error:
            if not self._transfer.events:
                raise
            raise _failed(f"no other could continue its answer ({error.message.rstrip('.')})") from None
        finally:
            self._waited += time.monotonic() - began

    async def _attempt(self, replica: Replica) -> Reply | None:
        """Returns None if the call should take another slot. Raises `ApiError` if it has failed for good."""
        call, transfer = self._call, self._transfer
        if replica.status.server == TRANSFORMERS and self._would_ignore_fields(replica):
            return None
        if call.dialect.path in replica.status.unsalted and self._would_share_a_cache(replica):
            return None
        if transfer.events and not replica.status.weights:  # it has gone since it gave the slot
            return None
        asked_again_at, self._was_busy = time.monotonic() if self._was_busy else None, False
        self._at_work = replica
        self._listener.placed(replica)
        if transfer.can_continue and not asked_again_at:
            log.info("an answer goes on here", extra={"request_id": call.id, "replica": replica.id})
        try:
            if call.in_background:
                return await self._preemptible(replica)
            return await transfer.run(replica, self._owned_fields, self._allow_move)
        except UpstreamBusy:  # other gateway processes hold its slots
            self._model.replica_set.note_busy(replica)
            self._was_busy = True
        except NoRoom as full:
            raise full.refusal.copy() from None
        except Moved:
            self._go_on_after_cut(_failed("its job is ending"))
        except UpstreamFailed as failure:
            log.warning("%s", failure, extra={"request_id": call.id, "replica": replica.id})
            self._unreached = isinstance(failure, UpstreamUnreached)
            self._retry_or_raise(replica, _failed(failure), is_cut=bool(replica.status.weights))
        except ApiError as refusal:
            self._after_refusal(replica, refusal)
        except asyncio.CancelledError:
            # Waiting for a node that others keep full means asking it again and again, which is no work to charge.
            if asked_again_at and time.monotonic() - asked_again_at < _BUSY_WITHIN and not transfer.events:
                self._at_work = None
            raise
        return None

    async def _preemptible(self, replica: Replica) -> Reply:
        """A batch's line, or a guess, gives its slot up when a person needs one."""
        try:
            async with asyncio.timeout(None) as preemption:
                stop = partial(preemption.reschedule, 0)
                self._model.replica_set.allow_preemption(replica, self._claim, stop)
                return await self._transfer.run(replica, self._owned_fields, self._allow_move)
        except TimeoutError:
            self._preempted = True
            raise unavailable("It gave way to a more urgent request.", code="preempted") from None

    def _allow_move(self, replica: Replica) -> None:
        self._model.replica_set.allow_move(replica, self._claim, self._move)

    def _move(self, take_slot: Callable[[], Replica | None]) -> None:
        exchange, progress = self._transfer.journalled, self._transfer.progress
        if exchange and progress and progress.can_continue and not (self._moving_to or exchange.arrived):
            self._claim.filter = replace(self._claim.filter, replica=None, weights=progress.weights)
            self._moving_to = take_slot()
            if self._moving_to:
                exchange.fail(Moved, "")

    def _after_refusal(self, replica: Replica, refusal: ApiError) -> None:
        transfer = self._transfer
        if refusal.status == DIVERGED and transfer.progress and transfer.can_continue:
            log.warning("it cannot continue an answer: %s", refusal.message, extra={"replica": replica.id})
            if not transfer.events:
                transfer.progress.forget()
            elif (failures := self._failures + 1) < self._call.attempts and self._has_another_than(replica):
                self._failures = failures
            else:
                raise _failed(f"it ended, and the next cannot continue its answer, since {refusal.message}") from None
        elif transfer.journalled and refusal.status >= 500 and not self._preempted:  # in the middle of the answer
            log.warning(
                "the engine failed during an answer", extra={"request_id": self._call.id, "replica": replica.id}
            )
            self._retry_or_raise(replica, refusal, is_cut=True)
        elif refusal.status in _TRY_ELSEWHERE and not self._preempted:
            self._retry_or_raise(replica, refusal, is_cut=False)
        else:
            raise refusal.copy() from None

    def _retry_or_raise(self, failed: Replica, error: ApiError, *, is_cut: bool) -> None:
        self._model.replica_set.note_failure(failed)
        self._failures += 1
        if self._failures == self._call.attempts:
            raise error.copy() from None
        if is_cut or self._transfer.events or self._transfer.can_continue:
            self._go_on_after_cut(error)
            self._cut_on = failed
        # A replica that is out of service will come back or be replaced, which is worth waiting for.
        elif failed.ready and not self._has_another_than(failed):
            raise error.copy() from None

    def _go_on_after_cut(self, otherwise: ApiError) -> None:
        """Its wait begins anew, ahead of new requests. An answer that nobody has seen yet can begin again anywhere."""
        call, claim, transfer, now = self._call, self._claim, self._transfer, time.monotonic()
        if transfer.events and not transfer.can_continue:
            raise otherwise.copy() from None
        self._call, claim.was_cut = replace(call, started=now, deadline=now + call.deadline - call.started), True
        weights = transfer.progress.weights if transfer.progress and transfer.events else None
        claim.filter = replace(claim.filter, replica=None, weights=weights, tried=frozenset())

    async def _let_its_end_be_known(self, failed: Replica) -> None:
        """A request often fails a moment before its replica is known to have. Another try there would be wasted."""
        claim, self._cut_on = self._claim, None
        if failed.ready and self._model.replica_set.is_hot(elsewhere := claim.filter.without({failed})):
            claim.filter = elsewhere
        elif failed.ready:
            await asyncio.sleep(_END_KNOWN_WITHIN)

    def _would_ignore_fields(self, replica: Replica) -> bool:
        """Raises the refusal if no other replica can take the call."""
        refusal = ignored_fields.refusal(self._call.dialect.path, self._call.body, self._model.name)
        if refusal and not self._has_another_than(replica):
            raise refusal.copy()
        return refusal is not None

    def _would_share_a_cache(self, replica: Replica) -> bool:
        """Raises a refusal if no other replica can take the call."""
        if "cache_salt" not in self._owned_fields:
            return False
        if not self._has_another_than(replica):
            raise ApiError(
                400,
                f"{self._model.name} runs on vLLM {replica.status.version}, which cannot keep people's cached prompts "
                f"apart on {self._call.dialect.path}. Use another API, or ask the admins for a newer vLLM.",
                code="unsupported_route",
            )
        return True

    def _has_another_than(self, replica: Replica) -> bool:
        """From here on, the call avoids this one."""
        self._claim.filter = self._claim.filter.without({replica})
        return self._model.replica_set.is_hot(self._claim.filter)

    def outcome(self, status: int, reply: Reply | None = None, error: ApiError | None = None) -> Outcome:
        if not self._at_work:
            return Outcome(status, reply, error, self._waited)
        transfer, progress = self._transfer, self._transfer.progress
        return Outcome(
            status,
            reply,
            error,
            self._waited,
            replica=None if self._preempted else self._at_work,
            unreached=self._unreached,
            usage=transfer.usage,
            answered=transfer.answered,
            events=transfer.events,
            first_token_after=transfer.first_token_after,
            moves=progress.moves if progress else 0,
            paused=progress.paused if progress else 0,
        )


def _failed(reason: object) -> ApiError:
    return ApiError(502, f"The model's replica failed: {reason}. Try again.", code="upstream_error")
