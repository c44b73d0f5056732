"""What the job script tells the node agent about its job."""

import asyncio
import os
import re
import shlex
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from socket import gethostname
from typing import NoReturn

from hotpool_core.secrets import write_private
from hotpool_endpoints.shell import exports

LOG = "job.log"

# The workload manager sets these for each node; the rest of the environment is the same on all.
_PER_NODE = re.compile(r"(SLURM|SLURMD|PBS|PMI|PMIX)_.*|.*_VISIBLE_DEVICES|HOSTNAME|TMPDIR|VLLM_HOST_IP")


@dataclass(frozen=True)
class Allocation:
    """The defaults are those of a node that is not in a job."""

    folder: Path | None = None  # private, and shared with the job's other nodes and the login node
    ends_at: float | None = None
    address: str = "127.0.0.1"  # by which they reach this node
    other_hosts: Sequence[str] = ()
    spawn: Sequence[str] = ()  # runs a command on `{host}`

    @classmethod
    def from_environment(cls, env: Mapping[str, str]) -> "Allocation":
        if "HOTPOOL_JOB_FOLDER" not in env:
            return cls()
        return cls(
            folder=Path(env["HOTPOOL_JOB_FOLDER"]),
            ends_at=float(env["HOTPOOL_ENDS_AT"]) if "HOTPOOL_ENDS_AT" in env else None,
            address=env.get("HOTPOOL_NODE_ADDRESS") or gethostname(),
            other_hosts=list(dict.fromkeys(env.get("HOTPOOL_HOSTS", "").split()))[1:],
            spawn=shlex.split(env.get("HOTPOOL_SPAWN", "")),
        )

    async def keep_folder(self) -> NoReturn:
        """A folder is deleted once its log is old, and a job may run for months without a word."""
        while True:
            if self.folder:
                with suppress(OSError):
                    await asyncio.to_thread(os.utime, self.folder / LOG)
            await asyncio.sleep(86400)

    def on_other_host(self, index: int, argv: Sequence[str], env: Mapping[str, str]) -> list[str]:
        """A command that runs `argv` there. PBS passes on no environment, so a script does, and deletes itself."""
        assert self.folder is not None
        script = self.folder / f"rank-{index + 1}.sh"
        shared = {name: value for name, value in env.items() if name.isidentifier() and not _PER_NODE.fullmatch(name)}
        write_private(script, f'{exports(shared)}/bin/rm -f "$0"\nexec {shlex.join(argv)}\n'.encode())
        return [*(word.replace("{host}", self.other_hosts[index]) for word in self.spawn), "/bin/sh", str(script)]
