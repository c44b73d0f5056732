"""One conversation's session with a tool server. Nothing of one person's is ever in another's."""

import asyncio
import logging
from typing import TYPE_CHECKING, Any

from hotpool_core.tasks import spawn
from hotpool_gateway.agents.tools.connection import connect, first_cause
from hotpool_gateway.agents.tools.servers import McpServer
from hotpool_gateway.identity.caller import Caller
from hotpool_speculation.speculator import ToolFailed

if TYPE_CHECKING:
    import mcp

log = logging.getLogger(__name__)

_PATIENCE = 5  # for a session's end


class Session:
    """It opens at its first call, and again if it is lost. It must be closed."""

    _held: set[asyncio.Task[None]] = set()  # the SDK's client must be entered and left by one task

    def __init__(self, server: McpServer, caller: Caller) -> None:
        self.caller = caller
        self._server = server
        self._opening: asyncio.Future[mcp.Client | Exception] | None = None
        self._over = asyncio.Event()
        self._task: asyncio.Task[None] | None = None

    async def call(self, name: str, arguments: dict[str, Any] | None) -> "mcp.types.CallToolResult":
        """It runs at most once, whatever happens. Raises `ToolFailed` if there is no result."""
        from mcp.shared.exceptions import SessionNotFoundError

        sent, opening, may_reopen = False, None, True
        self._server.running += 1
        try:
            async with asyncio.timeout(self._server.settings.timeout):
                while True:
                    if isinstance(client := await asyncio.shield(opening := self._open()), Exception):
                        raise client
                    try:
                        sent = True
                        return await client.call_tool(name, arguments)
                    except SessionNotFoundError:  # the server has restarted, and did not take the call
                        sent = False
                        self._give_up(opening)
                        if not may_reopen:
                            raise
                        may_reopen = False
        except Exception as error:
            if not sent:
                self._give_up(opening)
            raise ToolFailed(self._explained(first_cause(error), sent)) from None
        finally:
            self._server.running -= 1

    def close(self) -> None:
        if self._task:
            self._over.set()
            asyncio.get_running_loop().call_later(_PATIENCE, self._task.cancel)
        self._task = self._opening = None

    def _open(self) -> "asyncio.Future[mcp.Client | Exception]":
        if not self._opening or not self._task or self._task.done():
            self._opening, self._over = asyncio.Future(), asyncio.Event()
            self._held.add(task := spawn(self._hold(self._opening, self._over)))
            task.add_done_callback(self._held.discard)
            self._task = task
        return self._opening

    def _give_up(self, opening: object) -> None:
        if opening is self._opening:  # or else another call has opened the next already
            self.close()

    async def _hold(self, opening: "asyncio.Future[mcp.Client | Exception]", over: asyncio.Event) -> None:
        failure: Exception = ConnectionError()
        try:
            async with connect(self._server.name, self._server.settings, lambda: self.caller) as client:
                opening.set_result(client)
                await over.wait()
        except Exception as error:  # once it is open, each call is told for itself
            failure = error
        finally:
            if not opening.done():
                opening.set_result(failure)

    def _explained(self, error: BaseException, sent: bool) -> str:
        from mcp.shared.exceptions import MCPError
        from mcp.types import INVALID_PARAMS, METHOD_NOT_FOUND

        if sent and isinstance(error, MCPError) and error.code in (INVALID_PARAMS, METHOD_NOT_FOUND):
            return f"the tool's server refused the call: {error.message}"
        outcome = "It may have run." if sent else "It did not run."
        if isinstance(error, TimeoutError):
            return f"the tool gave no answer in {self._server.settings.timeout:g} s. {outcome}"
        log.warning("a call to the tool server %s failed with %s", self._server.name, type(error).__name__)
        return f"the tool's server failed. {outcome}"
