"""Tries one cluster step by step, and stops at a step that the later ones need."""

import asyncio
import time
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing, suppress

from hotpool_core.errors import HotpoolError
from hotpool_core.link.channel import LinkLost
from hotpool_core.link.relay import RelayMessage
from hotpool_core.settings import JobOptions, Settings
from hotpool_gateway.control.jobs import JobRecords
from hotpool_gateway.links.relay import relay_to
from hotpool_gateway.process.checks import Finding, attempt
from hotpool_scheduler.launcher import Job, JobRequest
from hotpool_scheduler.launchers.weights import find_command, scratch_name
from hotpool_scheduler.launchers.workload_manager import WorkloadManagerLauncher
from hotpool_scheduler.sites import Sites

_DIAL_PATIENCE = 20
_LATELY = 7 * 86400


class ClusterCheck:
    def __init__(self, name: str, settings: Settings, sites: Sites, records: JobRecords | None) -> None:
        """There are no `records` until a gateway has migrated an older release's database."""
        self._name = name
        self._settings = settings
        self._cluster = settings.clusters[name]
        self._sites = sites
        self._records = records
        self._launcher = sites.launcher(name)
        self._url = settings.public_url or "http://127.0.0.1:8000"
        self._models = [model for model in settings.models if name in settings.placements(model)]

    async def run(self, launch_within: float | None) -> AsyncIterator[Finding]:
        """With `launch_within`, it ends with a real job, which may queue for that many seconds."""
        async with aclosing(self._reaching()) as steps:
            async for finding in steps:
                yield finding
                if not finding.ok:
                    return
        if isinstance(self._launcher, WorkloadManagerLauncher):
            for model in self._models:
                if not self._settings.models[model].command:
                    yield await attempt(f"{self._name}, weights of {model}", self._weights(model))
            for whose, options in self._kinds_of_job().items():
                yield await attempt(f"{self._name}, job script of {whose}", self._job_script(self._launcher, options))
                if waste := await self._unused_gpus(self._launcher, options):
                    yield Finding(f"{self._name}, GPUs of {whose}", True, waste, warns=True)
        if launch_within is not None:
            yield await attempt(f"{self._name}, a job dials back", self._launch(launch_within))

    async def _reaching(self) -> AsyncGenerator[Finding, None]:
        if self._cluster.globus_compute:
            yield await attempt(f"{self._name}, public_url", self._public_url())
            yield await attempt(f"{self._name}, endpoint online", self._endpoint())
        if isinstance(self._launcher, WorkloadManagerLauncher):
            yield await attempt(f"{self._name}, scheduler answers", self._scheduler())

    async def _public_url(self) -> str:
        self._settings.require_reachable(self._name, self._url)
        return "not needed: prompts pass through Globus" if self._cluster.transport == "relay" else self._url

    async def _endpoint(self) -> str:
        await self._sites.control.require_online(str(self._cluster.globus_compute))
        return f"the id for its `allowed_functions` is {await self._sites.control.function_id()}"

    async def _scheduler(self) -> str:
        poll = await self._launcher.poll({})
        for job in poll.jobs.values():  # of an earlier check, which was killed
            if not (record := self._records and await self._records.get(job.name)) or record.ended_at:
                await self._launcher.cancel(job)
        return self._cluster.scheduler + ("" if poll.free_nodes is None else f", {poll.free_nodes} free nodes")

    async def _weights(self, model: str) -> str:
        [found] = await self._sites.runner(self._name).run(find_command(self._settings, model, self._name))
        if found.status or not found.out.strip():
            raise HotpoolError(
                f"they are not there, and jobs run offline. Run `hotpool site pull`. {found.err}".strip()
            )
        return found.out.splitlines()[-1]

    async def _job_script(self, launcher: WorkloadManagerLauncher, options: JobOptions) -> str:
        join = self._settings.join_file(self._url, "none", self._name)
        await launcher.try_submit(JobRequest(scratch_name(), join, options))
        return "accepted"

    def _kinds_of_job(self) -> dict[str, JobOptions]:
        pool, settings = self._cluster.pool, self._settings
        own = {
            model: settings.job(model, self._name) for model in self._models if not settings.pooled(model, self._name)
        }
        return {"its pool": self._cluster.pool_job(pool.gpus), **own} if pool else own

    async def _unused_gpus(self, launcher: WorkloadManagerLauncher, options: JobOptions) -> str | None:
        given = await launcher.gpus_of_a_whole_node(options)
        if not given and self._records:  # then by what earlier jobs were given
            jobs, _ = await self._records.with_replicas(ended_since=time.time() - _LATELY, cluster=self._name)
            given = max(
                (job.allocated_gpus // options.nodes for job in jobs if job.gpus == options.nodes * options.gpus),
                default=0,
            )
        if given <= options.gpus:
            return None
        return (
            f"a job asks for {options.gpus:g}, but gets a whole node of {given} and is charged for them. "
            f"Let models share them, with `pool: {{gpus: {given}}}`"
        )

    async def _launch(self, within: float) -> str:
        """The running gateway stores the dial, and then disowns the node, since its job has no replica."""
        if not self._records:
            raise HotpoolError("this can be tried once a gateway of this release runs.")
        name = await self._records.add(self._name, managed=False)
        token = await self._records.invite(name, valid_for=within + _DIAL_PATIENCE)
        join = self._settings.join_file(self._url, token, self._name, give_up_after=_DIAL_PATIENCE)
        options = next(iter(self._kinds_of_job().values()), self._cluster)
        job = await self._launcher.submit(JobRequest(name, join, options))
        try:
            return await self._await_dial(job, time.monotonic() + within)
        finally:
            await self._records.end(name, "it was a check", failed=False)
            await self._launcher.cancel(job)

    async def _await_dial(self, job: Job, deadline: float) -> str:
        while time.monotonic() < deadline:
            listed = (await self._launcher.poll({job.name: job.id})).jobs.get(job.name)
            if await self._reached(job, listed):
                return f"job {job.id} did"
            if listed is None:
                output = await self._launcher.output(job.name, job.id)
                hint = "Is `hotpool serve` running with these settings?"
                raise HotpoolError(f"job {job.id} ended first. {hint} {output.verdict} Its last lines:\n{output.log}")
            if listed.doomed:
                raise HotpoolError(f"job {job.id} can never start: {listed.reason}")
            job = listed
            await asyncio.sleep(2)
        raise HotpoolError(f"job {job.id} has not, in the time given: {job.reason or 'it runs'}. Raise --wait.")

    async def _reached(self, job: Job, listed: Job | None) -> bool:
        if self._cluster.transport == "link":
            record = self._records and await self._records.get(job.name)
            return bool(record and record.joined_at)
        if listed and listed.running:
            with suppress(LinkLost):
                await relay_to(self._sites, self._settings, self._name, job.name, RelayMessage("check"))
                return True
        return False
