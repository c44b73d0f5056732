"""Where the gateway's parts are made and joined, and its life as a process."""

import asyncio
import logging
import signal
import socket
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, closing, contextmanager, suppress
from functools import partial
from typing import Any, BinaryIO

from filelock import FileLock, Timeout

from hotpool_core.errors import HotpoolError
from hotpool_core.settings import Settings
from hotpool_core.tasks import in_background
from hotpool_gateway.account.identity import identity_router
from hotpool_gateway.account.keys import keys_router
from hotpool_gateway.account.usage import own_usage_router
from hotpool_gateway.admin.clusters import clusters_router
from hotpool_gateway.admin.keys import admin_keys_router
from hotpool_gateway.admin.replicas import replicas_router
from hotpool_gateway.admin.usage import usage_router
from hotpool_gateway.app import App, GuardedApi
from hotpool_gateway.auth.gate import Gate
from hotpool_gateway.auth.globus import GlobusAuth
from hotpool_gateway.auth.keys import Keys
from hotpool_gateway.auth.owners import Owners
from hotpool_gateway.auth.tokens import GlobusTokens
from hotpool_gateway.auth.vault import Vault
from hotpool_gateway.database import Database, DatabaseUnavailable, make_data_dir
from hotpool_gateway.inference.accounting import record_usage
from hotpool_gateway.inference.catalog import Catalog
from hotpool_gateway.inference.first_routes import first_router
from hotpool_gateway.inference.metrics import Metrics
from hotpool_gateway.inference.models_routes import models_router
from hotpool_gateway.inference.owned_fields import OwnedFields
from hotpool_gateway.inference.route import InferenceRoute
from hotpool_gateway.inference.service import Inference, Meter
from hotpool_gateway.limits.counters import Counters, MemoryCounters
from hotpool_gateway.limits.ledger import SYNC_INTERVAL, Ledger
from hotpool_gateway.limits.limiter import Limiter
from hotpool_gateway.limits.quotas import month_of
from hotpool_gateway.limits.redis_counters import RedisCounters
from hotpool_gateway.listening import serving, url_of
from hotpool_gateway.request_log import RequestLog
from hotpool_gateway.shared_state import SqlSharedState
from hotpool_gateway.status_routes import status_router
from hotpool_gateway.upstreams.fleet import GatewayFleet
from hotpool_gateway.upstreams.link_route import LinkRoute
from hotpool_gateway.upstreams.records import ReplicaRecords
from hotpool_gateway.upstreams.relay import Relays
from hotpool_gateway.usage.recorder import FLUSH_INTERVAL, UsageRecorder
from hotpool_gateway.usage.reports import UsageReports
from hotpool_scheduler.reconciler import Reconciler
from hotpool_scheduler.sites import Sites, deployment_id

log = logging.getLogger(__name__)


