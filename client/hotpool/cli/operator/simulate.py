"""`hotpool simulate`."""

import dataclasses
from collections.abc import Collection
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from hotpool.cli.operator.event_loop import run
from hotpool.cli.terminal import AsJson, say, seconds, show
from hotpool_core.errors import HotpoolError

if TYPE_CHECKING:
    from hotpool_core.settings import Settings
    from hotpool_scheduler.simulation.scenario import Scenario
    from hotpool_scheduler.simulation.trace import Arrival

_COLUMNS = ["strategy", "gpu_hours", "starts", "requests", "waited_over_30s", "gave_up", "mean_wait"]


def simulate(
    trace: Annotated[Path | None, typer.Argument(help="A CSV file of `time`, `model` and `duration`.")] = None,
    config: Annotated[
        Path | None, typer.Option("--config", "-c", metavar="FILE", help="Default: three example clusters.")
    ] = None,
    usage_days: Annotated[
        float | None, typer.Option("--usage", min=0, max=400, metavar="DAYS", help="Replay the deployment's last days.")
    ] = None,
    seed: Annotated[int, typer.Option(help="For queue waits and, without a trace, for the week's load.")] = 1,
    queue_wait: Annotated[list[str] | None, typer.Option(metavar="[CLUSTER=]10m", help="A median wait.")] = None,
    load_time: Annotated[list[str] | None, typer.Option(metavar="[MODEL=]12m", help="A time to load.")] = None,
    wake_time: Annotated[list[str] | None, typer.Option(metavar="[MODEL=]10s", help="A time to wake.")] = None,
    chart: Annotated[Path, typer.Option(metavar="FILE", help="Where the SVG chart goes.")] = Path("simulation.svg"),
    as_json: AsJson = False,
) -> None:
    """Replay a load against the scaling policy and two baselines. Without a trace, the load is a seeded week."""
    from hotpool_core.settings import load
    from hotpool_core.tasks import collect_garbage_less
    from hotpool_scheduler.simulation import trace as traces
    from hotpool_scheduler.simulation.comparison import chart_of, compare, period_of
    from hotpool_scheduler.simulation.scenario import Scenario, example, started_by_hotpool

    if usage_days is not None and (trace or not config):
        raise HotpoolError("--usage needs -c, and no trace file.")
    settings = load(config) if config else None
    scenario = Scenario(started_by_hotpool(settings)) if settings else example()
    models = scenario.settings.models
    if settings and usage_days is not None:
        scenario, arrivals = run(_own_history(settings, usage_days))
    elif trace:
        bases = scenario.settings.bases
        names = {each: bases.get(name, name) for each, name in scenario.settings.names.items()}
        arrivals = traces.read(trace, names if config else None)
        scenario = scenario if config else _example_for(arrivals)
    else:
        arrivals = traces.drawn(list(models), seed, weeks_before=1)
    scenario = dataclasses.replace(
        scenario,
        queue_waits={**scenario.queue_waits, **_durations("--queue-wait", queue_wait, scenario.settings.clusters)},
        load_times={**scenario.load_times, **_durations("--load-time", load_time, scenario.settings.models)},
        wake_times={**scenario.wake_times, **_durations("--wake-time", wake_time, scenario.settings.models)},
    )
    period = period_of(arrivals) if trace or usage_days is not None else (traces.MONDAY, traces.MONDAY + traces.WEEK)

    earlier = sum(arrival.time < period[0] for arrival in arrivals)
    history = f", after {earlier:,} of the week before as history" if earlier else ""
    say(f"Simulating {len(arrivals) - earlier:,} requests{history}. Every figure below is simulated.")
    collect_garbage_less()
    [results] = compare(scenario, arrivals, [period], seed)
    show([{name: getattr(result, name) for name in _COLUMNS} for result in results], _COLUMNS, as_json=as_json)
    if not any(result.gpu_hours for result in results):
        say("No GPU-hours were used. A model takes none until `gpus` is set under its `clusters`.")
    try:
        chart.write_text(chart_of(results, *period), encoding="utf-8")
    except OSError as error:
        raise HotpoolError(f"Cannot write {chart}: {error.strerror}.") from None
    say(f"The chart is in {chart}.")


def _example_for(arrivals: list["Arrival"]) -> "Scenario":
    from pydantic import ValidationError

    from hotpool_scheduler.simulation.scenario import example

    try:
        return example(sorted({arrival.model for arrival in arrivals}))
    except ValidationError as invalid:
        raise HotpoolError(
            f"`{invalid.errors()[0]['loc'][1]}` cannot be a model's name, which has no spaces."
        ) from None


def _durations(option: str, given: list[str] | None, names: Collection[str]) -> dict[str, float]:
    from hotpool_core.settings.values import nearest

    durations: dict[str, float] = {}
    for name, _, text in sorted((entry.rpartition("=") for entry in given or ()), key=lambda parts: bool(parts[0])):
        if name and name not in names:
            raise HotpoolError(f"{option}: there is no `{name}`. {nearest(name, names)}")
        durations |= dict.fromkeys([name] if name else names, seconds(option, text))
    return durations


async def _own_history(settings: "Settings", days: float) -> tuple["Scenario", list["Arrival"]]:
    from hotpool_gateway.admin.what_if.history import own_history
    from hotpool_gateway.process import deployment

    async with deployment.opened(settings) as database:
        return await own_history(database, settings, days)
