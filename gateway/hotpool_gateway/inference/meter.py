"""Step 6 of 6: charge a call that has ended. Nothing here waits: records are written, and counted, once a second."""

import time

from hotpool_gateway.accounting.limits.limiter import Limiter, Reservation, Wish
from hotpool_gateway.accounting.metrics import RequestMetrics
from hotpool_gateway.accounting.usage.recorder import UsageRecorder
from hotpool_gateway.accounting.usage.tables import UsageRecord
from hotpool_gateway.http.requests import CLIENT_LEFT
from hotpool_gateway.inference.call import Call, Outcome
from hotpool_gateway.inference.formats import estimate
from hotpool_gateway.inference.formats.dialects import Usage
from hotpool_gateway.routing.catalog import Catalog
from hotpool_gateway.routing.replica import Urgency

_NOTHING = Usage(0, 0)


class Meter:
    def __init__(self, catalog: Catalog, limiter: Limiter, recorder: UsageRecorder, metrics: RequestMetrics) -> None:
        self._catalog = catalog
        self._limiter = limiter
        self.recorder = recorder
        self._metrics = metrics

    def charge(self, call: Call, model: str, outcome: Outcome, reservation: Reservation | None) -> UsageRecord:
        record = usage_record(self._catalog, call, model, outcome)
        if reservation:
            self._limiter.settle(reservation, record.input_tokens + record.output_tokens)
        # A line's usage is stored with its result. One that is stopped has none.
        if call.urgency is not Urgency.BATCH or (outcome.status == CLIENT_LEFT and outcome.usage):
            self.recorder.add(record)
        if not call.in_background:
            self._metrics.interactive.append(record)
        elif outcome.replica or outcome.status != 503:  # or else it only goes on waiting
            self._metrics.background.append(record)
        return record

    def charge_plainly(self, wish: Wish, request_id: str, status: int, reservation: Reservation | None) -> None:
        """For a request without a model, which counts as that and nothing more."""
        caller, route = wish.caller, wish.model
        record = UsageRecord(
            time=time.time(),
            id=request_id,
            person=caller.person,
            name=caller.name,
            group=self._catalog.charged_group(caller, None, None),
            model=route,
            cluster="",
            route=route,
            key_id=caller.key_id,
            status=status,
            input_tokens=0,
            output_tokens=0,
            estimated=False,
            waited=0,
            duration=time.monotonic() - wish.made_at,
            first_token_after=None,
            project=caller.project,
        )
        if reservation:
            self._limiter.settle(reservation, 0)
        self.recorder.add(record)
        self._metrics.interactive.append(record)


def usage_record(catalog: Catalog, call: Call, model: str, outcome: Outcome) -> UsageRecord:
    caller, duration = call.caller, time.monotonic() - call.started
    cluster = outcome.replica.cluster if outcome.replica else ""
    estimated = None if outcome.usage and outcome.answered else _estimated_usage(call, outcome, duration)
    usage = estimated or outcome.usage or _NOTHING
    return UsageRecord(
        time=time.time(),
        id=call.id,
        person=caller.person,
        name=caller.name,
        group=catalog.charged_group(caller, model, cluster),
        model=model,
        cluster=cluster,
        route=call.dialect.path,
        key_id=caller.key_id,
        status=outcome.status,
        input_tokens=usage.input_tokens,
        output_tokens=usage.output_tokens,
        estimated=estimated is not None,
        waited=outcome.waited,
        duration=duration,
        first_token_after=outcome.first_token_after,
        moves=outcome.moves,
        paused=outcome.paused,
        seconds=duration - outcome.waited if call.dialect.by_time and outcome.replica else 0,
        project=caller.project,
    )


def _estimated_usage(call: Call, outcome: Outcome, duration: float) -> Usage | None:
    """For an engine that gave no final count, if it did any work. An event is about a token."""
    # A batch's line that is stopped is not charged for its time, since it may run again.
    left = outcome.status == CLIENT_LEFT and call.urgency is not Urgency.BATCH
    worked = outcome.events or (outcome.replica and (outcome.status == 200 or outcome.answered or left))
    if not (worked and call.dialect.uses_model) or call.dialect.by_time:
        return None
    told = outcome.usage or Usage(estimate.input_tokens(call.body), 0)
    unseen = 0 if call.body.stream else estimate.unseen_output(call.body, call.dialect, duration - outcome.waited)
    return Usage(told.input_tokens, max(told.output_tokens, unseen or outcome.events))
