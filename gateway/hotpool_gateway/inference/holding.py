"""Holds a request until it has a slot, and says when to come back if that takes too long."""

import asyncio
import math
import time

from hotpool_core.errors import LONGEST_RETRY_AFTER, SDK_TRIES, ApiError, unavailable
from hotpool_gateway.control.controller import GatewayFleet
from hotpool_gateway.inference.call import Call
from hotpool_gateway.routing.catalog import Listing
from hotpool_gateway.routing.replica import Claim, Replica
from hotpool_scheduler.decisions import span
from hotpool_scheduler.outlook import Wait

_FIRST_LOOK, _LONGEST_LOOK = 1.0, 30.0  # a cluster gives its estimate only once it has the job


async def hold(call: Call, model: Listing, claim: Claim, fleet: GatewayFleet) -> Replica:
    pool, began, pause = model.pool, time.monotonic(), _FIRST_LOOK
    limit = call.deadline - call.started
    try:
        with pool.queued(claim) as turn:
            while not turn.done():
                left = call.deadline - time.monotonic()
                if not pool.is_hot(claim.filter):
                    if claim.filter.replica:
                        raise unavailable("Its replica has gone. Try again.", code="replica_gone")
                    wait = _ask_for_start(model, claim, fleet)
                    # Only on evidence: a default must not turn away a request that would have been answered.
                    if left <= 0 or (wait and wait.known > SDK_TRIES * limit):
                        raise _not_ready(model, wait, limit, fleet)
                elif left <= 0:
                    raise unavailable(f"{model.name} is busy. Try again shortly.", code="model_not_ready")
                await asyncio.wait([turn], timeout=min(left, pause))
                pause = min(2 * pause, _LONGEST_LOOK)
            return turn.result()
    finally:
        call.outcome.waited += time.monotonic() - began


def _ask_for_start(model: Listing, claim: Claim, fleet: GatewayFleet) -> Wait | None:
    own = (replica.status for replica in model.pool.replicas if claim.filter.passes(replica))
    if not fleet.expects_nodes(model.name) and all(status.state.ended or status.suspended for status in own):
        raise unavailable(f"No replica of {model.name} is running. Try again later.", code="model_unavailable")
    model.pool.interest_of(claim).note_miss(claim.confined_to)
    return fleet.expected_wait(model.name, claim.confined_to or model.clusters)


def _not_ready(model: Listing, wait: Wait | None, limit: float, fleet: GatewayFleet) -> ApiError:
    holds = [] if fleet.starting(model.name) else fleet.holds.get(model.name, [])
    why = f": {holds[0]}" if holds else ""
    if wait is None:
        return unavailable(f"{model.name} is not ready yet{why}. Try again later.", code="model_not_ready")
    eta = max(1, math.ceil(wait.expected))
    message = (
        f"{model.name} is not ready yet{why}. Expect it in {span(eta)}{' at best' if holds else ''}, and try again."
    )
    # The next try is held too, so it need not wait outside for longer than it cannot wait inside.
    retry_after = min(max(1, math.ceil(wait.known - limit)), LONGEST_RETRY_AFTER)
    error = unavailable(message, code="model_not_ready", retry_after=retry_after)
    error.headers["x-hotpool-eta"] = str(eta)
    return error
