"""`/v1/models`: where each model is hot, starting or cold."""

import time
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import Literal

from fastapi import APIRouter
from pydantic import BaseModel, Field

from hotpool_core.errors import ApiError
from hotpool_gateway.http.listings import converted
from hotpool_gateway.identity.caller import Caller, CurrentCaller
from hotpool_gateway.routing.catalog import Catalog, Listing
from hotpool_gateway.routing.fleet import FleetView
from hotpool_scheduler.decisions import why_it_waits

Heat = Literal["hot", "starting", "cold"]

CARDS_AT_ONCE = 50
_SOONEST = 5


class Location(BaseModel, frozen=True):
    cluster: str
    status: Heat
    expected_ready_at: int | None = Field(default=None, description="While it is starting; epoch seconds.")


def locate(model: Listing, clusters: Sequence[str], fleet: FleetView) -> list[Location]:
    hot = {replica.cluster for replica in model.replica_set.replicas if replica.ready}
    starting = {record.cluster for record in fleet.starting(model.name) if not record.job.never_starts} - hot
    return [
        _starting(model, cluster, fleet)
        if cluster in starting
        else _settled(cluster, "hot" if cluster in hot else "cold")
        for cluster in clusters
    ]


@lru_cache(maxsize=1024)
def _settled(cluster: str, status: Heat) -> Location:
    return Location(cluster=cluster, status=status)


def _starting(model: Listing, cluster: str, fleet: FleetView) -> Location:
    if not (wait := fleet.expected_wait(model.name, frozenset([cluster]))):
        return Location(cluster=cluster, status="starting")
    return Location(
        cluster=cluster, status="starting", expected_ready_at=int(time.time() + max(wait.expected, _SOONEST))
    )


def context_length(model: Listing, fleet: FleetView) -> int | None:
    """The least of the ready replicas', or else that of the last one that ran."""
    lengths = [replica.status.context_length for replica in model.replica_set.replicas if replica.ready]
    last = fleet.snapshot.last_ready.get(model.name)
    return min(filter(None, lengths), default=last.context_length if last else None)


def progress(model: Listing, clusters: Sequence[str], fleet: FleetView) -> str:
    """What a model that is not hot is waiting for. An engine's own output is left out: that is for admins."""
    coming = [record for record in fleet.starting(model.name) if record.cluster in clusters]
    if loading := next((record for record in coming if record.running_since), None):
        return f"{'waking' if loading.ready_at else 'loading'} on {loading.cluster}"
    if coming:
        job = min((record.job for record in coming), key=lambda job: job.stalled)
        if job.stalled:
            return why_it_waits(job)
        why = "it waits for its GPUs" if job.pooled and job.running_since else job.job_reason
        return f"queued on {job.cluster}" + (f" ({why})" if why else "")
    asleep = [f"asleep on {record.cluster}" for record in fleet.asleep(model.name) if record.cluster in clusters]
    return next(iter([*fleet.holds.get(model.name, []), *asleep]), "")


class ModelCard(BaseModel):
    id: str
    object: Literal["model"] = "model"
    created: int
    owned_by: str = "hotpool"
    aliases: list[str]
    status: Heat
    progress: str = Field(description="While it is not hot: what it waits for.")
    expected_ready_at: int | None
    clusters: list[str]
    locations: list[Location]
    context_length: int | None
    agent_of: str | None = Field(default=None, description="For an agent: its model.")


class ModelList(BaseModel):
    object: Literal["list"] = "list"
    data: list[ModelCard]


def model_card(model: Listing, clusters: list[str], fleet: FleetView) -> ModelCard:
    locations = locate(model, clusters, fleet)
    hot = any(location.status == "hot" for location in locations)
    ready_at = None if hot else min(filter(None, (location.expected_ready_at for location in locations)), default=None)
    return ModelCard(
        id=model.name,
        created=int(fleet.started_at),
        aliases=model.settings.aliases,
        status="hot" if hot else "starting" if any(each.status == "starting" for each in locations) else "cold",
        progress="" if hot else progress(model, clusters, fleet),
        expected_ready_at=ready_at,
        clusters=clusters,
        locations=locations,
        context_length=context_length(model, fleet),
    )


def models_router(catalog: Catalog, fleet: Callable[[], FleetView]) -> APIRouter:
    router = APIRouter(tags=["models"])

    def card(model: Listing, caller: Caller) -> ModelCard:
        return model_card(model, sorted(model.clusters - catalog.barred_clusters(caller)), fleet())

    def agent_card(name: str, model: Listing, caller: Caller) -> ModelCard:
        return card(model, caller).model_copy(update={"id": name, "aliases": [], "agent_of": model.name})

    @router.get("/v1/models")
    async def list_models(caller: CurrentCaller) -> ModelList:
        agents = [agent_card(name, model, caller) for name, model in catalog.agents_open_to(caller).items()]
        return ModelList(
            data=await converted(partial(card, caller=caller), catalog.open_to(caller), CARDS_AT_ONCE) + agents
        )

    @router.get("/v1/models/{model:path}")
    async def retrieve_model(model: str, caller: CurrentCaller) -> ModelCard:
        if catalog.is_agent(model):
            return agent_card(model, catalog.find_agent(model, caller), caller)
        return card(catalog.find(model, caller), caller)

    @router.post("/v1/models/{model:path}/warm")
    async def warm_model(model: str, caller: CurrentCaller) -> ModelCard:
        """Start it as a request would, or put off its going cold."""
        listing = catalog.find_agent(model, caller) if catalog.is_agent(model) else catalog.find(model, caller)
        found = card(listing, caller)
        confined_to = catalog.confinement(listing, caller)
        if found.status == "hot":
            listing.replica_set.demand.note(confined_to)
        elif fleet().expects_nodes(listing.name):
            listing.replica_set.demand.note_miss(confined_to)
        else:
            raise ApiError(
                409, f"Hotpool starts no replica of {listing.name}. Ask the admins.", code="model_unavailable"
            )
        return found

    return router
