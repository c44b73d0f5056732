"""A server that already runs, reached over HTTP."""

import asyncio
import logging

from hotpool_core.link.frames import Status
from hotpool_core.replicas import State
from hotpool_core.secrets import without_credentials
from hotpool_core.settings import Server
from hotpool_endpoints.engine_client import EngineClient, EngineError, EngineReply
from hotpool_endpoints.engines.vllm import accepted_by
from hotpool_gateway.upstreams.pool import Pool, Replica
from hotpool_gateway.upstreams.upstream import UpstreamFailed, UpstreamRequest

log = logging.getLogger(__name__)

_CHECK_INTERVAL = 2
_CHECKS_TO_FAIL = 3


class DirectExchange:
    __slots__ = ("_reply", "headers", "status")

    def __init__(self, reply: EngineReply) -> None:
        self._reply = reply
        self.status = reply.status
        self.headers = reply.headers

    @property
    def finished(self) -> bool:
        return self._reply.finished

    async def read(self) -> bytes:
        try:
            return await self._reply.read()
        except EngineError as error:
            raise UpstreamFailed(str(error)) from error

    def close(self) -> None:
        self._reply.close()


class DirectUpstream:
    def __init__(self, server: Server, model: str, *, stuck_after: float = 180) -> None:
        self._stuck_after = stuck_after
        self._served_name = server.model or model
        self._server = server
        self._client = EngineClient(server.root, api_key=server.api_key.get_secret_value() if server.api_key else None)

    async def send(self, request: UpstreamRequest) -> DirectExchange:
        try:
            return DirectExchange(await self._client.post(request.path, request.headers, request.body))
        except EngineError as error:
            raise UpstreamFailed(str(error)) from error

    async def problem(self) -> str | None:
        """Why the server is not fit for requests, if it is not."""
        path = self._server.health or "/health"
        try:
            status, _ = await self._client.get(path)
            if status == 404 and not self._server.health:
                status, _ = await self._client.get(path := "/v1/models")
        except EngineError as error:
            return f"{without_credentials(self._server.url)} does not answer: {error}"
        return None if 200 <= status < 300 else f"{without_credentials(self._server.root)}{path} answered {status}"

    async def watch(self, pool: Pool, replica: Replica, concurrency: int) -> None:
        """Keep the replica's status true. One missed check does not count: a loaded server is slow to answer."""
        missed = 0
        while True:
            problem = await self.problem()
            missed = missed + 1 if problem else 0
            ready = replica.status.state is State.READY
            if problem and (not ready or missed >= _CHECKS_TO_FAIL):
                if replica.status.state is not State.FAILED:
                    log.warning("%s", problem, extra={"replica": replica.id})
                pool.update(replica, Status(State.FAILED, problem))
            elif not problem and not ready:
                pool.update(replica, await self._ready_status(concurrency))
            await asyncio.sleep(_CHECK_INTERVAL)

    async def _ready_status(self, concurrency: int) -> Status:
        served = await self._client.describe(self._served_name)
        return Status(
            State.READY,
            context_length=served.max_model_len,
            accepts=accepted_by(served),
            own_name=self._server.model,
            concurrency=concurrency,
        )

    async def aclose(self) -> None:
        await self._client.aclose()
