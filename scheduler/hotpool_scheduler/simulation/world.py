"""Simulated clusters, replicas and requests, on a clock that jumps from event to event."""

import heapq
import itertools
import math
import random
import time
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

from hotpool_core.errors import SDK_TRIES
from hotpool_core.replicas import State, time_to_finish, time_to_serve
from hotpool_scheduler.decisions import Decision, Start, Stop
from hotpool_scheduler.fleet import Demand, Snapshot
from hotpool_scheduler.load_history import LoadHistory
from hotpool_scheduler.replica_record import ReplicaRecord
from hotpool_scheduler.simulation.scenario import Scenario
from hotpool_scheduler.simulation.trace import Arrival
from hotpool_scheduler.timings import Timings

STEP = 60  # and at once when a model's requests begin to wait, or a replica changes

Strategy = Callable[["World"], Iterable[Decision]]


@dataclass(eq=False)
class Replica:
    record: ReplicaRecord
    running: int = 0
    last_used: float = 0


@dataclass
class Model:
    concurrency: int
    replicas: list[Replica] = field(default_factory=list)
    waiting: deque[Arrival] = field(default_factory=deque)
    running: int = 0
    peak: int = 0  # since the last step
    last_request_at: float | None = None
    missed_at: float | None = None
    history: LoadHistory = field(default_factory=LoadHistory)


class Sample(NamedTuple):
    time: float
    gpus: int
    load: int


