"""Where the gateway's parts are made and joined, and its life as a process."""

import asyncio
import logging
import signal
import socket
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from typing import BinaryIO

from filelock import FileLock, Timeout

from hotpool_core.errors import HotpoolError
from hotpool_core.settings import Settings
from hotpool_core.tasks import in_background
from hotpool_gateway.admin.replicas import replicas_router
from hotpool_gateway.app import App, GuardedApi
from hotpool_gateway.auth.keys import Keys
from hotpool_gateway.database import Database, DatabaseUnavailable, make_data_dir
from hotpool_gateway.inference.catalog import Catalog
from hotpool_gateway.inference.metrics import Metrics
from hotpool_gateway.inference.models_routes import models_router
from hotpool_gateway.inference.route import InferenceRoute
from hotpool_gateway.inference.service import Inference
from hotpool_gateway.listening import serving, url_of
from hotpool_gateway.request_log import RequestLog
from hotpool_gateway.status_routes import status_router
from hotpool_gateway.upstreams.fleet import GatewayFleet
from hotpool_gateway.upstreams.link_route import LinkRoute
from hotpool_gateway.upstreams.records import ReplicaRecords
from hotpool_scheduler.reconciler import Reconciler, launchers_for

log = logging.getLogger(__name__)


class Gateway:
    def __init__(self, settings: Settings, database: Database, url: str, log_stream: BinaryIO) -> None:
        self.url = url
        self.keys = Keys(database)
        self.fleet = GatewayFleet(settings, ReplicaRecords(database))
        self.reconciler = Reconciler(settings, self.fleet, launchers_for(settings), settings.public_url or url)
        self._settings = settings
        self._request_log = RequestLog(log_stream)
        self._draining = False

        catalog = Catalog(settings, self.fleet.pools)
        metrics = Metrics(self.fleet.pools)
        inference = Inference(catalog, settings.media_hosts, meters=[metrics.record])
        self._inference_route = InferenceRoute(settings, self.keys, inference, self._request_log)
        routers = [
            models_router(catalog, self.fleet),
            replicas_router(self.fleet),
            status_router(self._why_not_ready, metrics.render),
        ]
        api = GuardedApi(routers, self.keys, self._request_log)
        self._app = App(self._inference_route, LinkRoute(self.fleet), api)

    @classmethod
    @asynccontextmanager
    async def running(
        cls, settings: Settings, listener: socket.socket, log_stream: BinaryIO, *, stop_replicas: bool = False
    ) -> AsyncIterator["Gateway"]:
        """Serve for the length of the block. Replicas outlive it, unless `stop_replicas`."""
        with _only_gateway(settings):
            async with Database.open(settings) as database:
                gateway = cls(settings, database, url_of(listener, settings.tls), log_stream)
                async with (
                    gateway.fleet.running(),
                    in_background(gateway._request_log.run(), _every(60, gateway.fleet.records.prune)),
                    serving(gateway._app, listener, settings.tls),
                ):
                    log.info("listening on %s", gateway.url, extra={"url": gateway.url})
                    try:
                        async with in_background(gateway.reconciler.run()):
                            yield gateway
                    finally:
                        if stop_replicas:
                            await gateway.reconciler.stop_all()

    async def drain(self) -> None:
        """Fail `/ready`, and wait for the requests in flight, at most for `drain_timeout`."""
        self._draining = True
        with suppress(TimeoutError):
            async with asyncio.timeout(self._settings.drain_timeout):
                await self._inference_route.idle()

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


async def _every(seconds: float, chore: Callable[[], Awaitable[None]]) -> None:
    while True:
        with suppress(DatabaseUnavailable):
            await chore()
        await asyncio.sleep(seconds)
