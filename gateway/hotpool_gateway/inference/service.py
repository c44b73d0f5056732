"""`Inference.run`: admit, queue, route, forward and meter one model turn."""

import asyncio
import logging
import time
from collections.abc import Callable, Sequence
from functools import partial

from msgspec.structs import replace

from hotpool_core.errors import ApiError, unavailable
from hotpool_endpoints.recognition import TRANSFORMERS
from hotpool_gateway.accounting.limits.limiter import Limiter, Reservation
from hotpool_gateway.control.controller import GatewayFleet
from hotpool_gateway.inference import estimate, ignored_fields
from hotpool_gateway.inference.call import CLIENT_LEFT, Call, Listener, Reply
from hotpool_gateway.inference.conversation import conversation_of
from hotpool_gateway.inference.forward import forward
from hotpool_gateway.inference.holding import hold
from hotpool_gateway.inference.media import check_media
from hotpool_gateway.inference.owned_fields import OwnedFields
from hotpool_gateway.inference.unsupported import refuse_unsupported
from hotpool_gateway.routing.catalog import Catalog, Listing
from hotpool_gateway.routing.replica import Claim, Filter, Replica
from hotpool_gateway.routing.upstream import UpstreamBusy, UpstreamFailed, UpstreamUnreached, Urgency

log = logging.getLogger(__name__)

Meter = Callable[[Call], None]

# These speak of the replica. Any other status, 500 too, may be the request's own doing, and is relayed.
_TRY_ELSEWHERE = (429, 502, 503, 504)
_BUSY_WITHIN = 1.0  # how long a node's refusal may take to arrive


class Inference:
    def __init__(
        self,
        catalog: Catalog,
        fleet: GatewayFleet,
        limiter: Limiter,
        owned: OwnedFields,
        media_hosts: Sequence[str],
        meters: Sequence[Meter],
    ) -> None:
        self._catalog = catalog
        self._fleet = fleet
        self._limiter = limiter
        self._owned = owned
        self._media_hosts = media_hosts
        self._meters = meters

    async def run(self, call: Call, listener: Listener) -> Reply:
        """Raises `ApiError`. By the time it returns or raises, its slots are free and the call is metered."""
        outcome, lease = call.outcome, None
        try:
            model = self._check(call)
            lease = self._limiter.admit(
                call.caller, model.name, partial(estimate.reservation, call), only_budgets=call.only_budgets
            )
            outcome.headers = lease.headers
            reply = await self._answer(call, model, listener)
        except ApiError as error:
            outcome.status = error.status
            raise
        except asyncio.CancelledError:
            outcome.status = CLIENT_LEFT
            raise
        else:
            outcome.status = 200
            return reply
        finally:
            self._meter(call, lease)

    def _check(self, call: Call) -> Listing:
        model = self._catalog.find(call.body.model, call.caller)
        call.outcome.model = model.name
        if call.cluster:
            self._catalog.check_cluster(model, call.cluster, call.caller)
        check_media(call.body, self._media_hosts)
        if call.urgency is Urgency.BATCH and call.dialect.path == "/v1/responses":  # a live one was checked on its way
            refuse_unsupported(call.body, model.settings, runs_mcp=False)
        return model

    def _meter(self, call: Call, lease: Reservation | None) -> None:
        outcome = call.outcome
        outcome.duration = time.monotonic() - call.started
        estimate.settle_usage(call)
        if lease:
            self._limiter.settle(
                lease, outcome.usage.input_tokens + outcome.usage.output_tokens if outcome.usage else 0
            )
        for meter in self._meters:
            meter(call)

    async def _answer(self, call: Call, model: Listing, listener: Listener) -> Reply:
        pool, extras, claim = model.pool, self._owned.of(call, model), self._claim(call, model)
        attempts, was_busy = 0, False
        while True:
            call.outcome.replica = None  # while it waits, nothing is done for it that could be charged
            replica = pool.take(claim) or await hold(call, model, claim, self._fleet)
            asked_again_at, was_busy = time.monotonic() if was_busy else None, False
            try:
                if replica.status.server == TRANSFORMERS and self._steer_away(call, model, claim, replica):
                    continue
                call.outcome.replica = replica
                listener.placed()
                if not call.urgency:
                    return await forward(call, model.name, replica, extras, listener)
                async with asyncio.timeout(None) as preemption:
                    pool.allow_preemption(replica, claim, partial(preemption.reschedule, 0))
                    return await forward(call, model.name, replica, extras, listener)
            except TimeoutError:
                call.outcome.replica = None
                raise unavailable("It gave way to a more urgent request.", code="preempted") from None
            except UpstreamBusy:
                pool.note_busy(replica)
                was_busy = True
                if call.on_requeued:
                    call.on_requeued()
                continue
            except asyncio.CancelledError:
                # Waiting for a node that others keep full means asking it again and again.
                if asked_again_at and time.monotonic() - asked_again_at < _BUSY_WITHIN and not call.outcome.events:
                    call.outcome.replica = None
                raise
            except UpstreamFailed as failure:
                call.outcome.unreached = isinstance(failure, UpstreamUnreached)
                log.warning("%s", failure, extra={"request_id": call.id, "replica": replica.id})
                error = ApiError(502, f"The model's replica failed: {failure}. Try again.", code="upstream_error")
            except ApiError as refusal:
                if refusal.status not in _TRY_ELSEWHERE:
                    raise
                error = refusal
            finally:
                pool.release(replica, claim)

            pool.note_failure(replica)
            attempts += 1
            # A replica that is out of service will come back or be replaced, which is worth waiting for.
            if replica.ready:
                claim.filter = replace(claim.filter, tried=claim.filter.tried | {replica})
            if listener.begun or attempts == call.attempts or (replica.ready and not pool.is_hot(claim.filter)):
                raise error

    def _steer_away(self, call: Call, model: Listing, claim: Claim, replica: Replica) -> bool:
        """Whether this replica would ignore a part of the call. Raises the refusal if no other can take it."""
        if not (refusal := ignored_fields.refusal(call.dialect.path, call.body, model.name)):
            return False
        claim.filter = replace(claim.filter, tried=claim.filter.tried | {replica})
        if not model.pool.is_hot(claim.filter):
            raise refusal
        return True

    def _claim(self, call: Call, model: Listing) -> Claim:
        barred = self._catalog.barred_clusters(call.caller)
        conversation = (
            conversation_of(call) if len(model.pool.replicas) > 1 and call.urgency is not Urgency.BATCH else None
        )
        claim = Claim(call.caller.person, call.urgency, Filter(call.cluster, call.replica, barred), conversation)
        if call.avoid and model.pool.is_hot(elsewhere := replace(claim.filter, tried=call.avoid)):
            claim.filter = elsewhere
        if call.cluster:
            claim.confined_to = frozenset([call.cluster])
        elif barred:
            claim.confined_to = self._catalog.confinement(model, call.caller)
        return claim
