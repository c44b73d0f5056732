"""The seam for a workload manager."""

import shlex
from typing import Protocol

from hotpool_core.settings import JobOptions
from hotpool_scheduler.commands import Command, Result
from hotpool_scheduler.launcher import Job, Unreachable


class WorkloadManager(Protocol):
    """All of a deployment's jobs on a cluster have one `name`, and each also carries its replica's id."""

    @property
    def prologue(self) -> str:
        """Shell lines that enter the job's folder and set HOTPOOL_HOSTS and HOTPOOL_SPAWN."""

    def submit(self, name: str, replica: str, options: JobOptions, *, trial: bool = False) -> list[str]:
        """A command line that submits `job.sh` from the current folder. A trial leaves no job."""

    def job_id(self, submitted: str) -> str | None: ...

    def list_jobs(self, name: str) -> Command: ...

    def read_jobs(self, listed: Result) -> list[Job]:
        """Raises `Unreachable` unless it understands all of it: a job that it overlooked would be taken for ended."""

    def count_free_nodes(self, queue: str | None) -> Command:
        """It prints numbers, whose sum is the count."""

    def cancel(self, job_id: str) -> Command: ...

    def explain(self, job_id: str) -> Command:
        """It prints what became of a job, in a line or two."""


def extra_arguments(options: JobOptions) -> list[str]:
    return [word for directive in options.directives for word in shlex.split(directive)]


def clock(seconds: float) -> str:
    minutes, second = divmod(int(seconds), 60)
    return f"{minutes // 60:02}:{minutes % 60:02}:{second:02}"


def not_understood(program: str, output: str) -> Unreachable:
    return Unreachable(f"{program} printed something that Hotpool does not understand: {output[:300]!r}")
