"""The launcher for Slurm and PBS, and what it needs of each: pure code that builds commands and reads their output."""

import math
import re
import shlex
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Protocol

from hotpool_core.settings import Cluster, JobOptions
from hotpool_endpoints.job_script import SCRIPT, job_files
from hotpool_scheduler.launcher import TAIL, Job, JobOutput, JobRequest, LaunchError, Poll, QueueFull, Unreachable
from hotpool_scheduler.launchers.commands import Command, CommandRunner, Result, log_tail

_NODES_A_SECOND = 10  # the pace at which a cluster's nodes are counted, since listing thousands is a burden to it
_IF_UNCOUNTED = 3000  # there may have been too many
# A workload manager reads patterns and separators into the path of a job's output. The script keeps its own log anyway.
_PLAIN_OUTPUT = """case $PWD in *[!A-Za-z0-9/._-]*) output=/dev/null ;; *) output=$1 ;; esac
shift; exec "$@" "$0" "$output" """


class WorkloadManager(Protocol):
    """All of a deployment's jobs on a cluster have one `name`, and each also carries the id of its record."""

    @property
    def prologue(self) -> str:
        """Shell lines that enter the job's folder and set HOTPOOL_HOSTS, HOTPOOL_SPAWN and what else it knows."""

    def submit(self, name: str, record: str, options: JobOptions, *, trial: bool = False) -> list[str]:
        """A command line that submits `job.sh` from the current folder. A trial leaves no job."""

    def job_id(self, submitted: str) -> str | None: ...

    def is_queue_full(self, refusal: Result) -> bool: ...

    def find_other_nodes(self, nodes: Sequence[str]) -> Command | None:
        """It prints nodes that could take their place, if a job cannot simply exclude them."""

    def leaving_out(self, options: JobOptions, nodes: Sequence[str], others: Sequence[str]) -> JobOptions: ...

    def list_jobs(self, name: str) -> Command: ...

    def read_jobs(self, listed: Result) -> list[Job]:
        """Raises `Unreachable` unless it understands all of it: a job that it overlooked would be taken for ended."""

    def count_free_nodes(self, queue: str | None) -> Command:
        """It prints how many are free, and how many it had to read for that."""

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
    _free_nodes: int | None = None
    _count_at = -math.inf

    async def submit(self, request: JobRequest) -> Job:
        if request.without:
            find = self.workload_manager.find_other_nodes(request.without)
            others = (await self.runner.run(find))[0].out.split() if find else []
            request = replace(
                request, options=self.workload_manager.leaving_out(request.options, request.without, others)
            )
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
        count = [manager.count_free_nodes(self.cluster.queue)] if time.monotonic() >= self._count_at else []
        listed, *counted = await self.runner.run(manager.list_jobs(self.job_name), *count)
        for result in counted:
            numbers = re.fullmatch(r"(\d+) (\d+)\s*", result.out, re.ASCII)
            self._free_nodes, read = map(int, numbers.groups()) if numbers else (None, _IF_UNCOUNTED)
            self._count_at = time.monotonic() + read / _NODES_A_SECOND
        return Poll({job.name: job for job in manager.read_jobs(listed)}, self._free_nodes)

    async def cancel(self, job: Job) -> None:
        await self.runner.run(self.workload_manager.cancel(job.id))  # the next poll shows whether it worked

    async def output(self, name: str, job_id: str | None, replica: str | None = None, size: int = TAIL) -> JobOutput:
        log, *verdict = await self.runner.run(
            log_tail(name, replica, size), *([self.workload_manager.explain(job_id)] if job_id else [])
        )
        return JobOutput("".join(result.out for result in verdict).strip(), log.out.strip())

    async def _submit(self, request: JobRequest, *, trial: bool) -> str:
        manager = self.workload_manager
        files = job_files(request.join, request.options, self.cluster, manager.prologue)
        argv = manager.submit(self.job_name, request.name, request.options, trial=trial)
        [result] = await self.runner.run(Command(argv, claim=request.name, files=files))
        if result.status and manager.is_queue_full(result):
            await self.runner.run(Command(["rm", "-r", "--", request.name]))  # or its claim would repeat the refusal
            raise QueueFull(result.words)
        if result.status:
            raise LaunchError(f"The job was refused: {result.words}")
        return result.out


def extra_arguments(options: JobOptions) -> list[str]:
    return [word for directive in options.directives for word in shlex.split(directive)]


def with_output(argv: Sequence[str], option: str, file: str) -> list[str]:
    """The command, with the option that names its output, and then the script."""
    return ["sh", "-c", _PLAIN_OUTPUT + SCRIPT, option, file, *argv]


def clock(seconds: float) -> str:
    minutes, second = divmod(int(seconds), 60)
    return f"{minutes // 60:02}:{minutes % 60:02}:{second:02}"


def not_understood(program: str, output: str) -> Unreachable:
    return Unreachable(f"{program} printed something that Hotpool does not understand: {output[:300]!r}")
