"""The end of a replica's log: from its node while that has a link, and else from its cluster."""

import asyncio
from collections.abc import Callable
from contextlib import closing, suppress

from fastapi import APIRouter
from pydantic import BaseModel

from hotpool_core.errors import unavailable
from hotpool_core.exchange import UpstreamBusy, UpstreamFailed
from hotpool_core.link import frames
from hotpool_gateway.admin.replicas import find_replica
from hotpool_gateway.control.controller import Controller
from hotpool_gateway.routing.upstream import Upstream, UpstreamRequest, Urgency
from hotpool_scheduler.launcher import Launcher, Unreachable
from hotpool_scheduler.replica_record import ReplicaRecord

_PATIENCE = 20


class Log(BaseModel):
    text: str


def logs_router(controller: Controller, launcher: Callable[[str], Launcher]) -> APIRouter:
    router = APIRouter(prefix="/admin/v1/replicas", tags=["admin"])

    async def from_cluster(record: ReplicaRecord) -> str:
        if not record.managed or not record.job_id or record.cluster not in controller.view().settings.clusters:
            return ""
        return (await launcher(record.cluster).output(record.id, record.job_id)).log

    @router.get("/{replica}/log")
    async def engine_log(replica: str) -> Log:
        record, linked = await find_replica(controller, replica), controller.links.replica(replica)
        try:
            async with asyncio.timeout(_PATIENCE):
                text = await _from_node(linked.upstream) if linked else None
                return Log(text=await from_cluster(record) if text is None else text)
        except (Unreachable, TimeoutError) as error:
            problem = str(error) or f"no answer in {_PATIENCE} s"
            raise unavailable(f"Cannot get the log from {record.cluster}: {problem}", code="log_unavailable") from None

    return router


async def _from_node(upstream: Upstream) -> str | None:
    request = UpstreamRequest(frames.LOG, {}, b"", "", Urgency.INTERACTIVE)
    with suppress(UpstreamFailed, UpstreamBusy), closing(await upstream.send(request)) as exchange:
        return (await exchange.read_all()).decode(errors="replace")
    return None
