"""Tries one cluster step by step, and stops at a step that the later ones need."""

import asyncio
import re
import time
from collections.abc import AsyncGenerator, AsyncIterator, Mapping
from contextlib import aclosing, suppress
from typing import NamedTuple

from hotpool_core.errors import HotpoolError
from hotpool_core.link.channel import LinkLost
from hotpool_core.link.relay import RelayMessage
from hotpool_core.replicas import Outlook
from hotpool_core.settings import JobOptions, Settings
from hotpool_endpoints.job_script import environment_lines
from hotpool_gateway.control.jobs import JobRecords
from hotpool_gateway.links.relay import relay_to
from hotpool_gateway.process.checks import Finding, attempt, fit, named
from hotpool_gateway.process.checks.options import beyond_the_offer
from hotpool_scheduler.launcher import Job, JobRequest, QueueFull, Unreachable
from hotpool_scheduler.launchers.rehearsal import rehearsed
from hotpool_scheduler.launchers.weights import find_command, on_a_login_node, read_found, scratch_name
from hotpool_scheduler.launchers.workload_manager import WorkloadManagerLauncher
from hotpool_scheduler.records import JobRecord
from hotpool_scheduler.sites import Sites
from hotpool_scheduler.survey import survey
from hotpool_scheduler.survey.offer import Offer

_DIAL_PATIENCE = 20
_SETUP_PATIENCE = 120
_LATELY = 7 * 86400
_POOL = "its pool"


