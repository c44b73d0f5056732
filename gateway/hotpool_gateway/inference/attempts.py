"""Step 3 of 6: try replicas until one answers, and return what happened.

Each attempt takes a slot (`slot.py`), sends the call there (`transport.py`), and gives the slot back.
"""

import asyncio
import logging
import time
from collections.abc import Callable
from functools import partial
from typing import Any

from hotpool_core.errors import ApiError, unavailable
from hotpool_core.exchange import UpstreamBusy, UpstreamFailed, UpstreamUnreached
from hotpool_endpoints.recognition import TRANSFORMERS
from hotpool_gateway.http.requests import CLIENT_LEFT
from hotpool_gateway.inference.call import Call, Listener, Outcome, Reply
from hotpool_gateway.inference.formats import ignored_fields
from hotpool_gateway.inference.slot import wait_for_slot
from hotpool_gateway.inference.transport import Transfer
from hotpool_gateway.routing.catalog import Listing
from hotpool_gateway.routing.fleet import FleetView
from hotpool_gateway.routing.replica import Claim, Replica

log = logging.getLogger(__name__)

# These speak of the replica. Any other status, 500 too, may be the request's own doing, and is relayed.
_TRY_ELSEWHERE = (429, 502, 503, 504)
_BUSY_WITHIN = 1.0  # how long a node's refusal may take to arrive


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
        self._transfer: Transfer | None = None  # None while nothing is done for the call that could be charged

    async def run(self) -> Outcome:
        """An error is an outcome too, and so is a cancellation, which the caller must pass on."""
        replica_set, claim = self._model.replica_set, self._claim
        try:
            while True:
                replica = replica_set.take(claim) or await self._wait()
                try:
                    if reply := await self._attempt(replica):
                        return self.outcome(200, reply)
                finally:
                    replica_set.release(replica, claim)
                self._transfer = None
                self._listener.requeued()
        except ApiError as error:
            return self.outcome(error.status, error=error.copy())  # whose traceback would keep the request's body
        except asyncio.CancelledError:
            return self.outcome(CLIENT_LEFT)

    async def _wait(self) -> Replica:
        began = time.monotonic()
        try:
            return await wait_for_slot(self._call, self._model, self._claim, self._fleet)
        finally:
            self._waited += time.monotonic() - began

    async def _attempt(self, replica: Replica) -> Reply | None:
        """Returns None if the call should take another slot. Raises `ApiError` if it has failed for good."""
        call, model = self._call, self._model
        if replica.status.server == TRANSFORMERS and self._would_ignore_fields(replica):
            return None
        asked_again_at, self._was_busy = time.monotonic() if self._was_busy else None, False
        transfer = self._transfer = Transfer(call, model.name, replica, self._listener)
        self._listener.placed(replica)
        try:
            return await (self._preemptible(transfer) if call.in_background else transfer.run(self._owned_fields))
        except UpstreamBusy:  # other gateway processes hold its slots
            model.replica_set.note_busy(replica)
            self._was_busy = True
        except UpstreamFailed as failure:
            log.warning("%s", failure, extra={"request_id": call.id, "replica": replica.id})
            self._unreached = isinstance(failure, UpstreamUnreached)
            if not self._may_retry_after(replica):
                message = f"The model's replica failed: {failure}. Try again."
                raise ApiError(502, message, code="upstream_error") from None
        except ApiError as refusal:
            if self._preempted or refusal.status not in _TRY_ELSEWHERE or not self._may_retry_after(replica):
                raise
        except asyncio.CancelledError:
            # Waiting for a node that others keep full means asking it again and again, which is no work to charge.
            if asked_again_at and time.monotonic() - asked_again_at < _BUSY_WITHIN and not transfer.events:
                self._transfer = None
            raise
        return None

    async def _preemptible(self, transfer: Transfer) -> Reply:
        """A batch's line, or a guess, gives its slot up when a person needs one."""
        try:
            async with asyncio.timeout(None) as preemption:
                stop = partial(preemption.reschedule, 0)
                self._model.replica_set.allow_preemption(transfer.replica, self._claim, stop)
                return await transfer.run(self._owned_fields)
        except TimeoutError:
            self._preempted = True
            raise unavailable("It gave way to a more urgent request.", code="preempted") from None

    def _may_retry_after(self, failed: Replica) -> bool:
        replica_set = self._model.replica_set
        replica_set.note_failure(failed)
        self._failures += 1
        if self._listener.has_begun() or self._failures == self._call.attempts:  # a heartbeat also begins it
            return False
        # A replica that is out of service will come back or be replaced, which is worth waiting for.
        return not failed.ready or self._has_another_than(failed)

    def _would_ignore_fields(self, replica: Replica) -> bool:
        """Raises the refusal if no other replica can take the call."""
        refusal = ignored_fields.refusal(self._call.dialect.path, self._call.body, self._model.name)
        if refusal and not self._has_another_than(replica):
            raise refusal.copy()
        return refusal is not None

    def _has_another_than(self, replica: Replica) -> bool:
        """From here on, the call avoids this one."""
        self._claim.filter = self._claim.filter.without({replica})
        return self._model.replica_set.is_hot(self._claim.filter)

    def outcome(self, status: int, reply: Reply | None = None, error: ApiError | None = None) -> Outcome:
        if not (last := self._transfer):
            return Outcome(status, reply, error, self._waited)
        return Outcome(
            status,
            reply,
            error,
            self._waited,
            replica=None if self._preempted else last.replica,
            unreached=self._unreached,
            usage=last.usage,
            answered=last.answered,
            events=last.events,
            first_token_after=last.first_token_after,
        )
