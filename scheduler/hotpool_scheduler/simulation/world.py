"""Simulated requests, and a strategy that steps while they come."""

import math
import time
from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from hotpool_core.errors import SDK_TRIES
from hotpool_core.gpus import IDLE
from hotpool_scheduler.decisions import Decision
from hotpool_scheduler.fleet import Demand, Snapshot
from hotpool_scheduler.load_history import SLOT, LoadHistory
from hotpool_scheduler.records import JobRecord, ReplicaRecord
from hotpool_scheduler.simulation.clock import Clock
from hotpool_scheduler.simulation.jobs import Jobs, Replica
from hotpool_scheduler.simulation.scenario import Scenario
from hotpool_scheduler.simulation.trace import Arrival

# A gateway steps twice a second. Here a step comes at once when requests begin to wait, soon when a replica comes or
# goes, often while a sleeper's requests wait for its turn, and otherwise once for each slot of the load history.
STEP, _SOON, _STEP_FOR_TURNS, _AT_ONCE = SLOT, 60, 10, 1
_LATE_BY = 0.1  # of a long wait for a turn, at most

Strategy = Callable[["World"], Iterable[Decision]]


@dataclass(slots=True)
class Model:
    concurrency: int
    replicas: list[Replica]
    waiting: deque[Arrival] = field(default_factory=deque)
    running: int = 0
    peak: int = 0  # since the last step
    busy: float = 0  # likewise: the seconds of the requests that began
    last_request_at: float | None = None
    missed_at: float | None = None
    history: LoadHistory = field(default_factory=LoadHistory)
    waits: list[tuple[float, float]] = field(default_factory=list)  # each arrival and its wait; infinite if it gave up


class Sample(NamedTuple):
    time: float
    gpus: int
    load: int


class World:
    def __init__(self, scenario: Scenario, seed: int, now: float, strategy: Strategy) -> None:
        self.scenario = scenario
        self.clock = Clock(now)
        self.jobs = Jobs(scenario, seed, self.clock, self._changed)
        self.models = {
            name: Model(model.replicas.concurrency, self.jobs.by_model[name])
            for name, model in scenario.settings.models.items()
        }
        self.samples: list[Sample] = []
        self._strategy = strategy
        self._gpu_hours: dict[tuple[str, str], float] = {}
        budgets = [cluster.gpu_hours_per_month for cluster in scenario.settings.clusters.values()]
        budgets += [model.replicas.gpu_hours_per_month for model in scenario.settings.models.values()]
        self._has_budgets = any(hours is not None for hours in budgets)
        self._patience = SDK_TRIES * scenario.settings.max_wait
        self._step_at = math.inf
        self._step_within(0)

    @property
    def waits(self) -> list[tuple[float, float]]:
        return [wait for model in self.models.values() for wait in model.waits]

    @property
    def live_jobs(self) -> list[JobRecord]:
        return [job.record for job in self.jobs.live.values()]

    @property
    def live(self) -> list[ReplicaRecord]:
        return [replica.record for replica in self.jobs.replicas.values()]

    def run(self, trace: Iterable[Arrival], until: float) -> None:
        """It goes on past `until` for as long as a request waits."""
        for arrival in trace:
            self.clock.run_until(arrival.time)
            self._arrive(arrival)
        self.clock.run_until(max(until, self.clock.now))
        while any(model.waiting for model in self.models.values()):
            self.clock.run_until(self._step_at)

    def snapshot(self) -> Snapshot:
        demand, history, jobs = {}, {}, self.jobs
        for name, model in self.models.items():
            if model.peak:
                model.history.add(self.clock.now, model.peak, model.busy)
                model.busy = 0
            demand[name] = Demand(model.running, len(model.waiting), model.last_request_at, missed_at=model.missed_at)
            history[name] = model.history
        if self._has_budgets:
            self._count_gpu_hours()
        return Snapshot(
            self.live,
            demand,
            self.live_jobs,
            jobs.last_ready,
            history=history,
            gpu_hours=self._gpu_hours,
            timings=jobs.timings,
        )

    def _step_within(self, seconds: float) -> None:
        if (moment := self.clock.now + seconds) < self._step_at:
            self._step_at = moment
            self.clock.at(moment, self._step)

    def _step(self) -> None:
        if self.clock.now != self._step_at:
            return  # an earlier one has taken its place
        self._step_at = math.inf
        self.jobs.carry_out(list(self._strategy(self)))
        gpus = sum(job.gpus for job in self.live_jobs if job.started_at is not None)
        self.samples.append(Sample(self.clock.now, gpus, sum(model.running for model in self.models.values())))
        self._step_within(STEP)
        for model in self.models.values():
            if model.waiting:
                self._serve(model)
                if model.waiting and _has_loaded_only_sleepers(model):
                    self._step_within(max(_STEP_FOR_TURNS, _LATE_BY * (self.clock.now - model.waiting[0].time)))
            model.peak = model.running + len(model.waiting)

    def _count_gpu_hours(self) -> None:
        """For budgets, so only roughly."""
        now, before = self.clock.now, self.samples[-1].time if self.samples else self.clock.now
        if time.gmtime(before).tm_mon != time.gmtime(now).tm_mon:
            self._gpu_hours = {}
        for job in self.jobs.live.values():
            if job.record.started_at is not None:
                held = [(r.record.model, r.record.gpus) for name, r in job.replicas.items() if job.gpus.holds(name)]
                for model, gpus in (*held, (IDLE, job.record.gpus - sum(gpus for _, gpus in held))):
                    key = model, job.record.cluster
                    self._gpu_hours[key] = self._gpu_hours.get(key, 0) + gpus * (now - before) / 3600

    def _changed(self, serving: Replica | None) -> None:
        if serving:
            model = self.models[serving.record.model]
            model.missed_at = None
            self._serve(model)
        else:
            self._step_within(_AT_ONCE if any(model.waiting for model in self.models.values()) else _SOON)

    def _arrive(self, arrival: Arrival) -> None:
        model = self.models[arrival.model]
        model.last_request_at = arrival.time
        model.waiting.append(arrival)
        model.peak = max(model.peak, model.running + len(model.waiting))
        self._serve(model)
        if model.waiting:
            if not any(replica.serving for replica in model.replicas):
                model.missed_at = arrival.time
            if len(model.waiting) == 1:
                self._step_within(_AT_ONCE)

    def _serve(self, model: Model) -> None:
        now, waiting = self.clock.now, model.waiting
        while waiting and now - waiting[0].time > self._patience:
            model.waits.append((waiting.popleft().time, math.inf))
        # The oldest replica is filled first, so that a surplus one falls idle.
        for replica in model.replicas:
            while waiting and replica.serving and replica.running < model.concurrency:
                arrival = waiting.popleft()
                replica.running += 1
                model.running += 1
                model.busy += arrival.duration
                model.waits.append((arrival.time, now - arrival.time))
                self.clock.at(now + arrival.duration, partial(self._finish, model, replica))

    def _finish(self, model: Model, replica: Replica) -> None:
        replica.running -= 1
        model.running -= 1
        replica.last_used = model.last_request_at = self.clock.now
        if not (replica.serving or replica.running):
            self.jobs.on_idle(replica)
        if model.waiting:
            self._serve(model)


def _has_loaded_only_sleepers(model: Model) -> bool:
    loaded = [replica.record for replica in model.replicas if replica.record.ready_at and replica.record.live]
    return bool(loaded) and all(record.wanted_asleep for record in loaded)
