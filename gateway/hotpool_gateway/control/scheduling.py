"""The scheduler's only way in: its `Fleet`, carried out by the controller."""

import hmac
from collections import defaultdict
from collections.abc import Sequence

from hotpool_core.replicas import TOLD_TO_END, Blueprint
from hotpool_core.settings import Settings
from hotpool_gateway.control.controller import Controller
from hotpool_gateway.control.decisions import Action
from hotpool_scheduler.decisions import Decision, Hold, Sleep, Start, StartJob, Stop, StopJob, Wake
from hotpool_scheduler.fleet import Contact, Snapshot
from hotpool_scheduler.launcher import Job
from hotpool_scheduler.records import JobRecord, ReplicaRecord


class ScheduledFleet:
    def __init__(self, controller: Controller, token_key: bytes) -> None:
        self._controller = controller
        self._token_key = token_key

    async def snapshot(self, *, ended_since: float) -> Snapshot:
        return await self._controller.refresh(ended_since=ended_since)

    async def carry_out(self, decisions: Sequence[Decision]) -> None:
        controller, view, holds = self._controller, self._controller.view(), defaultdict[str, list[str]](list)
        new_jobs: dict[str | None, str] = {}
        for decision in decisions:
            match decision:
                case Start():
                    await self._start(decision, new_jobs.get(decision.job, decision.job), view.settings)
                case Stop(replica, reason):
                    await controller.stop(replica, reason)
                case Sleep(replica, reason):
                    await self._switch(replica, "sleep", reason)
                case Wake(replica, reason, replaces):
                    await self._switch(replica, "wake", reason, replaces)
                case StartJob(name, cluster, reason, gpus, version, replaces):
                    new_jobs[name] = await controller.jobs.add(
                        cluster, pooled=True, gpus=gpus, version=version, replaces=replaces
                    )
                    await controller.decisions.add("submit", "", reason, cluster, None, new_jobs[name])
                case StopJob(job, reason):
                    await self.end(job.id, reason, failed=reason == TOLD_TO_END)
                case Hold(model, reason):
                    if reason not in (*holds[model], *view.holds.get(model, ())):
                        await controller.decisions.add("hold", model, reason)
                    holds[model].append(reason)
        controller.note_holds(dict(holds))

    async def live_on(self, cluster: str) -> list[JobRecord]:
        return await self._controller.jobs.live_on(cluster)

    def has_link(self, job: str) -> bool:
        return self._controller.links.is_linked(job)

    async def only_replica(self, job: JobRecord) -> tuple[ReplicaRecord, Blueprint | None]:
        replica = await self._controller.replicas.get(job.id)
        assert replica
        return replica, await self._controller.blueprints.of(replica)

    async def invite(self, job: str) -> str:
        # Derived, not drawn, so that a submit can be repeated after a crash although only a digest is stored.
        token = "hpj_" + hmac.digest(self._token_key, job.encode(), "sha256").hex()
        return await self._controller.jobs.invite(job, token)

    async def note_job(self, job: Job) -> None:
        await self._controller.jobs.note_listing(job)

    def note_contact(self, cluster: str, contact: Contact) -> None:
        self._controller.note_contacts({cluster: contact})

    async def explain_failure(self, job: str, verdict: str) -> None:
        await self._controller.jobs.explain_failure(job, verdict)

    async def end(self, job: str, message: str, *, failed: bool = True) -> None:
        await self._controller.jobs.end(job, message, failed=failed)
        await self._controller.tell_node(job)

    async def forget_old_blueprints(self) -> None:
        """Once a roll-out is complete, no later failure may bring the settings from before it back."""
        view = self._controller.view()
        settings, snapshot = view.settings, view.snapshot
        for model, versions in snapshot.versions.items():
            places = list(settings.every_placement(model)) if model in settings.models else []
            known = {version for version, _ in versions.last_good.values()} | versions.failed
            live = [r for r in snapshot.replicas if r.model == model and r.version and not r.state.ended]
            if places and not (len(known) > 1 and any(replica.ready_at for replica in live)):
                continue
            current = {settings.blueprint(model, *place).version for place in places}
            if known - current and all(replica.version in current for replica in live):
                await self._controller.blueprints.keep_only(model, current)

    async def _start(self, start: Start, job: str | None, settings: Settings) -> None:
        controller, blueprint = self._controller, settings.blueprint(start.model, start.cluster, start.placement)
        if blueprint.version == start.version:  # or else it is the last good one, which is stored
            await controller.blueprints.store(start.model, start.cluster, blueprint)
        fields = {
            name: getattr(start, name) for name in ("version", "gpus", "replaces", "races", "sleeps", "placement")
        }
        if job:
            replica = await controller.replicas.add_to(
                job, start.model, start.gpu_ids, wanted_asleep=start.asleep, **fields
            )
            await controller.tell_node(job)
        else:
            replica = job = await controller.replicas.add(
                start.model, start.cluster, for_batches=start.for_batches, **fields
            )
        if replica:
            await controller.decisions.add("start", start.model, start.reason, start.cluster, replica, job)

    async def _switch(self, replica: ReplicaRecord, action: Action, reason: str, replaces: str | None = None) -> None:
        await self._controller.replicas.switch(replica.id, asleep=action == "sleep", replaces=replaces)
        await self._controller.tell_node(replica.job.id)
        await self._controller.decisions.add(action, replica.model, reason, replica.cluster, replica.id, replica.job.id)
