"""A server that already runs, reached over HTTP."""

import asyncio
import logging
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from msgspec.structs import replace

from hotpool_core.about import About
from hotpool_core.exchange import Exchange, UpstreamFailed, UpstreamUnreached
from hotpool_core.link.frames import Status
from hotpool_core.replicas import State
from hotpool_core.secrets import without_credentials
from hotpool_core.settings import Server
from hotpool_core.tasks import first_of
from hotpool_endpoints.engine_client import EngineClient
from hotpool_endpoints.engines.plugin import weights_of
from hotpool_endpoints.engines.vllm import accepted_by
from hotpool_endpoints.recognition import recognise
from hotpool_endpoints.trial import HealthTrial, Trial
from hotpool_endpoints.watchdog import Watchdog
from hotpool_gateway.links.served_model import ServedModelCheck
from hotpool_gateway.routing.replica import Replica, UpstreamRequest
from hotpool_gateway.routing.replica_set import ReplicaSet

log = logging.getLogger(__name__)

_CHECK_INTERVAL = 2
_CHECKS_TO_FAIL = 3


class DirectUpstream:
    def __init__(self, server: Server, model: str, *, has_routes: bool = False) -> None:
        """A server that `has_routes` of its own need not know OpenAI's."""
        self._served_name = server.model or model
        self._server = server
        self._client = EngineClient(server.root, api_key=server.api_key.get_secret_value() if server.api_key else None)
        self._served = None if has_routes else ServedModelCheck(self._client, self._served_name)
        self._trial = HealthTrial(self._client, server.health) if has_routes else Trial(self._client, self._served_name)
        self._knows_its_api = has_routes
        self._take_out: Callable[[str], None] = lambda problem: None
        self._owes_weights = False

    async def send(self, request: UpstreamRequest) -> Exchange:
        reply = await self._client.post(request.path, request.headers, request.body, request.method)
        if reply.status in (400, 404):  # how servers refuse a model that they do not have
            try:
                if problem := await self._other_model(suspected=reply.status == 404):
                    self._take_out(problem)
                    raise UpstreamUnreached("its server does not have this model")
            except BaseException:
                reply.close()
                raise
        return reply

    async def problem(self) -> str | None:
        """Why the server is not fit for requests, if it is not."""
        return await self._ill_health() or await self._other_model()

    async def _other_model(self, *, suspected: bool = False) -> str | None:
        if not (self._served and (problem := await self._served.problem(suspected=suspected))):
            return None
        return f"{without_credentials(self._server.url)} {problem}. Check the server, and this entry's `model`."

    async def _ill_health(self) -> str | None:
        path = self._server.health or "/health"
        try:
            if not self._knows_its_api:
                await self._client.find_api()
            status, _ = await self._client.get(path)
            if 400 <= status < 500 and not self._server.health:  # it has no such route
                status = (await self._client.get(path := "/v1/models"))[0] if self._served else 200
            self._knows_its_api |= status == 200
        except UpstreamFailed as error:
            return f"{without_credentials(self._server.url)} does not answer: {error}"
        return None if 200 <= status < 300 else f"{without_credentials(self._server.root)}{path} answered {status}"

    async def watch(self, replica_set: ReplicaSet, replica: Replica, concurrency: int, stuck_after: float) -> None:
        """Keep the replica's status true."""
        watchdog = Watchdog(self._client, self._trial, stuck_after)
        self._take_out = partial(_take_out, replica_set, replica)

        def suspend(reason: str | None) -> None:
            if replica.status.state is State.READY and bool(reason) != replica.status.suspended:
                log.warning("%s", reason or "a server passed its probe", extra={"replica": replica.id})
                replica_set.update(replica, replace(replica.status, suspended=bool(reason), message=reason or ""))

        async def guard() -> None:
            # Hotpool cannot replace it, so it is probed until it recovers.
            while True:
                await watchdog.watch(suspend)
                while await watchdog.probe(stuck_after):  # noqa: ASYNC110
                    await asyncio.sleep(_CHECK_INTERVAL)
                suspend(None)

        await first_of(guard(), self._check_health(replica_set, replica, concurrency, watchdog))

    async def _check_health(
        self, replica_set: ReplicaSet, replica: Replica, concurrency: int, watchdog: Watchdog
    ) -> None:
        """A loaded server is slow to answer, so one missed check does not count, nor any while it is at work."""
        missed = 0
        while True:
            before = time.monotonic() - 2 * _CHECK_INTERVAL
            problem = await self._ill_health()
            missed = missed + 1 if problem and watchdog.progressed_at < before and not watchdog.may_be_at_work else 0
            if problem:
                if replica.status.state is not State.READY or missed >= _CHECKS_TO_FAIL:
                    self._take_out(problem)
            elif problem := await self._other_model():
                self._take_out(problem)
            elif replica.status.state is not State.READY:
                with suppress(UpstreamFailed):  # it is asked again at the next check
                    replica_set.update(replica, await self._ready_status(concurrency))
            elif self._owes_weights and (weights := await self._weights()):
                replica_set.update(replica, replace(replica.status, weights=weights))
            await asyncio.sleep(_CHECK_INTERVAL)

    async def _ready_status(self, concurrency: int) -> Status:
        served = await self._client.describe(self._served_name)
        return Status(
            State.READY,
            accepts=accepted_by(served),
            own_name=self._server.model,
            concurrency=concurrency,
            weights=await self._weights() if served.is_vllm else "",
            **await recognise(self._client, served, About(), None),
        )

    async def _weights(self) -> str:
        """A busy server's trial of continuing an answer takes a while. It gets requests meanwhile."""
        weights = await weights_of(self._client, _CHECK_INTERVAL)
        self._owes_weights = weights is None
        return weights or ""

    async def aclose(self) -> None:
        await self._client.aclose()


def _take_out(replica_set: ReplicaSet, replica: Replica, problem: str) -> None:
    if replica.status.message != problem:
        log.warning("%s", problem, extra={"replica": replica.id})
    replica_set.update(replica, Status(State.FAILED, problem))
