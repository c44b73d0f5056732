"""`/v1/models`."""

from typing import Literal

from fastapi import APIRouter
from pydantic import BaseModel

from hotpool_gateway.auth.caller import Caller, CurrentCaller
from hotpool_gateway.inference.catalog import Catalog, Listing
from hotpool_gateway.upstreams.fleet import GatewayFleet


class ModelCard(BaseModel):
    id: str
    object: Literal["model"] = "model"
    created: int
    owned_by: str = "hotpool"
    aliases: list[str]
    status: Literal["hot", "starting", "cold"]
    clusters: list[str]
    context_length: int | None


class ModelList(BaseModel):
    object: Literal["list"] = "list"
    data: list[ModelCard]


def models_router(catalog: Catalog, fleet: GatewayFleet) -> APIRouter:
    router = APIRouter(tags=["models"])

    def card(model: Listing, caller: Caller) -> ModelCard:
        clusters = model.clusters - catalog.barred_clusters(caller)
        ready = [replica for replica in model.pool.replicas if replica.ready and replica.cluster in clusters]
        starting = any(record.model == model.name and record.cluster in clusters for record in fleet.starting)
        return ModelCard(
            id=model.name,
            created=int(fleet.started_at),
            aliases=model.settings.aliases,
            status="hot" if ready else "starting" if starting else "cold",
            clusters=sorted(clusters),
            context_length=min(filter(None, (replica.status.context_length for replica in ready)), default=None),
        )

    @router.get("/v1/models")
    async def list_models(caller: CurrentCaller) -> ModelList:
        return ModelList(data=[card(model, caller) for model in catalog.open_to(caller)])

    @router.get("/v1/models/{model:path}")
    async def retrieve_model(model: str, caller: CurrentCaller) -> ModelCard:
        return card(catalog.find(model, caller), caller)

    return router
