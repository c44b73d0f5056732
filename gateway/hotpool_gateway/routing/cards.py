"""A model's card: what it is, and where it is hot, starting or cold."""

import time
from collections.abc import Sequence
from datetime import date
from functools import lru_cache
from itertools import takewhile
from typing import Literal

from pydantic import BaseModel, Field

from hotpool_core.replicas import State
from hotpool_gateway.routing.fleet import FleetView
from hotpool_gateway.routing.listing import Listing
from hotpool_scheduler.decisions import span, why_it_waits
from hotpool_scheduler.fleet import ClusterState
from hotpool_scheduler.policy.obstacles import state_in_words
from hotpool_scheduler.records import ReplicaRecord

Heat = Literal["hot", "starting", "cold"]

CARDS_AT_ONCE = 50
_SOONEST = 5


class Location(BaseModel, frozen=True):
    cluster: str
    status: Heat
    expected_ready_at: int | None = Field(default=None, description="While it is starting; epoch seconds.")


def locate(model: Listing, clusters: Sequence[str], fleet: FleetView) -> list[Location]:
    hot = {replica.cluster for replica in model.replica_set.replicas if replica.ready}
    starting = {record.cluster for record in fleet.starting(model.base) if not record.job.never_starts} - hot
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
    coming = (record for record in fleet.starting(model.base) if record.cluster == cluster)
    is_late = all(fleet.overdue(record) or record.job.is_unheard(time.time()) for record in coming)
    if is_late or _failures(model, fleet) or not (wait := fleet.expected_wait(model.base, frozenset([cluster]))):
        return Location(cluster=cluster, status="starting")
    return Location(
        cluster=cluster, status="starting", expected_ready_at=int(time.time() + max(wait.expected, _SOONEST))
    )


def progress(model: Listing, clusters: Sequence[str], fleet: FleetView) -> str:
    """What a model that is not hot is waiting for. An engine's own output is left out: that is for admins."""
    words, failures = _stage(model, clusters, fleet), _failures(model, fleet)
    failed = f"its last {f'{failures} starts' if failures > 1 else 'start'} failed" if failures else ""
    return "; ".join(filter(None, (words, failed)))


def _stage(model: Listing, clusters: Sequence[str], fleet: FleetView) -> str:
    coming = [record for record in fleet.starting(model.base) if record.cluster in clusters]
    if coming and all(record.job.is_unheard(time.time()) for record in coming):
        return f"its job runs on {coming[0].cluster}, but has not reached the gateway"
    if loading := next((record for record in coming if record.running_since), None):
        return f"{'waking' if loading.ready_at else 'loading'} on {loading.cluster}{_lateness(loading, fleet)}"
    if coming:
        job = (first := min(coming, key=lambda record: record.job.stalled)).job
        if job.stalled:
            return why_it_waits(job)
        why = "it waits for its GPUs" if job.pooled and job.running_since else job.job_reason
        return f"queued on {job.cluster}{f' ({why})' if why else ''}{_lateness(first, fleet)}"
    asleep = [f"asleep on {record.cluster}" for record in fleet.asleep(model.base) if record.cluster in clusters]
    if known := [*fleet.holds.get(model.base, []), *asleep]:
        return known[0]
    states = {name: fleet.cluster(name)[0] for name in clusters}
    if states and ClusterState.UP not in states.values():
        return f"no replica can start: {'; '.join(state_in_words(*each) for each in states.items())}"
    return ""


def _lateness(replica: ReplicaRecord, fleet: FleetView) -> str:
    return f", longer than usual: {span(taken)} so far" if (taken := fleet.overdue(replica)) else ""


def _failures(model: Listing, fleet: FleetView) -> int:
    """Of its starts, since one last became ready."""
    newest_first = reversed(fleet.of_model(model.base))
    return sum(record.state is State.FAILED for record in takewhile(lambda record: not record.ready_at, newest_first))


class ProvenanceView(BaseModel):
    """Null is for what is not known, as before a model has first run."""

    id: str = Field(description="Replies have it in `x-hotpool-provenance`.")
    model: str
    weights: str | None
    revision: str | None
    fingerprint: str | None = Field(description="A digest of samples from the weights' files.")
    adapter: str | None
    adapter_revision: str | None
    engine: str | None
    engine_version: str | None
    dtype: str | None
    quantization: str | None


class ToolCard(BaseModel):
    name: str
    description: str
    read_only: bool = Field(description="As the service's settings have it.")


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
    max_model_len: int | None = Field(description="The same, under vLLM's name.")
    capabilities: list[str] = Field(description="What it is known to be able to do.")
    provenance: ProvenanceView
    routes: list[str] = Field(description="Its own, under `/models/{id}`.")
    retires: date | None
    shutdown_date: date | None = Field(description="The same, under OpenAI's name.")
    successor: str | None
    parent: str | None = Field(description="For a LoRA adapter: its base model.")
    open_to_keys: bool = Field(
        default=True, description="False if it is open to you only as an admin, which no personal key is."
    )
    agent_of: str | None = Field(default=None, description="For an agent: its model.")
    tools: list[ToolCard] | None = Field(default=None, description="For an agent, once its tool servers have answered.")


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
        aliases=model.aliases,
        status="hot" if hot else "starting" if any(each.status == "starting" for each in locations) else "cold",
        progress="" if hot else progress(model, clusters, fleet),
        expected_ready_at=ready_at,
        clusters=clusters,
        locations=locations,
        context_length=(length := model.context_length(fleet)),
        max_model_len=length,
        capabilities=sorted(model.about(fleet).can),
        provenance=ProvenanceView(**model.provenance(fleet)),
        routes=model.settings.routes,
        retires=model.settings.retires,
        shutdown_date=model.settings.retires,
        successor=model.settings.successor,
        parent=model.base if model.adapter else None,
    )
