"""What an admin's action would lead to: the policy's own steps, on a copy of the fleet in which nothing takes time."""

import asyncio
from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace

from msgspec import structs

from hotpool_core.settings import Settings
from hotpool_scheduler.decisions import Decision, Hold, Sleep, Start, StartJob, Stop, StopJob, Wake
from hotpool_scheduler.fleet import ClusterState, Demand, Snapshot, as_steered, cluster_state
from hotpool_scheduler.policy import Policy
from hotpool_scheduler.records import ReplicaRecord
from hotpool_scheduler.simulation.clock import Clock
from hotpool_scheduler.simulation.jobs import Jobs
from hotpool_scheduler.simulation.scenario import Scenario

_MOST_STEPS = 40


@dataclass
class Course:
    steps: list[Decision] = field(default_factory=list)
    holds: list[Hold] = field(default_factory=list)  # that are left at the end
    interrupted: set[str] = field(default_factory=set)  # models that answer now, and at some point do not
    serving: set[str] = field(default_factory=set)  # at the end
    asleep: set[str] = field(default_factory=set)  # likewise


async def dry_run(
    settings: Settings, before: Snapshot, after: Snapshot, now: float, first: Sequence[Stop] = ()
) -> Course:
    """The action turns `before` into `after`, and stops `first`. Steps that would come anyway are left out."""
    anyway, course = await _course(settings, before, now, ()), await _course(settings, after, now, first)
    expected = [_gist(step) for step in anyway.steps]
    steps = []
    for step in course.steps:
        if _gist(step) in expected and step not in first:
            expected.remove(_gist(step))
        else:
            steps.append(step)
    holds = [hold for hold in course.holds if hold not in anyway.holds]
    # A model that would stop answering anyway is named only if the action touches it, or keeps it from returning.
    touched = {step.replica.model for step in steps if isinstance(step, Stop | Sleep)} | (
        anyway.serving - course.serving
    )
    return replace(course, steps=steps, holds=holds, interrupted=course.interrupted - (anyway.interrupted - touched))


async def _course(configured: Settings, snapshot: Snapshot, now: float, first: Sequence[Stop]) -> Course:
    settings, clock, course = as_steered(configured, snapshot), Clock(now), Course()
    at_once = dict.fromkeys([*settings.clusters, *settings.models, *snapshot.by_model], 0)
    jobs, policy = Jobs(Scenario(settings, at_once, at_once, at_once), 0, clock, lambda _: None), Policy(settings)
    reachable = [name for name in settings.clusters if cluster_state(settings, snapshot, name, now) is ClusterState.UP]
    live = [job for job in snapshot.jobs if job.ended_at is None]
    jobs.adopt(
        live, [r for r in snapshot.replicas if r.ended_at is None and r.job.ended_at is None], reachable=reachable
    )
    ended_jobs = [job for job in snapshot.jobs if job.ended_at is not None]
    ended_replicas = [replica for replica in snapshot.replicas if replica.ended_at is not None]

    def answering() -> list[ReplicaRecord]:
        ready = (replica.record for replica in jobs.replicas.values() if replica.serving)
        return [record for record in ready if record.job.id not in snapshot.unlinked_since]

    def serving() -> set[str]:
        return {record.model for record in answering()} | {model for model, count in servers.items() if count > 0}

    def on_nodes() -> Counter[str]:
        """That operators have started. The scheduler knows them as outside replicas, like servers at a URL."""
        return Counter(record.model for record in answering() if not record.job.managed)

    def demand() -> dict[str, Demand]:
        nodes = on_nodes()
        return {m: structs.replace(each, outside_replicas=servers[m] + nodes[m]) for m, each in snapshot.demand.items()}

    servers = Counter({model: each.outside_replicas for model, each in snapshot.demand.items()}) - on_nodes()
    at_first = serving()
    decisions: Sequence[Decision] = [stop for stop in first if stop.replica.id in jobs.replicas]
    for number in range(_MOST_STEPS):
        course.holds = [each for each in decisions if isinstance(each, Hold)]
        steps = [each for each in decisions if not isinstance(each, Hold)]
        if not steps and number > 2:  # by when what was on its way has come
            break
        course.steps += steps
        jobs.carry_out(steps)
        course.interrupted |= at_first - serving()
        if number:  # the policy's first step sees the fleet as it is
            clock.run_until(clock.now + 0.001)
        replicas = [*ended_replicas, *(replica.record for replica in jobs.replicas.values())]
        present = replace(snapshot, jobs=[*ended_jobs, *(job.record for job in jobs.live.values())], replicas=replicas)
        await asyncio.sleep(0.001)  # in a large fleet, each step holds the event loop a while
        decisions = policy.decide(replace(present, demand=demand()), clock.now)
    course.serving = serving()
    course.asleep = {replica.record.model for replica in jobs.replicas.values() if replica.record.wanted_asleep}
    return course


def _gist(step: Decision) -> Hashable:
    match step:
        case Start():
            return Start, step.model, step.cluster
        case Stop() | Sleep() | Wake():
            return type(step).__name__, step.replica.model, step.replica.cluster
        case StartJob():
            return StartJob, step.cluster
        case StopJob():
            return StopJob, step.job.cluster
    return step
