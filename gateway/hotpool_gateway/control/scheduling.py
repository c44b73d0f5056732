"""The scheduler's only way in: its `Fleet`, carried out by the controller."""

import hmac
from collections import defaultdict
from collections.abc import Sequence

from hotpool_core.replicas import Blueprint, State
from hotpool_core.settings import Settings
from hotpool_gateway.control.controller import Controller
from hotpool_scheduler.decisions import Decision, Hold, Start, Stop
from hotpool_scheduler.fleet import Contact, Snapshot
from hotpool_scheduler.launcher import Job
from hotpool_scheduler.replica_record import ReplicaRecord


class ScheduledFleet:
    def __init__(self, controller: Controller, token_key: bytes) -> None:
        self._controller = controller
        self._token_key = token_key

    async def snapshot(self, *, ended_since: float) -> Snapshot:
        return await self._controller.refresh(ended_since=ended_since)

    async def carry_out(self, decisions: Sequence[Decision]) -> None:
        view, holds = self._controller.view(), defaultdict[str, list[str]](list)
        for decision in decisions:
            match decision:
                case Start():
                    await self._start(decision, view.settings)
                case Stop(replica, reason):
                    await self._controller.decisions.add("stop", replica.model, reason, replica.cluster, replica.id)
                    await self._stop(replica, reason)
                case Hold(model, reason):
                    if reason not in (*holds[model], *view.holds.get(model, ())):
                        await self._controller.decisions.add("hold", model, reason)
                    holds[model].append(reason)
        self._controller.note_holds(dict(holds))

    async def live_on(self, cluster: str) -> list[ReplicaRecord]:
        return await self._controller.replicas.live_on(cluster)

    def has_link(self, replica: str) -> bool:
        return self._controller.links.is_linked(replica)

    async def blueprint(self, replica: ReplicaRecord) -> Blueprint | None:
        return await self._controller.blueprints.of(replica)

    async def invite(self, replica: str) -> str:
        # Derived, not drawn, so that a submit can be repeated after a crash although only a digest is stored.
        token = "hpj_" + hmac.digest(self._token_key, replica.encode(), "sha256").hex()
        return await self._controller.replicas.invite(replica, token)

    async def note_job(self, job: Job) -> None:
        await self._controller.replicas.note_job(job)

    def note_contact(self, cluster: str, contact: Contact) -> None:
        self._controller.note_contacts({cluster: contact})

    async def explain_failure(self, replica: str, verdict: str) -> None:
        await self._controller.replicas.explain_failure(replica, verdict)

    async def end(self, replica: str, state: State, message: str) -> None:
        await self._controller.advance(replica, state, message)

    async def forget_old_blueprints(self) -> None:
        """Once a roll-out is complete, no later failure may bring the settings from before it back."""
        view = self._controller.view()
        settings, snapshot = view.settings, view.snapshot
        for model, versions in snapshot.versions.items():
            clusters = settings.placements(model) if model in settings.models else {}
            known = {version for version, _ in versions.last_good.values()} | versions.failed
            live = [r for r in snapshot.replicas if r.model == model and r.version and not r.state.ended]
            if clusters and not (len(known) > 1 and any(replica.ready_at for replica in live)):
                continue
            current = {settings.blueprint(model, cluster).version for cluster in clusters}
            if known - current and all(replica.version in current for replica in live):
                await self._controller.blueprints.keep_only(model, current)

    async def _start(self, start: Start, settings: Settings) -> None:
        blueprint = settings.blueprint(start.model, start.cluster)
        if blueprint.version == start.version:  # or else it is the last good one, which is stored
            await self._controller.blueprints.store(start.model, start.cluster, blueprint)
        fields = {name: getattr(start, name) for name in ("version", "gpus", "replaces", "races", "for_batches")}
        replica = await self._controller.replicas.add(start.model, start.cluster, **fields)
        await self._controller.decisions.add("start", start.model, start.reason, start.cluster, replica)

    async def _stop(self, replica: ReplicaRecord, reason: str) -> None:
        # It may have become ready, and taken requests, since the snapshot.
        linked = self._controller.links.replica(replica.id)
        serving = replica.state is State.READY or (linked and (linked.ready or linked.running))
        if serving and replica.state is not State.DRAINING:
            await self._controller.advance(replica.id, State.DRAINING)
        else:
            await self._controller.advance(replica.id, State.STOPPED, reason)
