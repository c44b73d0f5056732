"""The MCP servers in the settings, through the official SDK."""

import asyncio
import logging
import ssl
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING, Any

from hotpool_core.errors import unavailable
from hotpool_core.settings.agents import ToolServer
from hotpool_core.speculation.calls import Kind, ToolCall, as_output
from hotpool_core.speculation.speculator import ToolFailed

if TYPE_CHECKING:
    import mcp

log = logging.getLogger(__name__)

_LIST_EVERY, _LIST_PATIENCE, _MOST_TOOLS = 60, 10, 1000


@dataclass(frozen=True)
class Tool:
    server: "Server"
    kind: Kind
    function: dict[str, Any]  # as a model is offered it


class Server:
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
            self._listing = asyncio.create_task(self._list())
        if self._tools is None:
            await asyncio.shield(self._listing)
        if self._tools is None:
            raise unavailable(
                f"The tool server {self.name} does not answer. Try again later.", code="tool_server_unavailable"
            )
        return self._tools

    async def call(self, call: ToolCall) -> str:
        """It is sent once, whatever happens. Raises `ToolFailed`."""
        try:
            async with asyncio.timeout(self.settings.timeout), self._session() as session:
                result = await session.call_tool(call.name, call.arguments)
        except TimeoutError:
            raise ToolFailed(f"the tool gave no answer in {self.settings.timeout:g} s. It may have run.") from None
        except Exception as error:  # the SDK raises its transport's errors, in groups
            log.warning("a call to the tool server %s failed with %s", self.name, _cause(error))
            raise ToolFailed("the tool's server failed, or refused the call. It may have run.") from None
        parts = [part.text if part.type == "text" else f"[{part.type} left out]" for part in result.content]
        text = self._capped(
            "\n".join(parts) if parts or result.structured_content is None else as_output(result.structured_content)
        )
        if result.is_error:
            raise ToolFailed(text)
        return text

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
        kind = (
            Kind.PURE
            if tool.name in settings.pure
            else Kind.READ
            if says_read_only or tool.name in settings.speculate
            else Kind.WRITE
        )
        return Tool(
            self, kind, {"name": tool.name, "description": tool.description or "", "parameters": tool.input_schema}
        )

    def _capped(self, text: str) -> str:
        encoded, most = text.encode(errors="replace"), self.settings.max_output
        return encoded[:most].decode(errors="ignore") + (f"\n[cut at {most} bytes]" if len(encoded) > most else "")

    @asynccontextmanager
    async def _session(self) -> AsyncIterator["mcp.Client"]:
        # The SDK takes a second to import, which deployments without tool servers are spared.
        import httpx2
        import mcp
        from mcp.client.streamable_http import streamable_http_client

        headers = {name: value.get_secret_value() for name, value in self.settings.headers.items()}
        async with (
            httpx2.AsyncClient(headers=headers, timeout=None, verify=_trust()) as http,
            mcp.Client(
                streamable_http_client(self.settings.url, http_client=http), validate_tool_results=False
            ) as session,
        ):
            yield session


@cache
def _trust() -> ssl.SSLContext:
    """Loading the system's certificates would take longer than most calls."""
    return ssl.create_default_context()


def _cause(error: BaseException) -> str:
    """Only its kind: its text may hold a URL's secret, or a user's arguments."""
    return _cause(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else type(error).__name__
