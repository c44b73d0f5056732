"""The gateway's life as a process: starting, its chores, reloading, draining."""

import asyncio
import logging
import signal
import socket
import sys
from collections.abc import AsyncIterator, Collection
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from hotpool_core.errors import SettingsError, unavailable
from hotpool_core.settings import Settings
from hotpool_core.settings.loader import load_text, text_of
from hotpool_core.tasks import every, first_of, in_background, wait_for
from hotpool_gateway.control.joining import folder_lock
from hotpool_gateway.process import runtime
from hotpool_gateway.process.deployment import taking_up
from hotpool_gateway.process.server import Server, address_of, require_protection, serving, tls_context, url_of
from hotpool_gateway.process.wiring import Parts
from hotpool_gateway.process.workers import LastGood
from hotpool_gateway.storage.database import Database, DatabaseUnavailable

log = logging.getLogger(__name__)

_LAST_WRITES = 12
_BUDGETS_WITHIN = 5
_NEED_A_RESTART = ("public_url", "data_dir", "database", "redis", "secret_key", "tls", "usage")
_FIND_THE_JOBS = ("scheduler", "globus_compute", "transport", "folder")


class Gateway:
    def __init__(self, parts: Parts, server: Server, listener: socket.socket) -> None:
        self.url = url_of(listener, parts.settings.tls)
        self.keys, self.controller, self.sessions = parts.identity.keys, parts.controller, parts.sessions
        self.health = parts.health
        self._parts = parts
        self._server = server
        self._listener = listener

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
            public_url = settings.public_url or url_of(listener, settings.tls)
            parts = Parts(settings, database, deployment, public_url, log_stream, stack)
            await stack.enter_async_context(parts.controller.running())
            await parts.accounting.restore_budgets()
            await parts.member.join()
            stack.push_async_callback(_leave, parts)
            chores = [every(seconds, chore) for seconds, chore in parts.chores()]
            await stack.enter_async_context(in_background(parts.request_log.run(), parts.relays.run(), *chores))
            gateway = cls(parts, await stack.enter_async_context(serving(parts, listener, settings.tls)), listener)
            if stop_replicas:
                stack.push_async_callback(parts.scheduler.stop_all)
            stack.push_async_callback(parts.in_flight.abort_all)
            await stack.enter_async_context(in_background(parts.member.seek_the_lead(parts.leaders_work)))
            runtime.tune()
            log.info("listening on %s", address_of(listener, settings.tls), extra={"url": gateway.url})
            yield gateway

    async def reload(self, file: Path, last_good: LastGood) -> None:
        """All of the file takes effect or, with an error in the log, none of it."""
        try:
            text = await asyncio.to_thread(text_of, file)
            settings = await asyncio.to_thread(load_text, text, file)
            _require_servable(settings, self._listener)
            in_use = {job.cluster for job in self.controller.view().live_jobs}
            require_reloadable(self._parts.settings, settings, in_use)
        except SettingsError as error:
            log.error("the settings were not reloaded: %s", error)
            last_good.refusal = str(error)
            self.health.note_reload(last_good.refusal)
        else:
            self._parts.configure(settings)
            last_good.text, last_good.refusal = text, None
            self.health.note_reload(None)
            with suppress(DatabaseUnavailable, TimeoutError):  # a chore does it later
                await wait_for(self._parts.accounting.restore_budgets(), _BUDGETS_WITHIN)
            log.info("the settings were reloaded")

    async def drain(self) -> None:
        """Fail `/ready`, and wait for the requests in flight, at most for `drain_timeout`."""
        member, settings = self._parts.member, self._parts.settings
        member.draining = True
        chores = []
        if not member.is_last:  # the last process serves on for as long as it can
            member.resign()
            await asyncio.sleep(settings.drain_notice)
            await self._server.stop_accepting(self._listener)
            chores.append(every(0.5, self._send_away_the_cold))
        with suppress(TimeoutError):
            await wait_for(first_of(self._parts.in_flight.idle(), *chores), settings.drain_timeout)

    async def _send_away_the_cold(self) -> None:
        """No new replica can link to this process any more. The SDK's retry goes to another."""
        error = unavailable("This gateway is shutting down. Try again.", code="shutting_down", retry_after=1)
        for replica_set in self.controller.replica_sets.values():
            replica_set.turn_away(error, only_cold=True)


async def _leave(parts: Parts) -> None:
    recorder = parts.accounting.recorder
    try:
        async with asyncio.timeout(_LAST_WRITES):
            try:
                await parts.accounting.flush()
                await parts.agents.daily_counts.flush()
            except DatabaseUnavailable as error:
                log.error("%d usage records are lost: %s", recorder.buffered, error)
            await parts.member.leave()
            if parts.shared_metrics:
                await parts.shared_metrics.leave()
    except TimeoutError:
        log.error("%d usage records are lost: the database does not answer", recorder.buffered)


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
                if sys.platform != "win32":
                    signal.pthread_sigmask(signal.SIG_UNBLOCK, [number])  # the command holds SIGHUP back until now

    async def next(self) -> None:
        await self._received.acquire()


def require_reloadable(before: Settings, after: Settings, clusters_in_use: Collection[str]) -> None:
    changed = [name for name in _NEED_A_RESTART if getattr(before, name) != getattr(after, name)]
    if before.compute_client != after.compute_client and any(c.globus_compute for c in before.clusters.values()):
        changed.append("globus_compute")
    if changed:
        raise SettingsError(f"A change of {', '.join(f'`{name}`' for name in changed)} needs a restart.")
    for name in before.clusters.keys() & clusters_in_use:
        old, new = before.clusters[name], after.clusters.get(name)
        if any(getattr(old, key) != getattr(new, key) for key in _FIND_THE_JOBS) if new else old.transport == "relay":
            raise SettingsError(f"The jobs on {name} would be lost by this change. Drain that cluster first.")
