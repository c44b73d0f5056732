"""What is wrong with the fleet, from the admin API's listings. The gravest comes first."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from hotpool_core.replicas import Outlook, State
from hotpool_gateway.console.api_client import Json
from hotpool_gateway.console.rendering import span

_LONG_QUEUE = 600


class Problem(NamedTuple):
    level: Literal["bad", "warn"]
    kind: Literal["models", "clusters", "gateways"]
    name: str
    what: str
    why: str = ""
    replica: str | None = None  # whose log tells more


def problems(models: Sequence[Json], clusters: Sequence[Json], replicas: Sequence[Json], now: float) -> list[Problem]:
    own = defaultdict(list)
    for replica in replicas:
        own[replica["model"]].append(replica)
    found = [
        Problem("bad", "clusters", cluster["name"], "is unreachable", cluster["message"])
        for cluster in clusters
        if cluster["message"]
    ]
    for cluster in clusters:
        found += (
            Problem("warn", "clusters", cluster["name"], f"leaves out node {node['name']}", node["reason"])
            for node in cluster["bad_nodes"]
        )
    for model in models:
        found += _of_model(model, own[model["id"]], now)
    return sorted(found, key=lambda problem: problem.level)


def of_gateways(gateways: Sequence[Json]) -> list[Problem]:
    found = (
        Problem("bad", "gateways", each["host"], "needs attention", why)
        for each in gateways
        for why in each["problems"]
    )
    return list(dict.fromkeys(found))  # a host's workers share theirs


def _of_model(model: Json, replicas: Sequence[Json], now: float) -> Iterator[Problem]:
    name, hot = model["id"], model["status"] == "hot"
    level: Literal["bad", "warn"] = "warn" if hot else "bad"
    last_ready = max((replica["ready_at"] or 0 for replica in replicas), default=0)
    failed = [r for r in replicas if r["state"] == State.FAILED and (r["ended_at"] or now) > last_ready]
    if failed:
        last, times = failed[-1], f", {len(failed)} times" if len(failed) > 1 else ""
        log = None if last["transport"] == "direct" else last["id"]
        yield Problem(level, "models", name, f"failed on {last['cluster']}{times}", _gist(last["message"]), log)
    elif model["failure"]:
        yield Problem(level, "models", name, "has settings that never worked", _gist(model["failure"]))
    if model["waiting"] and not hot:
        yield Problem("bad", "models", name, f"has {model['waiting']} waiting and is not hot", model["progress"])
    stalled = any(r["state"] == State.QUEUED and r["outlook"] != Outlook.WILL_START for r in replicas)
    if model["holds"] and not failed and not stalled:
        yield Problem("warn", "models", name, "cannot scale", "; ".join(model["holds"]))
    for replica in replicas:
        if trouble := _of_replica(replica, now, hot=hot):
            yield Problem("warn", "models", name, *trouble)


def _of_replica(replica: Json, now: float, *, hot: bool) -> tuple[str, str] | None:
    where = replica["cluster"]
    if replica["suspended"]:
        return f"has a suspended replica on {where}", replica["message"]
    if replica["state"] == State.READY and not replica["connected"]:
        return f"has lost the link to a replica on {where}", ""
    if routes := replica["refused_routes"]:
        return f"refuses {', '.join(routes)} on {where}", f"vLLM {replica['engine_version']} ignores `cache_salt` there"
    if replica["state"] == State.QUEUED and replica["managed"]:
        reason = replica["job_reason"] and f"The cluster's reason: {replica['job_reason']}"
        if replica["outlook"] == Outlook.NEVER:
            return f"cannot start on {where}", reason
        if replica["outlook"] == Outlook.NEEDS_ROOM and not replica["replaces"]:
            return f"waits for another job on {where} to end", reason
        if not hot and (left := (replica["expected_start"] or now) - now) > _LONG_QUEUE:
            return f"is not expected to start on {where} for {span(left)}", reason
        if (age := now - replica["created_at"]) > _LONG_QUEUE:
            return f"has been queued on {where} for {span(age)}", reason
    return None


def _gist(message: str) -> str:
    """Its first line, and its last, which is where an engine says why it ended."""
    first, *rest = message.strip().splitlines() or [""]
    return " ".join([first.removesuffix("Its last lines:").strip(), *rest[-1:]])[:300]
