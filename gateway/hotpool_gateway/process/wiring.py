"""Where the gateway's parts are made and joined.

What holds state is made once. What only reads the settings is made anew at each reload, and a request in flight keeps
the parts that it began with.
"""

from collections.abc import Callable
from contextlib import AsyncExitStack, closing
from functools import partial
from typing import BinaryIO

from starlette.types import Receive, Scope, Send

from hotpool_core.settings import Settings
from hotpool_gateway.accounting.limits.counters import Counters, MemoryCounters
from hotpool_gateway.accounting.limits.ledger import Ledger
from hotpool_gateway.accounting.limits.limiter import Limiter
from hotpool_gateway.accounting.limits.redis_counters import RedisCounters
from hotpool_gateway.accounting.metrics import Metrics
from hotpool_gateway.accounting.usage.recorder import UsageRecorder
from hotpool_gateway.accounting.usage.reports import UsageReports
from hotpool_gateway.accounting.usage.routes import own_usage_router
from hotpool_gateway.admin.batches import admin_batches_router
from hotpool_gateway.admin.clusters import clusters_router
from hotpool_gateway.admin.gateways import gateways_router
from hotpool_gateway.admin.history import history_router
from hotpool_gateway.admin.keys import admin_keys_router
from hotpool_gateway.admin.logs import logs_router
from hotpool_gateway.admin.models import admin_models_router
from hotpool_gateway.admin.replicas import replicas_router
from hotpool_gateway.admin.speculation import speculation_router
from hotpool_gateway.admin.usage import usage_router
from hotpool_gateway.agents.daily_counts import DailyCounts
from hotpool_gateway.agents.guesses import Guesses
from hotpool_gateway.agents.memory import Memory
from hotpool_gateway.agents.metrics import SpeculationMetrics
from hotpool_gateway.agents.service import Agents
from hotpool_gateway.agents.store import TurnStore
from hotpool_gateway.agents.stored import stored_router
from hotpool_gateway.agents.tool_cache import ToolCache, tool_cache_router
from hotpool_gateway.batches.context import BatchContext
from hotpool_gateway.batches.files_routes import files_router
from hotpool_gateway.batches.routes import batches_router
from hotpool_gateway.batches.runner import Runner
from hotpool_gateway.console.app import Console
from hotpool_gateway.console.sessions import Sessions
from hotpool_gateway.control.controller import GatewayFleet
from hotpool_gateway.control.leader import Standing
from hotpool_gateway.control.records import Records
from hotpool_gateway.control.redis_mark import redis_mark, redis_of
from hotpool_gateway.control.scheduled import ScheduledFleet
from hotpool_gateway.http.request_log import RequestLog
from hotpool_gateway.identity.absent import AbsentCallers
from hotpool_gateway.identity.gate import Gate
from hotpool_gateway.identity.globus import GlobusAuth
from hotpool_gateway.identity.key_routes import keys_router
from hotpool_gateway.identity.keys import Keys
from hotpool_gateway.identity.login_routes import identity_router
from hotpool_gateway.identity.owners import Owners
from hotpool_gateway.identity.tokens import GlobusTokens
from hotpool_gateway.inference.accounting import record_usage
from hotpool_gateway.inference.first_routes import first_router
from hotpool_gateway.inference.owned_fields import OwnedFields
from hotpool_gateway.inference.route import InferenceRoute, InFlight
from hotpool_gateway.inference.service import Inference, Meter
from hotpool_gateway.links.relay import Relays
from hotpool_gateway.links.route import LinkRoute
from hotpool_gateway.process.app import App, GuardedApi
from hotpool_gateway.process.metrics import SharedMetrics
from hotpool_gateway.process.status_routes import status_router
from hotpool_gateway.routing.catalog import Catalog
from hotpool_gateway.routing.model_routes import models_router
from hotpool_gateway.storage.database import Database
from hotpool_gateway.storage.expiring.notifications import Notifications, RedisNotifications
from hotpool_gateway.storage.expiring.redis_store import RedisStore
from hotpool_gateway.storage.expiring.store import ExpiringStore, MemoryStore
from hotpool_gateway.storage.facts import SqlSharedState
from hotpool_gateway.storage.vault import Vault
from hotpool_scheduler.reconciler import Reconciler
from hotpool_scheduler.sites import Sites

_LOCAL_STORE_SIZE = 512 << 20


