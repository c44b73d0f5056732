"""The tools that each server offers, and who may use a server without an agent."""

import asyncio
import logging
import time
from contextlib import suppress
from dataclasses import dataclass
from importlib import import_module
from typing import TYPE_CHECKING, Any

from hotpool_core.errors import ApiError, unavailable
from hotpool_core.settings import Settings
from hotpool_core.settings.agents import ToolServer, mcp_path
from hotpool_core.tasks import spawn, wait_for
from hotpool_gateway.agents.tools.connection import GATEWAY, connect, first_cause
from hotpool_gateway.identity.caller import Caller, forbidden, may_use
from hotpool_gateway.routing.cards import ToolCard
from hotpool_speculation.calls import ToolCall, ToolKind

if TYPE_CHECKING:
    import mcp

log = logging.getLogger(__name__)

_LIST_EVERY, _LIST_PATIENCE, _MOST_TOOLS = 60, 10, 1000
_CARD_PATIENCE = 1


@dataclass(frozen=True)
class Tool:
    server: "McpServer"
    name: str  # at its server
    kind: ToolKind
    function: dict[str, Any]  # as a model is offered it
    listed: "mcp.types.Tool"

    @property
    def card(self) -> ToolCard:
        function, read_only = self.function, self.kind is not ToolKind.WRITE
        return ToolCard(name=function["name"], description=function["description"], read_only=read_only)

    def declares(self, call: ToolCall) -> bool:
        return set(call.arguments or ()) <= set(self.function["parameters"].get("properties") or ())


class McpServer:
    def __init__(self, name: str, settings: ToolServer) -> None:
        self.name = name
        self.settings = settings
        self.path = mcp_path(name)
        # These are known once its tools are.
        self.instructions: str | None = None
        self.has_sessions = False  # as the protocol's older versions do
        self.failure: str | None = None  # of the last attempt to list them
        self.running = 0  # calls, of everyone's
        self._tools: dict[str, Tool] | None = None
        self._listed_at = -float("inf")
        self._listing: asyncio.Task[None] | None = None

    async def tools(self) -> dict[str, Tool]:
        """A list that is old is used while the new one is fetched, and for as long as the server is down."""
        if self._listing is None or (self._listing.done() and (self._tools is None or self._is_due)):
            self._listing = spawn(self._list())
        if self._tools is None:
            await asyncio.shield(self._listing)
        if self._tools is None:
            raise unavailable(
                f"The tool server {self.name} does not answer. Try again later.", code="tool_server_unavailable"
            )
        return self._tools

    async def known_tools(self) -> dict[str, Tool] | None:
        """For a list of many things, which a server that is down must not hold up."""
        if self._is_due:
            with suppress(ApiError, TimeoutError):
                await wait_for(self.tools(), _CARD_PATIENCE)
        return self._tools

    def objection(self, caller: Caller) -> ApiError | None:
        """To using it directly. An agent's `allow` would guard nothing if its servers were open by default."""
        if self.settings.allow is None:
            message = f"The tool server {self.name} is only for agents. Call one, or ask the admins to set its `allow`."
            return ApiError(403, message, code="not_allowed")
        if caller.models is not None:
            message = f"This key is only for {', '.join(sorted(caller.models))}, so it cannot name a tool server."
            return ApiError(403, message, code="not_allowed")
        if not may_use(caller, self.settings.allow):
            return forbidden(f"The tool server {self.name}", self.settings.allow)
        return None

    @property
    def _is_due(self) -> bool:
        return time.monotonic() - self._listed_at > _LIST_EVERY

    async def _list(self) -> None:
        from mcp.types.version import HANDSHAKE_PROTOCOL_VERSIONS

        try:
            async with asyncio.timeout(_LIST_PATIENCE), connect(self.name, self.settings, lambda: GATEWAY) as client:
                listed = (page := await client.list_tools()).tools
                while page.next_cursor and len(listed) < _MOST_TOOLS:
                    listed += (page := await client.list_tools(cursor=page.next_cursor)).tools
                self.instructions = client.instructions
                self.has_sessions = client.protocol_version in HANDSHAKE_PROTOCOL_VERSIONS
            wanted = self.settings.tools
            self._tools = {tool.name: self._described(tool) for tool in listed if wanted is None or tool.name in wanted}
            self.failure = None
        except Exception as error:
            self.failure = type(first_cause(error)).__name__
            log.warning("the tool server %s could not be listed: %s", self.name, self.failure)
        self._listed_at = time.monotonic()

    def _described(self, tool: "mcp.types.Tool") -> Tool:
        settings = self.settings
        says_read_only = settings.trusted and tool.annotations is not None and tool.annotations.read_only_hint
        reads = says_read_only or tool.name in settings.speculate
        kind = ToolKind.PURE if tool.name in settings.pure else ToolKind.READ if reads else ToolKind.WRITE
        function = {"name": tool.name, "description": tool.description or "", "parameters": tool.input_schema}
        return Tool(self, tool.name, kind, function, tool)


class ToolServers(dict[str, McpServer]):
    """By name. One whose settings a reload has not changed stays as it is, with its clients' sessions."""

    def configured(self, settings: Settings) -> "ToolServers":
        if settings.tool_servers:
            import_module("mcp.server")  # now, rather than in a request
        return ToolServers(
            (name, self[name] if name in self and self[name].settings == each else McpServer(name, each))
            for name, each in settings.tool_servers.items()
        )

    def open_to(self, caller: Caller) -> list[McpServer]:
        return [server for server in self.values() if not server.objection(caller)]
