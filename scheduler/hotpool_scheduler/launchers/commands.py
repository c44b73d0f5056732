"""Running commands on a cluster: on this host, or there through Globus Compute. Both use the site function."""

import asyncio
import re
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import msgspec

from hotpool_core.environment import needed_for, variables_in
from hotpool_core.settings import Cluster
from hotpool_endpoints.node.allocation import LOG
from hotpool_endpoints.site_function import hotpool_site
from hotpool_scheduler.launcher import Unreachable

SUBMIT_WINDOW = 600
DELIVERY = 45  # what Globus may add to a command's own time
_FOR_COMMANDS = re.compile(r"(LD_LIBRARY_)?PATH|(SLURM|SBATCH|PBS|KRB5)\w*")


class Command(msgspec.Struct):
    """It runs in the cluster's folder of jobs. With a `claim`, it runs at most once, in a new folder of that name."""

    argv: list[str]
    env: dict[str, str] = {}
    timeout: float | None = 45
    claim: str | None = None
    files: dict[str, str] = {}
    expires_at: float = msgspec.field(default_factory=lambda: time.time() + SUBMIT_WINDOW)
    keep_environment: bool = False


class Result(msgspec.Struct):
    status: int
    out: str = ""
    err: str = ""

    @property
    def words(self) -> str:
        return (self.err.strip() or self.out.strip() or f"it exited with status {self.status}")[-2000:]


# Takes the site function's argument and the longest wait; gives its result, or raises `Unreachable`.
Site = Callable[[dict[str, Any], float], Awaitable[Any]]


class CommandRunner:
    def __init__(self, cluster: Cluster, site: Site) -> None:
        self._cluster = cluster
        self._site = site

    def task(self, *commands: Command) -> dict[str, Any]:
        """The other values that name a node's variables may mean nothing where commands run. Job scripts set those."""
        given = self._cluster.env
        wanted = [name for name in given if variables_in(given[name]) and _FOR_COMMANDS.fullmatch(name)]
        return {
            "folder": self._cluster.folder,
            "env": {name: value for name, value in given.items() if not variables_in(value)},
            "templates": {name: str(given[name]) for name in needed_for(wanted, given) if variables_in(given[name])},
            "commands": msgspec.to_builtins(commands),
        }

    async def run(self, *commands: Command) -> list[Result]:
        """In order, and in one task."""
        patience = sum(command.timeout or 0 for command in commands) + DELIVERY
        return results_of(await self._site(self.task(*commands), patience))


def results_of(returned: Any) -> list[Result]:
    try:
        return msgspec.convert(returned, list[Result])
    except msgspec.ValidationError as error:
        raise Unreachable(f"The site function gave an unexpected result: {error}") from None


async def on_this_host(task: dict[str, Any], patience: float) -> Any:
    """In a thread of its own, so that a command which hangs uses up nothing that others need."""
    threads = ThreadPoolExecutor(1)
    try:
        return await asyncio.get_running_loop().run_in_executor(threads, hotpool_site, task)
    finally:
        threads.shutdown(wait=False)


def log_tail(job: str, replica: str | None, size: int) -> Command:
    return Command(["tail", "-c", str(size), f"{job}/{replica}.log" if replica else f"{job}/{LOG}"])
