"""The MCP servers in the settings, through the official SDK."""

import asyncio
import json
import logging
import ssl
import time
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass
from functools import cache, partial
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from hotpool_core.errors import unavailable
from hotpool_core.settings.agents import ToolServer
from hotpool_core.tasks import spawn
from hotpool_speculation.calls import ToolKind, as_output
from hotpool_speculation.speculator import ToolFailed

if TYPE_CHECKING:
    import mcp

log = logging.getLogger(__name__)

_LIST_EVERY, _LIST_PATIENCE, _MOST_TOOLS = 60, 10, 1000


@dataclass(frozen=True)
class Tool:
    server: "McpServer"
    name: str  # at its server
    kind: ToolKind
    function: dict[str, Any]  # as a model is offered it


class McpServer:
    """Each call has a session of its own, so that nothing of one person's reaches another's."""

    def __init__(self, name: str, settings: ToolServer) -> None:
        self.name = name
        self.settings = settings
        self._tools: dict[str, Tool] | None = None
        self._listed_at = 0.0
        self._listing: asyncio.Task[None] | None = None

    async def tools(self) -> dict[str, Tool]:
        """A list that is old is used while the new one is fetched, and for as long as the server is down."""
        if self._listing is None or (
            self._listing.done() and (self._tools is None or time.monotonic() - self._listed_at > _LIST_EVERY)
        ):
            self._listing = spawn(self._list())
        if self._tools is None:
            await asyncio.shield(self._listing)
        if self._tools is None:
            raise unavailable(
                f"The tool server {self.name} does not answer. Try again later.", code="tool_server_unavailable"
            )
        return self._tools

    async def call(self, name: str, arguments: dict[str, Any] | None) -> str:
        """It is sent once, whatever happens. Raises `ToolFailed`."""
        sent, result = False, None
        try:
            async with asyncio.timeout(self.settings.timeout), self._session() as session:
                sent = True
                result = await session.call_tool(name, arguments)
        except Exception as error:  # the SDK raises its transport's errors, in groups
            if result is None:  # or only the session's end has failed
                raise ToolFailed(self._capped(self._explained(_first(error), sent))) from None
        assert result is not None
        text = self._capped(_as_text(result))
        if result.is_error:
            raise ToolFailed(text)
        return text

    def _explained(self, error: BaseException, sent: bool) -> str:
        from mcp.shared.exceptions import MCPError
        from mcp.types import INVALID_PARAMS, METHOD_NOT_FOUND

        if sent and isinstance(error, MCPError) and error.code in (INVALID_PARAMS, METHOD_NOT_FOUND):
            return f"the tool's server refused the call: {error.message}"
        outcome = "It may have run." if sent else "It did not run."
        if isinstance(error, TimeoutError):
            return f"the tool gave no answer in {self.settings.timeout:g} s. {outcome}"
        log.warning("a call to the tool server %s failed with %s", self.name, _cause(error))
        return f"the tool's server failed. {outcome}"

    async def _list(self) -> None:
        try:
            async with asyncio.timeout(_LIST_PATIENCE), self._session() as session:
                listed = (page := await session.list_tools()).tools
                while page.next_cursor and len(listed) < _MOST_TOOLS:
                    listed += (page := await session.list_tools(cursor=page.next_cursor)).tools
            wanted = self.settings.tools
            self._tools = {tool.name: self._described(tool) for tool in listed if wanted is None or tool.name in wanted}
        except Exception as error:
            log.warning("the tool server %s could not be listed: %s", self.name, _cause(error))
        self._listed_at = time.monotonic()

    def _described(self, tool: "mcp.types.Tool") -> Tool:
        settings = self.settings
        says_read_only = settings.trusted and tool.annotations is not None and tool.annotations.read_only_hint
        reads = says_read_only or tool.name in settings.speculate
        kind = ToolKind.PURE if tool.name in settings.pure else ToolKind.READ if reads else ToolKind.WRITE
        function = {"name": tool.name, "description": tool.description or "", "parameters": tool.input_schema}
        return Tool(self, tool.name, kind, function)

    def _capped(self, text: str) -> str:
        encoded, most = text.encode(errors="replace"), self.settings.max_output
        return encoded[:most].decode(errors="ignore") + (f"\n[cut at {most} bytes]" if len(encoded) > most else "")

    @asynccontextmanager
    async def _session(self) -> AsyncIterator["mcp.Client"]:
        # The SDK takes a second to import, which deployments without tool servers are spared.
        import httpx2
        import mcp
        from mcp.client.sse import sse_client
        from mcp.client.streamable_http import streamable_http_client

        url, headers = self.settings.url, {name: v.get_secret_value() for name, v in self.settings.headers.items()}
        client = partial(httpx2.AsyncClient, headers=headers, timeout=None, verify=_trust())
        async with AsyncExitStack() as stack:
            if urlsplit(url).path.rstrip("/").endswith("/sse"):
                transport = sse_client(url, httpx_client_factory=lambda *_, **__: client())
            else:
                transport = streamable_http_client(url, http_client=await stack.enter_async_context(client()))
            session = await stack.enter_async_context(mcp.Client(transport, validate_tool_results=False))
            yield session


def _as_text(result: "mcp.types.CallToolResult") -> str:
    parts, structured = [_part_as_text(part) for part in result.content], result.structured_content
    repeats = structured is None or _repeats(structured, parts)
    return "\n".join(parts if repeats else [*parts, as_output(structured)])


def _part_as_text(part: "mcp.types.ContentBlock") -> str:
    if part.type == "text":
        return part.text
    if part.type == "resource_link":
        return f"[{part.title or part.name}]({part.uri}) {part.description or ''}".rstrip()
    if part.type == "resource":
        return f"[{part.resource.uri}]\n{getattr(part.resource, 'text', '[left out: it is not text]')}"
    return f"[{part.type} left out]"


def _repeats(structured: Any, parts: list[str]) -> bool:
    """Most servers give the same value as text too, a list as one part each, and wrap all but objects in `result`."""
    forms: list[Any] = [parts, *parts]
    with suppress(ValueError, RecursionError):
        values = [json.loads(part) for part in parts]
        forms += [values, *values]
    return bool(parts) and any(structured in (form, {"result": form}) for form in forms)


@cache
def _trust() -> ssl.SSLContext:
    """Loading the system's certificates would take longer than most calls."""
    return ssl.create_default_context()


def _cause(error: BaseException) -> str:
    """Only its kind: its text may hold a URL's secret, or a user's arguments."""
    return type(_first(error)).__name__


def _first(error: BaseException) -> BaseException:
    return _first(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error
