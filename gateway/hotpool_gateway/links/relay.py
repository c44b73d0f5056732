"""Jobs whose nodes cannot dial out. The gateway holds a link to each, carried by Globus Compute tasks."""

import asyncio
import secrets
from contextlib import suppress

import msgspec

from hotpool_core.link.channel import TO_GATEWAY, LinkLost
from hotpool_core.link.relay import HEARTBEAT, Answer, RelayMessage, RelayPipe
from hotpool_core.settings import Settings
from hotpool_core.tasks import in_background, spawn, wait_for
from hotpool_gateway.links.node_links import LinkHost
from hotpool_gateway.storage.database import DatabaseUnavailable
from hotpool_scheduler.launcher import Unreachable
from hotpool_scheduler.records import JobRecord
from hotpool_scheduler.sites import Sites

_PATIENCE = 60
_KNOCK_INTERVAL = 2


async def relay_to(sites: Sites, settings: Settings, cluster: str, job: str, message: RelayMessage) -> Answer:
    """Raises `LinkLost`."""
    site = settings.clusters[cluster]
    task = {"folder": site.folder, "relay": job, "exchange": msgspec.to_builtins(message)}
    try:
        answer = msgspec.convert(
            await sites.relay.call(str(site.globus_compute), site.user_endpoint_config, task, _PATIENCE), Answer
        )
    except (Unreachable, DatabaseUnavailable, msgspec.ValidationError) as error:
        raise LinkLost(str(error)) from error
    if answer.problem:
        raise LinkLost(answer.problem)
    return answer


class Relays:
    def __init__(self, host: LinkHost, sites: Sites) -> None:
        self._host = host
        self._sites = sites

    async def run(self) -> None:
        """Keep a link to each job that runs on a relay cluster."""
        attended: dict[str, asyncio.Task[None]] = {}
        try:
            while True:
                attended = {job: task for job, task in attended.items() if not task.done()}
                for record in (fleet := self._host.view()).live_jobs:
                    if fleet.is_relayed(record.cluster) and record.started_at and record.id not in attended:
                        attended[record.id] = spawn(self._attend(record))
                await asyncio.sleep(0.5)
        finally:
            for task in attended.values():
                task.cancel()

    async def _attend(self, record: JobRecord) -> None:
        """One session, if the node is there yet."""
        session = secrets.token_hex(8)
        with suppress(LinkLost, DatabaseUnavailable):
            if record.joined_at is None:
                await self._send(record, RelayMessage(session))
                await self._host.note_joined(record.id)
            pipe = RelayPipe()
            async with in_background(self._carry(record, session, pipe)):
                disowned = await self._host.serve_link(record, pipe.channel(TO_GATEWAY), HEARTBEAT)
            if disowned:
                await self._send(record, RelayMessage(session, disowned=disowned))
        await asyncio.sleep(_KNOCK_INTERVAL)

    async def _carry(self, record: JobRecord, session: str, pipe: RelayPipe) -> None:
        await pipe.has_outgoing.wait()
        quiet = 1.0
        try:
            while True:
                answer = await self._send(record, RelayMessage(session, pipe.take()))
                pipe.give(answer.data)
                if not answer.more:
                    # The node cannot call us, so we ask for its news: soon while it is changing, then rarely.
                    settled = (link := self._host.links.of_job(record.id)) and link.is_settled
                    quiet = 1 if settled else min(quiet * 1.2, HEARTBEAT / 3)
                    with suppress(TimeoutError):
                        await wait_for(pipe.has_outgoing.wait(), HEARTBEAT if settled else quiet)
        except LinkLost as lost:
            pipe.close(lost)

    async def _send(self, record: JobRecord, message: RelayMessage) -> Answer:
        settings = self._host.view().settings
        message.process, message.alone = self._host.links.process, not settings.redis
        return await relay_to(self._sites, settings, record.cluster, record.id, message)
