"""Each model's scaling: what it is now, overrides of its settings, and the scheduler's decisions."""

import time
from collections import Counter, defaultdict
from dataclasses import replace
from typing import Annotated, Any

from fastapi import APIRouter, Query
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from hotpool_core.errors import ApiError
from hotpool_core.replicas import State
from hotpool_core.settings import Replicas
from hotpool_core.settings.scaling import Reservation
from hotpool_core.settings.values import Duration, Misplaced
from hotpool_gateway.admin.forecasts import DryRun, Forecast, Forecaster, with_values
from hotpool_gateway.control.controller import Controller
from hotpool_gateway.control.decisions import Action
from hotpool_gateway.http.listings import converted
from hotpool_gateway.identity import audit
from hotpool_gateway.identity.caller import Caller, CurrentCaller
from hotpool_gateway.routing.cards import CARDS_AT_ONCE, ModelCard, model_card
from hotpool_gateway.routing.catalog import Catalog
from hotpool_gateway.routing.fleet import FleetView
from hotpool_gateway.routing.listing import Listing
from hotpool_scheduler.fleet import Demand, Versions

ReplicaCount = Annotated[int, Field(ge=0, le=1000, strict=True)]
Text = Annotated[str | None, Query(pattern=r"^[^\x00]*$")]


class Overrides(BaseModel):
    """A field that is left out stays as it is. Null gives it back to the settings file."""

    model_config = ConfigDict(extra="forbid")

    min: ReplicaCount | None = None
    max: ReplicaCount | None = None
    idle: Duration | None = Field(default=None, description="Seconds, or text such as `2h`.")
    reservations: list[Reservation] | None = Field(default=None, max_length=100)

    @property
    def given(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.model_fields_set}


class ModelView(ModelCard):
    min: int
    max: int | None
    idle: float
    concurrency: int
    reservations: list[Reservation]
    overrides: dict[str, Any] = Field(description="Which of those an admin has set, with their values.")
    configured: dict[str, Any] = Field(description="What the settings file has for them.")
    replicas: dict[State, int]
    running: int
    waiting: int
    gpu_hours: float = Field(description="This month's.")
    holds: list[str] = Field(description="Why the scheduler cannot do what it wants.")
    failure: str | None = Field(description="The last words of a replica whose settings have never worked.")


class ModelViews(BaseModel):
    data: list[ModelView]


class DecisionView(BaseModel):
    id: int
    time: float
    action: Action
    model: str = Field(description="Empty in a decision about a pool's job.")
    cluster: str | None
    replica: str | None
    job: str | None
    reason: str


class DecisionList(BaseModel):
    data: list[DecisionView]


