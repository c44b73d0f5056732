"""What the job script tells the node agent about its job."""

import asyncio
import os
import shlex
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from socket import gethostname
from typing import NoReturn

import psutil

from hotpool_core.errors import HotpoolError

LOG = "job.log"
SETUP = "setup.sh"  # makes the job's environment, on each of its nodes

# ROCm counts the first two within ROCR_VISIBLE_DEVICES, so that one is left as it is.
_GPU_LISTS = ("HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES", "ZE_AFFINITY_MASK")


@dataclass(frozen=True)
class Allocation:
    """The defaults are those of a node that is not in a job."""

    folder: Path | None = None  # private, and shared with the job's other nodes and the login node
    ends_at: float | None = None
    address: str = "127.0.0.1"  # by which they reach this node
    host: str = ""  # as the workload manager names this node
    other_hosts: Sequence[str] = ()
    spawn: Sequence[str] = ()  # runs a command on `{host}`
    gpus: int = 0  # on all its nodes, if the workload manager says
    gpus_wanted: int = 0  # on each node
    memory: int = 0
    first_gpu: int = 0  # the jobs of a `local` pool divide one machine's
    logs: Path | None = None  # where the replicas of a pool's job have theirs
    began_at: float = field(default_factory=time.time)

    @classmethod
    def from_environment(cls, env: Mapping[str, str]) -> "Allocation":
        memory = int(env.get("HOTPOOL_MEMORY_MB") or 0) << 20 or psutil.virtual_memory().total
        if "HOTPOOL_JOB_FOLDER" not in env:
            logs = Path(env["HOTPOOL_LOGS"]) if "HOTPOOL_LOGS" in env else None
            return cls(memory=memory, first_gpu=int(env.get("HOTPOOL_FIRST_GPU", 0)), logs=logs)
        host, *other_hosts = dict.fromkeys(env.get("HOTPOOL_HOSTS", "").split() or [gethostname()])
        return cls(
            folder=Path(env["HOTPOOL_JOB_FOLDER"]),
            logs=Path(env["HOTPOOL_JOB_FOLDER"]),
            gpus=int(env.get("HOTPOOL_GPUS") or 0),
            memory=memory,
            ends_at=float(env["HOTPOOL_ENDS_AT"]) if "HOTPOOL_ENDS_AT" in env else None,
            address=env.get("HOTPOOL_NODE_ADDRESS") or gethostname(),
            host=host,
            other_hosts=other_hosts,
            gpus_wanted=int(env.get("HOTPOOL_GPUS_WANTED") or 0),
            spawn=shlex.split(env.get("HOTPOOL_SPAWN", "")),
        )

    def only_gpus(self, gpu_ids: Sequence[int], env: Mapping[str, str]) -> dict[str, str]:
        """Variables that show an engine only these of the job's GPUs, whether `env` names them by index or by UUID."""
        places = [self.first_gpu + place for place in gpu_ids]
        lists = {variable: env[variable].split(",") for variable in _GPU_LISTS if env.get(variable)}
        for variable, names in lists.items():
            if max(places, default=0) >= len(names):
                raise HotpoolError(f"The job has fewer GPUs than the `pool` says: {variable} is {env[variable]}.")
        chosen = {variable: ",".join(names[place].strip() for place in places) for variable, names in lists.items()}
        return chosen or {"CUDA_VISIBLE_DEVICES": ",".join(map(str, places))}

    async def keep_folder(self) -> NoReturn:
        """A folder is deleted once its log is old, and a job may run for months without a word."""
        while True:
            if self.folder:
                with suppress(OSError):
                    await asyncio.to_thread(os.utime, self.folder / LOG)
            await asyncio.sleep(86400)
