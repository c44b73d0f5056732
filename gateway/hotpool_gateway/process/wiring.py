"""Where the gateway's parts are made and joined.

What holds state is made once. What only reads the settings is made anew at each reload, and a request in flight keeps
the parts that it began with.
"""

import asyncio
from collections.abc import Awaitable
from contextlib import AsyncExitStack, closing
from functools import partial
from typing import BinaryIO

from prometheus_client import CollectorRegistry, ProcessCollector
from starlette.types import ASGIApp, Receive, Scope, Send

from hotpool_core.link import frames
from hotpool_core.settings import Settings
from hotpool_core.tasks import Chores, every, first_of
from hotpool_gateway.accounting.feature import AccountingFeature
from hotpool_gateway.accounting.limits.counters import MemoryCounters
from hotpool_gateway.accounting.limits.redis_counters import NO_RETRIES, RedisCounters
from hotpool_gateway.accounting.usage.routes import own_usage_router
from hotpool_gateway.admin.feature import admin_routers
from hotpool_gateway.agents.feature import AgentsFeature
from hotpool_gateway.batches.context import BatchContext
from hotpool_gateway.batches.file_tasks.errand_routes import errand_router
from hotpool_gateway.batches.file_tasks.run import Reach
from hotpool_gateway.batches.file_tasks.runner import FileTaskRunner
from hotpool_gateway.batches.routes import batch_routers
from hotpool_gateway.batches.runner import Runner
from hotpool_gateway.console.app import Console
from hotpool_gateway.console.converters import Converters
from hotpool_gateway.console.sessions import Sessions
from hotpool_gateway.control.controller import Controller
from hotpool_gateway.control.member import Member
from hotpool_gateway.control.peers import Peers
from hotpool_gateway.control.provenances import Provenances
from hotpool_gateway.control.scheduling import ScheduledFleet
from hotpool_gateway.http.cors import open_to
from hotpool_gateway.http.holdings import Holdings
from hotpool_gateway.http.requests import InFlight, RequestLog
from hotpool_gateway.identity.feature import IdentityFeature
from hotpool_gateway.inference.admit import Inference
from hotpool_gateway.inference.argonne_routes import argonne_router
from hotpool_gateway.inference.meter import Meter
from hotpool_gateway.inference.owned_fields import OwnedFields
from hotpool_gateway.inference.route import InferenceRoutes
from hotpool_gateway.links.relay import Relays
from hotpool_gateway.links.route import LinkRoute
from hotpool_gateway.process.api import GuardedApi, api_holdings, status_router
from hotpool_gateway.process.health import LOOK_INTERVAL, Health
from hotpool_gateway.process.metrics import SHARE_INTERVAL, ProcessState, SharedMetrics, as_text
from hotpool_gateway.process.runtime import TRIM_INTERVAL, give_memory_back
from hotpool_gateway.routing.catalog import Catalog
from hotpool_gateway.routing.model_routes import models_router
from hotpool_gateway.routing.status_route import service_status_router
from hotpool_gateway.storage.database import Database
from hotpool_gateway.storage.expiring.notifications import Notifications, RedisNotifications
from hotpool_gateway.storage.expiring.redis_store import RedisStore, redis_of
from hotpool_gateway.storage.expiring.store import ExpiringStore, MemoryStore
from hotpool_gateway.storage.facts import SqlSharedState
from hotpool_gateway.storage.vault import Vault
from hotpool_scheduler.reconciler import Reconciler
from hotpool_scheduler.sites import Sites

_STORE_SIZE = 512 << 20


