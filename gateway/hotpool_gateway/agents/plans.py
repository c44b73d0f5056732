"""Which tools the gateway runs for a request: an agent's, and those of the servers that it names."""

import asyncio
from collections.abc import Collection, Iterable
from dataclasses import replace

from hotpool_core.errors import ApiError
from hotpool_core.settings import Settings
from hotpool_core.settings.agents import Looping
from hotpool_core.settings.values import nearest
from hotpool_gateway.agents.tool_loop import Plan
from hotpool_gateway.agents.tool_servers import McpServer, Tool
from hotpool_gateway.agents.transcript import Json, Origin
from hotpool_gateway.identity.caller import Caller, forbidden, may_use
from hotpool_gateway.inference.call import Call
from hotpool_gateway.routing.catalog import Catalog
from hotpool_speculation.calls import ToolKind

_ASKED_BY_CLIENTS = "mcp tools"  # with a space, so it is no agent's name


class Planner:
    def __init__(self, settings: Settings, catalog: Catalog) -> None:
        self._agents = settings.agents
        self._catalog = catalog
        self._servers = {name: McpServer(name, server) for name, server in settings.tool_servers.items()}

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
        own = [self._servers[name] for name in agent.tool_servers] if agent else []
        listed = await asyncio.gather(*(server.tools() for server in own))
        labelled = [(tool.server.name, tool) for each in listed for tool in each.values()]
        for entry in named:
            server = self._server_for(entry, call.caller, own)
            label = str(entry.get("server_label") or server.name)
            labelled += [(label, tool) for tool in await _tools_of(server, entry)]
        tools, origins = _offered(labelled)
        _require_distinct(given, tools)
        name = call.body.model if agent else _ASKED_BY_CLIENTS
        return Plan(name, model, agent or Looping(), tools, agent.instructions if agent else None, origins)

    def _server_for(self, entry: Json, caller: Caller, agents_own: Collection[McpServer]) -> McpServer:
        """A URL only picks one of the registered servers. Nothing is ever fetched from a client's."""
        label, url = entry.get("server_label"), str(entry.get("server_url") or "").rstrip("/")
        found = [s for s in self._servers.values() if (s.settings.url.rstrip("/") == url if url else s.name == label)]
        if not found:
            usable = [name for name, other in self._servers.items() if not _objection(other, caller)]
            message = "This service runs only its own tool servers. Name one in `server_label`, with no `server_url`."
            raise ApiError(400, f"{message} {nearest(str(label), usable)}", param="tools", code="unknown_tool_server")
        server = min(found, key=lambda each: (each.name != label, _objection(each, caller) is not None))
        if server not in agents_own and (objection := _objection(server, caller)):
            raise objection
        return server


def _objection(server: McpServer, caller: Caller) -> ApiError | None:
    """To naming it in a request. An agent's `allow` would guard nothing if its servers were open by default."""
    if server.settings.allow is None:
        message = f"The tool server {server.name} is only for agents. Call one, or ask the admins to set its `allow`."
        return ApiError(403, message, code="not_allowed")
    if caller.models is not None:
        message = f"This key is only for {', '.join(sorted(caller.models))}, so it cannot name a tool server."
        return ApiError(403, message, code="not_allowed")
    if not may_use(caller, server.settings.allow):
        return forbidden(f"The tool server {server.name}", server.settings.allow)
    return None


async def _tools_of(server: McpServer, entry: Json) -> list[Tool]:
    tools = [tool for name, tool in (await server.tools()).items() if _allowed(entry.get("allowed_tools"), name, tool)]
    # Left out, it means `always`, which is waived only where nothing can be changed.
    approval, writes = entry.get("require_approval"), any(tool.kind is ToolKind.WRITE for tool in tools)
    if approval != "never" and (approval is not None or writes):
        raise ApiError(400, "This service asks for no approvals. Set `require_approval` to `never`.", param="tools")
    if about := entry.get("server_description"):
        return [_with(tool, description=f"{tool.function['description']}\n{about}") for tool in tools]
    return tools


def _offered(labelled: Iterable[tuple[str, Tool]]) -> tuple[dict[str, Tool], dict[str, Origin]]:
    """By the names that the model gets. A tool whose name is taken has its server's put before it."""
    tools: dict[str, Tool] = {}
    origins = {}
    for label, tool in labelled:
        name = tool.name
        while name in tools and (tools[name].server, tools[name].name) != (tool.server, tool.name):
            name = f"{tool.server.name.replace('.', '_')}__{name}"
        tools[name], origins[name] = _with(tool, name=name), Origin(label, tool.name)
    return tools, origins


def _with(tool: Tool, **changes: str) -> Tool:
    return replace(tool, function=tool.function | changes)


def _allowed(allowed: object, name: str, tool: Tool) -> bool:
    if isinstance(allowed, dict):
        return _allowed(allowed.get("tool_names"), name, tool) and not (
            allowed.get("read_only") and tool.kind is ToolKind.WRITE
        )
    return allowed is None or (isinstance(allowed, list) and name in allowed)


def _require_distinct(given: list[Json], ours: Collection[str]) -> None:
    for tool in given:
        function = tool.get("function") or tool
        if not isinstance(function, dict):
            raise ApiError(400, "A tool's `function` must be an object.", param="tools", code="invalid_value")
        if str(function.get("name")) in ours:
            raise ApiError(400, f"The service has a tool named `{function['name']}` too. Rename yours.", param="tools")
