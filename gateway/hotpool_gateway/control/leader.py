"""This process among its peers: what it tells them, what it takes from them, and the leader's work."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import suppress

from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from hotpool_core.settings import Settings
from hotpool_core.tasks import first_of
from hotpool_gateway.batches.runner import Runner
from hotpool_gateway.chores import every
from hotpool_gateway.control import admission
from hotpool_gateway.control.controller import GatewayFleet
from hotpool_gateway.control.lease import Lease
from hotpool_gateway.control.peers import GONE_AFTER, Roll
from hotpool_gateway.control.scheduled import ScheduledFleet
from hotpool_gateway.storage.database import Database, DatabaseUnavailable
from hotpool_scheduler.fleet import ClusterState
from hotpool_scheduler.reconciler import Reconciler


class Standing(Collector):
    def __init__(
        self,
        settings: Settings,
        database: Database,
        fleet: GatewayFleet,
        scheduled: ScheduledFleet,
        scheduler: Reconciler,
        batches: Runner,
        redis_mark: Callable[[], Awaitable[str]],
    ) -> None:
        self.roll = Roll(database)
        self.draining = False
        self._lease = Lease(database, self.roll.id)
        self._fleet = fleet
        self._scheduled = scheduled
        self._scheduler = scheduler
        self._batches = batches
        self._redis_mark = redis_mark
        self._resigned = asyncio.Event()
        self._reported_at = time.monotonic()
        self._own = admission.report_of(settings)
        fleet.links.process = self.roll.id if settings.redis else ""

    @property
    def leads(self) -> bool:
        return bool(self._lease.epoch)

    async def join(self) -> None:
        await admission.join(self.roll, self._own, self.look_at_redis)
        self._take_in()

    async def look_at_redis(self) -> None:
        self._own.redis = await self._redis_mark()

    async def leave(self) -> None:
        with suppress(DatabaseUnavailable):
            await self.roll.strike(self.roll.id)

    async def report(self) -> None:
        own, fleet = self._own, self._fleet
        own.draining, own.links, own.epoch = self.draining, fleet.links.replicas, self._lease.epoch
        own.holds, own.contacts = (fleet.holds, fleet.contacts) if self.leads else ({}, {})
        await self.roll.exchange(own)
        self._reported_at = time.monotonic()
        self._take_in()

    async def follow(self) -> None:
        """The leader's scheduler does this for it."""
        if not self.leads:
            await self._fleet.refresh(ended_since=time.time() - 60)

    async def seek_the_lead(self) -> None:
        try:
            await first_of(self._lease.run(self._lead, alone=not self._own.shares), self._resigned.wait())
        finally:
            await self._lease.give_up()

    def resign(self) -> None:
        self._resigned.set()

    def collect(self) -> Iterator[Metric]:
        answers = time.monotonic() - self._reported_at < GONE_AFTER
        yield GaugeMetricFamily(
            "hotpool_leader", "Whether it runs the scheduler and the batches.", self.leads and answers
        )
        yield GaugeMetricFamily("hotpool_database_up", "Whether it can write to the database.", answers)
        reachable = GaugeMetricFamily("hotpool_cluster_reachable", "As of the leader's last poll.", labels=["cluster"])
        for name in self._fleet.settings.clusters:
            reachable.add_metric([name], self._fleet.cluster(name)[0] is not ClusterState.UNREACHABLE)
        yield reachable

    def _take_in(self) -> None:
        fleet, others = self._fleet, self.roll.others.values()
        fleet.links.linked_elsewhere = {replica for report in others for replica in report.links}
        fleet.links.introduce(self.roll.serving)
        fleet.has_the_last_word = self.leads or not self.roll.others
        if not self.leads and (leader := self.roll.leader):
            fleet.holds = leader.holds
            fleet.contacts.update(leader.contacts)

    async def _lead(self) -> None:
        await self._batches.report_backlogs()
        await first_of(
            self._scheduler.run(),
            self._batches.run(),
            every(60, self._fleet.records.load.flush),
            every(5, self._scheduled.forget_old_blueprints),  # by its settings, which another's may lag behind
        )
