"""Listing, resizing, draining and resuming clusters, and declaring their maintenance."""

import time
from collections.abc import Sequence
from typing import Annotated

from fastapi import APIRouter
from pydantic import BaseModel, ConfigDict, Field

from hotpool_core.errors import ApiError
from hotpool_core.gpus import IDLE
from hotpool_core.settings import Settings
from hotpool_core.settings.clusters import Cluster, Pool, Window
from hotpool_gateway.admin.forecasts import DryRun, Forecast, Forecaster, with_values
from hotpool_gateway.control.controller import Controller
from hotpool_gateway.identity import audit
from hotpool_gateway.identity.caller import Caller, CurrentCaller
from hotpool_scheduler.bad_nodes import BadNode
from hotpool_scheduler.fleet import ClusterState, size_of


class ClusterView(BaseModel):
    name: str
    state: ClusterState
    draining: bool = Field(description="Also during maintenance, when its state does not say so.")
    message: str
    scheduler: str
    transport: str
    jobs: int
    max_jobs: int | None
    gpus: int
    max_gpus: int | None
    gpu_hours: float = Field(description="This month's.")
    idle_gpu_hours: float = Field(description="The part of those in which no replica had a pool's GPUs.")
    gpu_hours_per_month: float | None
    pool: Pool | None
    free_nodes: int | None
    running_limit: int | None = Field(description="How many of its jobs the site has lately let run at once.")
    bad_nodes: list[BadNode] = Field(description="Those that new jobs leave out.")
    typical_queue_wait: float | None = Field(description="Seconds, of its last jobs.")
    longest_queue_wait: float | None
    maintenance: list[Window]
    declared_maintenance: list[Window] = Field(description="Those of them that admins have declared.")
    overrides: dict[str, int] = Field(description="The parts of its size that an admin has set.")
    configured: dict[str, int | None] = Field(description="What the settings file has for them.")


Count = Annotated[int, Field(ge=0, le=100_000, strict=True)]


class Size(BaseModel):
    """A field that is left out stays as it is. Null gives it back to the settings file."""

    model_config = ConfigDict(extra="forbid")

    max_jobs: Count | None = None
    max_gpus: Count | None = None
    pool_min_jobs: Count | None = None
    pool_max_jobs: Annotated[Count, Field(gt=0)] | None = None

    def checked(self, configured: Cluster, current: Cluster) -> dict[str, int | None]:
        """The values that the given settings would have."""
        given, file = self.model_dump(exclude_unset=True), size_of(configured)
        if lacking := sorted(name for name in given.keys() - file.keys() if given[name] is not None):
            raise ApiError(400, "This cluster has no pool.", param=lacking[0], code="invalid_value")
        changed = {name: file.get(name) if value is None else value for name, value in given.items()}
        size = size_of(current) | changed
        if (most := size.get("pool_max_jobs")) is not None and most < (size["pool_min_jobs"] or 0):
            param = "pool_max_jobs" if "pool_max_jobs" in given else "pool_min_jobs"
            raise ApiError(
                400, "The pool's most jobs would be fewer than its least.", param=param, code="invalid_value"
            )
        return changed


class Maintenance(BaseModel):
    model_config = ConfigDict(extra="forbid")

    windows: list[Window] = Field(max_length=100)


class ClusterList(BaseModel):
    data: list[ClusterView]


