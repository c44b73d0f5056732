"""All that the reconciler sees of a cluster."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from hotpool_core.errors import HotpoolError
from hotpool_core.replicas import JoinFile, Outlook
from hotpool_core.settings import JobOptions

TAIL = 4000


class LaunchError(HotpoolError):
    """The cluster refused a job, in these words."""


class QueueFull(LaunchError):
    """The account has as many jobs as it may submit. The same request may be made again."""


class Unreachable(HotpoolError):
    """The cluster did not answer, or not in a way that we understand. Nothing is known about what it did."""


@dataclass(frozen=True)
class JobRequest:
    name: str  # the id of its record
    join: JoinFile
    options: JobOptions = field(default_factory=JobOptions)
    repeated: bool = False  # an earlier submit's answer never came
    pooled: bool = False
    without: Sequence[str] = ()  # nodes to leave out


@dataclass(frozen=True)
class Job:
    """Times are seconds since the epoch."""

    id: str
    name: str
    running: bool
    reason: str = ""  # why it waits, in the cluster's words
    expected_start: float | None = None
    ends_at: float | None = None
    outlook: Outlook = Outlook.WILL_START
    doomed: bool = False  # it is not worth keeping in the queue: only another job could start
    suspended: bool = False
    pinned: bool = False  # it waits for certain nodes, which we chose
    gpus: int = 0  # that it was given, if the listing says


@dataclass(frozen=True)
class Poll:
    jobs: Mapping[str, Job]  # this deployment's queued and running jobs, by name
    free_nodes: int | None = None


@dataclass(frozen=True)
class JobOutput:
    verdict: str = ""  # what the workload manager says of the job
    log: str = ""  # its last lines


class Launcher(Protocol):
    """A launcher needs nothing that it keeps in memory, so it goes on after a restart. All may raise `Unreachable`."""

    async def submit(self, request: JobRequest) -> Job:
        """Start a node agent, or raise `LaunchError`. However often it is repeated, at most one job serves."""

    async def poll(self, known: Mapping[str, str]) -> Poll:
        """`known` has the stored job ids by name, for a cluster that cannot list its jobs."""

    async def cancel(self, job: Job) -> None:
        """End a job. It may still be listed for a while, and be cancelled again."""

    async def output(self, name: str, job_id: str | None, replica: str | None = None, size: int = TAIL) -> JobOutput:
        """With the last `size` bytes of the log of that `replica` in a pool's job, or else of the job's own."""
