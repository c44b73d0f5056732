"""Listing, draining and resuming clusters."""

from fastapi import APIRouter
from pydantic import BaseModel

from hotpool_core.errors import ApiError
from hotpool_core.settings import Settings
from hotpool_core.settings.clusters import Window
from hotpool_gateway import audit
from hotpool_gateway.auth.caller import Caller, CurrentCaller
from hotpool_gateway.database import Database
from hotpool_gateway.upstreams.fleet import GatewayFleet
from hotpool_scheduler.fleet import ClusterState


class ClusterView(BaseModel):
    name: str
    state: ClusterState
    message: str
    scheduler: str
    transport: str
    jobs: int
    free_nodes: int | None
    maintenance: list[Window]


class ClusterList(BaseModel):
    data: list[ClusterView]


def clusters_router(settings: Settings, fleet: GatewayFleet, database: Database) -> APIRouter:
    router = APIRouter(prefix="/admin/v1/clusters", tags=["admin"])

    def view(name: str) -> ClusterView:
        cluster, (state, contact) = settings.clusters[name], fleet.cluster(name)
        return ClusterView(
            name=name,
            state=state,
            message=contact.problem or "",
            scheduler=cluster.scheduler,
            transport=cluster.transport,
            jobs=sum(record.cluster == name and record.managed for record in fleet.live),
            free_nodes=contact.free_nodes,
            maintenance=cluster.maintenance,
        )

    async def set_draining(name: str, caller: Caller, *, draining: bool) -> ClusterView:
        if name not in settings.clusters:
            raise ApiError(404, f"The clusters are: {', '.join(settings.clusters)}.", code="cluster_not_found")
        await database.change(audit.entry(caller, "cluster.drain" if draining else "cluster.resume", name))
        await fleet.set_draining(name, draining=draining)
        return view(name)

    @router.get("")
    async def list_clusters() -> ClusterList:
        return ClusterList(data=[view(name) for name in settings.clusters])

    @router.post("/{cluster}/drain")
    async def drain_cluster(cluster: str, caller: CurrentCaller) -> ClusterView:
        """Start nothing there, and stop each of its replicas once another cluster has taken over."""
        return await set_draining(cluster, caller, draining=True)

    @router.post("/{cluster}/resume")
    async def resume_cluster(cluster: str, caller: CurrentCaller) -> ClusterView:
        return await set_draining(cluster, caller, draining=False)

    return router
