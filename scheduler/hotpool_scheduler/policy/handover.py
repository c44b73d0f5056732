"""Which replicas are due for a successor."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from hotpool_core.replicas import State, time_to_finish, time_to_serve
from hotpool_core.settings import Settings
from hotpool_scheduler.replica_record import ReplicaRecord
from hotpool_scheduler.wait_estimates import WaitEstimator

_SAFETY = 1.25
_LONGEST_MARGIN = 300


class Departure(NamedTuple):
    at: float  # when the replica stops taking requests, successor or not
    reason: str


class LeadTime(NamedTuple):
    """Seconds between submitting a replica and needing it."""

    usual: float
    safe: float


def lead_time(waits: WaitEstimator, model: str, cluster: str) -> LeadTime:
    """Being early costs some GPU minutes; being late makes every user wait."""
    usual = waits.seen_queue_wait(cluster).then(waits.load_time(model, cluster)).expected
    return LeadTime(_SAFETY * usual, _SAFETY * waits.of_new(model, cluster).longest)


def maintenance_deadline(settings: Settings, cluster: str, now: float) -> float:
    return settings.clusters[cluster].next_maintenance(now) - settings.drain_timeout


def departure(settings: Settings, replica: ReplicaRecord, now: float) -> Departure:
    walltime = replica.drains_at or math.inf
    # The node knows only the walltime in the settings, and the site may have given the job another.
    if replica.state is State.READY and replica.ends_at and (started := replica.running_since) is not None:
        walltime = min(walltime, started + time_to_serve(replica.ends_at - started, settings.drain_timeout))
    maintenance = maintenance_deadline(settings, replica.cluster, now)
    if maintenance < walltime:
        return Departure(maintenance, f"{replica.cluster} is about to go into maintenance")
    return Departure(walltime, "its walltime is running out")


def out_of_time(replica: ReplicaRecord, now: float) -> bool:
    """Whether it still drains though its job is about to be killed, at a walltime that its node does not know."""
    if replica.state is not State.DRAINING or replica.drains_at or not replica.ends_at:
        return False
    started = replica.running_since
    return started is not None and now >= started + time_to_finish(replica.ends_at - started)


def due(
    departures: Sequence[tuple[ReplicaRecord, Departure]], *, lead: LeadTime, at_once: int, now: float
) -> dict[str, Departure]:
    """By replica. If only `at_once` successors may be on their way, the first start early enough for the last."""
    ready = [(replica, end) for replica, end in departures if replica.state is State.READY and end.at < math.inf]
    found: dict[str, Departure] = {}
    starts: list[float] = []
    for replica, end in sorted(ready, key=lambda pair: -pair[1].at):
        ready_at = replica.ready_at or 0
        life = end.at - ready_at
        margin = min(_LONGEST_MARGIN, life / 4)
        deadline = min(end.at, starts[-at_once]) if len(starts) >= at_once else end.at
        # One slow job must not cost every replica most of its life; and each serves a while, however slow the queue.
        starts.append(deadline - min(lead.safe, max(lead.usual, life / 3)) - margin)
        if now >= max(starts[-1], ready_at + margin):
            found[replica.id] = end
    return found