class _Kind(NamedTuple):
    options: JobOptions
    models: list[tuple[str, int]]  # that run in such a job, each with its placement's index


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

    async def run(self, launch_within: float | None) -> AsyncIterator[Finding]:
        """With `launch_within`, it runs a real job for each `setup`, which may queue for that many seconds."""
        async with aclosing(self._reaching()) as steps:
            async for finding in steps:
                yield finding
                if not finding.ok:
                    return
        kinds = self._kinds_of_job()
        if launch_within is not None:  # first, since it measures the GPUs
            for whose, kind in (launched := _by_setup(kinds)).items():
                which = f"a job of {whose}" if len(launched) > 1 else "a job"
                yield await attempt(f"{self._name}, {which} dials back", self._launch(kind, launch_within))
        if isinstance(self._launcher, WorkloadManagerLauncher):
            offer = await self._offer()
            for whose, (options, models) in kinds.items():
                yield await attempt(
                    f"{self._name}, job script of {whose}", self._job_script(self._launcher, options, offer)
                )
                if launch_within is None:
                    yield await attempt(f"{self._name}, programs of {whose}", self._programs(kinds[whose]))
                if waste := await self._unused_gpus(self._launcher, options):
                    yield Finding(f"{self._name}, GPUs of {whose}", True, waste, warns=True)
                for model, index in models:
                    async for finding in self._weights(model, index, offer):
                        yield finding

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
        return self._cluster.scheduler + ("" if poll.free_nodes is None else f", free nodes: {poll.free_nodes}")

    async def _offer(self) -> Offer:
        """Some sites keep it from their users."""
        with suppress(Unreachable):
            return await survey(self._cluster.scheduler, self._sites.runner(self._name))
        return Offer()

    async def _weights(self, model: str, index: int, offer: Offer) -> AsyncIterator[Finding]:
        settings, name = self._settings, self._name
        assignment, job = settings.assignment("", model, name, index=index), settings.job(model, name, index=index)
        if assignment.command:
            return
        subject = f"{name}, weights of {named(settings, model, name, index)}"
        try:
            weights = read_found(*await self._sites.runner(name).run(find_command(settings, model, name, index)))
            yield Finding(subject, True, weights.folder)
            subject = f"{name}, size of {named(settings, model, name, index)}"
            if assignment.engine == "vllm" and job.gpus and weights.size:
                if memory := await self._gpu_memory(job, offer):
                    yield Finding(subject, True, fit.judge(assignment, job, weights, memory))
                else:
                    yield Finding(subject, True, "to learn whether it fits, set `gpu_memory`", warns=True)
        except HotpoolError as error:
            yield Finding(subject, False, str(error))

    async def _gpu_memory(self, job: JobOptions, offer: Offer) -> int:
        """As the settings say, as the GPUs' type says, or as all recent jobs have found it."""
        queue = offer.queue(job.queue)
        sizes = set(map(fit.memory_of, [job.gpu_type] if job.gpu_type else queue.gpu_types if queue else []))
        if not any(sizes):
            sizes = {each.gpu_memory for each in await self._recent_jobs()} - {0}
        return job.gpu_memory or (sizes.pop() if len(sizes) == 1 else 0)

    async def _recent_jobs(self) -> list[JobRecord]:
        if not self._records:
            return []
        return (await self._records.with_replicas(ended_since=time.time() - _LATELY, cluster=self._name))[0]

    async def _job_script(self, launcher: WorkloadManagerLauncher, options: JobOptions, offer: Offer) -> str:
        if problems := list(beyond_the_offer(options, offer)):
            raise HotpoolError(f"{'; '.join(problems)}.")
        join = self._settings.join_file(self._url, "none", self._name)
        with suppress(QueueFull):
            await launcher.try_submit(JobRequest(scratch_name(), join, options))
            return "accepted"
        return "not tried, since the account has as many jobs in the queue as it may"

    async def _programs(self, kind: _Kind) -> str:
        script = environment_lines(self._rehearsed(kind).setup)
        [result] = await self._sites.runner(self._name).run(on_a_login_node(self._cluster, script, _SETUP_PATIENCE))
        if result.status:
            *before, said = result.words.splitlines()
            detail = f" ({re.sub(r'^weights.sh: line [0-9]+: ', '', before[-1])})" if before else ""
            raise HotpoolError(f"{said.rstrip('.')}{detail}. This was on a login node; `--launch` tries it in a job.")
        return "found"

    def _rehearsed(self, kind: _Kind) -> JobOptions:
        assignments = (self._settings.assignment("", model, self._name, index=index) for model, index in kind.models)
        return kind.options.model_copy(update={"setup": rehearsed(kind.options.setup, self._cluster, assignments)})

    def _kinds_of_job(self) -> dict[str, _Kind]:
        """By whose they are."""
        pool, settings, name = self._cluster.pool, self._settings, self._name
        kinds = {_POOL: _Kind(self._cluster.pool_job(pool.gpus), [])} if pool else {}
        for model in settings.models:
            for index in range(len(settings.placements(model).get(name, ()))):
                whose = _POOL if settings.pooled(model, name, index) else named(settings, model, name, index)
                kinds.setdefault(whose, _Kind(settings.job(model, name, index=index), [])).models.append((model, index))
        return kinds or {"the cluster": _Kind(self._cluster, [])}

    async def _unused_gpus(self, launcher: WorkloadManagerLauncher, options: JobOptions) -> str | None:
        given = await launcher.gpus_of_a_whole_node(options)
        if not given:  # then by what earlier jobs were given
            jobs = await self._recent_jobs()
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

    async def _launch(self, kind: _Kind, within: float) -> str:
        """The running gateway stores what the node says, and then disowns it, since its job has no replica."""
        if not self._records:
            raise HotpoolError("this can be tried once a gateway of this release runs.")
        name = await self._records.add(self._name, managed=False)
        token = await self._records.invite(name, valid_for=within + _DIAL_PATIENCE)
        join = self._settings.join_file(self._url, token, self._name, give_up_after=_DIAL_PATIENCE)
        job = await self._launcher.submit(JobRequest(name, join, self._rehearsed(kind)))
        try:
            return await self._await_dial(job, time.monotonic() + within)
        finally:
            await self._records.end(name, "it was a check", failed=False)
            await self._launcher.cancel(job)

    async def _await_dial(self, job: Job, deadline: float) -> str:
        while time.monotonic() < deadline:
            listed = (await self._launcher.poll({job.name: job.id})).jobs.get(job.name)
            if await self._reached(job, listed):
                return f"job {job.id} did, after its `setup`, its programs and its node had passed"
            if listed is None:
                output = await self._launcher.output(job.name, job.id)
                hint = "Is `hotpool serve` running with these settings?" if "hotpool: " in output.log else ""
                raise HotpoolError(f"job {job.id} ended first. {hint} {output.verdict} Its last lines:\n{output.log}")
            if listed.outlook is Outlook.NEVER:
                raise HotpoolError(f"job {job.id} can never start: {listed.reason}")
            job = listed
            await asyncio.sleep(2)
        raise HotpoolError(f"job {job.id} has not, in the time given: {job.reason or 'it runs'}. Raise --wait.")

    async def _reached(self, job: Job, listed: Job | None) -> bool:
        if self._cluster.transport == "link":
            record = self._records and await self._records.get(job.name)
            if record and record.failed:
                raise HotpoolError(record.message)
            # A node of an older release does not say how it has found its GPUs.
            return bool(
                record and record.joined_at and (record.node or time.time() > record.joined_at + _DIAL_PATIENCE)
            )
        if listed and listed.running:
            with suppress(LinkLost):
                await relay_to(self._sites, self._settings, self._name, job.name, RelayMessage("check"))
                return True
        return False


def _by_setup(kinds: Mapping[str, _Kind]) -> dict[str, _Kind]:
    """Each real job costs a wait in the queue, so one stands for all that are set up alike."""
    merged: dict[str, tuple[str, _Kind]] = {}
    for whose, (options, models) in kinds.items():
        merged.setdefault(options.setup, (whose, _Kind(options, [])))[1].models.extend(models)
    return dict(merged.values())
