"""Step 2 of 6: whether a call may run. Every call comes through here: a client's, an agent's turn, a batch's line.

An admitted call goes on to `attempts.py`. However a call ends, it then goes to `meter.py`.
"""

import asyncio
from collections.abc import Callable, Sequence
from functools import partial

from hotpool_core.errors import ApiError
from hotpool_gateway.accounting.limits.limiter import Limiter
from hotpool_gateway.inference.attempts import Attempts
from hotpool_gateway.inference.call import Call, Listener, Outcome, Reply
from hotpool_gateway.inference.formats import estimate
from hotpool_gateway.inference.formats.media import check_media
from hotpool_gateway.inference.formats.unsupported import refuse_unsupported
from hotpool_gateway.inference.meter import Meter
from hotpool_gateway.inference.owned_fields import OwnedFields
from hotpool_gateway.inference.slot import claim_of
from hotpool_gateway.routing.catalog import Catalog, Listing
from hotpool_gateway.routing.fleet import FleetView
from hotpool_gateway.routing.replica import Urgency


class Inference:
    def __init__(
        self,
        catalog: Catalog,
        fleet: Callable[[], FleetView],
        limiter: Limiter,
        meter: Meter,
        owned_fields: OwnedFields,
        media_hosts: Sequence[str],
    ) -> None:
        self._catalog = catalog
        self._fleet = fleet
        self._limiter = limiter
        self._meter = meter
        self._owned_fields = owned_fields
        self._media_hosts = media_hosts

    async def run(self, call: Call, listener: Listener) -> Reply:
        """Raises `ApiError`. By the time it returns or raises, its slot is free and the call is metered."""
        model = reservation = attempts = outcome = None
        try:
            model = self._catalog.find(call.body.model, call.caller)
            self._check(call, model)
            tokens = partial(estimate.reservation, call.body, call.dialect)
            reservation = self._limiter.reserve(call.caller, model.name, tokens, only_budgets=call.only_budgets)
            listener.admitted(reservation.headers)
            claim, fields = claim_of(call, model, self._catalog), self._owned_fields.of(call, model)
            attempts = Attempts(call, model, claim, fields, self._fleet, listener)
            outcome = await attempts.run()
        except ApiError as refusal:
            outcome = Outcome(refusal.status, error=refusal.copy())
        finally:
            outcome = outcome or (attempts.outcome(500) if attempts else Outcome(500))  # a bug is on its way up
            listener.ended(outcome, self._meter.charge(call, model.name if model else "", outcome, reservation))
        if outcome.reply:
            return outcome.reply
        raise outcome.error.copy() if outcome.error else asyncio.CancelledError

    def _check(self, call: Call, model: Listing) -> None:
        if call.cluster:
            self._catalog.check_cluster(model, call.cluster, call.caller)
        check_media(call.body, self._media_hosts)
        if call.urgency is Urgency.BATCH and call.dialect.path == "/v1/responses":  # a live one was checked on its way
            refuse_unsupported(call.body, model.settings, runs_mcp=False)
