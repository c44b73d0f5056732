"""`/mcp/{tool_server}`: a server's tools, behind the service's keys, rules, limits and usage."""

import asyncio
import secrets
from typing import Literal

import msgspec
from fastapi import APIRouter, Request, Response
from pydantic import BaseModel, Field

from hotpool_core.errors import ApiError
from hotpool_core.settings.values import nearest
from hotpool_gateway.agents.tools.clients import ClientKey, Clients
from hotpool_gateway.agents.tools.servers import McpServer, ToolServers
from hotpool_gateway.identity.caller import Caller, CurrentCaller
from hotpool_gateway.inference.admit import Inference
from hotpool_gateway.routing.cards import ToolCard
from hotpool_speculation.calls import ToolCall, ToolKind
from hotpool_speculation.speculator import ToolResult

_SESSION, _LONGEST_SESSION_ID = "mcp-session-id", 100
_BODY = {"requestBody": {"content": {"application/json": {"schema": {"type": "object"}}}}}


class ToolServerCard(BaseModel):
    id: str
    url: str
    tools: list[ToolCard] | None = Field(description="Null while the server has not answered.")
    status: Literal["up", "down"] = Field(description="When it was last asked for its tools, at most a minute ago.")


class ToolServerList(BaseModel):
    object: Literal["list"] = "list"
    data: list[ToolServerCard]


class _Envelope(msgspec.Struct):
    method: str = ""


def mcp_router(servers: ToolServers, clients: Clients, inference: Inference, public_url: str) -> APIRouter:
    router = APIRouter(tags=["agents"])

    def client_of(name: str, request: Request, caller: Caller) -> ClientKey:
        if not (server := servers.get(name)):
            usable = [each.name for each in servers.open_to(caller)]
            message = f"There is no tool server `{name[:200]}`. {nearest(name[:200], usable)}".strip()
            raise ApiError(404, message, code="unknown_tool_server")
        if objection := server.objection(caller):
            raise objection
        return ClientKey(caller.person, caller.key_id, server, request.headers.get(_SESSION, "")[:_LONGEST_SESSION_ID])

    async def card(server: McpServer) -> ToolServerCard:
        tools = await server.known_tools()
        cards = None if tools is None else [tool.card for tool in tools.values()]
        status: Literal["up", "down"] = "down" if tools is None or server.failure else "up"
        return ToolServerCard(id=server.name, url=f"{public_url}{server.path}", tools=cards, status=status)

    @router.get("/v1/tool-servers")
    async def list_tool_servers(caller: CurrentCaller) -> ToolServerList:
        """Those that you may use with an MCP client."""
        return ToolServerList(data=await asyncio.gather(*map(card, servers.open_to(caller))))

    @router.post("/mcp/{tool_server}", openapi_extra=_BODY)
    async def use_tool_server(tool_server: str, request: Request, caller: CurrentCaller) -> Response:
        """MCP over streamable HTTP. Only tools are served."""
        key = client_of(tool_server, request, caller)
        server, tools, method = key.server, await key.server.tools(), _method_of(await request.body())
        if server.has_sessions and method == "server/discover":  # its client then opens a session, as it would there
            raise ApiError(400, f"The tool server {server.name} needs a session. Begin with `initialize`.")
        if method != "initialize" and clients.has_ended(key):
            raise ApiError(404, "This session has ended. Begin another with `initialize`.", code="session_ended")
        headers = {_SESSION: secrets.token_hex(16)} if server.has_sessions and method == "initialize" else {}

        async def run(call: ToolCall) -> ToolResult:
            request_id = request.state.request_id
            async with inference.without_a_model(caller, server.path, request_id) as use:
                headers.update(use.headers)
                result = await clients.get(key, caller).call(caller, tools, call, request_id)
                use.status = 200 if result.original else 502
            if tools[call.name].kind is not ToolKind.WRITE:  # whose result must get through
                request.state.holding.take(len(result.text))
            return result

        from hotpool_gateway.agents.tools.protocol import answer

        response = await answer(request, server, tools, run)
        response.headers.update(headers)
        return response

    @router.delete("/mcp/{tool_server}", status_code=204)
    async def end_tool_session(tool_server: str, request: Request, caller: CurrentCaller) -> None:
        clients.end(client_of(tool_server, request, caller))

    return router


def _method_of(body: bytes) -> str:
    try:
        return msgspec.json.decode(body, type=_Envelope).method
    except (ValueError, RecursionError):  # the SDK says what is wrong
        return ""
