"""Several gateway processes on one listening socket, and the process that keeps them running."""

import asyncio
import logging
import os
import signal
import socket
import sys
import time
from collections.abc import Sequence
from contextlib import closing, suppress

import msgspec

from hotpool_core.errors import HotpoolError
from hotpool_core.tasks import in_background

log = logging.getLogger(__name__)

_START = 30  # a worker that gives up this soon will not do better next time
_RESTART_PAUSE = 1
_LONGEST_SETTINGS = 64 << 20


class LastGood(msgspec.Struct):
    """The settings that the workers run on. One that replaces another gets these, whatever the file has by then."""

    text: str
    refusal: str | None = None  # of the file, at the last reload

    @classmethod
    def from_standard_input(cls) -> "LastGood":
        return msgspec.json.decode(sys.stdin.buffer.readline(), type=cls)

    def tell_the_parent(self) -> None:
        with suppress(OSError), socket.socket(fileno=os.dup(0)) as parent:
            parent.sendall(msgspec.json.encode(self) + b"\n")


class Workers:
    def __init__(self, command: Sequence[str], listener: socket.socket, settings: LastGood) -> None:
        """The command is given the listener's descriptor, and reads a `LastGood`. It must stop when its input ends."""
        self._settings = msgspec.json.encode(settings) + b"\n"
        self._command = [*command, str(listener.fileno())]
        self._listener = listener
        self._running: set[asyncio.subprocess.Process] = set()
        self._stopping = False
        self._failed = False

    async def run(self, count: int) -> None:
        """Passes on SIGHUP, SIGINT and SIGTERM, and returns when those have ended all workers."""
        loop, reloads = asyncio.get_running_loop(), [asyncio.Event() for _ in range(count)]

        def reload_all() -> None:
            for reload in reloads:
                reload.set()

        for number in (signal.SIGINT, signal.SIGTERM):
            loop.add_signal_handler(number, self._stop, number)
        loop.add_signal_handler(signal.SIGHUP, reload_all)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGHUP])  # the command holds it back until now
        await asyncio.gather(*(self._keep_one(time.monotonic(), each) for each in reloads))
        if self._failed:
            raise HotpoolError("A gateway process could not start, for the reason above.")

    async def _keep_one(self, since: float, reload: asyncio.Event) -> None:
        while not self._stopping:
            status = await self._run_one(reload)
            if self._stopping:
                return
            if status > 0 and time.monotonic() - since < _START:
                self._failed = True
                self._stop(signal.SIGTERM)
            else:
                log.error("a gateway process ended with status %d, and is replaced", status)
                await asyncio.sleep(_RESTART_PAUSE)

    async def _run_one(self, reload: asyncio.Event) -> int:
        async def pass_on_reloads() -> None:
            while await reload.wait():
                reload.clear()
                with suppress(ProcessLookupError):
                    worker.send_signal(signal.SIGHUP)

        async def hear_of_reloads() -> None:
            with suppress(ConnectionError):
                if await reader.readline():  # its first line says only that SIGHUP will no longer kill it
                    async with in_background(pass_on_reloads()):
                        while (line := await reader.readline()).endswith(b"\n"):
                            self._settings = line

        ours, theirs = socket.socketpair()
        reader, writer = await asyncio.open_connection(sock=ours, limit=_LONGEST_SETTINGS)
        writer.write(self._settings)
        with theirs:  # In a session of its own, or it would get each Ctrl-C twice, and the second ends a drain.
            worker = await asyncio.create_subprocess_exec(
                *self._command, stdin=theirs.fileno(), pass_fds=[self._listener.fileno()], start_new_session=True
            )
        self._running.add(worker)
        if self._stopping:
            worker.terminate()
        with closing(writer):
            async with in_background(hear_of_reloads()):
                status = await worker.wait()
        self._running.discard(worker)
        return status

    def _stop(self, number: signal.Signals) -> None:
        self._stopping = True
        self._listener.close()  # or it would take connections after the workers have stopped doing so
        for worker in self._running:
            with suppress(ProcessLookupError):
                worker.send_signal(number)


async def orphaned() -> None:
    """In a worker: returns when the process that started it is gone."""
    loop, gone = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(0, gone.set)
    try:
        await gone.wait()
    finally:
        loop.remove_reader(0)
