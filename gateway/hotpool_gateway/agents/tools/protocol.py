"""Answers one HTTP request of an MCP client's, in whichever version it speaks, through the official SDK."""

from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from fastapi import Request, Response
from mcp import types
from mcp.server import Server
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from mcp.shared.exceptions import MCPError
from starlette.types import Message

from hotpool_core.errors import ApiError
from hotpool_core.settings.values import nearest
from hotpool_gateway.agents.tools.servers import McpServer, Tool
from hotpool_speculation.calls import ToolCall
from hotpool_speculation.speculator import ToolResult


async def answer(
    request: Request, server: McpServer, tools: Mapping[str, Tool], run: Callable[[ToolCall], Awaitable[ToolResult]]
) -> Response:
    """An `ApiError` that `run` raises is raised from here, so that it keeps its status."""
    refusals: list[ApiError] = []

    async def list_tools(*_: object) -> types.ListToolsResult:
        return types.ListToolsResult(tools=[tool.listed for tool in tools.values()])

    async def call_tool(_: object, params: types.CallToolRequestParams) -> types.CallToolResult:
        if params.name not in tools:
            name = params.name[:200]
            raise MCPError(types.INVALID_PARAMS, f"There is no tool `{name}`. {nearest(name, tools)}".strip())
        try:
            result = await run(ToolCall.parse(params.name, params.arguments))
        except ApiError as refusal:
            refusals.append(refusal)
            raise MCPError(types.INTERNAL_ERROR, refusal.message) from None
        return result.original or types.CallToolResult(content=[types.TextContent(text=result.text)], is_error=True)

    sdk_server: Server[Any] = Server(
        server.name, instructions=server.instructions, on_list_tools=list_tools, on_call_tool=call_tool
    )
    response = await _through(StreamableHTTPSessionManager(sdk_server, json_response=True, stateless=True), request)
    if refusals:
        raise refusals.pop()
    return response


async def _through(manager: StreamableHTTPSessionManager, request: Request) -> Response:
    """The SDK's application lasts for this one request. What must outlast it is in `clients.py`."""
    unread: list[Message] = [{"type": "http.request", "body": await request.body()}]
    sent: list[Message] = []

    async def receive() -> Message:
        return unread.pop() if unread else await request.receive()

    async def send(message: Message) -> None:
        sent.append(message)

    async with manager.run():
        await manager.handle_request(request.scope, receive, send)
    start, *parts = sent
    headers = {name.decode(): value.decode() for name, value in start["headers"]}
    return Response(b"".join(part.get("body", b"") for part in parts), start["status"], headers)
