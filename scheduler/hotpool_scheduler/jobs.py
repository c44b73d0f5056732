"""Keeps one cluster's jobs in step with the stored replicas."""

import logging
import time
from dataclasses import dataclass

from hotpool_core.replicas import State
from hotpool_core.settings import Settings
from hotpool_scheduler.fleet import Fleet, ReplicaRecord
from hotpool_scheduler.launcher import Job, JobRequest, Launcher, LaunchError

log = logging.getLogger(__name__)


@dataclass
class ClusterJobs:
    name: str
    settings: Settings
    launcher: Launcher
    fleet: Fleet
    public_url: str

    async def step(self) -> None:
        # Only this method submits, and it reads the records first, so each job in the poll has its record here.
        snapshot = await self.fleet.snapshot(ended_since=time.time())
        live = {r.id: r for r in snapshot.replicas if r.cluster == self.name and r.managed and not r.state.ended}
        jobs = await self.launcher.poll()
        for replica in live.values():
            if job := jobs.get(replica.id):
                await self._follow(replica, job)
            elif replica.submitted_at is None:
                await self._submit(replica)
            else:
                await self._mourn(replica)
        for job in jobs.values():
            if job.replica not in live:
                await self.launcher.cancel(job)

    async def _submit(self, replica: ReplicaRecord) -> None:
        join = self.settings.join_file(self.public_url, await self.fleet.invite(replica.id), self.name)
        try:
            job = await self.launcher.submit(JobRequest(replica.id, replica.model, join))
        except LaunchError as error:
            await self.fleet.end(replica.id, State.FAILED, str(error))
        else:
            log.info("submitted a job", extra={"replica": replica.id, "cluster": self.name, "job_id": job.id})
            await self.fleet.note_job(replica.id, job.id, running=job.running)

    async def _follow(self, replica: ReplicaRecord, job: Job) -> None:
        if replica.job_id != job.id or (job.running and replica.started_at is None):
            await self.fleet.note_job(replica.id, job.id, running=job.running)
        elif replica.joined_at is None and time.time() - (replica.started_at or time.time()) > self._dial_patience:
            await self._fail(replica, "Its job runs, but the node never dialled the gateway.")

    @property
    def _dial_patience(self) -> float:
        """A node gives up by itself and says why, unless it hangs before it starts."""
        return self.settings.link.give_up_after + 60

    async def _mourn(self, replica: ReplicaRecord) -> None:
        if replica.state is State.DRAINING:
            await self.fleet.end(replica.id, State.STOPPED, "drained")
        else:
            await self._fail(replica, "Its job ended.")

    async def _fail(self, replica: ReplicaRecord, what: str) -> None:
        lines = await self.launcher.log(replica.id)
        await self.fleet.end(replica.id, State.FAILED, f"{what} Its last lines:\n{lines}" if lines else what)