class Parts:
    def __init__(
        self,
        settings: Settings,
        database: Database,
        deployment: str,
        public_url: str,
        log_stream: BinaryIO,
        why_not_ready: Callable[[], str | None],
        cleanup: AsyncExitStack,
    ) -> None:
        self.settings = settings
        self._database = database
        self._deployment = deployment
        self._public_url = public_url
        self._why_not_ready = why_not_ready
        self._cleanup = cleanup
        self._vault = Vault.of(settings)

        self._sites = cleanup.enter_context(closing(Sites(settings, SqlSharedState(database), deployment)))
        self.fleet = GatewayFleet(settings, Records(database, self._vault))
        self.scheduled = ScheduledFleet(self.fleet, self._vault.derive("join tokens"))
        self.reconciler = Reconciler(settings, self.scheduled, self._sites.launcher, public_url)
        self.relays = Relays(self.fleet, self._sites)

        self.keys = Keys(database)
        self.sessions = Sessions(database)
        self.ledger = Ledger(_counters(settings, deployment, cleanup))
        self.limiter = Limiter(settings, self.ledger)
        self.usage = UsageRecorder(database, settings.usage)
        self.reports = UsageReports(database, self.usage)
        self.request_log = RequestLog(log_stream)
        self.in_flight = InFlight()
        self._metrics = Metrics(self.fleet.pools, self.usage)
        self.daily_counts = DailyCounts(database)
        self._speculation = SpeculationMetrics(self._metrics.registry, self.daily_counts)
        self.memory = Memory(settings.data_dir / "patterns")
        cleanup.push_async_callback(self.memory.aclose)
        self.local_stores: list[MemoryStore] = []
        self._redis = redis_of(settings)
        if self._redis:
            cleanup.push_async_callback(self._redis.aclose)
        self.notifications = RedisNotifications(self._redis, deployment) if self._redis else Notifications()
        self._tool_cache = ToolCache(self._expiring_store("tools"))
        self._guesses = Guesses(self._expiring_store("guesses"), self.notifications)
        self.batch_context = BatchContext(database, settings)
        self.batch_runner = Runner(self.batch_context, self.fleet)
        mark = partial(redis_mark, self._redis, deployment)
        self.standing = Standing(
            settings, database, self.fleet, self.scheduled, self.reconciler, self.batch_runner, mark
        )
        self._metrics.registry.register(self.standing)
        self.shared_metrics = (
            SharedMetrics(self._metrics.registry, RedisStore(self._redis, "metrics", deployment), self.standing.roll.id)
            if self._redis
            else None
        )
        self._make_gate()
        self._make_app()

    def configure(self, settings: Settings) -> None:
        before, self.settings = self.settings, settings
        for part in (self._sites, self.fleet, self.reconciler, self.limiter):
            part.configure(settings)
        # A new gate knows nobody, which during an outage of Globus would lock everybody out.
        if (settings.auth, settings.trusted_proxies) != (before.auth, before.trusted_proxies):
            self._make_gate()
        self._make_app()

    async def prune_responses(self) -> None:
        await TurnStore(self._database, self.settings.responses).prune()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self._app(scope, receive, send)

    def _expiring_store(self, kind: str) -> ExpiringStore:
        if self._redis:
            return RedisStore(self._redis, kind, self._deployment)
        self.local_stores.append(store := MemoryStore(_LOCAL_STORE_SIZE))
        return store

    def _make_gate(self) -> None:
        auth, owners, tokens = self.settings.auth, None, None
        self._globus = None
        if auth.globus:
            globus = self._globus = self._cleanup.enter_context(closing(GlobusAuth(auth.globus)))
            owners = Owners(self._database, auth, globus, self._vault)
            tokens = GlobusTokens(auth, globus, self._public_url)
        self.gate = Gate(self.settings, self.keys, owners, tokens, tokens.how_to_log_in if tokens else "")
        self._absent = AbsentCallers(auth, self.gate, self.keys, owners)

    def _make_app(self) -> None:
        settings, fleet, gate = self.settings, self.fleet, self.gate
        catalog = Catalog(settings, fleet.pools)
        meters: list[Meter] = [self._metrics.record, partial(record_usage, self.usage, catalog)]
        owned = OwnedFields(self._vault.derive("cache salts"))
        inference = Inference(catalog, fleet, self.limiter, owned, settings.media_hosts, meters)
        self.batch_context.configure(settings, catalog, inference, self._absent)
        plugged = any(model.tool_cache == "engine" for model in settings.models.values())
        self._tool_cache.guesses = self._guesses if plugged else None
        stored = TurnStore(self._database, settings.responses)
        agents = Agents(settings, catalog, inference, self._tool_cache, stored, self.memory, self._speculation)
        routers = [
            models_router(catalog, fleet),
            identity_router(settings.auth),
            keys_router(self.keys, self._absent, gate, catalog, settings.auth.max_key_life),
            own_usage_router(self.reports, self.limiter, catalog),
            tool_cache_router(self._tool_cache),
            stored_router(stored),
            files_router(self.batch_context),
            batches_router(self.batch_context),
            admin_batches_router(self.batch_context.batches),
            first_router(catalog, fleet),
            admin_models_router(catalog, fleet),
            replicas_router(fleet, self._database),
            logs_router(fleet, self._sites.launcher),
            history_router(catalog, fleet, self.reports),
            gateways_router(self._database),
            speculation_router(self.daily_counts),
            clusters_router(settings, fleet),
            admin_keys_router(self.keys, gate, catalog),
            usage_router(self.reports, self._database),
            status_router(self._why_not_ready, (self.shared_metrics or self._metrics).render),
        ]
        route = InferenceRoute(settings, gate, agents, self.request_log, self.in_flight)
        self._app = App(route, LinkRoute(fleet), GuardedApi(routers, gate, self.request_log, self.in_flight))
        self._app.console = Console(self._app, self.sessions, self._globus, self._public_url)


def _counters(settings: Settings, deployment: str, cleanup: AsyncExitStack) -> Counters:
    if not settings.redis:
        return MemoryCounters()
    counters = RedisCounters(settings.redis.get_secret_value(), deployment)
    cleanup.push_async_callback(counters.aclose)
    return counters
