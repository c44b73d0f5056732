"""The admins' pages for the fleet, its timeline, a model, a cluster and a replica."""

import time
from collections import defaultdict
from datetime import UTC, datetime
from typing import Literal

from fastapi import APIRouter, Response

from hotpool_core.calendar import DAY, HOUR
from hotpool_core.errors import ApiError
from hotpool_core.replicas import State
from hotpool_gateway.console.api_client import Json, SessionApi
from hotpool_gateway.console.job_picture import pictures
from hotpool_gateway.console.lanes import lanes
from hotpool_gateway.console.problems import of_gateways, problems
from hotpool_gateway.console.rendering import number, show, span, zone_of
from hotpool_gateway.console.timeline import Timeline

router = APIRouter(prefix="/console/admin")

_RANGES = {"1h": HOUR, "6h": 6 * HOUR, "24h": DAY, "7d": 7 * DAY}
_MOST_DECISIONS, _MOST_ENDED, _MOST_LANES = 2000, 15, 60
_SHORTEST_AXIS = 60
_HEAT = ("starting", "hot", "cold")


@router.get("")
async def fleet(api: SessionApi, q: str = "") -> Response:
    models, clusters, replicas = [await api.rows(f"/admin/v1/{name}") for name in ("models", "clusters", "replicas")]
    found = of_gateways(await api.rows("/admin/v1/gateways")) + problems(models, clusters, replicas, time.time())
    troubled = {problem.name: problem.level for problem in reversed(found) if problem.kind == "models"}
    cells = defaultdict(list)
    for replica in filter(_is_live, replicas):
        cells[replica["model"], replica["cluster"]].append(replica)
    shown = [model for model in models if q.lower() in " ".join([model["id"], *model["aliases"]]).lower()]
    shown.sort(key=lambda m: (troubled.get(m["id"], "~"), _HEAT.index(m["status"]), m["id"].lower()))
    # Servers that already run, and operators' nodes, may name clusters that the settings do not have.
    others = {name for model in models for name in model["clusters"]} | {name for _, name in cells}
    columns = list(dict.fromkeys([*(cluster["name"] for cluster in clusters), *sorted(others)]))
    values = {"problems": found, "troubled": troubled, "cells": dict(cells), "columns": columns}
    jobs = pictures(await api.rows("/admin/v1/jobs", ended_within=0), replicas)
    return await show(api, "fleet", models=models, clusters=clusters, jobs=jobs, shown=shown, q=q, **values)


@router.get("/timeline")
async def job_timeline(api: SessionApi, range: Literal["1h", "6h", "24h", "7d"] = "24h", cluster: str = "") -> Response:
    now, seconds = time.time(), _RANGES[range]
    jobs = await api.rows("/admin/v1/jobs", cluster=cluster, ended_within=seconds, limit=_MOST_LANES + 1)
    replicas = await api.get("/admin/v1/replicas", cluster=cluster, ended_within=seconds)
    shown = sorted(jobs, key=lambda job: (-(job["ended_at"] or now), -job["created_at"]))[:_MOST_LANES]
    since = min([now - seconds, *(job["created_at"] for job in shown)])
    decisions = await api.rows("/admin/v1/decisions", cluster=cluster, since=since, limit=_MOST_DECISIONS)
    past = min(seconds, max([_SHORTEST_AXIS, *(now - job["created_at"] for job in shown)]))
    axis = Timeline([{"time": now - past}, {"time": now + past / 5}], 1, zone_of(api.request))
    is_cut = len(jobs) > len(shown) or replicas["has_more"] or len(decisions) == _MOST_DECISIONS
    clusters = [("", "All clusters"), *((each["name"],) * 2 for each in await api.rows("/admin/v1/clusters"))]
    choices = {"range": range, "ranges": [(name, name) for name in _RANGES], "cluster": cluster, "clusters": clusters}
    groups = lanes(shown, replicas["data"], decisions, now)
    return await show(api, "timeline", groups=groups, axis=axis, is_cut=is_cut, **choices)


@router.get("/plan")
async def plan(api: SessionApi) -> Response:
    await api.get("/admin/v1/clusters")  # which refuses all but admins
    return await show(api, "plan")


@router.get("/models/{name:path}")
async def model(api: SessionApi, name: str, range: Literal["1h", "6h", "24h", "7d"] = "6h") -> Response:
    found = await api.get(f"/admin/v1/models/{name}")
    history = await api.get("/admin/v1/history", model=found["id"], seconds=_RANGES[range])
    replicas = await api.rows("/admin/v1/replicas", model=found["id"], ended_within=DAY)
    since = history["data"][0]["time"]
    timeline = Timeline(history["data"], history["step"], zone_of(api.request))
    timeline.add("Requests at once", {"peak": "peak"}, number)
    if any(replica["transport"] != "direct" for replica in replicas) or not replicas:  # those leave no history
        timeline.add("Ready replicas", {"ready": "replicas"}, number)
    lines = {"whole answer": "duration", "first token": "time_to_first_token", "wait": "wait"}
    timeline.add("Mean latency", lines, span, least=0.1)
    return await show(
        api,
        "model",
        model=found,
        served=next((each for each in (await api.get("/v1/status"))["models"] if each["id"] == found["id"]), None),
        problems=problems([found], [], replicas, time.time()),
        replicas=_live_first(replicas),
        decisions=await api.rows("/admin/v1/decisions", model=found["id"], since=since, limit=_MOST_DECISIONS),
        timeline=timeline,
        ranges=[(name, name) for name in _RANGES],
        range=range,
    )


@router.get("/clusters/{name}")
async def cluster(api: SessionApi, name: str) -> Response:
    found = await api.get(f"/admin/v1/clusters/{name}")
    for windows in (found["maintenance"], found["declared_maintenance"]):
        windows[:] = [window for window in windows if datetime.fromisoformat(window["end"]) > datetime.now(UTC)]
    replicas = await api.rows("/admin/v1/replicas", cluster=name, ended_within=DAY)
    jobs = pictures(await api.rows("/admin/v1/jobs", cluster=name, ended_within=0), replicas)
    return await show(api, "cluster", cluster=found, jobs=jobs, replicas=_live_first(replicas))


@router.get("/replicas/{replica}")
async def replica(api: SessionApi, replica: str, whole: bool = False) -> Response:
    found, log, problem = await api.get(f"/admin/v1/replicas/{replica}"), "", ""
    try:
        log = (await api.get(f"/admin/v1/replicas/{replica}/log", whole=whole))["text"]
    except ApiError as error:
        problem = error.message
    return await show(api, "replica", replica=found, log=log, whole=whole, problem=problem)


def _is_live(replica: Json) -> bool:
    return not State(replica["state"]).ended or replica["transport"] == "direct"


def _live_first(replicas: list[Json]) -> list[Json]:
    ended = [replica for replica in reversed(replicas) if not _is_live(replica)]
    return [*filter(_is_live, replicas), *ended[:_MOST_ENDED]]
