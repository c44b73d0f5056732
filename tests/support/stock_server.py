"""A real MCP server with state: what is written can be read. Each call is appended to a journal."""

import argparse
import asyncio
import json
from collections import Counter
from pathlib import Path

import uvicorn
from mcp.server.mcpserver import Context, MCPServer
from mcp.types import CallToolResult, ImageContent
from mcp.types.version import HANDSHAKE_PROTOCOL_VERSIONS
from starlette.responses import Response

parser = argparse.ArgumentParser()
parser.add_argument("port", type=int)
parser.add_argument("journal", type=Path)
parser.add_argument("--delay", type=float, default=0, help="the seconds that each read takes")
parser.add_argument("--sessions", action="store_true", help="speak only the versions that have sessions")
options = parser.parse_args()

server = MCPServer("stock", log_level="ERROR", instructions="Count before you add.")
stock, opened, meetings = Counter(), {}, {}


def note(tool, **arguments):
    with options.journal.open("a") as file:
        file.write(json.dumps({"event": "tool", "tool": tool, **arguments}) + "\n")


@server.tool()
async def shelf(name: str) -> list[str]:
    """List the items on a shelf."""
    note("shelf", name=name)
    await asyncio.sleep(options.delay)
    return [f"{name}-{number}" for number in range(3)]


@server.tool()
async def count(item: str) -> int:
    """Say how many of an item there are."""
    seen = stock[item]
    note("count", item=item)
    await asyncio.sleep(options.delay)
    if seen == 2:
        raise ValueError("they have fallen over")
    return seen


@server.tool()
async def add(item: str) -> int:
    """Add one of an item."""
    note("add", item=item)
    stock[item] += 1
    return stock[item]


@server.tool()
async def meet(place: str, people: int) -> str:
    """Wait until so many calls are here together."""
    await meetings.setdefault(place, asyncio.Barrier(people)).wait()
    return "met"


@server.tool()
def photo() -> CallToolResult:
    return CallToolResult(content=[ImageContent(data="b3ds" * 50_000, mime_type="image/png")])


@server.tool()
def caller(context: Context) -> str:
    return context.request_context.request.headers.get("x-hotpool-caller", "nobody")


@server.tool()
def drawer(context: Context, put: str = "") -> str:
    """Each session has its own."""
    session = context.request_context.request.headers["mcp-session-id"]
    opened[session] = put or opened.get(session, "nothing")
    return opened[session]


app = server.streamable_http_app()


async def only_with_sessions(scope, receive, send):
    version = dict(scope.get("headers", ())).get(b"mcp-protocol-version", b"").decode()
    await (Response(status_code=400) if version and version not in HANDSHAKE_PROTOCOL_VERSIONS else app)(
        scope, receive, send
    )


uvicorn.run(only_with_sessions if options.sessions else app, port=options.port, log_level="error")
