"""The URLs of Argonne's FIRST, so that its users' scripts keep working."""

import re
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any

from fastapi import APIRouter

from hotpool_core.errors import ApiError
from hotpool_core.replicas import State
from hotpool_gateway.identity.caller import Caller, CurrentCaller
from hotpool_gateway.inference.formats.dialects import DIALECTS, Dialect
from hotpool_gateway.routing.catalog import Catalog, Listing
from hotpool_gateway.routing.fleet import FleetView
from hotpool_gateway.routing.model_routes import ModelList, locate, model_card

PREFIX = "/resource_server/{cluster}/{framework}"
FRAMEWORK = "vllm"  # what listings say. In a URL any name is taken, since a model has one engine
_INFERENCE = re.compile(r"/resource_server/([\w.-]+)/[^/]+(/v1/.+?)/?", re.ASCII)
ENDPOINTS = [path for path in DIALECTS if path.startswith("/v1/")]


def match_argonne_url(path: str) -> tuple[Dialect, str] | None:
    """The dialect and the cluster that one of FIRST's inference URLs stands for."""
    found = _INFERENCE.fullmatch(path)
    return (DIALECTS[found[2]], found[1]) if found and found[2] in DIALECTS else None


def argonne_router(catalog: Catalog, fleet: Callable[[], FleetView]) -> APIRouter:
    router = APIRouter(prefix="/resource_server", tags=["FIRST"])

    def by_cluster(caller: Caller) -> dict[str, list[Listing]]:
        clusters: dict[str, list[Listing]] = {}
        for model in catalog.open_to(caller):
            for cluster in sorted(model.clusters - catalog.barred_clusters(caller)):
                clusters.setdefault(cluster, []).append(model)
        return clusters

    def models_on(cluster: str, caller: Caller) -> list[Listing]:
        if cluster not in (clusters := by_cluster(caller)):
            message = f"You have no model on `{cluster[:100]}`. Your clusters: {', '.join(clusters) or 'none'}."
            raise ApiError(404, message, code="cluster_not_found")
        return clusters[cluster]

    @router.get("/list-endpoints")
    async def first_list_endpoints(caller: CurrentCaller) -> dict[str, Any]:
        return {
            "clusters": {
                cluster: {
                    "base_url": f"/resource_server/{cluster}",
                    "frameworks": {FRAMEWORK: {"models": [model.name for model in models], "endpoints": ENDPOINTS}},
                }
                for cluster, models in by_cluster(caller).items()
            }
        }

    @router.get("/{cluster}/jobs")
    async def first_jobs(cluster: str, caller: CurrentCaller) -> dict[str, Any]:
        lists = ("running", "queued", "stopped", "others", "private_batch_running", "private_batch_queued")
        jobs: dict[str, Any] = {name: [] for name in lists}
        for model in models_on(cluster, caller):
            [location] = locate(model, [cluster], fleet())
            loading = any(r.cluster == cluster and r.state is not State.QUEUED for r in fleet().starting(model.name))
            status = {"hot": "running", "starting": "starting" if loading else "queued", "cold": "stopped"}[
                location.status
            ]
            entry = {"Models": model.name, "Framework": FRAMEWORK, "Cluster": cluster, "Model Status": status}
            if location.expected_ready_at:
                entry["Expected Ready"] = datetime.fromtimestamp(location.expected_ready_at, UTC).isoformat()
            jobs["running" if status == "starting" else status].append(entry)
        state, contact = fleet().cluster(cluster)
        return jobs | {"cluster_status": {"cluster": cluster, "state": state, "free_nodes": contact.free_nodes}}

    @router.get("/{cluster}/models")
    async def first_models(cluster: str, caller: CurrentCaller) -> list[dict[str, Any]]:
        cards = [model_card(model, [cluster], fleet()) for model in models_on(cluster, caller)]
        return [card.model_dump() | {"cluster": cluster, "framework": FRAMEWORK} for card in cards]

    @router.get("/{cluster}/{framework}/v1/models")
    async def first_openai_models(cluster: str, framework: str, caller: CurrentCaller) -> ModelList:
        return ModelList(data=[model_card(model, [cluster], fleet()) for model in models_on(cluster, caller)])

    return router
