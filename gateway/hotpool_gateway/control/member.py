"""This process among its peers: joining them, reporting to them, leading them, and leaving."""

import asyncio
import time
from contextlib import suppress
from functools import partial

from redis.asyncio import Redis

from hotpool_core.settings import Settings
from hotpool_core.tasks import Chore, Chores, first_of
from hotpool_gateway.accounting.usage.recorder import UsageRecorder
from hotpool_gateway.control import joining
from hotpool_gateway.control.controller import Controller
from hotpool_gateway.control.lease import Lease
from hotpool_gateway.control.peers import GONE_AFTER, REPORT_INTERVAL, Peers, Report
from hotpool_gateway.storage.database import Database, DatabaseUnavailable
from hotpool_scheduler.policy.obstacles import LONGEST_BACKOFF
from hotpool_scheduler.reconciler import STEP


class Member:
    def __init__(
        self,
        settings: Settings,
        database: Database,
        peers: Peers,
        controller: Controller,
        usage: UsageRecorder,
        redis: Redis | None,
        deployment: str,
    ) -> None:
        self.draining = False
        self.outage = ""  # why its last report did not reach the database
        self._peers = peers
        self._controller = controller
        self._usage = usage
        self._redis_mark = partial(joining.redis_mark, redis, deployment)
        self._lease = Lease(database, peers.id)
        self._report = joining.report_of(settings)
        self._reported_at = time.monotonic()
        self._resigned = asyncio.Event()

    @property
    def leads(self) -> bool:
        return bool(self._lease.epoch)

    @property
    def is_heard(self) -> bool:
        """Whether its reports reach the database."""
        return time.monotonic() - self._reported_at < GONE_AFTER

    @property
    def problems(self) -> dict[str, str]:
        return self._report.problems

    def note_problem(self, subject: str, problem: str | None) -> None:
        """None if there is none any more."""
        self._report.problems = {name: text for name, text in {**self.problems, subject: problem}.items() if text}

    async def everyone(self) -> dict[str, Report]:
        """By id. Its own report is there even while the database is down."""
        with suppress(DatabaseUnavailable):
            await self._peers.read()
        return self._peers.others | {self._peers.id: self._report}

    @property
    def is_last(self) -> bool:
        """Whether no other process takes new requests."""
        return not self._peers.serving

    async def join(self) -> None:
        await joining.join(self._peers, self._report, self._look_at_redis)
        await self._send_report()

    def chores(self) -> Chores:
        return [(REPORT_INTERVAL, self._send_report), (REPORT_INTERVAL, self._look_at_redis), (STEP, self._follow)]

    async def seek_the_lead(self, leaders_work: Chore) -> None:
        """Until it resigns."""
        try:
            await first_of(self._lease.run(leaders_work, alone=not self._report.shares), self._resigned.wait())
        finally:
            await self._lease.give_up()

    def resign(self) -> None:
        self._resigned.set()

    async def leave(self) -> None:
        with suppress(DatabaseUnavailable):
            await self._send_report()
            if self.is_last:
                await self._controller.load.flush()
            await self._peers.mark_gone(self._peers.id)

    async def _send_report(self) -> None:
        self._report.draining, self._report.epoch = self.draining, self._lease.epoch
        self._report.usage_written_until = self._usage.written_until
        try:
            await self._controller.exchange_reports(self._report)
        except DatabaseUnavailable as error:
            self.outage = str(error)
            raise
        self._reported_at, self.outage = time.monotonic(), ""

    async def _look_at_redis(self) -> None:
        self._report.redis = await self._redis_mark()

    async def _follow(self) -> None:
        """The leader's scheduler does this for it."""
        if not self.leads:
            await self._controller.refresh(ended_since=time.time() - LONGEST_BACKOFF)
