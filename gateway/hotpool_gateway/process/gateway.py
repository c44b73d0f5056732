"""The gateway's life as a process: starting, its chores, reloading, draining."""

import asyncio
import logging
import signal
import socket
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

from hotpool_core.errors import SettingsError, unavailable
from hotpool_core.settings import Settings, load
from hotpool_core.settings.reload import require_reloadable
from hotpool_core.tasks import collect_garbage_less, first_of, in_background, wait_for
from hotpool_gateway.accounting.limits.ledger import SYNC_INTERVAL
from hotpool_gateway.accounting.limits.quotas import month_of
from hotpool_gateway.accounting.usage.recorder import FLUSH_INTERVAL
from hotpool_gateway.chores import every
from hotpool_gateway.control.admission import folder_lock
from hotpool_gateway.control.demand import EXCHANGE_INTERVAL
from hotpool_gateway.control.gpu_hours import CHARGE_INTERVAL
from hotpool_gateway.control.peers import REPORT_INTERVAL
from hotpool_gateway.process.deployment import taking_up
from hotpool_gateway.process.metrics import SHARE_INTERVAL
from hotpool_gateway.process.server import address_of, require_protection, serving, tls_context, url_of
from hotpool_gateway.process.wiring import Parts
from hotpool_gateway.storage.database import Database, DatabaseUnavailable
from hotpool_scheduler.reconciler import STEP

log = logging.getLogger(__name__)

_LAST_WRITES = 12


