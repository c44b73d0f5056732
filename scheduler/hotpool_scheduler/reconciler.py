"""Carries out the policy. It works from what is stored, so after a restart it goes on where it was."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from functools import partial

from hotpool_core.errors import Outage
from hotpool_core.settings import Settings
from hotpool_scheduler.fleet import Fleet, Snapshot, as_steered
from hotpool_scheduler.jobs import ClusterJobs
from hotpool_scheduler.launcher import Launcher
from hotpool_scheduler.policy import Policy

log = logging.getLogger(__name__)

STEP = 0.5
FAILURE_MEMORY = 6 * 3600
LOST_AFTER_HEARTBEATS = 12


class Reconciler:
    def __init__(self, settings: Settings, fleet: Fleet, launcher: Callable[[str], Launcher], public_url: str) -> None:
        self._fleet = fleet
        self._launcher = launcher
        self._public_url = public_url
        self._clusters: dict[str, ClusterJobs] = {}
        self._steered = Snapshot([])
        self.configure(settings)

    def configure(self, settings: Settings) -> None:
        """Earlier failures are forgotten: the operator may just have mended their cause."""
        self._configured, self._configured_at = settings, time.time()
        self._apply()

    def _apply(self) -> None:
        self._settings = settings = as_steered(self._configured, self._steered)
        self._policy = Policy(settings)
        for name in settings.clusters:
            if name not in self._clusters:
                self._clusters[name] = ClusterJobs(name, self._fleet, self._public_url)
            self._clusters[name].configure(settings, self._launcher(name))

    async def run(self) -> None:
        """Each cluster has a loop of its own, so one that hangs delays no other."""
        loops: dict[str, asyncio.Task[None]] = {}

        async def step() -> None:
            for name in self._clusters.keys() - loops.keys():
                loops[name] = group.create_task(_repeat(self._clusters[name].step, self._clusters[name].until_due))
            await self.step()
            # A cluster that has left the settings is followed until its last job is gone.
            for name in [name for name in loops if name not in self._settings.clusters and self._clusters[name].idle]:
                loops.pop(name).cancel()
                del self._clusters[name]

        async with asyncio.TaskGroup() as group:
            await _repeat(step, partial(asyncio.sleep, STEP))

    async def step(self) -> None:
        snapshot = await self._fleet.snapshot(ended_since=max(self._configured_at, time.time() - FAILURE_MEMORY))
        if (snapshot.maintenance, snapshot.sizes) != (self._steered.maintenance, self._steered.sizes):
            self._steered = snapshot
            self._apply()
        await asyncio.sleep(0.001)  # in a large fleet, the snapshot and the policy each hold the event loop a while
        now = time.time()
        decisions = self._policy.decide(snapshot, now)
        await self._fleet.carry_out(decisions)
        await self._give_up_on_lost_nodes(snapshot, now)
        for jobs in self._clusters.values():
            jobs.notice(snapshot)

    async def stop_all(self) -> None:
        """End every job that Hotpool started, and wait until it is gone. `run` must have ended."""
        for job in (await self._fleet.snapshot(ended_since=time.time())).jobs:
            if job.managed:
                await self._fleet.end(job.id, "Hotpool was stopped", failed=False)
        for cluster in self._clusters.values():
            await cluster.step()
            while cluster.jobs:
                await asyncio.sleep(0.1)
                await cluster.step()

    async def _give_up_on_lost_nodes(self, snapshot: Snapshot, now: float) -> None:
        for job in snapshot.jobs:
            cluster = self._settings.clusters.get(job.cluster)
            # A relay's link goes whenever Globus does, and the node waits for it to come back.
            relayed = cluster is not None and cluster.transport == "relay"
            link = self._settings.link
            patience = link.give_up_after if relayed else max(30, LOST_AFTER_HEARTBEATS * link.heartbeat)
            if now - snapshot.unlinked_since.get(job.id, now) > patience:
                await self._fleet.end(job.id, f"Its node has had no link for {patience:g} s.")


async def _repeat(step: Callable[[], Awaitable[None]], until_due: Callable[[], Awaitable[None]]) -> None:
    while True:
        try:
            await step()
        except Outage as error:
            log.warning("the scheduler waits for the database: %s", error)
            await asyncio.sleep(5)
        except Exception:  # a scheduler that died quietly would leave every model to run out
            log.exception("a step of the scheduler failed")
            await asyncio.sleep(5)
        await until_due()
