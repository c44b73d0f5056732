"""`/v1/status`: how well each model has been served, and the maintenance that is announced."""

import time
from collections.abc import Callable
from datetime import datetime

from fastapi import APIRouter
from pydantic import BaseModel, Field

from hotpool_core.calendar import DAY
from hotpool_gateway.accounting.usage.reports import Json, UsageReports
from hotpool_gateway.http.listings import converted
from hotpool_gateway.identity.caller import CurrentCaller
from hotpool_gateway.routing.cards import CARDS_AT_ONCE, Heat, model_card
from hotpool_gateway.routing.catalog import Catalog
from hotpool_gateway.routing.fleet import FleetView
from hotpool_gateway.routing.listing import Listing
from hotpool_scheduler.fleet import ClusterState

_PERIOD = 30 * DAY


class ModelStatus(BaseModel):
    """The shares are of everyone's requests in the last 30 days, without batches. They are null if there were none."""

    id: str
    status: Heat
    progress: str
    availability: float | None = Field(default=None, description="Answered, of those that were answered or got a 5xx.")
    mean_wait: float | None = Field(default=None, description="Seconds, for a replica.")
    waited_over_30s: float | None = None


class ClusterStatus(BaseModel):
    name: str
    state: ClusterState


class Announcement(BaseModel):
    cluster: str
    start: datetime
    end: datetime
    offline: list[str] = Field(description="The models that then have no other cluster, for some or all of the time.")


class ServiceStatus(BaseModel):
    models: list[ModelStatus]
    clusters: list[ClusterStatus]
    maintenance: list[Announcement]


def service_status_router(catalog: Catalog, fleet: Callable[[], FleetView], reports: UsageReports) -> APIRouter:
    router = APIRouter(tags=["models"])

    @router.get("/v1/status")
    async def service_status(caller: CurrentCaller) -> ServiceStatus:
        """Of the models and clusters that you may use."""
        served, view, now = await reports.service_by_model(int(time.time()) - _PERIOD), fleet(), time.time()
        barred, models = catalog.barred_clusters(caller), catalog.open_to(caller)
        places = {model.name: model.clusters - barred for model in models}
        clusters = {
            name: each for name, each in view.settings.clusters.items() if any(name in p for p in places.values())
        }
        windows = [
            (name, each) for name in clusters for each in clusters[name].maintenance if each.end.timestamp() > now
        ]

        def status(model: Listing) -> ModelStatus:
            card = model_card(model, sorted(places[model.name]), view)
            return ModelStatus(
                id=card.id, status=card.status, progress=card.progress, **_shares(served.get(model.name))
            )

        def announced(cluster: str, start: datetime, end: datetime) -> Announcement:
            closed = {name for name, other in windows if other.start < end and start < other.end}
            offline = [model for model, own in places.items() if cluster in own and own <= closed]
            return Announcement(cluster=cluster, start=start, end=end, offline=offline)

        return ServiceStatus(
            models=await converted(status, models, CARDS_AT_ONCE),
            clusters=[ClusterStatus(name=name, state=view.cluster(name)[0]) for name in clusters],
            maintenance=sorted(
                (announced(name, each.start, each.end) for name, each in windows), key=lambda each: each.start
            ),
        )

    return router


def _shares(sums: Json | None) -> Json:
    if not sums or not sums["requests"] + sums["unserved"]:
        return {}
    answered = int(sums["requests"])
    shares = {"availability": answered / (answered + int(sums["unserved"]))}
    if answered:
        shares |= {
            "mean_wait": round(sums["waited"] / answered, 3),
            "waited_over_30s": int(sums["long_waits"]) / answered,
        }
    return shares
