"""The URLs of Argonne's FIRST, so that its users' scripts keep working."""

from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any

from fastapi import APIRouter

from hotpool_core.errors import ApiError
from hotpool_core.replicas import State
from hotpool_gateway.identity.caller import Caller, CurrentCaller
from hotpool_gateway.inference.formats.dialects import DIALECTS
from hotpool_gateway.routing.cards import ModelCard, ModelList, locate, model_card
from hotpool_gateway.routing.catalog import Catalog
from hotpool_gateway.routing.fleet import FleetView
from hotpool_gateway.routing.listing import Listing

PREFIX = "/resource_server/{cluster}/{framework}"
FRAMEWORK = "vllm"  # what listings say. In a URL any name is taken, since a model has one engine
ENDPOINTS = [path for path in DIALECTS if path.startswith("/v1/")]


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
            loading = any(r.cluster == cluster and r.state is not State.QUEUED for r in fleet().starting(model.base))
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
    async def first_models(cluster: str, caller: CurrentCaller, model_id: str | None = None) -> list[dict[str, Any]]:
        """Empty for an unknown cluster, since FIRST's tools ask for each of its own."""
        models = by_cluster(caller).get(cluster, [])
        if model_id:
            models = [catalog.find(model_id, caller)]
            catalog.check_cluster(models[0], cluster, caller)
        return [_as_firsts(model_card(model, [cluster], fleet()), cluster) for model in models]

    @router.get("/{cluster}/{framework}/v1/models")
    async def first_openai_models(cluster: str, framework: str, caller: CurrentCaller) -> ModelList:
        return ModelList(data=[model_card(model, [cluster], fleet()) for model in models_on(cluster, caller)])

    return router


def _as_firsts(card: ModelCard, cluster: str) -> dict[str, Any]:
    """Its `capabilities` are an object, which leaves out what is not known."""
    can = card.capabilities
    protocols = ["chat_completions", "responses", *(["messages"] if card.provenance.engine == "vllm" else [])]
    known = {
        "schema_version": 1,
        "api_protocols": protocols if "chat" in can else None,
        "context_window_tokens": card.max_model_len,
        "input_modalities": ["text", *(["image"] if "vision" in can else [])] if "chat" in can else None,
        "streaming": "chat" in can,
        "reasoning": {"supported": True} if "reasoning" in can else None,
        "tool_calling": {"supported": True} if "tools" in can else None,
    }
    capabilities = {name: value for name, value in known.items() if value}
    theirs = {"cluster": cluster, "framework": FRAMEWORK, "display_name": card.id, "capabilities": capabilities}
    return card.model_dump() | theirs
