"""`dry_run=true`: what an action would do, in words."""

import re
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Annotated, Any

from fastapi import Query
from pydantic import BaseModel, Field

from hotpool_core.settings import Settings
from hotpool_gateway.control.controller import Controller
from hotpool_scheduler.decisions import Decision, Sleep, Start, StartJob, Stop, StopJob, Wake
from hotpool_scheduler.dry_run import dry_run

DryRun = Annotated[bool, Query(description="Change nothing, and say what would happen.")]

JOB_DRAINED = "an admin drained its job"

_MADE_UP_ID = re.compile(r"(?<![\w/-])([rj])-\d{1,6}\b")


class Offline(BaseModel):
    model: str
    returns: bool = Field(description="Whether a replica then starts or wakes for it, without a new request.")
    asleep: bool = Field(description="If not: whether it sleeps.")


class Forecast(BaseModel):
    """The scheduler's next steps, on the fleet as it is now, if every job starts and every engine loads."""

    steps: list[str] = Field(description="In their order.")
    obstacles: list[str] = Field(description="What it would want to do, and could not.")
    offline: list[Offline] = Field(description="The models that answer now, and would stop answering.")
    summary: list[str] = Field(description="All of that, in sentences.")


class Forecaster:
    def __init__(self, settings: Settings, controller: Controller) -> None:
        self._settings = settings
        self._controller = controller

    async def of(
        self, *, first: Sequence[Stop] = (), restart: str | None = None, empty: str | None = None, **changes: Any
    ) -> Forecast:
        """Of stopping some replicas, restarting one, emptying a job, or making `changes` to the snapshot."""
        known, now = self._controller.view().snapshot, time.time()  # whose records may be half a second old
        since = min([now, *(replica.ended_at for replica in known.replicas if replica.ended_at)]) - 1
        jobs, replicas = await self._controller.jobs.with_replicas(ended_since=since)
        before = replace(known, jobs=jobs, replicas=replicas)
        by_id = {job.id: replace(job, leaving=JOB_DRAINED) if job.id == empty else job for job in jobs}
        marked = [
            replace(each, job=by_id[each.job.id], restart=each.restart or each.id == restart) for each in replicas
        ]
        after = replace(before, jobs=list(by_id.values()), replicas=marked, **changes)
        course = await dry_run(self._settings, before, after, now, first)
        steps = [_MADE_UP_ID.sub(_the_new_one, _in_words(step)) for step in course.steps]
        obstacles = [_MADE_UP_ID.sub(_the_new_one, f"{hold.model} waits: {hold.reason}.") for hold in course.holds]
        offline = [
            Offline(model=model, returns=model in course.serving, asleep=model in course.asleep - course.serving)
            for model in sorted(course.interrupted)
        ]
        summary = [*_of_the_offline(offline, any_step=bool(steps)), *obstacles, *steps]
        return Forecast(steps=steps, obstacles=obstacles, offline=offline, summary=summary)


def with_values(overrides: Mapping[str, Mapping[str, Any]], name: str, values: Mapping[str, Any]) -> dict[str, Any]:
    """None takes an override away."""
    return {**overrides, name: {key: v for key, v in {**overrides.get(name, {}), **values}.items() if v is not None}}


def _of_the_offline(offline: Sequence[Offline], *, any_step: bool) -> list[str]:
    kinds = {
        "Goes offline": [each.model for each in offline if not (each.returns or each.asleep)],
        "Offline until another replica is ready": [each.model for each in offline if each.returns],
        "Goes to sleep": [each.model for each in offline if each.asleep],
    }
    lines = [f"{kind}: {', '.join(models)}." for kind, models in kinds.items() if models]
    return lines or ["No model goes offline." if any_step else "Nothing starts or stops now."]


def _in_words(step: Decision) -> str:
    match step:
        case Start():
            return f"A replica of {step.model} starts on {step.cluster}: {step.reason}."
        case StartJob():
            return f"A job with {step.gpus} GPUs is submitted to {step.cluster}: {step.reason}."
        case StopJob():
            return f"The job {step.job.id} on {step.job.cluster} ends: {step.reason}."
        case Stop() | Sleep() | Wake():
            stops = "finishes its requests and stops" if step.replica.ready_at else "is cancelled"
            what = {Stop: stops, Sleep: "goes to sleep", Wake: "wakes"}[type(step)]
            return f"{step.replica.model} ({step.replica.id}) on {step.replica.cluster} {what}: {step.reason}."
    raise AssertionError(step)


def _the_new_one(found: re.Match[str]) -> str:
    return "the new replica" if found[1] == "r" else "the new job"
