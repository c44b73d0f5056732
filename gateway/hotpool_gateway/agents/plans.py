"""Which tools the gateway runs for a request: an agent's, and those of the servers that it names."""

import asyncio
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace

from hotpool_core.errors import ApiError
from hotpool_core.settings import Settings
from hotpool_core.settings.agents import Looping
from hotpool_core.settings.values import nearest
from hotpool_gateway.agents.tool_loop import Plan
from hotpool_gateway.agents.tools.servers import McpServer, Tool, ToolServers
from hotpool_gateway.agents.transcript import Json, Origin
from hotpool_gateway.identity.caller import Caller
from hotpool_gateway.inference.call import Call
from hotpool_gateway.routing.cards import ToolCard
from hotpool_gateway.routing.catalog import Catalog
from hotpool_speculation.calls import ToolKind

_ASKED_BY_CLIENTS = "mcp tools"  # with a space, so it is no agent's name


class Planner:
    def __init__(self, settings: Settings, catalog: Catalog, servers: ToolServers) -> None:
        self._agents = settings.agents
        self._catalog = catalog
        self._servers = servers

    async def plan(self, call: Call) -> Plan | None:
        agent = self._agents.get(call.body.model)
        given = call.body.get("tools", list[Json]) or [] if agent or call.dialect.path == "/v1/responses" else []
        named = [tool for tool in given if tool.get("type") == "mcp"] if call.dialect.path == "/v1/responses" else []
        if not agent and not named:
            _first_choice(call, {}, {})  # it has nothing to choose from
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
        name, choice = call.body.model if agent else _ASKED_BY_CLIENTS, _first_choice(call, tools, origins)
        return Plan(name, model, agent or Looping(), tools, agent.instructions if agent else None, origins, choice)

    async def tools_of(self, agent: str) -> list[ToolCard] | None:
        """None while one of its servers has not answered."""
        listed = await asyncio.gather(*(self._servers[name].known_tools() for name in self._agents[agent].tool_servers))
        tools, _ = _offered((tool.server.name, tool) for each in listed if each for tool in each.values())
        return None if None in listed else [tool.card for tool in tools.values()]

    def _server_for(self, entry: Json, caller: Caller, agents_own: Collection[McpServer]) -> McpServer:
        """A URL only picks one of the registered servers. Nothing is ever fetched from a client's."""
        label, url = entry.get("server_label"), str(entry.get("server_url") or "").rstrip("/")
        found = [s for s in self._servers.values() if (s.settings.url.rstrip("/") == url if url else s.name == label)]
        if not found:
            usable = [server.name for server in self._servers.open_to(caller)]
            message = "This service runs only its own tool servers. Name one in `server_label`, with no `server_url`."
            raise ApiError(400, f"{message} {nearest(str(label), usable)}", param="tools", code="unknown_tool_server")
        server = min(found, key=lambda each: (each.name != label, each.objection(caller) is not None))
        if server not in agents_own and (objection := server.objection(caller)):
            raise objection
        return server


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


def _first_choice(call: Call, tools: Mapping[str, Tool], origins: Mapping[str, Origin]) -> Json:
    """A `tool_choice` that names a server or its tool, in the terms of an engine, which knows only functions."""
    choice = call.body.get("tool_choice", object) if call.dialect.path == "/v1/responses" else None
    if not isinstance(choice, dict) or choice.get("type") != "mcp":
        return {}
    label, wanted = choice.get("server_label"), choice.get("name")
    names = [name for name, origin in origins.items() if origin.label == label and wanted in (None, origin.name)]
    if not names:
        message = "`tool_choice` names an MCP server or tool that the request does not offer."
        raise ApiError(400, message, param="tool_choice", code="invalid_value")
    if len(names) == 1:
        return {"tool_choice": {"type": "function", "name": names[0]}}
    return {"tool_choice": "required", "tools": [{"type": "function", **tools[name].function} for name in names]}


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
