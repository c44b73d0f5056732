"""The launcher for Slurm and PBS, and what it needs of each: pure code that builds commands and reads their output."""

import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Protocol

from hotpool_core.settings import Cluster, JobOptions
from hotpool_endpoints.job_script import job_files
from hotpool_scheduler.launcher import Job, JobOutput, JobRequest, LaunchError, Poll, Unreachable
from hotpool_scheduler.launchers.commands import Command, CommandRunner, Result, log_tail


class WorkloadManager(Protocol):
    """All of a deployment's jobs on a cluster have one `name`, and each also carries the id of its record."""

    @property
    def prologue(self) -> str:
        """Shell lines that enter the job's folder and set HOTPOOL_HOSTS, HOTPOOL_SPAWN and what else it knows."""

    def submit(self, name: str, record: str, options: JobOptions, *, trial: bool = False) -> list[str]:
        """A command line that submits `job.sh` from the current folder. A trial leaves no job."""

    def job_id(self, submitted: str) -> str | None: ...

    def list_jobs(self, name: str) -> Command: ...

    def read_jobs(self, listed: Result) -> list[Job]:
        """Raises `Unreachable` unless it understands all of it: a job that it overlooked would be taken for ended."""

    def count_free_nodes(self, queue: str | None) -> Command:
        """It prints numbers, whose sum is the count."""

    def count_unasked_gpus(self, options: JobOptions) -> Command | None:
        """It prints how many GPUs each node has, if such a job gets its nodes whole."""

    def cancel(self, job_id: str) -> Command: ...

    def explain(self, job_id: str) -> Command:
        """It prints what became of a job, in a line or two."""


@dataclass
class WorkloadManagerLauncher:
    cluster: Cluster
    workload_manager: WorkloadManager
    runner: CommandRunner
    job_name: str  # of this deployment and cluster; jobs of any other name are never listed, so never touched

    async def submit(self, request: JobRequest) -> Job:
        output = await self._submit(request, trial=False)
        if not (job_id := self.workload_manager.job_id(output)):
            raise LaunchError(f"The submit command printed no job id, but: {output[-300:]!r}")
        return Job(job_id, request.name, running=False)

    async def try_submit(self, request: JobRequest) -> None:
        """Find out whether the job would be accepted."""
        await self._submit(request, trial=True)

    async def gpus_of_a_whole_node(self, options: JobOptions) -> int:
        """0 unless such a job is known to get its nodes whole."""
        if not (command := self.workload_manager.count_unasked_gpus(options)):
            return 0
        [counted] = await self.runner.run(command)
        return min(map(int, filter(str.isdecimal, counted.out.split())), default=0)

    async def poll(self, known: Mapping[str, str]) -> Poll:
        manager = self.workload_manager
        listed, free = await self.runner.run(
            manager.list_jobs(self.job_name), manager.count_free_nodes(self.cluster.queue)
        )
        counts = free.out.split()
        free_nodes = sum(map(int, counts)) if not free.status and all(map(str.isdecimal, counts)) else None
        return Poll({job.name: job for job in manager.read_jobs(listed)}, free_nodes)

    async def cancel(self, job: Job) -> None:
        await self.runner.run(self.workload_manager.cancel(job.id))  # the next poll shows whether it worked

    async def output(self, name: str, job_id: str | None, replica: str | None = None) -> JobOutput:
        log, *verdict = await self.runner.run(
            log_tail(name, replica), *([self.workload_manager.explain(job_id)] if job_id else [])
        )
        return JobOutput("".join(result.out for result in verdict).strip(), log.out.strip())

    async def _submit(self, request: JobRequest, *, trial: bool) -> str:
        manager = self.workload_manager
        files = job_files(request.join, request.options, self.cluster, manager.prologue)
        argv = manager.submit(self.job_name, request.name, request.options, trial=trial)
        [result] = await self.runner.run(Command(argv, claim=request.name, files=files))
        if result.status:
            raise LaunchError(f"The job was refused: {result.words}")
        return result.out


def extra_arguments(options: JobOptions) -> list[str]:
    return [word for directive in options.directives for word in shlex.split(directive)]


def clock(seconds: float) -> str:
    minutes, second = divmod(int(seconds), 60)
    return f"{minutes // 60:02}:{minutes % 60:02}:{second:02}"


def not_understood(program: str, output: str) -> Unreachable:
    return Unreachable(f"{program} printed something that Hotpool does not understand: {output[:300]!r}")
