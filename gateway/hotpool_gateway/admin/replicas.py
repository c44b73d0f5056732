"""Listing, draining and restarting replicas, and reading the end of their logs."""

import asyncio
import time
from collections.abc import Callable
from contextlib import closing, suppress

from fastapi import APIRouter
from pydantic import BaseModel, Field

from hotpool_core.errors import ApiError, unavailable
from hotpool_core.exchange import UpstreamBusy, UpstreamFailed
from hotpool_core.link import frames
from hotpool_core.replicas import Outlook, State
from hotpool_core.textfiles import without_colours
from hotpool_gateway.admin.forecasts import DryRun, Forecast, Forecaster
from hotpool_gateway.admin.models import Text
from hotpool_gateway.admin.paging import MOST_ENDED, EndedWithin, MostEnded, page_of
from hotpool_gateway.control.controller import Controller
from hotpool_gateway.http.listings import After, Page, converted
from hotpool_gateway.identity import audit
from hotpool_gateway.identity.caller import CurrentCaller
from hotpool_gateway.routing.replica import Replica, Upstream, UpstreamRequest, Urgency
from hotpool_gateway.storage.database import Database
from hotpool_scheduler.decisions import Stop
from hotpool_scheduler.launcher import TAIL, Launcher, Unreachable
from hotpool_scheduler.records import ReplicaRecord

UNHEARD = "The job runs, but has not reached the gateway. Its log may say why."
_DRAINED = "an admin drained it"
_PATIENCE = 20
_WHOLE_LOG = 2 << 20  # Globus Compute returns 10 MB at most, and JSON may take several bytes for one
_OF_ITS_JOB = (
    "cluster",
    "job_id",
    "job_reason",
    "outlook",
    "node",
    "expected_start",
    "ends_at",
    "drains_at",
    "for_batches",
    "managed",
)
_OF_ITS_RECORD = (
    *("id", "model", "state", "version", "replaces", "gpus", "gpu_ids", "wanted_asleep", "weights_size", "message"),
    *("created_at", "running_since", "ready_at", "ended_at", "placement"),
)


class ReplicaView(BaseModel):
    id: str
    model: str
    cluster: str
    state: State
    job: str | None = Field(default=None, description="Its job's id in `/admin/v1/jobs`.")
    job_id: str | None = Field(default=None, description="The workload manager's.")
    job_reason: str = ""
    outlook: Outlook = Field(default=Outlook.WILL_START, description="While its job is queued.")
    node: str = ""
    placement: int = Field(default=0, description="Its place in the model's list for its cluster, from 0.")
    expected_start: float | None = None
    ends_at: float | None = None
    drains_at: float | None = None
    version: str = ""
    replaces: str | None = None
    for_batches: bool = False
    gpus: int | float = 0
    gpu_ids: list[int] = Field(default=[], description="Their places in its job's list of GPUs, from 0.")
    wanted_asleep: bool = Field(
        default=False, description="It sleeps, or will. If not, one that is `asleep` is waking."
    )
    weights_size: int | None = Field(default=None, description="The host memory that it takes asleep, in bytes.")
    gpu_hours: float = 0
    suspended: bool = False
    transport: str = "link"
    connected: bool = False
    message: str = ""
    managed: bool = True
    concurrency: int = 0
    abilities: dict[str, str | None] = Field(default={}, description="The vLLM plugin's; for each, why it is off.")
    weights: str = Field(default="", description="Replicas with the same can continue each other's answers.")
    engine_version: str = ""
    refused_routes: list[str] = Field(
        default=[], description="Its vLLM cannot keep people's cached prompts apart there."
    )
    running: int = 0
    waiting: int = 0
    kv_cache_usage: float = 0
    created_at: float
    running_since: float | None = None
    ready_at: float | None = None
    ended_at: float | None = None


class ReplicaList(Page):
    data: list[ReplicaView]


def replicas_router(controller: Controller, database: Database, forecaster: Forecaster) -> APIRouter:
    router = APIRouter(prefix="/admin/v1/replicas", tags=["admin"])

    @router.get("")
    async def list_replicas(
        ended_within: EndedWithin = 3600,
        model: Text = None,
        cluster: Text = None,
        after: After = None,
        limit: MostEnded = MOST_ENDED,
    ) -> ReplicaList:
        chosen = {"model": model, "cluster": cluster}
        found = await controller.replicas.recent(
            ended_since=time.time() - ended_within, most_ended=limit + 1, after=after, **chosen
        )
        records, page = page_of(found, limit)
        views = await converted(lambda record: stored_view(record, controller), records)
        return ReplicaList(data=views + ([] if after else server_views(controller, **chosen)), **page)

    @router.get("/{replica}")
    async def retrieve_replica(replica: str) -> ReplicaView:
        return stored_view(await find_replica(controller, replica), controller)

    @router.post("/{replica}/drain")
    async def drain_replica(replica: str, caller: CurrentCaller, dry_run: DryRun = False) -> ReplicaView | Forecast:
        """Let its running requests finish, then stop it. The scheduler replaces it if the model needs that."""
        record = await find_replica(controller, replica)
        if dry_run:
            return await forecaster.of(first=[Stop(record, _DRAINED)] if record.live else [])
        await database.change(audit.entry(caller, "replica.drain", replica, model=record.model))
        if record.live:
            await controller.stop(record, _DRAINED)
        return stored_view(await find_replica(controller, replica), controller)

    @router.post("/{replica}/restart")
    async def restart_replica(replica: str, caller: CurrentCaller, dry_run: DryRun = False) -> ReplicaView | Forecast:
        """Replace it: by a successor that starts first, if there is room for one."""
        record = await find_replica(controller, replica)
        if not record.job.managed:
            raise ApiError(409, "An operator started this node, so only they can start another.", code="not_managed")
        if dry_run:
            return await forecaster.of(restart=replica)
        await database.change(audit.entry(caller, "replica.restart", replica, model=record.model))
        await controller.replicas.ask_restart(replica)
        return stored_view(record, controller)

    return router


