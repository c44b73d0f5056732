"""Simulated jobs, and the engines in them. They do what a workload manager and the node agent would."""

import itertools
import random
from collections.abc import Callable, Container, Iterable
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import Any

from hotpool_core.gpus import GpuQueue
from hotpool_core.replicas import State, time_to_finish, time_to_serve
from hotpool_scheduler.decisions import Decision, Sleep, Start, StartJob, Stop, StopJob, Wake
from hotpool_scheduler.records import JobRecord, ReplicaRecord
from hotpool_scheduler.simulation.clock import Clock
from hotpool_scheduler.simulation.scenario import Scenario
from hotpool_scheduler.timings import Timings


@dataclass(eq=False)
class Job:
    record: JobRecord
    replicas: dict[str, "Replica"] = field(default_factory=dict)
    gpus: GpuQueue = field(default_factory=GpuQueue)


@dataclass(eq=False, slots=True)
class Replica:
    record: ReplicaRecord
    job: Job
    serving: bool = False
    switching: bool = False  # its weights are on their way to host memory, or back
    running: int = 0
    last_used: float = 0


class Jobs:
    def __init__(
        self, scenario: Scenario, seed: int, clock: Clock, on_change: Callable[[Replica | None], None]
    ) -> None:
        self.live: dict[str, Job] = {}
        self.ended: list[JobRecord] = []
        self.replicas: dict[str, Replica] = {}
        self.by_model: dict[str, list[Replica]] = {name: [] for name in scenario.settings.models}
        self.last_ready: dict[str, ReplicaRecord] = {}
        self.starts: list[float] = []  # when each replica was
        self.timings = Timings()
        self._scenario = scenario
        self._clock = clock
        self._on_change = on_change
        # A stream for each thing that is drawn, so that a change to one model's settings leaves the others their luck.
        self._draws: Callable[[str], random.Random] = cache(lambda what: random.Random(f"{seed} {what}"))
        self._numbers = itertools.count()

    def adopt(self, jobs: Iterable[JobRecord], replicas: Iterable[ReplicaRecord], *, reachable: Container[str]) -> None:
        """Go on from real ones. What is queued starts next, if it can, and no walltime ends."""
        self.live |= {record.id: Job(record) for record in jobs}
        for record in replicas:
            job = self.live[record.job.id]
            replica = Replica(record, job, serving=record.state is State.READY and not record.wanted_asleep)
            self.replicas[record.id] = job.replicas[record.id] = replica
            self.by_model.setdefault(record.model, []).append(replica)
            if record.holds_gpus:
                job.gpus.ask(record.id, record.gpu_ids, min(1, record.gpus))
            if record.state is State.LOADING:
                self._switch(replica, State.READY, 0)
            elif record.state is State.DRAINING:
                self._clock.at(self._clock.now, partial(self._end, replica))
        for job in self.live.values():
            if (since := job.record.running_since) is not None:
                job.record = replace(job.record, started_at=since)
                self._clock.at(self._clock.now, partial(self._reconcile, job))
            elif job.record.managed and not job.record.stalled and job.record.cluster in reachable:
                self._clock.at(self._clock.now, partial(self._begin, job, None))

    def carry_out(self, decisions: Iterable[Decision]) -> None:
        new: dict[str | None, Job] = {}
        touched: dict[Job, None] = {}
        for decision in decisions:
            match decision:
                case StartJob(name, cluster, _, gpus, version, replaces):
                    walltime = self._scenario.settings.clusters[cluster].walltime
                    new[name] = self._submit(
                        cluster, walltime, pooled=True, gpus=gpus, version=version, replaces=replaces
                    )
                case StopJob():
                    self._end_job(self.live[decision.job.id])
                case Start():
                    job = new.get(decision.job) or (
                        self.live[decision.job] if decision.job else self._own_job(decision)
                    )
                    touched[self._add(decision, job).job] = None
                case Stop(record, _):
                    (self._end if record.state is State.DRAINING else self._drain)(self.replicas[record.id])
                case Sleep(record, _):
                    touched[self._want(record, wanted_asleep=True).job] = None
                case Wake(record, _, replaces):
                    touched[self._want(record, wanted_asleep=False, replaces=replaces or record.replaces).job] = None
        for job in touched:
            self._reconcile(job)

    def on_idle(self, replica: Replica) -> None:
        """It takes no new requests, and has finished its last."""
        if replica.record.state is State.DRAINING:
            self._end(replica)
        elif replica.record.live:
            self._follow(replica)

    def _submit(self, cluster: str, walltime: float | None, model: str = "", **fields: Any) -> Job:
        now = self._clock.now
        wait, estimate = self._scenario.draw_queue_wait(cluster, self._draws(f"queue {cluster} {model}"))
        fields |= {"created_at": now, "submitted_at": now, "expected_start": now + estimate}
        job = Job(JobRecord(id=f"j-{next(self._numbers)}", cluster=cluster, **fields))
        self.live[job.record.id] = job
        self._clock.at(now + wait, partial(self._begin, job, walltime))
        return job

    def _own_job(self, start: Start) -> Job:
        walltime = self._scenario.settings.job(start.model, start.cluster, index=start.placement).walltime
        return self._submit(start.cluster, walltime, start.model, gpus=int(start.gpus))

    def _want(self, record: ReplicaRecord, **fields: Any) -> Replica:
        self._change(replica := self.replicas[record.id], switched_at=self._clock.now, **fields)
        return replica

    def _add(self, start: Start, job: Job) -> Replica:
        record = ReplicaRecord(
            id=f"r-{next(self._numbers)}",
            job=job.record,
            state=State.QUEUED,
            created_at=self._clock.now,
            wanted_asleep=start.asleep,
            **{
                name: getattr(start, name)
                for name in ("model", "version", "gpus", "gpu_ids", "replaces", "races", "sleeps", "placement")
            },
        )
        self.replicas[record.id] = job.replicas[record.id] = replica = Replica(record, job)
        self.by_model[start.model].append(replica)
        self.starts.append(self._clock.now)
        return replica

    def _begin(self, job: Job, walltime: float | None) -> None:
        if job.record.ended_at is not None:
            return
        now = self._clock.now
        job.record = replace(job.record, started_at=now, joined_at=now, ends_at=walltime and now + walltime)
        self.timings.observe_job(job.record)
        for replica in job.replicas.values():
            self._change(replica, job=job.record)
        if walltime:
            self._clock.at(
                now + time_to_serve(walltime, self._scenario.settings.drain_timeout), partial(self._drain_job, job)
            )
            self._clock.at(now + time_to_finish(walltime), partial(self._end_job, job))
        self._reconcile(job)
        self._on_change(None)

    def _reconcile(self, job: Job) -> None:
        if job.record.started_at is not None:
            for replica in sorted(job.replicas.values(), key=lambda replica: not replica.record.wanted_asleep):
                self._follow(replica)

    def _follow(self, replica: Replica) -> None:
        """Take it a step towards what is wanted of it."""
        record, job = replica.record, replica.job
        if replica.switching or not record.live:
            return
        if record.state is State.READY:
            replica.serving = not record.wanted_asleep
            if replica.serving:
                self._on_change(replica)
            elif not replica.running:
                self._switch(replica, State.ASLEEP, self._wake_time(record.model))
        elif record.state is State.ASLEEP and record.wanted_asleep:
            self._grant(job, job.gpus.leave(record.id))
        elif record.state is not State.LOADING:
            self._grant(job, job.gpus.ask(record.id, record.gpu_ids, min(1, record.gpus)))

    def _grant(self, job: Job, granted: list[str]) -> None:
        for replica in (job.replicas[name] for name in granted):
            model = replica.record.model
            if replica.record.state is State.ASLEEP:
                self._switch(replica, State.READY, self._wake_time(model))
            elif replica.record.state is State.QUEUED:
                self._change(replica, state=State.LOADING, loading_at=self._clock.now)
                self._switch(replica, State.READY, self._scenario.draw_load_time(model, self._draws(f"load {model}")))

    def _wake_time(self, model: str) -> float:
        return self._scenario.draw_wake_time(model, self._draws(f"wake {model}"))

    def _switch(self, replica: Replica, state: State, seconds: float) -> None:
        replica.switching = True
        self._clock.at(self._clock.now + seconds, partial(self._switched, replica, state))

    def _switched(self, replica: Replica, state: State) -> None:
        record, now, replica.switching = replica.record, self._clock.now, False
        if not record.live:
            return
        if state is State.READY:
            self._change(replica, state=state, ready_at=record.ready_at or now, awake_at=now)
            self.timings.observe(replica.record)
            self.last_ready[record.model], replica.last_used = replica.record, now
        else:
            self._change(replica, state=state)
            self._grant(replica.job, replica.job.gpus.leave(record.id))
        self._follow(replica)
        if not record.ready_at:
            self._on_change(None)

    def _drain_job(self, job: Job) -> None:
        for replica in list(job.replicas.values()):
            self._drain(replica)
        self._on_change(None)

    def _drain(self, replica: Replica) -> None:
        if replica.record.live:
            self._change(replica, state=State.DRAINING)
            replica.serving = False
            patience = self._scenario.settings.longest_drain if replica.running else 0
            if not (patience and replica.job.record.ends_at):
                self._clock.at(self._clock.now + patience, partial(self._end, replica))

    def _end(self, replica: Replica) -> None:
        record, job = replica.record, replica.job
        if record.ended_at is None:
            self._change(replica, state=State.STOPPED, ended_at=self._clock.now)
            replica.serving = False
            del self.replicas[record.id], job.replicas[record.id]
            self.by_model[record.model].remove(replica)
            if not job.record.pooled:
                self._end_job(job)
            elif job.record.ended_at is None:
                self._grant(job, job.gpus.leave(record.id))
            self._on_change(None)

    def _end_job(self, job: Job) -> None:
        if job.record.ended_at is None:
            job.record = replace(job.record, ended_at=self._clock.now)
            self.ended.append(self.live.pop(job.record.id).record)
            for replica in list(job.replicas.values()):
                self._end(replica)
            self._on_change(None)

    def _change(self, replica: Replica, **fields: Any) -> None:
        replica.record = replace(replica.record, **fields)
