"""Where a model is hot, starting or cold."""

import time
from typing import Literal

from pydantic import BaseModel, Field

from hotpool_gateway.inference.catalog import Listing
from hotpool_gateway.upstreams.fleet import GatewayFleet
from hotpool_scheduler.fleet import ReplicaRecord

Heat = Literal["hot", "starting", "cold"]

# Until a model has loaded once.
_LOCAL_LOAD, _CLUSTER_LOAD = 60, 600
_SOONEST = 5


class Location(BaseModel):
    cluster: str
    status: Heat
    expected_ready_at: int | None = Field(default=None, description="While it is starting; epoch seconds.")


def locate(model: Listing, cluster: str, fleet: GatewayFleet) -> Location:
    if any(replica.ready and replica.cluster == cluster for replica in model.pool.replicas):
        return Location(cluster=cluster, status="hot")
    times = [_ready_at(record, fleet) for record in fleet.starting(model.name) if record.cluster == cluster]
    return Location(cluster=cluster, status="starting" if times else "cold", expected_ready_at=min(times, default=None))


def context_length(model: Listing, fleet: GatewayFleet) -> int | None:
    """The least of the ready replicas', or else that of the last one that ran."""
    lengths = [replica.status.context_length for replica in model.pool.replicas if replica.ready]
    last = fleet.last_ready.get(model.name)
    return min(filter(None, lengths), default=last.context_length if last else None)


def _ready_at(record: ReplicaRecord, fleet: GatewayFleet) -> int:
    """The workload manager's estimate of the start, if it gives one, plus the time that the model last took to load."""
    now, last = time.time(), fleet.last_ready.get(record.model)
    if last and last.ready_at and last.joined_at:
        load = last.ready_at - last.joined_at
    else:
        load = _LOCAL_LOAD if fleet.is_local(record.cluster) else _CLUSTER_LOAD
    loading_from = record.joined_at or max(now, record.expected_start or now)
    return int(max(loading_from + load, now + _SOONEST))
