"""Replicas whose nodes cannot dial out. The gateway holds a link to each, carried by Globus Compute tasks."""

import asyncio
import secrets
from contextlib import suppress

import msgspec

from hotpool_core.link.channel import TO_GATEWAY, LinkLost
from hotpool_core.link.relay import HEARTBEAT, Answer, RelayMessage, RelayPipe
from hotpool_core.replicas import State
from hotpool_core.settings import Settings
from hotpool_core.tasks import in_background, spawn, wait_for
from hotpool_gateway.control.controller import GatewayFleet
from hotpool_gateway.storage.database import DatabaseUnavailable
from hotpool_scheduler.launcher import Unreachable
from hotpool_scheduler.replica_record import ReplicaRecord
from hotpool_scheduler.sites import Sites

_PATIENCE = 60
_KNOCK_INTERVAL = 2


async def exchange_with(sites: Sites, settings: Settings, cluster: str, replica: str, exchange: RelayMessage) -> Answer:
    """Raises `LinkLost`."""
    site = settings.clusters[cluster]
    task = {"folder": site.folder, "relay": replica, "exchange": msgspec.to_builtins(exchange)}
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
    def __init__(self, fleet: GatewayFleet, sites: Sites) -> None:
        self._fleet = fleet
        self._sites = sites

    async def run(self) -> None:
        """Keep a link to each replica whose job runs on a relay cluster."""
        attended: dict[str, asyncio.Task[None]] = {}
        try:
            while True:
                attended = {replica: task for replica, task in attended.items() if not task.done()}
                for record in self._fleet.live:
                    if self._fleet.is_relayed(record.cluster) and record.started_at and record.id not in attended:
                        attended[record.id] = spawn(self._attend(record))
                await asyncio.sleep(0.5)
        finally:
            for task in attended.values():
                task.cancel()

    async def _attend(self, record: ReplicaRecord) -> None:
        """One session, if the node is there yet."""
        session = secrets.token_hex(8)
        with suppress(LinkLost, DatabaseUnavailable):
            if record.joined_at is None:
                await self._exchange(record, RelayMessage(session))
                await self._fleet.records.replicas.note_joined(record.id)
            pipe = RelayPipe()
            async with in_background(self._carry(record, session, pipe)):
                disowned = await self._fleet.serve_link(record, pipe.channel(TO_GATEWAY), HEARTBEAT)
            if disowned:
                await self._exchange(record, RelayMessage(session, disowned=disowned))
        await asyncio.sleep(_KNOCK_INTERVAL)

    async def _carry(self, record: ReplicaRecord, session: str, pipe: RelayPipe) -> None:
        await pipe.has_outgoing.wait()
        quiet = 1.0
        try:
            while True:
                answer = await self._exchange(record, RelayMessage(session, pipe.take()))
                pipe.give(answer.data)
                if not answer.more:
                    # The node cannot call us, so we ask for its news: soon while it is changing, then rarely.
                    replica = self._fleet.links.replica(record.id)
                    settled = replica is not None and replica.status.state is State.READY
                    quiet = HEARTBEAT if settled else min(quiet * 1.2, HEARTBEAT / 3)
                    with suppress(TimeoutError):
                        await wait_for(pipe.has_outgoing.wait(), quiet)
        except LinkLost as lost:
            pipe.close(lost)

    async def _exchange(self, record: ReplicaRecord, exchange: RelayMessage) -> Answer:
        exchange.process = self._fleet.links.process
        return await exchange_with(self._sites, self._fleet.settings, record.cluster, record.id, exchange)