async def find_replica(controller: Controller, replica: str) -> ReplicaRecord:
    record = await controller.replicas.get(replica) if replica.isprintable() else None
    if record is None:
        hint = " Give the replica's `id`, not its `job_id`." if replica[:1].isdigit() else ""
        raise ApiError(404, f"Hotpool started no replica `{replica}`.{hint}", code="replica_not_found")
    return record


async def replica_views(controller: Controller, *, ended_since: float) -> list[ReplicaView]:
    stored = await controller.replicas.recent(ended_since=ended_since)
    return [*(stored_view(record, controller) for record in stored), *server_views(controller)]


def server_views(controller: Controller, model: str | None = None, cluster: str | None = None) -> list[ReplicaView]:
    views = []
    for replica, served in controller.servers.models.items():
        if model in (None, served) and cluster in (None, replica.cluster):
            since = controller.view().started_at
            view = ReplicaView(
                id=replica.id, model=served, cluster=replica.cluster, state=State.LOADING, created_at=since
            )
            _add_status(view, replica, controller)
            view.managed, view.transport, view.connected = False, "direct", replica.ready
            views.append(view)
    return views


def stored_view(record: ReplicaRecord, controller: Controller) -> ReplicaView:
    job = record.job
    fields = {name: getattr(job if name in _OF_ITS_JOB else record, name) for name in (*_OF_ITS_JOB, *_OF_ITS_RECORD)}
    view = ReplicaView(**fields, job=job.id, transport="relay" if controller.view().is_relayed(job.cluster) else "link")
    view.gpu_hours = round(record.gpu_seconds / 3600 if job.pooled else job.gpu_hours(time.time()), 4)
    if (model := controller.view().settings.models.get(record.model)) and model.weights_size:
        view.weights_size = model.weights_size
    if job.is_unheard(time.time()):
        view.message = view.message or UNHEARD
    if not job.pooled:
        view.gpus, view.gpu_ids = job.held_gpus, list(range(job.held_gpus))
    if (live := controller.links.replica(record)) and not record.state.ended:
        _add_status(view, live, controller)
    if view.wanted_asleep and view.state is State.READY:
        view.state, view.suspended = State.DRAINING, False
    return view


def _add_status(view: ReplicaView, live: Replica, controller: Controller) -> None:
    status = live.status
    view.connected, view.state, view.message = True, status.state, status.message
    view.running, view.waiting = live.running + status.elsewhere, status.waiting
    view.kv_cache_usage, view.suspended = status.kv_cache_usage, status.suspended
    view.concurrency, view.abilities = status.concurrency, status.abilities
    view.weights, view.engine_version = status.weights, status.version
    if (model := controller.view().settings.models.get(view.model)) and not model.share_prefix_cache:
        view.refused_routes = sorted(status.unsalted)


class Log(BaseModel):
    text: str


def logs_router(controller: Controller, launcher: Callable[[str], Launcher]) -> APIRouter:
    router = APIRouter(prefix="/admin/v1/replicas", tags=["admin"])

    async def from_cluster(record: ReplicaRecord, size: int) -> str:
        job = record.job
        if not job.managed or not job.job_id or job.cluster not in controller.view().settings.clusters:
            return ""
        return (await launcher(job.cluster).output(job.id, job.job_id, record.id if job.pooled else None, size)).log

    @router.get("/{replica}/log")
    async def engine_log(replica: str, whole: bool = False) -> Log:
        """Its end, or with `whole` up to 2 MB of the file on its cluster, which outlasts the job."""
        linked = controller.links.replica(record := await find_replica(controller, replica))
        try:
            async with asyncio.timeout(_PATIENCE):
                if whole and (text := await from_cluster(record, _WHOLE_LOG)):
                    return _plain(text)
                end = await _from_node(linked.upstream) if linked else None
                return _plain(await from_cluster(record, TAIL) if end is None else end)
        except (Unreachable, TimeoutError) as error:
            problem = str(error) or f"no answer in {_PATIENCE} s"
            raise unavailable(f"Cannot get the log from {record.cluster}: {problem}", code="log_unavailable") from None

    return router


def _plain(text: str) -> Log:
    return Log(text=without_colours(text))


async def _from_node(upstream: Upstream) -> str | None:
    request = UpstreamRequest(frames.LOG, {}, b"", "", Urgency.INTERACTIVE)
    with suppress(UpstreamFailed, UpstreamBusy), closing(await upstream.send(request)) as exchange:
        return (await exchange.read_all()).decode(errors="replace")
    return None
