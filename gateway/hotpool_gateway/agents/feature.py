"""Agents, the tool cache and stored responses, put together."""

from collections.abc import Callable

from fastapi import APIRouter
from prometheus_client import CollectorRegistry

from hotpool_core.settings import Settings
from hotpool_core.tasks import Chores
from hotpool_gateway.agents.background import Background
from hotpool_gateway.agents.background_store import BackgroundStore
from hotpool_gateway.agents.conversation_routes import conversations_router
from hotpool_gateway.agents.conversations import Conversations
from hotpool_gateway.agents.couriers import Couriers
from hotpool_gateway.agents.guesses import Guesses
from hotpool_gateway.agents.inputs import Inputs
from hotpool_gateway.agents.learner import Learner
from hotpool_gateway.agents.plans import Planner
from hotpool_gateway.agents.response_routes import responses_router
from hotpool_gateway.agents.service import Agents
from hotpool_gateway.agents.speculation_counts import DailyCounts, SpeculationMetrics
from hotpool_gateway.agents.speculation_routes import speculation_router
from hotpool_gateway.agents.store import TurnStore
from hotpool_gateway.agents.tool_cache import ToolCache, tool_cache_router
from hotpool_gateway.agents.tool_loop import Services
from hotpool_gateway.agents.tools.clients import Clients
from hotpool_gateway.agents.tools.routes import mcp_router
from hotpool_gateway.agents.tools.servers import ToolServers
from hotpool_gateway.agents.tools.writes import Writes
from hotpool_gateway.http.requests import InFlight
from hotpool_gateway.inference.admit import Inference
from hotpool_gateway.routing.catalog import Catalog
from hotpool_gateway.storage.database import Database
from hotpool_gateway.storage.expiring.notifications import Notifications
from hotpool_gateway.storage.expiring.store import ExpiringStore


class AgentsFeature:
    """Call `configure` first."""

    def __init__(
        self,
        settings: Settings,
        database: Database,
        expiring_store: Callable[[str], ExpiringStore],
        notifications: Notifications,
        registry: CollectorRegistry,
        in_flight: InFlight,
        public_url: str,
    ) -> None:
        self.daily_counts = DailyCounts(database)
        self._learner = Learner(settings.data_dir)
        self._public_url = public_url
        self._database = database
        self._background = Background(BackgroundStore(database), in_flight)
        self._notifications = notifications
        self._metrics = SpeculationMetrics(registry, self.daily_counts)
        self._couriers = Couriers()
        self._tool_outputs = expiring_store("tools")
        self._guesses = Guesses(expiring_store("guesses"), notifications, self._couriers)
        self._servers, self._writes = ToolServers(), Writes(database)
        self._clients = Clients(self._learner, self._writes, self._metrics)

    def configure(self, settings: Settings, catalog: Catalog, inference: Inference) -> Agents:
        has_plugin = any(model.tool_cache == "engine" for model in settings.models.values())
        self._servers = self._servers.configured(settings)
        self.planner = Planner(settings, catalog, self._servers)
        cache = ToolCache(self._tool_outputs, self._guesses if has_plugin else None)
        turns = self._turns = self._background.store.turns = TurnStore(self._database, settings.responses)
        conversations = Conversations(self._database, turns)
        inputs = Inputs(turns, conversations)
        self.routers: list[APIRouter] = [
            tool_cache_router(cache),
            responses_router(turns, self._background, settings.stream_heartbeat),
            conversations_router(conversations, inputs),
            speculation_router(self.daily_counts),
            mcp_router(self._servers, self._clients, inference, self._public_url),
        ]
        services = Services(inference, self._learner, self._writes, self._couriers, self._metrics)
        return Agents(settings, catalog, self.planner, cache, turns, inputs, self._background, services)

    async def aclose(self) -> None:
        self._clients.close()
        await self._learner.aclose()

    def chores(self) -> Chores:
        return [
            *self._background.chores(),
            (1, self._notifications.listen),
            (5, self.daily_counts.flush),
            (1, self._clients.tidy),
            (10, self._learner.share),
            (60, lambda: self._turns.prune()),  # a reload replaces the store
        ]
