"""Runs node agents on this machine, as processes that outlive the gateway."""

import asyncio
import itertools
import os
import subprocess
import sys
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

import msgspec
import psutil

from hotpool_core.addresses import is_loopback
from hotpool_core.environment import UnsetVariable, filled
from hotpool_core.secrets import write_private
from hotpool_scheduler.launcher import TAIL, Job, JobOutput, JobRequest, LaunchError, Poll

_OURS = "[rj]-" + "[0-9a-f]" * 12  # any other file in the folder is not ours to remove
_KILL_AFTER = 20
_LOG_LIFETIME = 7 * 86400


class _ProcessMark(msgspec.Struct):
    """Process ids are reused; an id together with a start time is not."""

    pid: int
    started: float
    gpus: list[int] = []  # of a pool's job: places in this machine's list


class LocalLauncher:
    def __init__(self, folder: Path, env: Mapping[str, str]) -> None:
        self._folder = folder
        self._env = env
        self._children: list[subprocess.Popen[bytes]] = []
        self._cancelled_at: dict[str, float] = {}
        self._starting = asyncio.Lock()

    async def submit(self, request: JobRequest) -> Job:
        try:
            async with self._starting:
                return self._job(request.name) or await asyncio.to_thread(self._start, request)
        except (OSError, UnsetVariable) as error:
            raise LaunchError(f"Could not start the node agent: {error}") from error

    async def poll(self, known: Mapping[str, str]) -> Poll:
        self._children = [child for child in self._children if child.poll() is None]
        jobs = {}
        for mark in self._folder.glob(f"{_OURS}.pid"):
            if job := self._job(mark.stem):
                jobs[job.name] = job
            else:
                self._cancelled_at.pop(mark.stem, None)
                mark.with_suffix(".join").unlink(missing_ok=True)
                mark.unlink(missing_ok=True)
        return Poll(jobs)

    async def cancel(self, job: Job) -> None:
        if not (process := self._process(job.name)):
            return
        with suppress(psutil.NoSuchProcess):
            if job.name not in self._cancelled_at:
                self._cancelled_at[job.name] = time.monotonic()
                process.terminate()
            elif time.monotonic() - self._cancelled_at[job.name] > _KILL_AFTER:
                process.kill()

    async def output(self, name: str, job_id: str | None, replica: str | None = None, size: int = TAIL) -> JobOutput:
        try:
            with (self._folder / f"{replica or name}.log").open("rb") as file:
                file.seek(max(0, file.seek(0, os.SEEK_END) - size))
                return JobOutput(log=file.read().decode(errors="replace").strip())
        except OSError:
            return JobOutput()

    def _start(self, request: JobRequest) -> Job:
        join_file = self._folder / f"{request.name}.join"
        self._folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        write_private(join_file, msgspec.json.encode(request.join))
        self._prune_logs()
        gpus = self._free_gpus(int(request.options.gpus)) if request.pooled else []
        own = {"HOTPOOL_LOGS": str(self._folder), "HOTPOOL_FIRST_GPU": str(min(gpus, default=0))}
        with join_file.with_suffix(".log").open("ab") as log:
            child = subprocess.Popen(
                [sys.executable, "-P", "-m", "hotpool", "node", "--join-file", str(join_file)],
                env=self._environment(request.join.url) | own,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        mark = _ProcessMark(child.pid, _started(psutil.Process(child.pid)), gpus)
        write_private(join_file.with_suffix(".pid"), msgspec.json.encode(mark))
        self._children.append(child)
        return Job(str(child.pid), request.name, running=True)

    def _free_gpus(self, count: int) -> list[int]:
        """The first that no job has."""
        marks = [self._mark(file.stem) for file in self._folder.glob(f"{_OURS}.pid") if self._process(file.stem)]
        taken = {gpu for mark in marks for gpu in mark.gpus}
        first = next(first for first in itertools.count(0, count) if taken.isdisjoint(range(first, first + count)))
        return list(range(first, first + count))

    def _mark(self, name: str) -> _ProcessMark:
        return msgspec.json.decode((self._folder / f"{name}.pid").read_bytes(), type=_ProcessMark)

    def _environment(self, gateway: str) -> dict[str, str]:
        inherited = dict(os.environ)
        # A login shell's proxy cannot reach this machine's loopback. One set for the cluster is meant for the link.
        if is_loopback(gateway) and not any(name.lower().endswith("_proxy") for name in self._env):
            exempt = inherited.get("no_proxy") or inherited.get("NO_PROXY")
            inherited["no_proxy"] = ",".join(filter(None, [exempt, urlsplit(gateway).netloc]))
        return inherited | filled(self._env, inherited)

    def _job(self, name: str) -> Job | None:
        process = self._process(name)
        return Job(str(process.pid), name, running=True) if process else None

    def _process(self, name: str) -> psutil.Process | None:
        with suppress(FileNotFoundError, msgspec.DecodeError, psutil.Error):
            mark = self._mark(name)
            process = psutil.Process(mark.pid)
            if abs(_started(process) - mark.started) < 0.1 and process.status() != psutil.STATUS_ZOMBIE:
                # A copy of the folder has the original's marks. One that is just starting or ending has no command.
                files = [Path(word) for word in process.cmdline() if word.endswith(f"{name}.join")]
                return process if all(file.parent.resolve() == self._folder.resolve() for file in files) else None
        return None

    def _prune_logs(self) -> None:
        for log in self._folder.glob(f"{_OURS}.log"):
            with suppress(OSError):  # another submit may be doing the same
                if time.time() - log.stat().st_mtime > _LOG_LIFETIME and not log.with_suffix(".pid").exists():
                    log.unlink()


def _started(process: psutil.Process) -> float:
    # On Linux the start time is derived from the boot time, which moves whenever the clock is set.
    return process.create_time() - (psutil.boot_time() if sys.platform == "linux" else 0)
