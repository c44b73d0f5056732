"""All that the reconciler sees of a cluster."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Protocol

from hotpool_core.errors import HotpoolError
from hotpool_core.replicas import JoinFile


class LaunchError(HotpoolError):
    """The cluster refused, in these words. No job was made."""


@dataclass(frozen=True)
class JobRequest:
    replica: str
    model: str
    join: JoinFile


@dataclass(frozen=True)
class Job:
    id: str
    replica: str
    running: bool


class Launcher(Protocol):
    """A launcher keeps nothing in memory that it needs: after a restart, `poll` finds the jobs again."""

    async def submit(self, request: JobRequest) -> Job:
        """Start a node agent. If the replica has a job already, return that."""

    async def poll(self) -> Mapping[str, Job]:
        """This deployment's queued and running jobs, by replica."""

    async def cancel(self, job: Job) -> None:
        """End a job. It may still be listed for a while, and be cancelled again."""

    async def log(self, replica: str) -> str:
        """The last lines that the replica's job wrote."""
