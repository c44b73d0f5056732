"""Step 4 of 6: a slot on a replica. Which replicas a call may use, and its wait when none of them has room.

A model's `ReplicaSet` hands the slots out: the least loaded replica first, and in a queue, fairly between people.
With a slot, the call goes on to `transport.py`.
"""

import asyncio
import math
import time
from collections.abc import Callable

from msgspec.structs import replace

from hotpool_core.errors import LONGEST_RETRY_AFTER, SDK_TRIES, ApiError, unavailable
from hotpool_gateway.inference.call import Call
from hotpool_gateway.inference.formats.conversation import conversation_of
from hotpool_gateway.routing.catalog import Catalog
from hotpool_gateway.routing.fleet import FleetView
from hotpool_gateway.routing.listing import Listing
from hotpool_gateway.routing.replica import Claim, Filter, Replica, Urgency
from hotpool_scheduler.decisions import span, why_it_waits
from hotpool_scheduler.wait_estimates import Wait

_FIRST_LOOK, _LONGEST_LOOK = 1.0, 30.0  # a cluster gives its estimate only once it has the job
_REPLACED_WITHIN = 10.0  # by then, a lost link is back or the scheduler has ordered another replica


def claim_of(call: Call, model: Listing, catalog: Catalog) -> Claim:
    barred = catalog.barred_clusters(call.caller)
    claim = Claim(call.caller.person, call.urgency, Filter(call.cluster, call.replica, barred))
    if len(model.replica_set.replicas) > 1 and call.dialect.generates and call.urgency is not Urgency.BATCH:
        claim.conversation = conversation_of(call.body, call.caller.person)
    if call.avoid and model.replica_set.is_hot(elsewhere := claim.filter.without(call.avoid)):
        claim.filter = elsewhere
    if call.cluster:
        claim.confined_to = frozenset([call.cluster])
    elif barred:
        claim.confined_to = catalog.confinement(model, call.caller)
    return claim


async def wait_for_slot(call: Call, model: Listing, claim: Claim, fleet: Callable[[], FleetView]) -> Replica:
    """A cold model is started meanwhile. Past the call's deadline, the error says when to come back."""
    limit, pause = call.deadline - call.started, _FIRST_LOOK
    with model.replica_set.queued(claim) as ticket:
        while not ticket.done():
            left = call.deadline - time.monotonic()
            if not model.replica_set.is_hot(claim.filter):
                wait = _ask_for_start(model, claim, fleet())
                if claim.filter.weights and limit - left > _REPLACED_WITHIN:
                    _refuse_other_weights(model, claim, fleet())
                # Only on evidence: a default must not turn away a request that would have been answered.
                hopeless = wait.known > SDK_TRIES * limit if wait else _is_stuck(call, model, claim, fleet())
                if left <= 0 or hopeless:
                    raise _not_ready(model, wait, limit, fleet())
            elif left <= 0:
                raise unavailable(f"{model.name} is busy. Try again shortly.", code="model_not_ready")
            await asyncio.wait([ticket], timeout=min(left, pause))
            pause = min(2 * pause, _LONGEST_LOOK)
        return ticket.result()


def _ask_for_start(model: Listing, claim: Claim, fleet: FleetView) -> Wait | None:
    """This only records demand. The scheduler starts a replica, whose arrival completes the ticket."""
    if claim.filter.replica:
        raise unavailable("Its replica has gone. Try again.", code="replica_gone")
    own = (replica.status for replica in model.replica_set.replicas if claim.filter.passes(replica))
    if not fleet.expects_nodes(model.base) and all(status.state.ended or status.suspended for status in own):
        raise unavailable(f"No replica of {model.name} is running. Try again later.", code="model_unavailable")
    model.replica_set.demand_of(claim).note_miss(claim.confined_to)
    return fleet.expected_wait(model.base, claim.confined_to or model.clusters)


def _is_stuck(call: Call, model: Listing, claim: Claim, fleet: FleetView) -> bool:
    """A batch's line, or half an answer, is worth keeping until somebody has mended the cause."""
    return not call.in_background and not claim.was_cut and fleet.cannot_start(model.base)


def _refuse_other_weights(model: Listing, claim: Claim, fleet: FleetView) -> None:
    if model.replica_set.is_hot(replace(claim.filter, weights=None)) and not fleet.starting(model.base):
        raise unavailable("those that are ready have other weights, or another engine.", code="model_unavailable")


def _not_ready(model: Listing, wait: Wait | None, limit: float, fleet: FleetView) -> ApiError:
    starting = fleet.starting(model.base)
    holds = [] if starting else fleet.holds.get(model.base, [])
    if starting and all(replica.job.stalled for replica in starting):
        holds = [why_it_waits(starting[0].job)]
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
