"""The launcher for Slurm and PBS: a workload manager's commands, given to a command runner."""

from collections.abc import Mapping
from dataclasses import dataclass

from hotpool_core.settings import Cluster
from hotpool_endpoints.job_script import job_files
from hotpool_scheduler.commands import Command, CommandRunner, log_tail
from hotpool_scheduler.launcher import Job, JobRequest, LaunchError, Poll, Traces
from hotpool_scheduler.workload_managers.base import WorkloadManager


@dataclass
class BatchLauncher:
    cluster: Cluster
    workload_manager: WorkloadManager
    runner: CommandRunner
    job_name: str  # of this deployment and cluster; jobs of any other name are never listed, so never touched

    async def submit(self, request: JobRequest) -> Job:
        output = await self._submit(request, trial=False)
        if not (job_id := self.workload_manager.job_id(output)):
            raise LaunchError(f"The submit command printed no job id, but: {output[-300:]!r}")
        return Job(job_id, request.replica, running=False)

    async def try_submit(self, request: JobRequest) -> None:
        """Find out whether the job would be accepted."""
        await self._submit(request, trial=True)

    async def poll(self, known: Mapping[str, str]) -> Poll:
        manager = self.workload_manager
        listed, free = await self.runner.run(
            manager.list_jobs(self.job_name), manager.count_free_nodes(self.cluster.queue)
        )
        counts = free.out.split()
        free_nodes = sum(map(int, counts)) if not free.status and all(map(str.isdecimal, counts)) else None
        return Poll({job.replica: job for job in manager.read_jobs(listed)}, free_nodes)

    async def cancel(self, job: Job) -> None:
        await self.runner.run(self.workload_manager.cancel(job.id))  # the next poll shows whether it worked

    async def traces(self, replica: str, job_id: str | None) -> Traces:
        log, *verdict = await self.runner.run(
            log_tail(replica), *([self.workload_manager.explain(job_id)] if job_id else [])
        )
        return Traces("".join(result.out for result in verdict).strip(), log.out.strip())

    async def _submit(self, request: JobRequest, *, trial: bool) -> str:
        manager = self.workload_manager
        files = job_files(request.join, request.options, self.cluster, manager.prologue)
        argv = manager.submit(self.job_name, request.replica, request.options, trial=trial)
        [result] = await self.runner.run(Command(argv, claim=request.replica, files=files))
        if result.status:
            raise LaunchError(f"The job was refused: {result.words}")
        return result.out
