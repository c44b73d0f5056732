"""The engine as a child process: its start, its output and its end."""

import asyncio
import os
import re
import signal
import sys
from collections import deque
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import BinaryIO

import psutil

from hotpool_core.tasks import spawn

LIFELINE = Path(__file__).with_name("lifeline.py")
_COLOURS = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")
_LINE_LENGTH, _LINES_KEPT, _CAUSE_WITHIN = 500, 1000, 400
_EXCEPTION = re.compile(r"(?<![\w.'\"(])([\w.]*(Error|Exception)|vllm[\w ]*: error): \S.*|Value error, .*")
_POINTS_BACK = re.compile(r"(?i)root cause|see stack trace|EngineDeadError|validation errors? for")


class EngineProcess:
    def __init__(self, process: asyncio.subprocess.Process, key: str | None, log: BinaryIO) -> None:
        self._key = key
        self._log = log
        self.pid = process.pid
        self._process = process
        self._lines: deque[str] = deque(maxlen=_LINES_KEPT)
        self._copying = spawn(self._copy_output())

    @classmethod
    @asynccontextmanager
    async def start(
        cls, argv: Sequence[str], env: Mapping[str, str], key: str | None, log: BinaryIO
    ) -> AsyncIterator["EngineProcess"]:
        """`key` is kept out of its logs, since many servers print their settings."""
        process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-I", "-S", str(LIFELINE), *argv),
            env={"PYTHONUNBUFFERED": "1", **os.environ, **env},
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.PIPE,
        )
        engine = cls(process, key, log)
        try:
            yield engine
        finally:
            assert process.stdin is not None
            assert process.stderr is not None
            process.stdin.close()
            try:
                await engine.wait()
            finally:  # also if that is cancelled: whoever comes next counts on the GPUs being free
                if await engine.wait() < 0:  # the lifeline itself was killed
                    with suppress(ValueError, OSError):
                        os.killpg(int(await process.stderr.readline()), signal.SIGKILL)

    @property
    def last_line(self) -> str:
        return self._lines[-1] if self._lines else ""

    def tail(self, lines: int = _LINES_KEPT) -> str:
        return "\n".join(list(self._lines)[-lines:])

    @property
    def cause(self) -> str:
        """Its last exception that does not merely point at an earlier one."""
        found = (_EXCEPTION.search(line) for line in reversed(self.tail(_CAUSE_WITHIN).splitlines()))
        return next((each[0] for each in found if each and not _POINTS_BACK.search(each[0])), "")

    def memory(self) -> int:
        """What its processes hold of the host's."""
        total = 0
        with suppress(psutil.Error):
            for process in psutil.Process(self.pid).children(recursive=True):
                total += process.memory_info().rss
        return total

    async def wait(self) -> int:
        """The exit status, once the last output has been read."""
        status = await self._process.wait()
        await asyncio.wait([self._copying], timeout=1)
        return status

    async def _copy_output(self) -> None:
        assert self._process.stdout is not None
        partial = b""
        while piece := await self._process.stdout.read(65536):
            piece = piece.replace(self._key.encode(), b"{key}") if self._key else piece
            with suppress(OSError):  # a full disk must not block the engine on its pipe
                self._log.write(piece)
                self._log.flush()
            *lines, partial = re.split(rb"[\r\n]", partial[:_LINE_LENGTH] + piece)
            self._keep(lines)
        self._keep([partial])

    def _keep(self, lines: list[bytes]) -> None:
        texts = (_COLOURS.sub("", line[:_LINE_LENGTH].decode(errors="replace")).rstrip() for line in lines)
        self._lines.extend(text for text in texts if text)