class Gateway:
    def __init__(
        self,
        settings: Settings,
        database: Database,
        deployment: str,
        url: str,
        log_stream: BinaryIO,
        cleanup: AsyncExitStack,
    ) -> None:
        public_url, vault = settings.public_url or url, Vault.of(settings)
        self.url = url
        self.keys = Keys(database)
        for cluster in settings.clusters:
            settings.require_reachable(cluster, public_url)
        shared = SqlSharedState(database)
        sites = cleanup.enter_context(closing(Sites(settings, shared, deployment)))
        self.fleet = GatewayFleet(settings, ReplicaRecords(database), shared, vault.derive("join tokens"))
        launchers = {cluster: sites.launcher(cluster) for cluster in settings.clusters}
        self.reconciler = Reconciler(settings, self.fleet, launchers, public_url)
        self._relays = Relays(settings, self.fleet, sites)
        self._settings = settings
        self._request_log = RequestLog(log_stream)
        self._draining = False

        owners = tokens = None
        if settings.auth.globus:
            globus = cleanup.enter_context(closing(GlobusAuth(settings.auth.globus)))
            owners = Owners(database, settings.auth, globus, vault)
            tokens = GlobusTokens(settings.auth, globus, public_url)
        self._gate = Gate(settings, self.keys, owners, tokens, tokens.how_to_log_in if tokens else "")

        self._ledger = Ledger(_counters(settings, cleanup))
        self._limiter = Limiter(settings, self._ledger)
        self._usage = UsageRecorder(database, settings.usage)
        self._reports = UsageReports(database, self._usage)

        catalog = Catalog(settings, self.fleet.pools)
        metrics = Metrics(self.fleet.pools, self._usage)
        meters: list[Meter] = [metrics.record, partial(record_usage, self._usage, catalog)]
        owned = OwnedFields(vault.derive("cache salts"))
        inference = Inference(catalog, self._limiter, owned, settings.media_hosts, meters)
        self._inference_route = InferenceRoute(settings, self._gate, inference, self._request_log)
        routers = [
            models_router(catalog, self.fleet),
            identity_router(settings.auth),
            keys_router(self.keys, owners, self._gate, catalog, settings.auth.max_key_life),
            own_usage_router(self._reports, self._limiter, catalog),
            first_router(catalog, self.fleet),
            replicas_router(self.fleet, database),
            clusters_router(settings, self.fleet, database),
            admin_keys_router(self.keys, self._gate, catalog),
            usage_router(self._reports, database),
            status_router(self._why_not_ready, metrics.render),
        ]
        api = GuardedApi(routers, self._gate, self._request_log)
        self._app = App(self._inference_route, LinkRoute(self.fleet), api)

    @classmethod
    @asynccontextmanager
    async def running(
        cls, settings: Settings, listener: socket.socket, log_stream: BinaryIO, *, stop_replicas: bool = False
    ) -> AsyncIterator["Gateway"]:
        """Serve for the length of the block. Replicas outlive it, unless `stop_replicas`."""
        async with AsyncExitStack() as stack:
            stack.enter_context(_only_gateway(settings))
            database = await stack.enter_async_context(Database.open(settings))
            deployment = await deployment_id(SqlSharedState(database))
            gateway = cls(settings, database, deployment, url_of(listener, settings.tls), log_stream, stack)
            await gateway._restore_budgets()
            stack.push_async_callback(gateway._write_last_counts)
            await stack.enter_async_context(gateway.fleet.running())
            await stack.enter_async_context(in_background(*gateway._chores()))
            await stack.enter_async_context(serving(gateway._app, listener, settings.tls))
            if stop_replicas:
                stack.push_async_callback(gateway.reconciler.stop_all)
            stack.push_async_callback(gateway._inference_route.abort_all)
            await stack.enter_async_context(in_background(gateway.reconciler.run()))
            log.info("listening on %s", gateway.url, extra={"url": gateway.url})
            yield gateway

    async def drain(self) -> None:
        """Fail `/ready`, and wait for the requests in flight, at most for `drain_timeout`."""
        self._draining = True
        with suppress(TimeoutError):
            async with asyncio.timeout(self._settings.drain_timeout):
                await self._inference_route.idle()

    def _chores(self) -> list[Coroutine[Any, Any, None]]:
        return [
            self._request_log.run(),
            self._relays.run(),
            _every(SYNC_INTERVAL, self._ledger.sync),
            _every(FLUSH_INTERVAL, self._usage.flush),
            _every(1, self._gate.forget_revoked),
            _every(60, self._restore_budgets),
            _every(60, self.fleet.records.prune),
            _every(600, self.keys.prune),
            _every(600, self._usage.prune),
        ]

    async def _restore_budgets(self) -> None:
        start, _ = month_of(time.time())
        self._limiter.restore_month(start, await self._reports.tokens_since(start))

    async def _write_last_counts(self) -> None:
        await self._ledger.sync()
        try:
            await self._usage.flush()
        except DatabaseUnavailable as error:
            log.error("%d usage records are lost: %s", self._usage.buffered, error)

    def _why_not_ready(self) -> str | None:
        if self._draining:
            return "This gateway is shutting down."
        return None if self.fleet.settled else "This gateway is still finding its replicas."


class StopSignals:
    """Ctrl-C and its kin, as something to await. Make it inside the running loop."""

    def __init__(self, *names: str) -> None:
        self._received = asyncio.Semaphore(0)
        loop = asyncio.get_running_loop()
        for name in ("SIGINT", "SIGTERM", *names):
            if number := getattr(signal, name, None):
                signal.signal(number, lambda *_: loop.call_soon_threadsafe(self._received.release))

    async def next(self) -> None:
        await self._received.acquire()


@contextmanager
def _only_gateway(settings: Settings) -> Iterator[None]:
    """Two schedulers on one set of records would each submit the other's jobs."""
    make_data_dir(settings.data_dir)
    lock = FileLock(settings.data_dir / "serve.lock")
    try:
        lock.acquire(blocking=False)
    except Timeout:
        raise HotpoolError(f"Another Hotpool uses {settings.data_dir}. Stop it, or use another data folder.") from None
    try:
        yield
    finally:
        lock.release()


def _counters(settings: Settings, cleanup: AsyncExitStack) -> Counters:
    if not settings.redis:
        return MemoryCounters()
    counters = RedisCounters(settings.redis.get_secret_value())
    cleanup.push_async_callback(counters.aclose)
    return counters


async def _every(seconds: float, chore: Callable[[], Awaitable[None]]) -> None:
    while True:
        try:
            await chore()
        except DatabaseUnavailable:
            pass  # the scheduler logs the outage, and each chore catches up after it
        except Exception:
            log.exception("a background task failed, and will be tried again")
        await asyncio.sleep(seconds)