def admin_models_router(catalog: Catalog, controller: Controller, forecaster: Forecaster) -> APIRouter:
    router = APIRouter(prefix="/admin/v1", tags=["admin"])

    async def views(*models: Listing) -> list[ModelView]:
        failures = await controller.blueprints.failures()
        servers = defaultdict(list)
        for replica, name in controller.servers.models.items():
            servers[name].append(replica.status.state)
        fleet = controller.view()
        return await converted(lambda m: _view(m, fleet, servers[m.name], failures.get(m.name)), models, CARDS_AT_ONCE)

    async def override(
        model: Listing, overrides: Overrides, action: str, caller: Caller, *, dry_run: bool
    ) -> ModelView | Forecast:
        if overrides.reservations == model.settings.replicas.reservations:  # or later ones in the file would not count
            overrides.reservations = None
        if dry_run:
            return await forecaster.of(
                overrides=with_values(controller.view().snapshot.overrides, model.name, overrides.given)
            )
        values = overrides.model_dump(mode="json", exclude_unset=True)
        await controller.overrides.override(model.name, values, audit.entry(caller, action, model.name, **values))
        await controller.reread_overrides()
        return (await views(model))[0]

    @router.get("/models")
    async def list_models_scaling(caller: CurrentCaller) -> ModelViews:
        return ModelViews(data=await views(*(model for model in catalog.open_to(caller) if not model.adapter)))

    @router.get("/models/{model:path}")
    async def model_scaling(model: str, caller: CurrentCaller) -> ModelView:
        return (await views(catalog.find_base(model, caller)))[0]

    @router.patch("/models/{model:path}")
    async def override_model(
        model: str, overrides: Overrides, caller: CurrentCaller, dry_run: DryRun = False
    ) -> ModelView | Forecast:
        """Overrides are stored, and hold over reloads and restarts until they are reset."""
        listing = catalog.find_base(model, caller)
        await controller.reread_overrides()
        checked(listing, controller.view().limits(listing.name), overrides)
        return await override(listing, overrides, "model.override", caller, dry_run=dry_run)

    @router.delete("/models/{model:path}/overrides")
    async def reset_model(model: str, caller: CurrentCaller, dry_run: DryRun = False) -> ModelView | Forecast:
        nothing = Overrides(**dict.fromkeys(Overrides.model_fields))
        return await override(catalog.find_base(model, caller), nothing, "model.reset", caller, dry_run=dry_run)

    @router.post("/models/{model:path}/retry")
    async def retry_roll_out(model: str, caller: CurrentCaller, dry_run: DryRun = False) -> ModelView | Forecast:
        """Try again the settings that stopped a roll-out."""
        listing = catalog.find_base(model, caller)
        if dry_run:
            known = controller.view().snapshot.versions
            forgiven = replace(known.get(listing.name, Versions()), failed=frozenset())
            return await forecaster.of(versions={**known, listing.name: forgiven})
        await controller.blueprints.retry(listing.name, audit.entry(caller, "model.retry", listing.name))
        return (await views(listing))[0]

    @router.get("/decisions")
    async def list_decisions(
        model: Text = None,
        cluster: Text = None,
        since: Annotated[float, Query(ge=0, le=1e12, description="Epoch seconds.")] = 0,
        before: Annotated[int, Query(ge=0, lt=2**31, description="A decision's id, for the next page.")] = 2**31 - 1,
        limit: Annotated[int, Query(ge=1, le=10_000)] = 200,
    ) -> DecisionList:
        """The newest first. A hold is listed when it begins."""
        name = model and catalog.canonical(model)
        rows = await controller.decisions.newest(before=before, limit=limit, since=since, model=name, cluster=cluster)
        return DecisionList(data=await converted(lambda row: DecisionView(**row), rows))

    return router


def checked(model: Listing, current: Replicas, overrides: Overrides) -> dict[str, Any]:
    """The values that the given settings would have."""
    given = overrides.given
    changed = {name: getattr(model.settings.replicas, name) if v is None else v for name, v in given.items()}
    try:
        limits = Replicas.model_validate(dict(current) | changed)
    except ValidationError as invalid:
        cause = invalid.errors()[0].get("ctx", {}).get("error")
        if not isinstance(cause, Misplaced):
            raise
        param = str(cause.path[0] if cause.path[0] in given else next(iter(sorted(given)), "max"))
        raise ApiError(400, f"`{cause.path[0]}` {cause}.", param=param, code="invalid_value") from None
    for place, reservation in enumerate(overrides.reservations or ()):
        if problem := _flaw_of(reservation, limits.reservations[:place], current, limits):
            raise ApiError(
                400, f"This reservation {problem[1]}.", param=f"reservations.{place}.{problem[0]}", code="invalid_value"
            )
    return changed


def _flaw_of(new: Reservation, others: list[Reservation], before: Replicas, after: Replicas) -> tuple[str, str] | None:
    """With its field. One that is there already may stay."""
    if others.count(new) >= max(1, before.reservations.count(new)):
        return "start", "is there already"
    if new in before.reservations:
        return None
    if after.max == 0:
        return "replicas", "can have no replica, since `max` is 0"
    return ("days", "is in the past") if new.is_over(time.time()) else None


def _view(model: Listing, fleet: FleetView, servers: list[State], failure: str | None) -> ModelView:
    limits, demand = fleet.limits(model.name), fleet.snapshot.demand.get(model.name, Demand())
    states = Counter([*(record.state for record in fleet.of_model(model.name) if not record.state.ended), *servers])
    return ModelView(
        **dict(model_card(model, sorted(model.clusters), fleet)),
        **{name: getattr(limits, name) for name in (*Overrides.model_fields, "concurrency")},
        overrides=dict(fleet.snapshot.overrides.get(model.name, {})),
        configured={name: getattr(model.settings.replicas, name) for name in Overrides.model_fields},
        replicas=states,
        running=demand.running,
        waiting=demand.waiting,
        gpu_hours=round(fleet.gpu_hours_by_model.get(model.name, 0), 4),
        holds=fleet.holds.get(model.name, []),
        failure=failure,
    )
