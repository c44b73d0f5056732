"""`hotpool admin`: the admin routes, for a terminal."""

from operator import itemgetter
from typing import Annotated, Any
from urllib.parse import quote

import typer

from hotpool.cli.remote import call, every_page
from hotpool.cli.terminal import AsJson, say, show
from hotpool.cli.what_if import Idle, Least, MaxGpus, MaxJobs, Most, PoolMax, PoolMin, given, proposals, what_if
from hotpool_core.errors import HotpoolError
from hotpool_core.gpus import IDLE

app = typer.Typer(name="admin", help="Look at a running service, and steer it.", no_args_is_help=True)
for command in (what_if, proposals):
    app.command()(command)

Model = Annotated[str, typer.Argument(help="A model's name or alias.")]
Replica = Annotated[str, typer.Argument(help="From `hotpool admin replicas`.")]
Since = Annotated[str | None, typer.Option(help="A date or time, in UTC.")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Say what would happen, and change nothing.")]
Limit = Annotated[int, typer.Option(min=1, help="How many of the newest to list.")]

_MODEL = ["id", "status", "replicas", "running", "waiting", "min", "max", "idle", "reservations", "overrides", "holds"]
_REPLICA = ["id", "model", "cluster", "state", "job_id", "gpu_ids", "running", "ends_at", "gpu_hours", "message"]
_JOB = ["id", "cluster", "state", "job_id", "gpus", "idle_gpus", "replicas", "ends_at", "gpu_hours", "message"]
_CLUSTER = ["name", "state", "jobs", "max_jobs", "gpus", "max_gpus", "gpu_hours", "free_nodes", "message"]


@app.command()
def models(as_json: AsJson = False) -> None:
    """List the models, with their load and scaling."""
    _show_models(_list("models"), as_json)


@app.command("set")
def set_scaling(
    model: Model,
    least: Least = None,
    most: Most = None,
    idle: Idle = None,
    dry_run: DryRun = False,
    as_json: AsJson = False,
) -> None:
    """Override a model's scaling, until `reset`."""
    if not (values := given(min=least, max=most, idle=idle)):
        raise HotpoolError("Give --min, --max or --idle.")
    _show_models([_act("patch", _path("models", model), dry_run, body=values)], as_json)


@app.command()
def resize(
    cluster: str,
    max_jobs: MaxJobs = None,
    max_gpus: MaxGpus = None,
    pool_min_jobs: PoolMin = None,
    pool_max_jobs: PoolMax = None,
    back: Annotated[bool, typer.Option("--reset", help="Give the others back to the settings file.")] = False,
    dry_run: DryRun = False,
    as_json: AsJson = False,
) -> None:
    """Override a cluster's caps, or its pool's size."""
    size = {"max_jobs": max_jobs, "max_gpus": max_gpus, "pool_min_jobs": pool_min_jobs, "pool_max_jobs": pool_max_jobs}
    if not (values := size if back else given(**size)):
        raise HotpoolError("Give a size, such as --max-gpus, or --reset.")
    show([_act("patch", _path("clusters", cluster), dry_run, body=values)], [*_CLUSTER, "overrides"], as_json=as_json)


@app.command()
def reserve(
    model: Model,
    replicas: Annotated[int, typer.Argument(help="How many must be ready.")],
    start: Annotated[str, typer.Option("--from", help="A time of day, such as 9:00.")],
    end: Annotated[str, typer.Option("--to", help="A time of day, such as 12:00.")],
    day: Annotated[list[str] | None, typer.Option(help="A weekday or a date; may be repeated. Default: daily.")] = None,
    timezone: Annotated[str, typer.Option(help="Such as America/Chicago.")] = "UTC",
    as_json: AsJson = False,
) -> None:
    """Add a reservation, until `reset`."""
    new = {"replicas": replicas, "days": day or [], "start": start, "end": end, "timezone": timezone}
    reservations = [*call("get", _path("models", model))["reservations"], new]
    _show_models([call("patch", _path("models", model), body={"reservations": reservations})], as_json)


@app.command()
def reset(model: Model, dry_run: DryRun = False, as_json: AsJson = False) -> None:
    """Drop a model's overrides, and go back to the settings file."""
    _show_models([_act("delete", _path("models", model, "overrides"), dry_run)], as_json)


@app.command()
def retry(model: Model, as_json: AsJson = False) -> None:
    """Try again the settings that stopped a roll-out."""
    _show_models([call("post", _path("models", model, "retry"))], as_json)


@app.command()
def replicas(as_json: AsJson = False) -> None:
    """List the replicas, with those that ended in the last hour."""
    rows = _by_age("replicas")
    show(rows if as_json else list(map(_in_short, rows)), _REPLICA, as_json=as_json)


@app.command()
def log(replica: Replica) -> None:
    """Print a replica's log, also after it has ended."""
    if text := call("get", _path("replicas", replica, "log"), params={"whole": "true"})["text"]:
        print(text)
    else:
        say(f"It has no log. {_in_short(call('get', _path('replicas', replica)))['message']}")


@app.command()
def jobs(as_json: AsJson = False) -> None:
    """List the jobs and what is in each, with those that ended in the last hour."""
    _show_jobs(_by_age("jobs"), as_json)


@app.command()
def drain(
    target: Annotated[str, typer.Argument(help="A replica's or a job's id, or a cluster's name.")],
    dry_run: DryRun = False,
    as_json: AsJson = False,
) -> None:
    """Stop a replica once its requests are done; empty a job; or move all work off a cluster, until `resume`."""
    if target in (cluster["name"] for cluster in _list("clusters")):
        show([_act("post", _path("clusters", target, "drain"), dry_run)], _CLUSTER, as_json=as_json)
    elif target.startswith("r-"):
        show([_act("post", _path("replicas", target, "drain"), dry_run)], _REPLICA, as_json=as_json)
    elif target.startswith("j-"):
        _show_jobs([_act("post", _path("jobs", target, "drain"), dry_run)], as_json)
    else:
        raise HotpoolError(f"`{target}` is neither a cluster nor a replica or a job that Hotpool started.")


@app.command()
def restart(replica: Replica, dry_run: DryRun = False, as_json: AsJson = False) -> None:
    """Replace a replica, without a gap if there is room."""
    show([_act("post", _path("replicas", replica, "restart"), dry_run)], _REPLICA, as_json=as_json)


@app.command()
def clusters(as_json: AsJson = False) -> None:
    """List the clusters, and the nodes that their jobs leave out."""
    show(rows := _list("clusters"), _CLUSTER, as_json=as_json)
    if not as_json and (bad := [{"cluster": row["name"], **node} for row in rows for node in row["bad_nodes"]]):
        say("\nNew jobs leave out these nodes:")
        show(
            [node | {"ends_at": node["until"]} for node in bad], ["cluster", "name", "ends_at", "reason"], as_json=False
        )


@app.command()
def gateways(as_json: AsJson = False) -> None:
    """List the gateway processes, and what troubles each."""
    show(
        _list("gateways"), ["id", "host", "pid", "release", "leader", "draining", "links", "problems"], as_json=as_json
    )


@app.command()
def resume(cluster: str, as_json: AsJson = False) -> None:
    """Use a drained cluster again."""
    show([call("post", _path("clusters", cluster, "resume"))], _CLUSTER, as_json=as_json)


@app.command()
def decisions(
    model: Annotated[str | None, typer.Option(help="Only this model's.")] = None,
    limit: Limit = 50,
    as_json: AsJson = False,
) -> None:
    """List what the scheduler decided, and why."""
    columns = ["time", "action", "model", "cluster", "job", "replica", "reason"]
    show(_list("decisions", model=model, limit=limit), columns, as_json=as_json)


@app.command()
def batches(limit: Limit = 50, as_json: AsJson = False) -> None:
    """List everyone's batches."""
    show(
        _list("batches", limit=limit),
        ["id", "name", "status", "model", "request_counts", "created_at"],
        as_json=as_json,
    )


@app.command()
def cancel(batch: str, as_json: AsJson = False) -> None:
    """Cancel anyone's batch."""
    show([call("post", _path("batches", batch, "cancel"))], ["id", "name", "status"], as_json=as_json)


@app.command()
def usage(
    by: Annotated[
        str, typer.Option(help="Any of person, project, group, model, cluster, hour, day and month.")
    ] = "person,model",
    since: Since = None,
    until: Since = None,
    as_json: AsJson = False,
) -> None:
    """Sum up everyone's usage, with the GPU-hours shared out."""
    dimensions = ["name" if name.strip() == "person" else name.strip() for name in by.split(",") if name.strip()]
    columns = [*dimensions, "requests", "failed", "input_tokens", "output_tokens", "gpu_hours"]
    show(_list("usage", by=by, since=since, until=until), columns, as_json=as_json)
    held = _list("usage/gpu-hours", since=since, until=until)
    if idle := sum(row["gpu_hours"] for row in held if row["model"] == IDLE):
        say(f"Pools also held {idle:,.4g} idle GPU-hours, which only projects' statements share out.")


@app.command()
def audit(limit: Limit = 50, as_json: AsJson = False) -> None:
    """List who changed what."""
    show(_list("audit", limit=limit), ["time", "actor", "action", "target", "details"], as_json=as_json)


def _act(method: str, path: str, dry_run: bool, **body: Any) -> Any:
    """A dry run ends the command."""
    if not dry_run:
        return call(method, path, **body)
    print("\n".join(call(method, path, params={"dry_run": "true"}, **body)["summary"]))
    raise typer.Exit


def _path(*parts: str) -> str:
    return "/admin/v1/" + "/".join(quote(part, safe="") for part in parts)


def _list(what: str, **params: Any) -> list[dict[str, Any]]:
    given = {name: str(value) for name, value in params.items() if value is not None}
    rows: list[dict[str, Any]] = call("get", f"/admin/v1/{what}", params=given)["data"]
    return rows


def _by_age(what: str) -> list[dict[str, Any]]:
    return sorted(every_page(_path(what)), key=itemgetter("created_at"))


def _in_short(row: dict[str, Any]) -> dict[str, Any]:
    """Of a job or a replica: why it waits, or why it has ended, without its log."""
    waits = row["job_reason"] if row["state"] == "queued" else ""
    return row | {"message": row["message"].partition(" Its last lines")[0] or waits}


def _show_jobs(rows: list[dict[str, Any]], as_json: bool) -> None:
    if not as_json:
        named = {replica["id"]: f"{replica['model']} ({replica['state']})" for replica in _list("replicas")}
        rows = [
            _in_short(row) | {"replicas": [named.get(replica, replica) for replica in row["replicas"]]} for row in rows
        ]
    show(rows, _JOB, as_json=as_json)


def _show_models(rows: list[dict[str, Any]], as_json: bool) -> None:
    def readable(row: dict[str, Any]) -> dict[str, Any]:
        reservations = [
            f"{r['replicas']} on {'/'.join(r['days']) or 'all days'} {r['start'][:5]}-{r['end'][:5]} {r['timezone']}"
            for r in row["reservations"]
        ]
        return row | {"idle": f"{row['idle']:g}s", "reservations": reservations, "overrides": list(row["overrides"])}

    show(rows if as_json else [readable(row) for row in rows], _MODEL, as_json=as_json)