class Gateway:
    _stop_accepting: Callable[[], Awaitable[None]]

    def __init__(
        self,
        settings: Settings,
        database: Database,
        deployment: str,
        listener: socket.socket,
        log_stream: BinaryIO,
        cleanup: AsyncExitStack,
    ) -> None:
        self.url = url_of(listener, settings.tls)
        self._public_url = settings.public_url or self.url
        self._listener = listener
        self._parts = Parts(settings, database, deployment, self._public_url, log_stream, self._why_not_ready, cleanup)
        self.keys, self.fleet, self.sessions = self._parts.keys, self._parts.fleet, self._parts.sessions

    @classmethod
    @asynccontextmanager
    async def running(
        cls, settings: Settings, listener: socket.socket, log_stream: BinaryIO, *, stop_replicas: bool = False
    ) -> AsyncIterator["Gateway"]:
        """Serve for the length of the block. Replicas outlive it, unless `stop_replicas`."""
        _require_servable(settings, listener)
        if settings.tls:
            tls_context(settings.tls)
        async with AsyncExitStack() as stack:
            stack.enter_context(folder_lock(settings))
            database = await stack.enter_async_context(Database.as_it_is(settings))
            deployment = await stack.enter_async_context(taking_up(database, settings))
            gateway = cls(settings, database, deployment, listener, log_stream, stack)
            parts = gateway._parts
            await stack.enter_async_context(parts.fleet.running())
            await gateway._restore_budgets()
            await parts.standing.join()
            stack.push_async_callback(gateway._leave)
            await stack.enter_async_context(in_background(*gateway._chores()))
            server = await stack.enter_async_context(serving(parts, listener, settings.tls))
            gateway._stop_accepting = partial(server.stop_accepting, listener)
            if stop_replicas:
                stack.push_async_callback(parts.reconciler.stop_all)
            stack.push_async_callback(parts.in_flight.abort_all)
            await stack.enter_async_context(in_background(parts.standing.seek_the_lead()))
            collect_garbage_less()
            log.info("listening on %s", address_of(listener, settings.tls), extra={"url": gateway.url})
            yield gateway

    async def reload(self, file: Path) -> None:
        """All of the file takes effect or, with an error in the log, none of it."""
        try:
            settings = await asyncio.to_thread(load, file)
            _require_servable(settings, self._listener)
            require_reloadable(self._parts.settings, settings, {record.cluster for record in self.fleet.live})
        except SettingsError as error:
            log.error("the settings were not reloaded: %s", error)
        else:
            self._parts.configure(settings)
            log.info("the settings were reloaded")

    async def drain(self) -> None:
        """Fail `/ready`, and wait for the requests in flight, at most for `drain_timeout`."""
        standing, settings = self._parts.standing, self._parts.settings
        standing.draining = True
        chores = []
        if standing.roll.serving:  # the last process serves on for as long as it can
            standing.resign()
            await asyncio.sleep(settings.drain_notice)
            await self._stop_accepting()
            chores.append(every(0.5, self._send_away_the_cold))
        with suppress(TimeoutError):
            await wait_for(first_of(self._parts.in_flight.idle(), *chores), settings.drain_timeout)

    async def _send_away_the_cold(self) -> None:
        """No new replica can link to this process any more. The SDK's retry goes to another."""
        error = unavailable("This gateway is shutting down. Try again.", code="shutting_down", retry_after=1)
        for pool in self.fleet.pools.values():
            pool.turn_away(error, only_cold=True)

    def _chores(self) -> list[Coroutine[Any, Any, None]]:
        parts, records = self._parts, self.fleet.records
        return [
            parts.request_log.run(),
            parts.relays.run(),
            every(SYNC_INTERVAL, parts.ledger.sync),
            every(FLUSH_INTERVAL, parts.usage.flush),
            every(1, lambda: parts.gate.forget_revoked()),  # a reload may replace the gate
            every(EXCHANGE_INTERVAL, self.fleet.exchange_demand),
            every(CHARGE_INTERVAL, records.gpu_hours.charge),
            every(REPORT_INTERVAL, parts.standing.report),
            every(REPORT_INTERVAL, parts.standing.look_at_redis),
            every(STEP, parts.standing.follow),
            every(1, parts.notifications.listen),
            *([every(SHARE_INTERVAL, parts.shared_metrics.share)] if parts.shared_metrics else []),
            every(60, self._restore_budgets),
            every(10, parts.batch_context.batches.tidy),
            every(60, parts.batch_context.prune),
            *(every(30, store.prune) for store in parts.local_stores),
            every(60, parts.prune_responses),
            every(60, parts.memory.save),
            every(60, records.prune),
            every(600, parts.keys.prune),
            every(600, parts.usage.prune),
            every(60, parts.reports.charging.settle),
            every(5, parts.daily_counts.flush),
        ]

    async def _restore_budgets(self) -> None:
        start, _ = month_of(time.time())
        self._parts.limiter.restore_month(start, await self._parts.reports.tokens_since(start))

    async def _leave(self) -> None:
        try:
            async with asyncio.timeout(_LAST_WRITES):
                await self._write_last_counts()
                await self._parts.standing.leave()
                if self._parts.shared_metrics:
                    await self._parts.shared_metrics.leave()
        except TimeoutError:
            log.error("%d usage records are lost: the database does not answer", self._parts.usage.buffered)

    async def _write_last_counts(self) -> None:
        await self._parts.ledger.sync()
        try:
            await self._parts.usage.flush()
            await self._parts.daily_counts.flush()
            await self.fleet.exchange_demand()
            if not self._parts.standing.roll.serving:
                await self.fleet.records.load.flush()
        except DatabaseUnavailable as error:
            log.error("%d usage records are lost: %s", self._parts.usage.buffered, error)

    def _why_not_ready(self) -> str | None:
        if self._parts.standing.draining:
            return "This gateway is shutting down."
        return None if self.fleet.settled else "This gateway is still finding its replicas."


def _require_servable(settings: Settings, listener: socket.socket) -> None:
    require_protection(listener, settings)
    for cluster in settings.clusters:
        settings.require_reachable(cluster, settings.public_url or url_of(listener, settings.tls))


class Signals:
    """Signals, by name, as something to await. Make it inside the running loop."""

    def __init__(self, *names: str) -> None:
        self._received = asyncio.Semaphore(0)
        loop = asyncio.get_running_loop()
        for name in names:
            if number := getattr(signal, name, None):
                signal.signal(number, lambda *_: loop.call_soon_threadsafe(self._received.release))

    async def next(self) -> None:
        await self._received.acquire()
