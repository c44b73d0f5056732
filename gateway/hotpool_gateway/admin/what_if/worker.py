"""Runs simulations, in processes of their own and at the lowest priority.

It reads a pickled `Order`, and writes lines of JSON: `progress` now and then, and last a `result` or an `error`.
If the gateway has gone, the next of those writes ends it.
"""

import asyncio
import multiprocessing
import os
import pickle
import signal
import sys
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import msgspec
import psutil

from hotpool_core.errors import HotpoolError
from hotpool_core.settings import Settings
from hotpool_core.tasks import collect_garbage_less
from hotpool_gateway.admin.what_if.history import own_history
from hotpool_gateway.storage.database import Database
from hotpool_scheduler.simulation.changes import Change, most_promising
from hotpool_scheduler.simulation.comparison import HEAD_START, Result, panels_of, period_of, result_of
from hotpool_scheduler.simulation.scenario import ASSUMED_LOAD_TIME, USUAL_SEED, Scenario
from hotpool_scheduler.simulation.strategies import hotpools
from hotpool_scheduler.simulation.trace import Arrival
from hotpool_scheduler.simulation.world import World

_MOST_REQUESTS = 3_000_000
_TRIED, _PROPOSED, _AT_ONCE, _NAMED = 5, 3, 4, 5
_WORTH_PROPOSING = 0.02  # of the GPU-hours. Less may be luck in the simulated queue
_WAITS = ("requests", "waited_over_30s", "gave_up", "mean_wait")


class Order(NamedTuple):
    settings: Settings
    days: float
    change: Change | None  # without one, it looks for some


class _Replays:
    """Its processes are forked, and so share the trace."""

    present: "_Replays"

    def __init__(self, scenario: Scenario, trace: Sequence[Arrival], changes: Sequence[Change]) -> None:
        self.period = period_of(trace)
        self._scenario, self._trace, self._changes = scenario, trace, changes
        self._watched = [name for change in changes for name in change.models if name in scenario.settings.models]
        self._context = multiprocessing.get_context("fork")
        self._done = self._context.Array("d", len(changes), lock=False)

    def run(self) -> list[dict[str | None, Result]]:
        """For each change: the whole result, and that for each model that any of them is about."""
        _Replays.present = self
        with self._context.Pool(min(_AT_ONCE, psutil.cpu_count() or 1, len(self._changes))) as pool:
            return pool.map(_one, range(len(self._changes)), chunksize=1)

    def one(self, number: int) -> dict[str | None, Result]:
        scenario = replace(self._scenario, settings=self._changes[number].made_to(self._scenario.settings))
        world = World(scenario, USUAL_SEED, self.period[0] - HEAD_START, hotpools(scenario))
        world.run(self._with_progress(number), self.period[1])
        name = "changed" if number else "now"
        return {model: result_of(name, world, *self.period, model) for model in (None, *self._watched)}

    def _with_progress(self, number: int) -> Iterator[Arrival]:
        step = len(self._trace) // 25 + 1
        for start in range(0, len(self._trace), step):
            self._done[number] = start / len(self._trace)
            _say(progress=round(sum(self._done) / len(self._changes), 3))
            yield from self._trace[start : start + step]
        self._done[number] = 1


def _one(number: int) -> dict[str | None, Result]:
    return _Replays.present.one(number)


def answer(order: Order) -> dict[str, Any]:
    async def read() -> tuple[Scenario, list[Arrival]]:
        async with Database.as_it_is(order.settings) as database:
            return await own_history(database, order.settings, order.days, _MOST_REQUESTS)

    scenario, trace = asyncio.run(read())
    changes = [order.change] if order.change else most_promising(scenario.settings, trace, _TRIED)
    now, *others = (replays := _Replays(scenario, trace, [Change(), *changes])).run()
    outcomes = [
        {
            "change": change._asdict(),
            "changed": _figures(results, change),
            "now": _figures(now, change),
            "chart": dict(panels_of([now[None], results[None]], *replays.period)[1:]),
        }
        for change, results in sorted(zip(changes, others, strict=True), key=lambda pair: pair[1][None].gpu_hours)
        if order.change or results[None].gpu_hours < (1 - _WORTH_PROPOSING) * now[None].gpu_hours
    ]
    (since, until), notes = replays.period, list(_notes(scenario, trace, order.change or Change()))
    return {"since": since, "until": until, "tried": len(changes), "notes": notes, "data": outcomes[:_PROPOSED]}


def _notes(scenario: Scenario, trace: Sequence[Arrival], change: Change) -> Iterator[str]:
    """What would mislead a reader of the figures alone."""
    asked_for, changed = {arrival.model for arrival in trace}, change.made_to(scenario.settings).models
    for name in change.models.keys() & changed.keys():
        if name not in asked_for:
            yield f"Nobody asked for {name} in this period."
        if changed[name].replicas.min and changed[name].replicas.idle != scenario.settings.models[name].replicas.idle:
            yield f"`min` keeps {name} hot, however long it is idle. To try another `idle`, also set `min` to 0."
    if unseen := sorted(asked_for - scenario.load_times.keys()):
        names = ", ".join(unseen[:_NAMED]) + (f" and {len(unseen[_NAMED:])} more" if unseen[_NAMED:] else "")
        least, most = (seconds // 60 for seconds in ASSUMED_LOAD_TIME)
        yield f"No load time is on record for {names}. The replay assumes {least} to {most} minutes."
    yield "The replay has no batches, failures or maintenance. Compare its results with each other, not with your bill."


def _figures(results: dict[str | None, Result], change: Change) -> dict[str, Any]:
    def of(result: Result, *names: str) -> dict[str, Any]:
        return {name: getattr(result, name) for name in names}

    models = {name: of(results[name], *_WAITS) for name in change.models if name in results}
    return of(results[None], "gpu_hours", "starts", *_WAITS) | {"models": models}


def _say(**line: Any) -> None:
    sys.stdout.buffer.write(msgspec.json.encode(line, enc_hook=lambda each: each.model_dump(mode="json")) + b"\n")
    sys.stdout.flush()


def main() -> None:
    os.nice(19)
    signal.signal(signal.SIGPIPE, lambda *_: os.killpg(0, signal.SIGKILL))
    collect_garbage_less()
    try:
        _say(result=answer(pickle.load(sys.stdin.buffer)))
    except HotpoolError as error:
        _say(error=str(error))
