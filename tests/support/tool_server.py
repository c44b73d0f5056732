"""A real MCP server. Each call is appended to a journal."""

import asyncio
import json
import sys
from pathlib import Path

from mcp.server.mcpserver import MCPServer
from mcp.shared.exceptions import MCPError
from mcp.types import (
    INVALID_PARAMS,
    CallToolResult,
    EmbeddedResource,
    ResourceLink,
    TextContent,
    TextResourceContents,
    ToolAnnotations,
)

server = MCPServer("catalog", log_level="ERROR")
port, journal = int(sys.argv[1]), Path(sys.argv[2])


def note(tool, **arguments):
    with journal.open("a") as file:
        file.write(json.dumps({"event": "tool", "tool": tool, "port": port, **arguments}) + "\n")


@server.tool(annotations=ToolAnnotations(read_only_hint=True))
def search(topic: str) -> str:
    """Find the records on a topic."""
    note("search", topic=topic)
    return json.dumps({"records": [f"{topic}-1", f"{topic}-2"]})


@server.tool(annotations=ToolAnnotations(read_only_hint=True))
def get_record(record: str) -> str:
    """Read one record."""
    note("get_record", record=record)
    return "x" * 100_000 if record == "huge" else f"Text of {record}"


@server.tool()
def get_weather(city: str) -> str:
    """Get the current weather in a city"""
    note("get_weather", city=city)
    return f"It is 17 degrees and raining in {city}."


@server.tool(annotations=ToolAnnotations(idempotent_hint=True))
def borrow(record: str) -> str:
    """Borrow a record."""
    note("borrow", record=record)
    return "Borrowed" + " and renewed" * 5000 if record.startswith("wordy") else "Borrowed"


@server.tool()
def describe(record: str) -> CallToolResult:
    """Answer with each kind of content."""
    if not record.startswith("A-"):
        raise MCPError(INVALID_PARAMS, "`record` must begin with A-")
    content = [
        TextContent(type="text", text="One record."),
        EmbeddedResource(type="resource", resource=TextResourceContents(uri="file:///notes.txt", text="Owls hoot.")),
        ResourceLink(type="resource_link", name="scan", uri="file:///scan.pdf"),
    ]
    return CallToolResult(content=content, structured_content={"shelf": 42})


@server.tool()
async def misbehave(how: str) -> str:
    """Hang or fail."""
    if how == "hang":
        await asyncio.Future()
    raise ValueError("the shelf fell over")


server.run(sys.argv[3] if sys.argv[3:] else "streamable-http", port=port)