def clusters_router(settings: Settings, controller: Controller, forecaster: Forecaster) -> APIRouter:
    router = APIRouter(prefix="/admin/v1/clusters", tags=["admin"])

    def view(name: str) -> ClusterView:
        fleet = controller.view()
        cluster, (state, contact) = fleet.settings.clusters[name], fleet.cluster(name)
        own = [job for job in fleet.live_jobs if job.cluster == name and job.managed]
        waits, declared = fleet.snapshot.timings.queue_wait(name), list(fleet.snapshot.maintenance.get(name, ()))
        return ClusterView(
            name=name,
            state=state,
            draining=name in fleet.snapshot.draining,
            message=contact.problem or "",
            scheduler=cluster.scheduler,
            transport=cluster.transport,
            jobs=len(own),
            max_jobs=cluster.max_jobs,
            gpus=sum(job.held_gpus for job in own),
            max_gpus=cluster.max_gpus,
            gpu_hours=round(sum(hours for (_, on), hours in fleet.snapshot.gpu_hours.items() if on == name), 4),
            idle_gpu_hours=round(fleet.snapshot.gpu_hours.get((IDLE, name), 0), 4),
            pool=cluster.pool,
            gpu_hours_per_month=cluster.gpu_hours_per_month,
            typical_queue_wait=waits.typical if waits else None,
            longest_queue_wait=waits.longest if waits else None,
            free_nodes=contact.free_nodes,
            running_limit=contact.running_limit,
            bad_nodes=list(contact.bad_nodes),
            maintenance=cluster.maintenance,
            declared_maintenance=declared,
            overrides=dict(fleet.snapshot.sizes.get(name, {})),
            configured=size_of(settings.clusters[name]),
        )

    def require(name: str) -> None:
        if name not in settings.clusters:
            raise ApiError(404, f"The clusters are: {', '.join(settings.clusters)}.", code="cluster_not_found")

    async def set_draining(name: str, caller: Caller, *, draining: bool, dry_run: bool) -> ClusterView | Forecast:
        require(name)
        if dry_run:
            others = controller.view().snapshot.draining - {name}
            return await forecaster.of(draining=others | {name} if draining else others)
        entry = audit.entry(caller, "cluster.drain" if draining else "cluster.resume", name)
        await controller.overrides.set_draining(name, entry, draining=draining)
        await controller.reread_overrides()
        return view(name)

    @router.get("")
    async def list_clusters() -> ClusterList:
        return ClusterList(data=[view(name) for name in settings.clusters])

    @router.get("/{cluster}")
    async def retrieve_cluster(cluster: str) -> ClusterView:
        require(cluster)
        return view(cluster)

    @router.patch("/{cluster}")
    async def resize_cluster(
        cluster: str, size: Size, caller: CurrentCaller, dry_run: DryRun = False
    ) -> ClusterView | Forecast:
        """Overrides are stored, and hold over reloads and restarts until they are set to null."""
        require(cluster)
        await controller.reread_overrides()
        fleet, values = controller.view(), size.model_dump(exclude_unset=True)
        size.checked(settings.clusters[cluster], fleet.settings.clusters[cluster])
        if dry_run:
            return await forecaster.of(sizes=with_values(fleet.snapshot.sizes, cluster, values))
        await controller.overrides.resize(cluster, values, audit.entry(caller, "cluster.override", cluster, **values))
        await controller.reread_overrides()
        return view(cluster)

    @router.put("/{cluster}/maintenance")
    async def declare_maintenance(
        cluster: str, wanted: Maintenance, caller: CurrentCaller, dry_run: DryRun = False
    ) -> ClusterView | Forecast:
        """Replace the windows that admins have declared. Those in the settings file stay.

        A dry run with a new window tells what would happen if that began now.
        """
        require(cluster)
        await controller.reread_overrides()
        known = controller.view().snapshot
        any_new = _check_windows(
            wanted.windows, known.maintenance.get(cluster, ()), settings.clusters[cluster].maintenance
        )
        if dry_run and any_new:
            forecast = await forecaster.of(draining=known.draining | {cluster})
            return forecast.model_copy(update={"summary": ["If the window were about to begin:", *forecast.summary]})
        if dry_run:
            return await forecaster.of(maintenance={**known.maintenance, cluster: wanted.windows})
        entry = audit.entry(caller, "cluster.maintenance", cluster, **wanted.model_dump(mode="json"))
        await controller.overrides.set_maintenance(cluster, wanted.windows, entry)
        await controller.reread_overrides()
        return view(cluster)

    @router.post("/{cluster}/drain")
    async def drain_cluster(cluster: str, caller: CurrentCaller, dry_run: DryRun = False) -> ClusterView | Forecast:
        """Start nothing there, and stop its replicas: where another cluster can take over, only once it has."""
        return await set_draining(cluster, caller, draining=True, dry_run=dry_run)

    @router.post("/{cluster}/resume")
    async def resume_cluster(cluster: str, caller: CurrentCaller, dry_run: DryRun = False) -> ClusterView | Forecast:
        return await set_draining(cluster, caller, draining=False, dry_run=dry_run)

    return router


def _check_windows(wanted: Sequence[Window], declared: Sequence[Window], in_the_file: Sequence[Window]) -> bool:
    """Whether any is new."""
    for place, window in enumerate(wanted):
        is_twice = wanted[:place].count(window) >= max(1, declared.count(window))
        if is_twice or (window in in_the_file and window not in declared):
            raise ApiError(400, "This window is there already.", param=f"windows.{place}.start", code="invalid_value")
        if window not in declared and window.end.timestamp() <= time.time():
            raise ApiError(400, "This window is in the past.", param=f"windows.{place}.end", code="invalid_value")
    return any(window not in declared for window in wanted)
