"""Step 2 of 6: whether a call may run. Every call comes through here: a client's, an agent's turn, a batch's line.

An admitted call goes on to `attempts.py`. However a call ends, it then goes to `meter.py`.
"""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AbstractContextManager, asynccontextmanager
from dataclasses import dataclass, field
from functools import partial

from hotpool_core.errors import ApiError
from hotpool_gateway.accounting.limits.limit import Tokens
from hotpool_gateway.accounting.limits.limiter import Limiter, Wish
from hotpool_gateway.accounting.usage.tables import UsageRecord
from hotpool_gateway.http.requests import CLIENT_LEFT
from hotpool_gateway.identity.caller import Caller
from hotpool_gateway.inference.attempts import Attempts
from hotpool_gateway.inference.call import Call, Listener, Outcome, Reply
from hotpool_gateway.inference.formats import estimate
from hotpool_gateway.inference.formats.abilities import refuse_the_hopeless, wrong_route
from hotpool_gateway.inference.formats.dialects import Dialect
from hotpool_gateway.inference.formats.media import check_media
from hotpool_gateway.inference.meter import Meter
from hotpool_gateway.inference.owned_fields import OwnedFields
from hotpool_gateway.inference.slot import claim_of
from hotpool_gateway.routing.catalog import Catalog
from hotpool_gateway.routing.fleet import FleetView
from hotpool_gateway.routing.listing import Listing


@dataclass
class Use:
    status: int  # for its usage record
    headers: dict[str, str] = field(default_factory=dict)  # which say how much is left of the limits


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
            if call.is_large:
                await call.take_turns()
            self._check(call, model)
            wish = Wish(call.caller, model.name, partial(self._tokens, call, model), call.only_budgets, call.started)
            reservation = self._limiter.reserve(wish) or await self._limiter.reserve_in_turn(wish, call.deadline)
            listener.admitted(model, reservation.headers)
            claim, fields = claim_of(call, model, self._catalog), self._owned_fields.of(call, model)
            attempts = Attempts(call, model, claim, fields, self._fleet, listener)
            if call.body.stream:
                self._limiter.follow(reservation, attempts.tokens_so_far)
            outcome = await attempts.run()
        except ApiError as refusal:
            outcome = Outcome(refusal.status, error=refusal.copy())
        except asyncio.CancelledError:
            outcome = Outcome(CLIENT_LEFT)
        finally:
            outcome = outcome or (attempts.outcome(500) if attempts else Outcome(500))  # a bug is on its way up
            listener.ended(outcome, self._meter.charge(call, model.name if model else "", outcome, reservation))
        if outcome.reply:
            return outcome.reply
        raise outcome.error.copy() if outcome.error else asyncio.CancelledError

    @asynccontextmanager
    async def without_a_model(self, caller: Caller, route: str, request_id: str) -> AsyncIterator[Use]:
        """Admits and meters a request that takes no tokens. In usage, its route stands for the model."""
        wish, reservation = Wish(caller, route, Tokens, made_at=time.monotonic()), None
        use = Use(CLIENT_LEFT)
        try:
            reservation = self._limiter.reserve(wish) or await self._limiter.reserve_in_turn(wish, wish.made_at)
            use.headers = reservation.headers
            yield use
        except ApiError as refusal:
            use.status = refusal.status
            raise
        finally:
            self._meter.charge_plainly(wish, request_id, use.status, reservation)

    def still_open(self, caller: Caller, model: str) -> AbstractContextManager[None]:
        """A call whose reply its client has not taken yet counts as running."""
        return self._limiter.one_more_at_once(caller, model)

    def record(self, usage: UsageRecord) -> None:
        """Of a batch's call that `run` left to its caller to store."""
        self._meter.recorder.add(usage)

    def require_a_payer(self, caller: Caller) -> None:
        """For work that will run later."""
        self._limiter.projects.require_a_payer(caller)

    def is_out_of_budget(self, caller: Caller, model: str) -> bool:
        return self._limiter.is_spent(caller, model)

    def wrong_route(self, dialect: Dialect, model: Listing) -> ApiError | None:
        about = model.certain(self._fleet()) if model.only is None else model.about(self._fleet())
        return wrong_route(dialect, model, about)

    def _tokens(self, call: Call, model: Listing) -> Tokens:
        return estimate.reservation(call.body, call.dialect, model.context_length(self._fleet()))

    def _check(self, call: Call, model: Listing) -> None:
        if call.cluster:
            self._catalog.check_cluster(model, call.cluster, call.caller)
        call.body.media = check_media(call.body, self._media_hosts)
        if call.own_route:
            return
        if model.only is not None and (refusal := self.wrong_route(call.dialect, model)):
            raise refusal
        if not model.replica_set.has_a_ready_one:
            refuse_the_hopeless(call.dialect, call.body, model, model.certain(self._fleet()))