class Parts:
    """It is also the ASGI application."""

    def __init__(
        self,
        settings: Settings,
        database: Database,
        deployment: str,
        public_url: str,
        log_stream: BinaryIO,
        cleanup: AsyncExitStack,
    ) -> None:
        self._database = database
        self._deployment = deployment
        self._public_url = public_url
        self._vault = vault = Vault.of(settings)
        self._redis = redis = redis_of(settings)
        self._own_chores: Chores = [(TRIM_INTERVAL, give_memory_back)]
        counted = redis_of(settings, **NO_RETRIES)
        counters = RedisCounters(counted, deployment) if counted else MemoryCounters()
        for client in filter(None, (counted, redis)):
            cleanup.push_async_callback(client.aclose)
        self.request_log = RequestLog(log_stream)
        self.in_flight = InFlight()
        self._holdings, self._api_holdings = Holdings(**_room_for_inference(settings)), api_holdings()
        self._registry = registry = CollectorRegistry()

        peers = Peers(database)
        self.controller = Controller(settings, database, vault, peers)
        self.accounting = AccountingFeature(settings, database, counters, peers.id)
        self.member = Member(settings, database, peers, self.controller, self.accounting.recorder, redis, deployment)
        self._sites = cleanup.enter_context(closing(Sites(settings, SqlSharedState(database), deployment)))
        self._scheduled = ScheduledFleet(self.controller, vault.derive("join tokens"))
        self.scheduler = Reconciler(settings, self._scheduled, self._sites.launcher, public_url)
        self.relays = Relays(self.controller, self._sites)

        self.identity = IdentityFeature(settings, database, vault, public_url, cleanup)
        notifications = RedisNotifications(redis, deployment) if redis else Notifications()
        self.agents = AgentsFeature(
            settings, database, self._expiring_store, notifications, registry, self.in_flight, public_url
        )
        cleanup.push_async_callback(self.agents.aclose)
        self._batches = BatchContext(database, settings)
        self._batch_runner = Runner(self._batches, self.controller.note_backlogs)
        self._reach = Reach(self._sites.runner, public_url, vault.derive("errands"))
        self.sessions = Sessions(database)
        self._replays, self._converters = asyncio.Lock(), Converters(deployment)
        self._provenances = Provenances(database)
        self._own_chores.append((1, self._provenances.store))

        ProcessCollector(registry=registry)
        registry.register(self.accounting.metrics)
        registry.register(ProcessState(self.controller, self.member))
        self.shared_metrics = SharedMetrics(registry, self._expiring_store("metrics"), peers.id) if redis else None
        if self.shared_metrics:
            self._own_chores.append((SHARE_INTERVAL, self.shared_metrics.share))
        self.health = Health(self.member, settings.data_dir, self._redis_problem if redis else None)
        registry.register(self.health)
        self._own_chores.append((LOOK_INTERVAL, self.health.look))
        self._make_app(settings)

    def __call__(self, scope: Scope, receive: Receive, send: Send) -> Awaitable[None]:
        return self._app(scope, receive, send)

    def configure(self, settings: Settings) -> None:
        for part in (self._sites, self.controller, self.scheduler, self.accounting, self.identity):
            part.configure(settings)
        self._holdings.configure(**_room_for_inference(settings))
        self._make_app(settings)

    def chores(self) -> Chores:
        parts = (
            self.controller,
            self.member,
            self.identity,
            self.accounting,
            self.agents,
            self._batches,
            self._converters,
        )
        return [*self._own_chores, *(chore for part in parts for chore in part.chores())]

    async def leaders_work(self) -> None:
        await self._batch_runner.report_backlogs()
        await first_of(
            self.scheduler.run(),
            self._batch_runner.run(),
            FileTaskRunner(self._batches, self._reach).run(),
            every(60, self.controller.load.flush),
            every(5, self._scheduled.forget_old_blueprints),  # by its settings, which another's may lag behind
        )

    def _make_app(self, settings: Settings) -> None:
        self.settings, controller, identity, accounting = settings, self.controller, self.identity, self.accounting
        catalog = self._provenances.catalog = Catalog(settings, controller.replica_sets)
        meter = Meter(catalog, accounting.limiter, accounting.recorder, accounting.metrics)
        owned = OwnedFields(self._vault.derive("cache salts"))
        inference = Inference(catalog, controller.view, accounting.limiter, meter, owned, settings.media_hosts)
        agents = self.agents.configure(settings, catalog, inference)
        self._batches.configure(settings, catalog, inference, agents.run, identity.absent)
        routers = [
            models_router(catalog, controller.view, self.agents.planner.tools_of, accounting.limiter),
            service_status_router(catalog, controller.view, accounting.reports),
            self._provenances.router(),
            *identity.routers(catalog.name_of, accounting.limiter.warnings),
            own_usage_router(accounting.reports, accounting.limiter, catalog.names_open_to, catalog.behind_agents_of),
            accounting.projects_router(identity.gate.membership),
            *self.agents.routers,
            *batch_routers(self._batches),
            errand_router(self._batches, self._reach.key),
            argonne_router(catalog, controller.view),
            *admin_routers(
                settings,
                self._database,
                catalog,
                controller,
                self.member,
                identity,
                accounting.reports,
                self._sites.launcher,
                self._replays,
            ),
            status_router(controller, self.member, self._render_metrics),
        ]
        api = GuardedApi(routers, identity.gate, self.request_log, self.in_flight, self._api_holdings)
        console = Console(self, self.sessions, identity.logins, self._converters, self._public_url)
        others = partial(_dispatch, LinkRoute(controller), console, api)
        routes = InferenceRoutes(
            settings,
            catalog,
            identity.gate,
            inference,
            agents.run,
            self.request_log,
            self.in_flight,
            self._holdings,
            others,
        )
        self._app = open_to(settings.cors_origins, routes)

    def _redis_problem(self) -> str | None:
        return self.accounting.ledger.problem or (self.shared_metrics.problem if self.shared_metrics else None)

    def _expiring_store(self, kind: str) -> ExpiringStore:
        if self._redis:
            return RedisStore(self._redis, kind, self._deployment, _STORE_SIZE)
        store = MemoryStore(_STORE_SIZE)
        self._own_chores.append((30, store.prune))
        return store

    async def _render_metrics(self) -> bytes:
        return await (self.shared_metrics.render() if self.shared_metrics else as_text(self._registry.collect()))


def _room_for_inference(settings: Settings) -> dict[str, int]:
    return {
        "requests_each": settings.max_open_requests,
        "largest_body": settings.max_body,
        "memory": settings.max_bodies,
    }


def _dispatch(
    link: ASGIApp, console: ASGIApp, api: ASGIApp, scope: Scope, receive: Receive, send: Send
) -> Awaitable[None]:
    if scope["type"] == "http":
        return (console if scope["path"].startswith("/console") else api)(scope, receive, send)
    return link(scope, receive, send) if scope["path"] == frames.PATH else send({"type": "websocket.close"})
