"""Jobs and the replicas in them, as bars over time."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from hotpool_gateway.console.api_client import Json

_AFTER = {"sleep": "asleep", "wake": "ready", "stop": "draining"}


class Bar(NamedTuple):
    state: str
    since: float
    until: float


class Lane(NamedTuple):
    of: Json  # a job or a replica
    bars: list[Bar]
    changes: list[Json]  # the decisions about it, the oldest first


def lanes(jobs: Sequence[Json], replicas: Sequence[Json], decisions: Sequence[Json], now: float) -> list[list[Lane]]:
    """For each job, its own and then its replicas'. `decisions` has the newest first."""
    of_jobs, of_replicas = defaultdict[str, list[Json]](list), defaultdict[str, list[Json]](list)
    inside = defaultdict(list)
    for decision in reversed(decisions):
        (of_replicas[decision["replica"]] if decision["replica"] else of_jobs[decision["job"]]).append(decision)
    for replica in replicas:
        changes = of_replicas[replica["id"]]
        inside[replica["job"]].append(
            Lane(replica, _bars(_of_replica(replica, changes), replica["ended_at"] or now), changes)
        )
    return [[Lane(job, _of_job(job, now), of_jobs[job["id"]]), *inside[job["id"]]] for job in jobs]


def _of_job(job: Json, now: float) -> list[Bar]:
    bars = _bars(iter([("queued", job["created_at"]), ("running", job["running_since"])]), job["ended_at"] or now)
    left = (
        [Bar("walltime", now, job["ends_at"])]
        if job["ends_at"] and job["running_since"] and not job["ended_at"]
        else []
    )
    return bars + left


def _of_replica(replica: Json, changes: Sequence[Json]) -> Iterator[tuple[str, float | None]]:
    yield from (("queued", replica["created_at"]), ("loading", replica["running_since"]))
    if ready_at := replica["ready_at"]:
        later = [(_AFTER[each["action"]], max(ready_at, each["time"])) for each in changes if each["action"] in _AFTER]
        switches = [state for state, _ in later if state != "draining"]
        # One that was loaded only to sleep has no decision to say so, and an old decision may not have been read.
        slept = switches[0] == "ready" if switches else replica["wanted_asleep"]
        yield from (("asleep" if slept else "ready", ready_at), *later)


def _bars(states: Iterator[tuple[str, float | None]], end: float) -> list[Bar]:
    known = [*((state, min(since, end)) for state, since in states if since), ("", end)]
    return [Bar(state, since, until) for (state, since), (_, until) in pairwise(known) if until > since]
