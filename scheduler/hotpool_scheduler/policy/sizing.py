"""How many replicas a model needs."""

import math
from collections.abc import Sequence

from msgspec import Struct

from hotpool_core.settings import Replicas
from hotpool_scheduler.decisions import span
from hotpool_scheduler.fleet import MISS_COUNTS_FOR, Backlog, Demand
from hotpool_scheduler.load_history import LoadHistory
from hotpool_scheduler.records import ReplicaRecord

_SURGE_WORTH = 100  # seconds of requests that must have run in surges, for each GPU-hour on standby
_LONGEST_COURTESY = 120
# A first start goes by guessed times, which may be far too long. What it started early for a reservation stays.
_KEPT_FOR_A_RESERVATION = 1800


class Need(Struct, frozen=True):
    replicas: int
    reason: str


_NOTHING = Need(0, "")


class Size(Struct, frozen=True):
    """Each is at least as large as the one before, but for the last."""

    promised: int  # by `min` or a reservation
    floor: int  # never given up to another model, but for taking turns in a pool
    firm: int  # in use or promised; given up only to a model that has none
    working: int  # with what batches need; given up only to interactive use
    start: Need  # worth starting
    keep: Need  # worth keeping, once started
    without_batches: int  # worth keeping if there were none


_AT_REST = Size(0, 0, 0, 0, _NOTHING, _NOTHING, 0)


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
    """`lead` is how long before it is needed a replica must be submitted. Each rule can only raise the need."""
    most, each = math.inf if limits.max is None else limits.max, limits.requests_each

    def replicas_for(load: float) -> int:
        count = max(1, math.ceil(load / each)) - demand.outside_replicas
        return count if most < math.inf else min(count, 1)  # only a `max` lets load spend more GPUs

    def raised(need: Need, replicas: int, reason: str) -> Need:
        return Need(int(min(replicas, most)), reason) if replicas > need.replicas < most else need

    def foreseen(need: Need, ahead: float) -> Need:
        may_rise = limits.predict and (not need.replicas or replicas_for(history.highest) > need.replicas)
        load = history.forecast(now, now + ahead) if may_rise else None
        return need if load is None else raised(need, replicas_for(load), "it is usually in demand at about this time")

    def reserved(need: Need, ahead: float) -> Need:
        for reservation in limits.reservations:
            if reservation.touches(now, now + ahead):
                need = raised(need, reservation.replicas, f"it is reserved for {reservation}")
        return need

    least = raised(_NOTHING, limits.min, f"`replicas.min` is {limits.min}") if limits.min else _NOTHING
    firm = promised = reserved(least, lead)
    if demand.load:
        firm = raised(firm, replicas_for(demand.load), f"requests: {demand.running} running, {demand.waiting} waiting")
    if was_missed(demand, active, now):
        firm = raised(firm, replicas_for(1), "it was asked for while it was cold")
    idle = idle_time(demand.last_request_at or 0, active, now) if active else math.inf
    # A pause between two requests is not idleness, least of all for a model that is slow to load again.
    if idle < min(limits.idle, load_time, _LONGEST_COURTESY):
        used = now - (demand.last_request_at or 0) <= idle
        firm = raised(firm, replicas_for(1), "it was used a moment ago" if used else "it became ready a moment ago")
    start, window = foreseen(firm, lead), limits.patience
    peak = history.peak(now - window)
    if not (start.replicas or active or peak or backlogs):
        return _AT_REST  # as most models are, most of the time
    # A burst is half over before a new replica is ready, so a model that has had large ones keeps room for the next.
    worth = (
        _SURGE_WORTH * 24 * max(1, active[0].gpus) if limits.predict and limits.max and start.replicas and active else 0
    )
    if worth and (surge := history.surge(now, worth, above=limits.concurrency)):
        standby = math.ceil(surge / limits.concurrency) - demand.outside_replicas
        start = raised(start, standby, f"it has had bursts of {surge:.0f} requests at once")

    # Looking further ahead for keeping than for starting, so that a changed estimate undoes no start.
    keep = foreseen(reserved(start, max(2 * lead, _KEPT_FOR_A_RESERVATION)), 2 * lead) if active else start
    if peak and replicas_for(peak) > keep.replicas:
        keep = raised(keep, replicas_for(peak), f"its load was at most {peak} in the last {span(window)}")
    if idle < limits.idle and not keep.replicas:
        keep = raised(keep, replicas_for(1), f"it has been idle for less than {span(limits.idle)}")
    without_batches, working = keep.replicas, firm

    if backlogs and (lines := sum(backlog.lines for backlog in backlogs)):
        count = replicas_for(each * _replicas_to_finish(backlogs, limits.concurrency, lead, now))
        reason = f"batches have {lines:,} lines left"
        working, start = raised(firm, count, reason), raised(start, count, reason)
        # A replica that has loaded works through a batch for no more GPU-hours than fewer would take.
        keep = raised(keep, max(count, min(len(active), math.ceil(lines / limits.concurrency))), reason)
    if active and not keep.replicas:
        keep = Need(0, _why_none(limits, demand, active))
    floor = max(promised.replicas, min(firm.replicas, 1))
    return Size(promised.replicas, floor, firm.replicas, working.replicas, start, keep, without_batches)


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


def idle_time(last_request_at: float, replicas: Sequence[ReplicaRecord], now: float) -> float:
    """It counts from when a replica could serve, but not for a successor, or one started for batches."""
    ready = [
        replica.awake_at
        for replica in replicas
        if replica.awake_at is not None and not (replica.replaces or replica.job.for_batches)
    ]
    return now - max([last_request_at, *ready])


def _why_none(limits: Replicas, demand: Demand, active: Sequence[ReplicaRecord]) -> str:
    if limits.max == 0:
        return "`replicas.max` is 0"
    if any(replica.job.for_batches for replica in active):
        return "no batch has lines left"
    return (
        "its other servers carry its load" if demand.outside_replicas else f"it had no request for {span(limits.idle)}"
    )
