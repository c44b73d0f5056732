"""The MCP clients that have called lately, each with its session at the server and its guesses."""

import time
from collections.abc import Callable, Mapping
from typing import NamedTuple

from hotpool_gateway.agents.learner import Learner
from hotpool_gateway.agents.speculation_counts import SpeculationMetrics
from hotpool_gateway.agents.tools.results import as_data
from hotpool_gateway.agents.tools.servers import McpServer, Tool
from hotpool_gateway.agents.tools.sessions import Session
from hotpool_gateway.agents.tools.writes import Writes
from hotpool_gateway.identity.caller import Caller
from hotpool_speculation.budget import Counts
from hotpool_speculation.calls import ToolCall, ToolKind
from hotpool_speculation.follower import Follower
from hotpool_speculation.speculator import ToolFailed, ToolResult

_MOST_EACH, _MOST, _IDLE = 32, 2000, 1800
_ENDED_KEPT = 10_000
_BUSY = 64  # calls at one server, past which nothing is guessed
_LARGEST_GUESS = 1 << 20  # characters


class ClientKey(NamedTuple):
    person: str
    key_id: str | None
    server: McpServer
    session_id: str


class Client:
    def __init__(self, server: McpServer, caller: Caller, learner: Learner, writes: Writes) -> None:
        self.running = 0
        self.used_at = time.monotonic()
        self._server, self._learner, self._writes = server, learner, writes
        self._session = Session(server, caller)
        self._kinds: dict[str, ToolKind] = {}
        self._follower: Follower | None = None
        self._mark: int | None = None  # of its person's writes, as it was before the present guesses began
        self._counts = Counts()

    async def call(self, caller: Caller, tools: Mapping[str, Tool], call: ToolCall, request_id: str) -> ToolResult:
        """Its `original` is the server's result, if there is one."""
        self._session.caller, tool, follower = caller, tools[call.name], self._following(tools)

        async def write(call: ToolCall) -> ToolResult:
            async with self._writes.recorded(caller, tool, request_id):
                result = await self._run(call)
            await self._heed_writes(follower)
            return result

        self.running += 1
        try:
            if tool.kind is not ToolKind.WRITE:
                await self._heed_writes(follower)
            return await follower.answer(call, write if tool.kind is ToolKind.WRITE else self._run)
        finally:
            self.running -= 1
            self.used_at = time.monotonic()

    def report(self, metrics: SpeculationMetrics) -> None:
        if self._counts != Counts():
            metrics.count(self._server.path, self._counts)
            vars(self._counts).update(vars(Counts()))

    def close(self) -> None:
        if self._follower:
            self._follower.close()
        self._session.close()

    async def _heed_writes(self, follower: Follower) -> None:
        """The person may have written by another client, an agent or another gateway."""
        mark = await self._writes.mark(self._session.caller.person)
        if mark is None or mark != self._mark:
            follower.speculator.discard()
        self._mark = mark

    def _following(self, tools: Mapping[str, Tool]) -> Follower:
        kinds, server, settings = {name: tool.kind for name, tool in tools.items()}, self._server, self._server.settings
        if self._follower and kinds == self._kinds:
            return self._follower
        if self._follower:
            self._follower.close()
        self._kinds = kinds
        self._follower = Follower(
            self._guess,
            kinds,
            self._learner.study(server.path, tools),
            self._learner.thread,
            budget=self._learner.budget(server.path, settings.max_launches),
            keep_alive=settings.keep_alive,
            may_guess=lambda: self._mark is not None and server.running < _BUSY,
            counts=self._counts,
        )
        return self._follower

    async def _run(self, call: ToolCall) -> ToolResult:
        result = await self._session.call(call.name, call.arguments)
        return ToolResult(as_data(result), result.is_error, result)

    async def _guess(self, call: ToolCall) -> ToolResult:
        if len((result := await self._run(call)).original.model_dump_json()) > _LARGEST_GUESS:
            raise ToolFailed("it is too large to keep.")
        return result


class Clients:
    """When a person has too many, or everyone has, the one that has been idle longest makes way."""

    def __init__(self, learner: Learner, writes: Writes, metrics: SpeculationMetrics) -> None:
        self._learner, self._writes, self._metrics = learner, writes, metrics
        self._clients: dict[ClientKey, Client] = {}
        self._ended: dict[ClientKey, None] = {}  # sessions, the latest last

    def get(self, key: ClientKey, caller: Caller) -> Client:
        if key not in self._clients:
            self._make_room(lambda other: other.person == key.person, _MOST_EACH)
            self._make_room(lambda other: True, _MOST)
            self._clients[key] = Client(key.server, caller, self._learner, self._writes)
        return self._clients[key]

    def end(self, key: ClientKey) -> None:
        if key in self._clients and not self._clients[key].running:
            (client := self._clients.pop(key)).close()
            client.report(self._metrics)
            if key.session_id:
                self._ended[key] = None
            if len(self._ended) > _ENDED_KEPT:
                del self._ended[next(iter(self._ended))]

    def has_ended(self, key: ClientKey) -> bool:
        """A session that is merely unknown may have begun in another process, so it is served."""
        return key in self._ended

    async def tidy(self) -> None:
        for key, client in list(self._clients.items()):
            client.report(self._metrics)
            if time.monotonic() - client.used_at > _IDLE:
                self.end(key)

    def close(self) -> None:
        for key in list(self._clients):
            self.end(key)

    def _make_room(self, counts: Callable[[ClientKey], bool], most: int) -> None:
        """Those with a call running are bounded with their person's open requests."""
        among = list(filter(counts, self._clients))
        for key in sorted(among, key=lambda key: self._clients[key].used_at)[: max(0, len(among) + 1 - most)]:
            self.end(key)
