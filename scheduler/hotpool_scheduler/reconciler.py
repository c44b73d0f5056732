"""Carries out the policy. It works from what is stored, so after a restart it goes on where it was."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Mapping

from hotpool_core.replicas import State
from hotpool_core.settings import Settings
from hotpool_scheduler.fleet import Fleet, FleetUnavailable, Snapshot
from hotpool_scheduler.jobs import ClusterJobs
from hotpool_scheduler.launcher import Launcher
from hotpool_scheduler.local import LocalLauncher
from hotpool_scheduler.policy import Start, Stop, decide

log = logging.getLogger(__name__)

STEP = 0.5
FAILURE_MEMORY = 6 * 3600
LOST_AFTER_HEARTBEATS = 12


class Reconciler:
    def __init__(self, settings: Settings, fleet: Fleet, launchers: Mapping[str, Launcher], public_url: str) -> None:
        self._settings = settings
        self._fleet = fleet
        self._started_at = time.time()
        self._clusters = [
            ClusterJobs(name, settings, launcher, fleet, public_url) for name, launcher in launchers.items()
        ]

    async def run(self) -> None:
        """Each cluster has a loop of its own, so one that hangs delays no other."""
        await asyncio.gather(_repeat(self.step), *(_repeat(cluster.step) for cluster in self._clusters))

    async def step(self) -> None:
        now = time.time()
        # Failures from before a restart are forgotten: the operator may just have mended their cause.
        snapshot = await self._fleet.snapshot(ended_since=max(self._started_at, now - FAILURE_MEMORY))
        await self._give_up_on_lost_nodes(snapshot, now)
        for decision in decide(self._settings, snapshot, now):
            match decision:
                case Start(model, cluster, reason):
                    replica_id = await self._fleet.add(model, cluster)
                    log.info("starting %s on %s: %s", model, cluster, reason, extra={"replica": replica_id})
                case Stop(replica, reason):
                    log.info("stopping %s: %s", replica.model, reason, extra={"replica": replica.id})
                    if replica.state is State.READY:
                        await self._fleet.drain(replica.id)
                    else:
                        await self._fleet.end(replica.id, State.STOPPED, reason)

    async def stop_all(self) -> None:
        """End every replica that Hotpool started, and wait until its job is gone. `run` must have ended."""
        for replica in (await self._fleet.snapshot(ended_since=time.time())).replicas:
            if replica.managed:
                await self._fleet.end(replica.id, State.STOPPED, "Hotpool was stopped")
        for cluster in self._clusters:
            while await cluster.launcher.poll():
                await cluster.step()
                await asyncio.sleep(0.1)

    async def _give_up_on_lost_nodes(self, snapshot: Snapshot, now: float) -> None:
        patience = max(30, LOST_AFTER_HEARTBEATS * self._settings.link.heartbeat)
        for replica, since in snapshot.unlinked_since.items():
            if now - since > patience:
                await self._fleet.end(replica, State.FAILED, f"Its node has had no link for {patience:g} s.")


def launchers_for(settings: Settings) -> dict[str, Launcher]:
    jobs = settings.data_dir / "jobs"
    return {name: LocalLauncher(jobs / name, cluster.env) for name, cluster in settings.clusters.items()}


async def _repeat(step: Callable[[], Awaitable[None]]) -> None:
    while True:
        pause = STEP
        try:
            await step()
        except FleetUnavailable as error:
            log.warning("the scheduler waits for the database: %s", error)
            pause = 5
        except Exception:  # a scheduler that died quietly would leave every model to run out
            log.exception("a step of the scheduler failed")
            pause = 5
        await asyncio.sleep(pause)
