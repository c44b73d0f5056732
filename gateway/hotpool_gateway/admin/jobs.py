"""Listing and draining jobs."""

import time

from fastapi import APIRouter
from pydantic import BaseModel, Field

from hotpool_core.errors import ApiError
from hotpool_core.replicas import Outlook
from hotpool_gateway.admin.forecasts import JOB_DRAINED, DryRun, Forecast, Forecaster
from hotpool_gateway.admin.models import Text
from hotpool_gateway.admin.paging import MOST_ENDED, EndedWithin, MostEnded, page_of
from hotpool_gateway.admin.replicas import UNHEARD
from hotpool_gateway.control.controller import Controller
from hotpool_gateway.http.listings import After, Page, converted
from hotpool_gateway.identity import audit
from hotpool_gateway.identity.caller import CurrentCaller
from hotpool_gateway.storage.database import Database
from hotpool_scheduler.decisions import Stop
from hotpool_scheduler.records import JobRecord, JobState, ReplicaRecord, by_job, idle_gpus


class JobView(BaseModel):
    id: str
    cluster: str
    state: JobState
    job_id: str | None = Field(description="The workload manager's.")
    gpus: int = Field(description="All that the workload manager gave it.")
    replicas: list[str] = Field(description="The ids of those that have not ended.")
    idle_gpus: int | float
    gpu_hours: float
    pooled: bool
    managed: bool
    replaces: str | None
    message: str
    job_reason: str
    outlook: Outlook = Field(description="While it is queued.")
    node: str = Field(description="Its first.")
    expected_start: float | None
    created_at: float
    running_since: float | None
    ends_at: float | None
    ended_at: float | None


class JobList(Page):
    data: list[JobView]


def jobs_router(controller: Controller, database: Database, forecaster: Forecaster) -> APIRouter:
    router = APIRouter(prefix="/admin/v1/jobs", tags=["admin"])

    async def find(job: str) -> tuple[JobRecord, list[ReplicaRecord]]:
        found, replicas = await controller.jobs.with_replicas(ended_since=0, id=job) if job.isprintable() else ([], [])
        if not found:
            raise ApiError(
                404, f"Hotpool has no job `{job}`. Use its id, not the workload manager's.", code="job_not_found"
            )
        return found[0], by_job(replicas)[job]

    @router.get("")
    async def list_jobs(
        ended_within: EndedWithin = 3600, cluster: Text = None, after: After = None, limit: MostEnded = MOST_ENDED
    ) -> JobList:
        found, replicas = await controller.jobs.with_replicas(
            ended_since=time.time() - ended_within, most_ended=limit + 1, after=after, cluster=cluster
        )
        (jobs, page), in_job = page_of(found, limit), by_job(replicas)
        return JobList(data=await converted(lambda job: _view(job, in_job[job.id]), jobs), **page)

    @router.get("/{job}")
    async def retrieve_job(job: str) -> JobView:
        return _view(*await find(job))

    @router.post("/{job}/drain")
    async def drain_job(job: str, caller: CurrentCaller, dry_run: DryRun = False) -> JobView | Forecast:
        """Move a pool's replicas out of it, and then end it. Outside a pool, its replica drains."""
        record, replicas = await find(job)
        if dry_run and not record.pooled:
            return await forecaster.of(first=[Stop(replica, JOB_DRAINED) for replica in replicas if replica.live])
        if dry_run:
            return await forecaster.of(empty=job)
        await database.change(audit.entry(caller, "job.drain", job, cluster=record.cluster))
        if record.pooled:
            await controller.jobs.ask_to_leave(job, JOB_DRAINED)
        elif replicas and replicas[0].live:
            await controller.stop(replicas[0], JOB_DRAINED)
        return _view(*await find(job))

    return router


def _view(job: JobRecord, replicas: list[ReplicaRecord]) -> JobView:
    runs = job.running_since is not None and job.ended_at is None
    return JobView(
        **{
            name: getattr(job, name)
            for name in JobView.model_fields.keys() - {"gpus", "replicas", "idle_gpus", "gpu_hours", "message"}
        },
        gpus=job.held_gpus,
        replicas=[replica.id for replica in replicas],
        idle_gpus=idle_gpus(job, replicas) if runs else 0,
        gpu_hours=round(job.gpu_hours(time.time()), 4),
        message=job.message or job.leaving or (UNHEARD if job.is_unheard(time.time()) else ""),
    )
