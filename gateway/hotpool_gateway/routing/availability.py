"""Where a model is hot, starting or cold."""

import time
from collections.abc import Sequence
from typing import Literal

from pydantic import BaseModel, Field

from hotpool_gateway.routing.catalog import Listing
from hotpool_gateway.routing.fleet import FleetView

Heat = Literal["hot", "starting", "cold"]

_SOONEST = 5


class Location(BaseModel):
    cluster: str
    status: Heat
    expected_ready_at: int | None = Field(default=None, description="While it is starting; epoch seconds.")


def locate(model: Listing, cluster: str, fleet: FleetView) -> Location:
    if any(replica.ready and replica.cluster == cluster for replica in model.replica_set.replicas):
        return Location(cluster=cluster, status="hot")
    starting = any(record.cluster == cluster for record in fleet.starting(model.name))
    if not starting or not (wait := fleet.expected_wait(model.name, frozenset([cluster]))):
        return Location(cluster=cluster, status="cold")
    return Location(
        cluster=cluster, status="starting", expected_ready_at=int(time.time() + max(wait.expected, _SOONEST))
    )


def context_length(model: Listing, fleet: FleetView) -> int | None:
    """The least of the ready replicas', or else that of the last one that ran."""
    lengths = [replica.status.context_length for replica in model.replica_set.replicas if replica.ready]
    last = fleet.last_ready.get(model.name)
    return min(filter(None, lengths), default=last.context_length if last else None)


def progress(model: Listing, clusters: Sequence[str], fleet: FleetView) -> str:
    """What a model that is not hot is waiting for. An engine's own output is left out: that is for admins."""
    coming = [record for record in fleet.starting(model.name) if record.cluster in clusters]
    if loading := next((record for record in coming if record.running_since), None):
        return f"loading on {loading.cluster}"
    if coming:
        return f"queued on {coming[0].cluster}" + (f" ({coming[0].job_reason})" if coming[0].job_reason else "")
    return next(iter(fleet.holds.get(model.name, [])), "")
