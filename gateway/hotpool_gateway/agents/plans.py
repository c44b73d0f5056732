"""Which tools the gateway runs for a request: an agent's, and those of the servers that it names."""

import asyncio
from collections.abc import Collection

from hotpool_core.errors import ApiError
from hotpool_core.settings import Settings
from hotpool_core.settings.agents import Looping
from hotpool_core.settings.values import nearest
from hotpool_core.speculation.calls import Kind
from hotpool_gateway.agents.tool_loop import Plan
from hotpool_gateway.agents.tool_servers import Server, Tool
from hotpool_gateway.agents.weaver import Json
from hotpool_gateway.auth.access import forbidden, may_use
from hotpool_gateway.inference.call import Call
from hotpool_gateway.inference.catalog import Catalog

_ASKED_BY_CLIENTS = "mcp tools"  # with a space, so it is no agent's name


class Planner:
    def __init__(self, settings: Settings, catalog: Catalog) -> None:
        self._agents = settings.agents
        self._catalog = catalog
        self._servers = {name: Server(name, server) for name, server in settings.tool_servers.items()}

    async def plan(self, call: Call) -> Plan | None:
        agent = self._agents.get(call.body.model)
        given = call.body.get("tools", list[Json]) or [] if agent or call.dialect.path == "/v1/responses" else []
        named = [tool for tool in given if tool.get("type") == "mcp"] if call.dialect.path == "/v1/responses" else []
        if not agent and not named:
            return None
        model = (
            self._catalog.find_agent(call.body.model, call.caller)
            if agent
            else self._catalog.find(call.body.model, call.caller)
        )
        tools: dict[str, Tool] = {}
        for listed in await asyncio.gather(
            *(self._servers[name].tools() for name in (agent.tool_servers if agent else ()))
        ):
            tools = listed | tools  # of two with one name, the first server's
        labels = {}
        for entry in named:
            for name, tool in (await self._tools_for(entry, call)).items():
                if tools.setdefault(name, tool) is tool:
                    labels[name] = str(entry.get("server_label") or tool.server.name)
        _require_distinct(given, tools)
        name = call.body.model if agent else _ASKED_BY_CLIENTS
        return Plan(name, model, agent or Looping(), tools, agent.instructions if agent else None, labels)

    async def _tools_for(self, entry: Json, call: Call) -> dict[str, Tool]:
        """A URL only picks one of the registered servers. Nothing is ever fetched from a client's."""
        label, url = entry.get("server_label"), str(entry.get("server_url") or "").rstrip("/")
        found = (s for s in self._servers.values() if (s.settings.url == url if url else s.name == label))
        if not (server := next(found, None)):
            usable = [name for name, other in self._servers.items() if may_use(call.caller, other.settings.allow)]
            message = "This service runs only its own tool servers. Name one in `server_label`, with no `server_url`."
            raise ApiError(400, f"{message} {nearest(str(label), usable)}", param="tools", code="unknown_tool_server")
        if not may_use(call.caller, server.settings.allow):
            raise forbidden(f"The tool server {server.name}", server.settings.allow or ())
        tools = {
            name: tool
            for name, tool in (await server.tools()).items()
            if _allowed(entry.get("allowed_tools"), name, tool)
        }
        # Left out, it means `always`, which is waived only where nothing can be changed.
        approval, writes = entry.get("require_approval"), any(tool.kind is Kind.WRITE for tool in tools.values())
        if approval != "never" and (approval is not None or writes):
            raise ApiError(400, "This service asks for no approvals. Set `require_approval` to `never`.", param="tools")
        return tools


def _allowed(allowed: object, name: str, tool: Tool) -> bool:
    if isinstance(allowed, dict):
        return _allowed(allowed.get("tool_names"), name, tool) and not (
            allowed.get("read_only") and tool.kind is Kind.WRITE
        )
    return allowed is None or (isinstance(allowed, list) and name in allowed)


def _require_distinct(given: list[Json], ours: Collection[str]) -> None:
    for tool in given:
        function = tool.get("function") or tool
        if not isinstance(function, dict):
            raise ApiError(400, "A tool's `function` must be an object.", param="tools", code="invalid_value")
        if str(function.get("name")) in ours:
            raise ApiError(400, f"The service has a tool named `{function['name']}` too. Rename yours.", param="tools")
