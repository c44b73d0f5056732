"""Listing, draining and resuming clusters, and declaring their maintenance."""

from fastapi import APIRouter
from pydantic import BaseModel, ConfigDict, Field

from hotpool_core.errors import ApiError
from hotpool_core.gpus import IDLE
from hotpool_core.settings import Settings
from hotpool_core.settings.clusters import Pool, Window
from hotpool_gateway.control.controller import Controller
from hotpool_gateway.identity import audit
from hotpool_gateway.identity.caller import Caller, CurrentCaller
from hotpool_scheduler.bad_nodes import BadNode
from hotpool_scheduler.fleet import ClusterState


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


class Maintenance(BaseModel):
    model_config = ConfigDict(extra="forbid")

    windows: list[Window] = Field(max_length=100)


class ClusterList(BaseModel):
    data: list[ClusterView]


def clusters_router(settings: Settings, controller: Controller) -> APIRouter:
    router = APIRouter(prefix="/admin/v1/clusters", tags=["admin"])

    def view(name: str) -> ClusterView:
        fleet = controller.view()
        cluster, (state, contact) = settings.clusters[name], fleet.cluster(name)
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
            maintenance=[*cluster.maintenance, *declared],
            declared_maintenance=declared,
        )

    def require(name: str) -> None:
        if name not in settings.clusters:
            raise ApiError(404, f"The clusters are: {', '.join(settings.clusters)}.", code="cluster_not_found")

    async def set_draining(name: str, caller: Caller, *, draining: bool) -> ClusterView:
        require(name)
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

    @router.put("/{cluster}/maintenance")
    async def declare_maintenance(cluster: str, wanted: Maintenance, caller: CurrentCaller) -> ClusterView:
        """Replace the windows that admins have declared. Those in the settings file stay."""
        require(cluster)
        entry = audit.entry(caller, "cluster.maintenance", cluster, **wanted.model_dump(mode="json"))
        await controller.overrides.set_maintenance(cluster, wanted.windows, entry)
        await controller.reread_overrides()
        return view(cluster)

    @router.post("/{cluster}/drain")
    async def drain_cluster(cluster: str, caller: CurrentCaller) -> ClusterView:
        """Start nothing there, and stop each of its replicas once another cluster has taken over."""
        return await set_draining(cluster, caller, draining=True)

    @router.post("/{cluster}/resume")
    async def resume_cluster(cluster: str, caller: CurrentCaller) -> ClusterView:
        return await set_draining(cluster, caller, draining=False)

    return router
