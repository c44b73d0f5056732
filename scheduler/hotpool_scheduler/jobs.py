"""Keeps one cluster's jobs in step with their records."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from hotpool_core.replicas import Outlook
from hotpool_core.settings import JobOptions, Settings
from hotpool_core.tasks import wait_for
from hotpool_scheduler.bad_nodes import BadNode, bad_nodes
from hotpool_scheduler.fleet import LIMIT_KEPT, Contact, Fleet, Snapshot
from hotpool_scheduler.launcher import Job, JobRequest, Launcher, LaunchError, QueueFull, Unreachable
from hotpool_scheduler.launchers.outlook import QUEUE_FULL
from hotpool_scheduler.records import JobRecord

log = logging.getLogger(__name__)

_LOCAL_POLL = 0.5
_SHARE_OF_TIME_LEFT = 0.9  # the rest is for the queue
_POLL_AFTER_CHANGE = 2  # doubling from there, up to the cluster's `poll_interval`
_SHORTEST_WALLTIME = 300  # that all sites take
_SETTLED_AFTER = 120  # by then, a workload manager has considered a job, or noticed the end of another
_REFUSED = "the cluster refused it"


class ClusterJobs:
    """Call `configure` first."""

    def __init__(self, name: str, fleet: Fleet, public_url: str) -> None:
        self.name = name
        self.jobs: Mapping[str, Job] = {}  # as of the last poll
        self._gone: dict[str, Job] = {}  # no longer listed, but their records had not ended yet
        self._fleet = fleet
        self._public_url = public_url
        self._contact = Contact()
        self._last_seen: object = None
        self._changed = asyncio.Event()
        self._pause = 0.0
        self._snapshot = Snapshot([])
        self._limit, self._limit_seen_at, self._ran_at = 0, 0.0, 0.0

    def configure(self, settings: Settings, launcher: Launcher) -> None:
        self._settings = settings
        self._cluster = settings.clusters[self.name]
        self._launcher = launcher
        self._configured_at = time.time()

    @property
    def idle(self) -> bool:
        return not self.jobs and not self._last_seen

    def notice(self, snapshot: Snapshot) -> None:
        """A job that came, went or lost its link is a reason to step now, rather than at the next poll."""
        self._snapshot = snapshot
        live = (job.id for job in snapshot.jobs if job.cluster == self.name and job.managed and job.ended_at is None)
        seen = {job: job in snapshot.unlinked_since for job in live}
        if seen != self._last_seen and not self._contact.problem:
            self._last_seen = seen
            self._changed.set()

    async def until_due(self) -> None:
        longest = _LOCAL_POLL if self._cluster.scheduler == "local" else self._cluster.poll_interval
        self._pause = min(max(2 * self._pause, _POLL_AFTER_CHANGE), longest)
        with suppress(TimeoutError):
            await wait_for(self._changed.wait(), self._pause)
            self._pause = 0
        self._changed.clear()

    async def step(self) -> None:
        try:
            contact = await self._step()
        except Unreachable as error:
            # What became of any job is unknown, so none is forgotten and none is submitted anew.
            contact = Contact(problem=str(error), lost_at=self._contact.lost_at or time.time())
            if not self._contact.problem:
                log.warning("%s is unreachable: %s", self.name, error, extra={"cluster": self.name})
        if not contact.problem and self._contact.problem:
            log.info("%s is reachable again", self.name, extra={"cluster": self.name})
        self._contact = contact
        self._fleet.note_contact(self.name, contact)

    async def _step(self) -> Contact:
        live = {record.id: record for record in await self._fleet.live_on(self.name)}
        linked = set(filter(self._fleet.has_link, live))
        poll = await self._launcher.poll({r.id: r.job_id for r in live.values() if r.job_id})
        # A job is stored before it exists. So only a reading after the poll can show one to be stray:
        # we may have been paused in between, while another process led and submitted.
        wanted = {record.id for record in await self._fleet.live_on(self.name)} if poll.jobs.keys() - live else live
        gone = [job for job in {**self._gone, **self.jobs}.values() if job.name not in poll.jobs]
        self._gone = {job.name: job for job in gone if job.name in live}
        self.jobs = self._with_our_limits(poll.jobs)
        strays = [job for job in poll.jobs.values() if job.name not in wanted]
        # Together, so that through Globus Compute they share one submission.
        await _all(
            *(self._tend(record, record.id in linked, strays) for record in live.values()),
            *map(self._launcher.cancel, strays),
            *(self._add_verdict(job) for job in gone if job.name not in live),
        )
        limit = self._limit if time.time() - self._limit_seen_at < LIMIT_KEPT else None
        return Contact(free_nodes=poll.free_nodes, running_limit=limit, bad_nodes=tuple(self._bad_nodes()))

    def _with_our_limits(self, jobs: Mapping[str, Job]) -> Mapping[str, Job]:
        """Learns how many may run."""
        running = sum(job.running for job in jobs.values())
        blocked = [job for job in jobs.values() if job.outlook is Outlook.NEEDS_ROOM]
        if not running:
            return {**jobs, **{job.name: self._without_ours_to_end(job) for job in blocked}}
        self._ran_at = time.time()
        # A reason may be older than the last job's end.
        if blocked and running >= sum(job.running for job in self.jobs.values()):
            self._limit, self._limit_seen_at = running, time.time()
        elif running > self._limit:
            self._limit_seen_at = 0
        return jobs

    def _without_ours_to_end(self, job: Job) -> Job:
        """It is past a limit by itself, or the account's other work takes that up."""
        if time.time() - self._ran_at < _SETTLED_AFTER:
            return job
        return replace(job, outlook=Outlook.NEVER, reason=f"{job.reason}, though Hotpool runs nothing there")

    def _bad_nodes(self) -> list[BadNode]:
        jobs = (job for job in self._snapshot.jobs if job.cluster == self.name)
        return bad_nodes(jobs, [r for r in self._snapshot.replicas if r.cluster == self.name], time.time())

    async def _tend(self, record: JobRecord, linked: bool, strays: Sequence[Job]) -> None:
        if job := self.jobs.get(record.id):
            await self._follow(record, job)
        elif linked:
            pass  # its node is talking to us, whatever the listing says
        elif record.job_id is not None or record.joined_at is not None:
            await self._fail(record, "Its job ended.")
        elif not (strays and record.pooled and self._cluster.scheduler == "local"):  # which may still hold its GPUs
            await self._submit(record)

    async def _submit(self, record: JobRecord) -> None:
        if (options := await self._options(record)) is None:
            return  # the policy is about to stop it
        join = self._settings.join_file(self._public_url, await self._fleet.invite(record.id), self.name)
        if record.for_batches and options.batch_queue:
            options = options.model_copy(update={"queue": options.batch_queue})
        # A workload manager holds back a job that would run into maintenance, until that is over.
        time_left = _SHARE_OF_TIME_LEFT * (self._cluster.next_maintenance(time.time()) - time.time())
        if options.walltime and time_left < options.walltime:
            walltime = max(time_left // 60 * 60, min(_SHORTEST_WALLTIME, options.walltime))
            options = options.model_copy(update={"walltime": walltime})
        without = [node.name for node in self._bad_nodes()]
        request = JobRequest(record.id, join, options, record.submitted_at is not None, record.pooled, without)
        try:
            job = await self._launcher.submit(request)
        except QueueFull:
            waiting = QUEUE_FULL.job("", record.id)
            await self._fleet.note_job(waiting if self.jobs else self._without_ours_to_end(waiting))
        except LaunchError as error:
            await self._fleet.note_job(Job("", record.id, running=False, reason=_REFUSED, outlook=Outlook.NEVER))
            await self._fleet.end(record.id, str(error))
        else:
            log.info("submitted a job", extra={"job": record.id, "cluster": self.name, "job_id": job.id})
            self.jobs = {**self.jobs, job.name: job}
            await self._fleet.note_job(job)

    async def _options(self, record: JobRecord) -> JobOptions | None:
        if record.pooled:
            return self._cluster.pool_job(record.gpus)
        replica, blueprint = await self._fleet.only_replica(record)
        known = replica.model in self._settings.models
        return self._settings.job(replica.model, self.name, blueprint, replica.placement) if known else None

    async def _follow(self, record: JobRecord, job: Job) -> None:
        if job.suspended:
            await self._fleet.end(record.id, f"Its job {job.id} was suspended, as it is to make way for another.")
            return
        if job.pinned and time.time() - record.created_at > _SETTLED_AFTER:
            await self._fleet.end(
                record.id, "the node that it named, to avoid a bad one, is not to be had", failed=False
            )
            return
        if job.outlook is Outlook.NEVER and record.created_at < self._configured_at and not job.doomed:
            # The settings may have been mended, and a job keeps the account and the queue that it was given.
            await self._fleet.note_job(replace(job, outlook=Outlook.WILL_START))
            await self._fleet.end(record.id, "it is submitted again, since the settings were read anew", failed=False)
            return
        stored = record.job_id, record.job_reason, record.expected_start, record.ends_at
        changed = not record.started_at if job.running else job.outlook is not record.outlook
        if changed or stored != (job.id, job.reason, job.expected_start, job.ends_at):
            await self._fleet.note_job(job)
        if job.doomed:
            await self._fleet.end(record.id, f"Its job {job.id} can never start: {job.reason}. Run `hotpool check`.")
        # A node gives up by itself, and says why, unless it hangs before it starts.
        patience = self._settings.link.give_up_after + 60
        if job.running and record.joined_at is None and time.time() - (record.started_at or time.time()) > patience:
            await self._fail(record, "Its job runs, but the node never reached the gateway.")

    async def _fail(self, record: JobRecord, what: str) -> None:
        output = await self._launcher.output(record.id, record.job_id)
        message = " ".join(filter(None, [what, output.verdict, output.log and f"Its last lines:\n{output.log}"]))
        await self._fleet.end(record.id, message)

    async def _add_verdict(self, job: Job) -> None:
        """A node knows only that it was told to end. Whether it was preempted, the workload manager says later."""
        if verdict := (await self._launcher.output(job.name, job.id)).verdict:
            await self._fleet.explain_failure(job.name, verdict)


async def _all(*work: Awaitable[None]) -> None:
    """All of it ends before any error is raised, so that none is left running into the next step."""
    errors = [outcome for outcome in await asyncio.gather(*work, return_exceptions=True) if outcome is not None]
    for error in errors[1:]:
        if type(error) is not type(errors[0]):
            log.error("a step for a job failed", exc_info=error)
    if errors:
        raise errors[0]