class World:
    def __init__(self, scenario: Scenario, seed: int, now: float) -> None:
        self.scenario = scenario
        self.now = now
        self.models = {name: Model(model.replicas.concurrency) for name, model in scenario.settings.models.items()}
        self.waits: list[tuple[float, float]] = []  # each request's arrival and wait; infinite if it gave up
        self.samples: list[Sample] = []
        self.ended: list[ReplicaRecord] = []
        self._draw = random.Random(seed)
        self._events: list[tuple[float, int, Callable[[], None]]] = []
        self._numbers = itertools.count()
        self._timings = Timings()
        self._gpu_hours: dict[tuple[str, str], float] = {}
        self._patience = SDK_TRIES * scenario.settings.max_wait
        self._step_at = now

    @property
    def live(self) -> list[ReplicaRecord]:
        return [replica.record for model in self.models.values() for replica in model.replicas]

    def run(self, trace: Sequence[Arrival], strategy: Strategy, until: float) -> None:
        """It goes on past `until` for as long as a request waits."""
        arrivals = iter([*trace, Arrival(math.inf, "", 0)])
        arrival = next(arrivals)
        while self.now < until or arrival.time < math.inf or any(model.waiting for model in self.models.values()):
            event_at = self._events[0][0] if self._events else math.inf
            self.now = min(arrival.time, event_at, self._step_at)
            if self.now == event_at:
                heapq.heappop(self._events)[2]()
            elif self.now == arrival.time:
                self._arrive(arrival)
                arrival = next(arrivals)
            else:
                self._step(strategy)

    def snapshot(self) -> Snapshot:
        demand = {}
        for name, model in self.models.items():
            model.history.sample(self.now, model.running, model.peak - model.running, model.last_request_at)
            demand[name] = Demand(model.running, len(model.waiting), model.last_request_at, missed_at=model.missed_at)
        history = {name: model.history for name, model in self.models.items()}
        return Snapshot(self.live, demand, history=history, gpu_hours=self._gpu_hours, timings=self._timings)

    def _step(self, strategy: Strategy) -> None:
        self._step_at = self.now + STEP
        self._count_gpu_hours()
        for decision in list(strategy(self)):
            if isinstance(decision, Start):
                self._submit(decision)
            elif isinstance(decision, Stop):
                replicas = self.models[decision.replica.model].replicas
                stop = self._end if decision.replica.state is State.DRAINING else self._drain
                stop(next(replica for replica in replicas if replica.record.id == decision.replica.id))
        gpus = sum(record.gpus for record in self.live if record.started_at is not None)
        self.samples.append(Sample(self.now, gpus, sum(model.running for model in self.models.values())))
        for model in self.models.values():
            self._serve(model)
            model.peak = model.running + len(model.waiting)

    def _count_gpu_hours(self) -> None:
        before = self.samples[-1].time if self.samples else self.now
        if time.gmtime(before).tm_mon != time.gmtime(self.now).tm_mon:
            self._gpu_hours = {}
        for record in self.live:
            key, hours = (record.model, record.cluster), record.gpu_hours(self.now) - record.gpu_hours(before)
            self._gpu_hours[key] = self._gpu_hours.get(key, 0) + hours

    def _at(self, moment: float, action: Callable[[], None]) -> None:
        heapq.heappush(self._events, (moment, next(self._numbers), action))

    def _arrive(self, arrival: Arrival) -> None:
        model = self.models[arrival.model]
        model.last_request_at = self.now
        model.waiting.append(arrival)
        model.peak = max(model.peak, model.running + len(model.waiting))
        self._serve(model)
        if model.waiting and not any(replica.record.state is State.READY for replica in model.replicas):
            model.missed_at = self.now
        if len(model.waiting) == 1 and not any(replica.record.on_its_way for replica in model.replicas):
            self._step_at = min(self._step_at, self.now + 1)

    def _serve(self, model: Model) -> None:
        while model.waiting and self.now - model.waiting[0].time > self._patience:
            self.waits.append((model.waiting.popleft().time, math.inf))
        # The oldest replica is filled first, so that a surplus one falls idle.
        for replica in model.replicas:
            while model.waiting and replica.running < model.concurrency and replica.record.state is State.READY:
                arrival = model.waiting.popleft()
                replica.running += 1
                model.running += 1
                self.waits.append((arrival.time, self.now - arrival.time))
                self._at(self.now + arrival.duration, partial(self._finish, model, replica))

    def _finish(self, model: Model, replica: Replica) -> None:
        replica.running -= 1
        model.running -= 1
        replica.last_used = model.last_request_at = self.now
        if replica.record.state is State.DRAINING and not replica.running:
            self._end(replica)
        self._serve(model)

    def _submit(self, start: Start) -> None:
        wait, estimate = self.scenario.draw_queue_wait(start.cluster, self._draw)
        record = ReplicaRecord(
            id=f"r-{next(self._numbers)}",
            state=State.QUEUED,
            created_at=self.now,
            submitted_at=self.now,
            expected_start=self.now + estimate,
            **{name: getattr(start, name) for name in ("model", "cluster", "version", "gpus", "replaces", "races")},
        )
        self.models[start.model].replicas.append(replica := Replica(record))
        self._at(self.now + wait, partial(self._begin, replica))

    def _begin(self, replica: Replica) -> None:
        record, settings = replica.record, self.scenario.settings
        if record.state is not State.QUEUED:
            return
        self._change(replica, state=State.LOADING, started_at=self.now, joined_at=self.now)
        self._at(self.now + self.scenario.draw_load_time(record.model, self._draw), partial(self._loaded, replica))
        if walltime := settings.job(record.model, record.cluster).walltime:
            self._change(replica, ends_at=self.now + walltime)
            self._at(self.now + time_to_serve(walltime, settings.drain_timeout), partial(self._drain, replica))

    def _loaded(self, replica: Replica) -> None:
        if replica.record.state is State.LOADING:
            self._change(replica, state=State.READY, ready_at=self.now)
            model = self.models[replica.record.model]
            replica.last_used, model.missed_at = self.now, None
            self._serve(model)

    def _drain(self, replica: Replica) -> None:
        if (record := replica.record).active:
            self._change(replica, state=State.DRAINING)
            deadline = self.now + self.scenario.settings.longest_drain
            if record.ends_at is not None and record.started_at is not None:
                deadline = record.started_at + time_to_finish(record.ends_at - record.started_at)
            self._at(deadline if replica.running else self.now, partial(self._end, replica))

    def _end(self, replica: Replica) -> None:
        if not replica.record.state.ended:
            self._change(replica, state=State.STOPPED, ended_at=self.now)
            self.models[replica.record.model].replicas.remove(replica)
            self.ended.append(replica.record)

    def _change(self, replica: Replica, **fields: Any) -> None:
        replica.record = replace(replica.record, **fields)
        self._timings.observe(replica.record)
        self._step_at = min(self._step_at, self.now + 1)
