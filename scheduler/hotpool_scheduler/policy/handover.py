"""Which jobs and replicas are due for a successor."""

import math
from collections.abc import Sequence

from msgspec import Struct

from hotpool_core.replicas import State, time_to_finish, time_to_serve
from hotpool_core.settings import Settings
from hotpool_scheduler.records import JobRecord, ReplicaRecord
from hotpool_scheduler.wait_estimates import Wait, WaitEstimator

WALLTIME = "its walltime is running out"
CUT_SHORT = "the workload manager has cut its job short, as it does to preempt one"

_SAFETY = 1.25
_LONGEST_MARGIN = 300


class Departure(Struct, frozen=True):
    at: float  # when it stops taking requests, successor or not
    reason: str


class LeadTime(Struct, frozen=True):
    """Seconds between submitting a replica and needing it."""

    usual: float
    safe: float


def lead_time(waits: WaitEstimator, cluster: str, load: Wait) -> LeadTime:
    """Being early costs some GPU minutes; being late makes every user wait."""
    usual, longest = waits.seen_queue_wait(cluster).expected, waits.queue_wait(cluster).longest
    return LeadTime(_SAFETY * (usual + load.expected), _SAFETY * (longest + load.longest))


def maintenance_deadline(settings: Settings, cluster: str, now: float) -> float:
    return settings.clusters[cluster].next_maintenance(now) - settings.drain_timeout


def departure(settings: Settings, job: JobRecord, now: float) -> Departure:
    walltime = job.drains_at or math.inf
    # The node knows only the walltime in the settings, and the site may have given the job another.
    if job.ends_at and (started := job.running_since) is not None:
        walltime = min(walltime, started + time_to_serve(job.ends_at - started, settings.drain_timeout))
    maintenance = maintenance_deadline(settings, job.cluster, now)
    if maintenance < walltime:
        return Departure(maintenance, f"{job.cluster} is about to go into maintenance")
    return Departure(walltime, CUT_SHORT if job.cut_short else WALLTIME)


def out_of_time(replica: ReplicaRecord, now: float) -> bool:
    """Whether it still drains though its job is about to be killed, at a walltime that its node does not know."""
    job = replica.job
    if replica.state is not State.DRAINING or job.drains_at or not job.ends_at:
        return False
    started = job.running_since
    return started is not None and now >= started + time_to_finish(job.ends_at - started)


def due_at(since: float, until: float, lead: LeadTime, deadline: float = math.inf) -> tuple[float, float]:
    """When the successor of what serves in this period should start, and the earliest that it may."""
    margin = min(_LONGEST_MARGIN, (until - since) / 4)
    # One slow job must not cost every other most of its life; and each serves a while, however slow the queue.
    return min(until, deadline) - min(lead.safe, max(lead.usual, (until - since) / 3)) - margin, since + margin


def due(
    departures: Sequence[tuple[ReplicaRecord, Departure]], *, lead: LeadTime, at_once: int, now: float
) -> dict[str, Departure]:
    """By replica. If only `at_once` successors may be on their way, the first start early enough for the last."""
    ready = [(replica, end) for replica, end in departures if replica.state is State.READY and end.at < math.inf]
    found: dict[str, Departure] = {}
    starts: list[float] = []
    for replica, end in sorted(ready, key=lambda pair: -pair[1].at):
        deadline = starts[-at_once] if len(starts) >= at_once else math.inf
        start, earliest = due_at(replica.ready_at or 0, end.at, lead, deadline)
        starts.append(start)
        if now >= max(start, earliest):
            found[replica.id] = end
    return found
