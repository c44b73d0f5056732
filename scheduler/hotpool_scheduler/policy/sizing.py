"""How many replicas a model needs."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from hotpool_core.settings import Replicas
from hotpool_scheduler.decisions import span
from hotpool_scheduler.fleet import MISS_COUNTS_FOR, Backlog, Demand
from hotpool_scheduler.load_history import LoadHistory
from hotpool_scheduler.replica_record import ReplicaRecord

_SURGE_WORTH = 100  # seconds of requests that must have run in surges, for each GPU-hour on standby
_LONGEST_COURTESY = 120


class Need(NamedTuple):
    replicas: int
    reason: str


class Size(NamedTuple):
    """Each is at least as large as the one before, but for the last."""

    floor: int  # never given up to another model
    firm: int  # in use or promised; given up only to a model that has none
    working: int  # with what batches need; given up only to interactive use
    start: Need  # worth starting
    keep: Need  # worth keeping, once started
    without_batches: int  # worth keeping if there were none


def size(
    limits: Replicas,
    demand: Demand,
    history: LoadHistory,
    backlogs: Sequence[Backlog],
    active: Sequence[ReplicaRecord],
    *,
    lead: float,
    load_time: float,
    now: float,
) -> Size:
    """`lead` is how long before it is needed a replica must be submitted."""

    def replicas_for(load: float) -> int:
        count = max(1, math.ceil(load / limits.requests_each)) - demand.outside_replicas
        return count if limits.max is not None else min(count, 1)  # only a `max` lets load spend more GPUs

    def most(*needs: Need) -> Need:
        need = max(needs, key=lambda need: need.replicas)
        return need._replace(replicas=max(0, need.replicas if limits.max is None else min(need.replicas, limits.max)))

    def foreseen(ahead: float) -> list[Need]:
        load = history.forecast(now, now + ahead) if limits.predict else None
        return [] if load is None else [Need(replicas_for(load), "it is usually in demand at about this time")]

    def reserved(ahead: float) -> list[Need]:
        due = [reservation for reservation in limits.reservations if reservation.touches(now, now + ahead)]
        return [Need(reservation.replicas, f"it is reserved for {reservation}") for reservation in due]

    promised = most(Need(limits.min, f"`replicas.min` is {limits.min}"), *reserved(lead))
    in_use = []
    if demand.load:
        in_use.append(Need(replicas_for(demand.load), f"requests: {demand.running} running, {demand.waiting} waiting"))
    if was_missed(demand, active, now):
        in_use.append(Need(replicas_for(1), "it was asked for while it was cold"))
    # A pause between two requests is not idleness, least of all for a model that is slow to load again.
    if active and not idle_for(
        min(limits.idle, load_time, _LONGEST_COURTESY), demand.last_request_at or 0, active, now
    ):
        in_use.append(Need(replicas_for(1), "it was used a moment ago"))
    firm = most(promised, *in_use)
    start = most(firm, *foreseen(lead))
    # A burst is half over before a new replica is ready, so a model that has had large ones keeps room for the next.
    if limits.predict and limits.max and start.replicas and active:
        surge = history.surge(now, _SURGE_WORTH * 24 * max(1, active[0].gpus), above=limits.concurrency)
        standby = math.ceil(surge / limits.concurrency) - demand.outside_replicas
        start = most(start, Need(standby, f"it has had bursts of {surge:.0f} requests at once"))

    # Looking further ahead for keeping than for starting, so that a changed estimate undoes no start.
    worth_keeping = [start, *reserved(2 * lead), *foreseen(2 * lead)]
    window = min(limits.scale_down_after, limits.idle)
    if peak := history.peak(now - window):
        worth_keeping.append(Need(replicas_for(peak), f"its load was at most {peak} in the last {span(window)}"))
    if active and not idle_for(limits.idle, demand.last_request_at or 0, active, now):
        worth_keeping.append(Need(replicas_for(1), f"one replica is enough for the last {span(window)}"))
    without_batches = most(*worth_keeping)

    lines, for_batches = sum(backlog.lines for backlog in backlogs), Need(0, "")
    if lines:
        count = replicas_for(limits.requests_each * _replicas_to_finish(backlogs, limits.concurrency, lead, now))
        for_batches = Need(count, f"batches have {lines:,} lines left")
    # A replica that has loaded works through a batch for no more GPU-hours than fewer would take.
    still_useful = for_batches._replace(replicas=min(len(active), math.ceil(lines / limits.concurrency)))
    keep = most(without_batches, for_batches, still_useful)
    return Size(
        floor=max(promised.replicas, min(firm.replicas, 1)),
        firm=firm.replicas,
        working=most(firm, for_batches).replicas,
        start=most(start, for_batches),
        keep=keep if keep.replicas else Need(0, _why_none(limits, demand, active)),
        without_batches=without_batches.replicas,
    )


def _replicas_to_finish(backlogs: Sequence[Backlog], concurrency: int, lead: float, now: float) -> float:
    """Each batch aims at the middle of its window, which leaves the other half for queues and failures."""
    work, most = 0.0, 0.0
    for backlog in sorted(backlogs, key=lambda backlog: backlog.created_at + backlog.expires_at):
        window = backlog.expires_at - backlog.created_at
        time_left = max(
            backlog.created_at + window / 2 - now - lead, min(window / 12, (backlog.expires_at - now) / 2), 1
        )
        work += backlog.lines * backlog.seconds_each / concurrency
        most = max(most, work / time_left)
    return min(most, sum(backlog.lines for backlog in backlogs) / concurrency)


def was_missed(demand: Demand, active: Sequence[ReplicaRecord], now: float) -> bool:
    """A model goes on warming after its client has left."""
    return demand.missed_at is not None and (bool(active) or now - demand.missed_at < MISS_COUNTS_FOR)


def idle_for(seconds: float, last_request_at: float, replicas: Sequence[ReplicaRecord], now: float) -> bool:
    """Idle time counts from when a replica could serve, but not for a successor, or one started for batches."""
    ready = [
        replica.ready_at
        for replica in replicas
        if replica.ready_at is not None and not (replica.replaces or replica.for_batches)
    ]
    return now - max([last_request_at, *ready]) >= seconds


def _why_none(limits: Replicas, demand: Demand, active: Sequence[ReplicaRecord]) -> str:
    if limits.max == 0:
        return "`replicas.max` is 0"
    if any(replica.for_batches for replica in active):
        return "no batch has lines left"
    return (
        "its other servers carry its load" if demand.outside_replicas else f"it had no request for {span(limits.idle)}"
    )
