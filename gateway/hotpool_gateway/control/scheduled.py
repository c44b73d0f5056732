"""The gateway's fleet as the scheduler's `Fleet`."""

import hmac
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from hotpool_core.replicas import Blueprint, State
from hotpool_core.settings import Settings
from hotpool_gateway.control.controller import GatewayFleet
from hotpool_gateway.storage.database import DatabaseUnavailable
from hotpool_scheduler.decisions import Decision, Hold, Start, Stop
from hotpool_scheduler.fleet import Contact, FleetUnavailable, Snapshot
from hotpool_scheduler.launcher import Job
from hotpool_scheduler.replica_record import ReplicaRecord


class ScheduledFleet:
    def __init__(self, fleet: GatewayFleet, token_key: bytes) -> None:
        self._fleet = fleet
        self._records = fleet.records
        self._token_key = token_key

    async def snapshot(self, *, ended_since: float) -> Snapshot:
        with _as_fleet_error():
            return await self._fleet.refresh(ended_since=ended_since)

    async def carry_out(self, decisions: Sequence[Decision]) -> None:
        settings, holds = self._fleet.settings, defaultdict[str, list[str]](list)
        with _as_fleet_error():
            for decision in decisions:
                match decision:
                    case Start():
                        await self._start(decision, settings)
                    case Stop(replica, reason):
                        await self._records.decisions.add("stop", replica.model, reason, replica.cluster, replica.id)
                        await self._stop(replica, reason)
                    case Hold(model, reason):
                        if reason not in (*holds[model], *self._fleet.holds.get(model, ())):
                            await self._records.decisions.add("hold", model, reason)
                        holds[model].append(reason)
        self._fleet.holds = dict(holds)

    async def live_on(self, cluster: str) -> list[ReplicaRecord]:
        with _as_fleet_error():
            return await self._records.replicas.live_on(cluster)

    def has_link(self, replica: str) -> bool:
        return self._fleet.links.is_linked(replica)

    async def blueprint(self, replica: ReplicaRecord) -> Blueprint | None:
        with _as_fleet_error():
            return await self._records.blueprints.of(replica)

    async def invite(self, replica: str) -> str:
        # Derived, not drawn, so that a submit can be repeated after a crash although only a digest is stored.
        token = "hpj_" + hmac.digest(self._token_key, replica.encode(), "sha256").hex()
        with _as_fleet_error():
            return await self._records.replicas.invite(replica, token)

    async def note_job(self, job: Job) -> None:
        with _as_fleet_error():
            await self._records.replicas.note_job(job)

    def note_contact(self, cluster: str, contact: Contact) -> None:
        self._fleet.contacts[cluster] = contact

    async def explain_failure(self, replica: str, verdict: str) -> None:
        with _as_fleet_error():
            await self._records.replicas.explain_failure(replica, verdict)

    async def end(self, replica: str, state: State, message: str) -> None:
        with _as_fleet_error():
            await self._fleet.advance(replica, state, message)

    async def forget_old_blueprints(self) -> None:
        """Once a roll-out is complete, no later failure may bring the settings from before it back."""
        settings, snapshot = self._fleet.settings, self._fleet.latest
        for model, versions in snapshot.versions.items():
            clusters = settings.placements(model) if model in settings.models else {}
            known = {version for version, _ in versions.last_good.values()} | versions.failed
            live = [r for r in snapshot.replicas if r.model == model and r.version and not r.state.ended]
            if clusters and not (len(known) > 1 and any(replica.ready_at for replica in live)):
                continue
            current = {settings.blueprint(model, cluster).version for cluster in clusters}
            if known - current and all(replica.version in current for replica in live):
                await self._records.blueprints.keep_only(model, current)

    async def _start(self, start: Start, settings: Settings) -> None:
        blueprint = settings.blueprint(start.model, start.cluster)
        if blueprint.version == start.version:  # or else it is the last good one, which is stored
            await self._records.blueprints.store(start.model, start.cluster, blueprint)
        fields = {name: getattr(start, name) for name in ("version", "gpus", "replaces", "races", "for_batches")}
        replica = await self._records.replicas.add(start.model, start.cluster, **fields)
        await self._records.decisions.add("start", start.model, start.reason, start.cluster, replica)

    async def _stop(self, replica: ReplicaRecord, reason: str) -> None:
        # It may have become ready, and taken requests, since the snapshot.
        linked = self._fleet.links.replica(replica.id)
        serving = replica.state is State.READY or (linked and (linked.ready or linked.running))
        if serving and replica.state is not State.DRAINING:
            await self._fleet.advance(replica.id, State.DRAINING)
        else:
            await self._fleet.advance(replica.id, State.STOPPED, reason)


@contextmanager
def _as_fleet_error() -> Iterator[None]:
    try:
        yield
    except DatabaseUnavailable as error:
        raise FleetUnavailable(str(error)) from error
