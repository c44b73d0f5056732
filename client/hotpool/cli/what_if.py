"""`hotpool admin what-if` and `proposals`."""

import json
import shlex
from typing import Annotated, Any

import typer

from hotpool.cli.remote import call
from hotpool.cli.terminal import AsJson, progress, say, show
from hotpool_core.calendar import as_duration
from hotpool_core.errors import HotpoolError

Least = Annotated[int | None, typer.Option("--min", help="Replicas to keep hot.")]
Most = Annotated[int | None, typer.Option("--max", help="The most replicas.")]
Idle = Annotated[str | None, typer.Option(help="When an unused model stops, such as 2h.")]
MaxJobs = Annotated[int | None, typer.Option(help="The most jobs on the cluster.")]
MaxGpus = Annotated[int | None, typer.Option(help="The most GPUs on the cluster.")]
PoolMin = Annotated[int | None, typer.Option(help="Jobs that its pool always holds.")]
PoolMax = Annotated[int | None, typer.Option(help="The most jobs in its pool.")]
Days = Annotated[float, typer.Option(help="How many of the last days to replay.")]

_FIGURES = ["gpu_hours", "starts", "requests", "waited_over_30s", "gave_up", "mean_wait"]


def given(**values: Any) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}


def what_if(
    target: Annotated[str, typer.Argument(help="A model, or a cluster.")],
    least: Least = None,
    most: Most = None,
    idle: Idle = None,
    max_jobs: MaxJobs = None,
    max_gpus: MaxGpus = None,
    pool_min_jobs: PoolMin = None,
    pool_max_jobs: PoolMax = None,
    days: Days = 14,
    as_json: AsJson = False,
) -> None:
    """Replay your real load with the settings as they are, and with a change. Nothing is saved."""
    scaling = given(min=least, max=most, idle=idle)
    size = given(max_jobs=max_jobs, max_gpus=max_gpus, pool_min_jobs=pool_min_jobs, pool_max_jobs=pool_max_jobs)
    if bool(scaling) == bool(size):
        raise HotpoolError("Give a model's settings, such as --min, or else a cluster's, such as --max-gpus.")
    change = {"models": {target: scaling}} if scaling else {"clusters": {target: size}}
    for outcome in _replayed("what-if", days, change, as_json):
        rows = [{"settings": name, "of": "all", **outcome[name]} for name in ("now", "changed")]
        rows += [
            {"settings": row["settings"], "of": name, **own} for row in rows for name, own in row["models"].items()
        ]
        show(rows, ["settings", "of", *_FIGURES], as_json=False)


def proposals(days: Days = 14, as_json: AsJson = False) -> None:
    """Find the changes that would have saved the most GPU-hours. Nothing is saved."""
    if outcomes := _replayed("proposals", days, {}, as_json):
        rows = [{"command": _command(each["change"]), **each["changed"]} for each in outcomes]
        show([{"command": "(as it is)", **outcomes[0]["now"]}, *rows], ["command", *_FIGURES], as_json=False)
    elif not as_json:
        say("None of the changes that were tried saves 2% of the GPU-hours.")


def _replayed(route: str, days: float, change: dict[str, Any], as_json: bool) -> list[dict[str, Any]]:
    """As JSON, it is printed here."""
    with progress("Replaying. Every figure below is simulated."):  # streamed, so that no proxy takes it for silent
        lines = call("post", f"/admin/v1/{route}", body=change | {"days": days, "stream": True}, cast_to=bytes)
    if "result" not in (last := json.loads(lines.splitlines()[-1])):
        raise HotpoolError(last.get("error", "The replay was cut off."))
    if as_json:
        print(json.dumps(last["result"], indent=2))
        return []
    for note in last["result"]["notes"]:
        say(note)
    return list(last["result"]["data"])


def _command(change: dict[str, Any]) -> str:
    [(name, values)] = (change["models"] or change["clusters"]).items()
    options = (
        f"--{key.replace('_', '-')} {as_duration(value) if key == 'idle' else value}" for key, value in values.items()
    )
    return f"hotpool admin {'set' if change['models'] else 'resize'} {shlex.quote(name)} {' '.join(options)}"
