"""One run of an engine: its processes, from their start until they are ready, and their health after that."""

import asyncio
import tempfile
import time
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import AsyncExitStack, aclosing, asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO, NoReturn, Self

from hotpool_core.exchange import UpstreamFailed
from hotpool_core.replicas import Assignment
from hotpool_core.tasks import first_of
from hotpool_endpoints.engine_client import EngineClient
from hotpool_endpoints.engines import ENGINES, sleep
from hotpool_endpoints.engines.engine import Host
from hotpool_endpoints.engines.plugin import abilities_of, weights_of, with_hooks, with_plugin
from hotpool_endpoints.engines.vllm import accepted_by, taking_adapters
from hotpool_endpoints.node.allocation import Allocation
from hotpool_endpoints.node.other_hosts import on_host
from hotpool_endpoints.node.process import EngineProcess
from hotpool_endpoints.recognition import recognise
from hotpool_endpoints.trial import HealthTrial, Trial
from hotpool_endpoints.watchdog import Watchdog

Report = Callable[..., None]  # takes fields of the replica's `Status`

_WATCH_INTERVAL = 2
_UNHEALTHY_CHECKS = 30  # a loaded engine is slow to answer, and reloading it may take a quarter of an hour
_LONGEST_SOCKET_FOLDER = 60  # a Unix socket's whole path must fit in about 100 bytes


class EngineFailed(Exception):
    def __init__(self, what: str, process: EngineProcess | None = None) -> None:
        super().__init__(what)
        self.process = process


@dataclass
class Extras:
    """What vLLM is started with, and may refuse."""

    plugin: bool
    sleep_routes: bool
    moves_weights: bool


class EngineRun:
    def __init__(
        self, assignment: Assignment, processes: list[EngineProcess], client: EngineClient, extras: Extras
    ) -> None:
        self.process, self.client = processes[0], client
        self._assignment = assignment
        self._processes = processes
        self._extras = extras
        self._engine = ENGINES[assignment.engine]
        self._name = self._engine.own_name(assignment) or assignment.model
        self._trial = HealthTrial(client, assignment.health) if assignment.has_routes else Trial(client, self._name)
        self._watchdog = Watchdog(client, self._trial, assignment.stuck_after, self.process.pid)

    @classmethod
    @asynccontextmanager
    async def start(
        cls,
        assignment: Assignment,
        of_each_node: Mapping[str, str],
        allocation: Allocation,
        extras: Extras,
        log: BinaryIO,
    ) -> AsyncIterator[Self]:
        """At the block's end, its processes are gone. `of_each_node` is the part of `env` that each node fills in."""
        async with AsyncExitStack() as stack:
            private = Path(stack.enter_context(_private_folder(assignment)))
            host = Host(private, 1 + len(allocation.other_hosts), allocation.address)
            launch = taking_adapters(ENGINES[assignment.engine].launch(assignment, host), assignment)
            if assignment.engine == "vllm":
                launch = with_hooks(launch, host, in_container=bool(assignment.container))
                launch = sleep.with_sleep(launch, moves_weights=extras.moves_weights) if extras.sleep_routes else launch
            elif assignment.command:  # it may run vLLM. Its container may have no shell
                launch = with_hooks(launch, host, in_container=False)
            launch = with_plugin(launch, assignment, host) if extras.plugin else launch
            commands = [[*assignment.container, *launch.argv]]
            for other, argv in zip(allocation.other_hosts, launch.followers, strict=False):
                commands.append(
                    on_host(allocation, other, [*assignment.container, *argv], {**launch.env, **of_each_node})
                )
            processes = [
                await stack.enter_async_context(EngineProcess.start(argv, launch.env, launch.key, log))
                for argv in commands
            ]
            yield cls(assignment, processes, await stack.enter_async_context(aclosing(launch.client())), extras)

    async def exit(self) -> NoReturn:
        async def exit_of(process: EngineProcess) -> NoReturn:
            raise EngineFailed(f"The engine exited with status {await process.wait()}", process)

        await first_of(*map(exit_of, self._processes), expected=EngineFailed)

    async def load(self, report: Report) -> dict[str, Any]:
        """Returns once it has answered a trial request, with what its `Status` should say of it from then on."""
        try:
            async with asyncio.timeout(self._assignment.start_timeout):
                pause = 0.05
                while not await self._healthy():
                    report(message=self.process.last_line)
                    await asyncio.sleep(pause)
                    pause = min(pause * 1.2, 1)
                report(message="It has loaded, and is being sent a trial request.")
                if problem := await self._watchdog.trial():
                    raise EngineFailed(f"The engine loaded, but failed its trial request: {problem}")
        except TimeoutError:
            raise EngineFailed(f"The engine was not ready after {self._assignment.start_timeout:g} s") from None
        served = await self.client.describe(self._name)
        expected = await asyncio.to_thread(self._engine.inspect, self._assignment)
        try:
            traits = await recognise(self.client, served, expected, self._trial.route)
        except UpstreamFailed as error:
            raise EngineFailed(f"The engine loaded, but did not say its version: {error}") from None
        return {
            "accepts": self._engine.accepts | accepted_by(served),
            "own_name": self._engine.own_name(self._assignment),
            "concurrency": self._assignment.concurrency,
            "sleeps": self._extras.sleep_routes,
            **({"weights_size": await self._weights_size()} if self._extras.sleep_routes else {}),
            **({"abilities": await abilities_of(self.client)} if self._extras.plugin else {}),
            "weights": (await weights_of(self.client) if served.is_vllm else None) or "",
            **traits,
        }

    async def watch(self, suspend: Callable[[str | None], None], report: Report) -> NoReturn:
        """While it is awake."""
        raise EngineFailed(await first_of(self._watchdog.watch(suspend), self._report_load(report)))

    async def sleep(self) -> int:
        """Returns the host memory that it now takes."""
        if problem := await sleep.switch(self.client, sleep.SLEEP, self._assignment.stuck_after):
            raise EngineFailed(f"The engine did not go to sleep: {problem}")
        return await asyncio.to_thread(self.process.memory)

    async def wake(self) -> None:
        patience = self._assignment.stuck_after
        if problem := await sleep.switch(self.client, sleep.WAKE, patience) or await self._watchdog.probe(patience):
            raise EngineFailed(f"The engine did not wake: {problem}")

    async def _weights_size(self) -> int:
        """Until it has slept: what it holds of the host's memory, and will move there."""
        on_gpus = self._engine.weights_size(self._assignment, self.process.tail())
        return on_gpus + await asyncio.to_thread(self.process.memory)

    async def _report_load(self, report: Report) -> str:
        """Returns, with the reason, if the engine is long unhealthy and makes no tokens either."""
        failed_checks, watchdog = 0, self._watchdog
        while failed_checks < _UNHEALTHY_CHECKS:
            before = time.monotonic()
            await asyncio.sleep(_WATCH_INTERVAL)
            fine = await self._healthy() or watchdog.progressed_at > before or watchdog.may_be_at_work
            failed_checks = 0 if fine else failed_checks + 1
            with suppress(UpstreamFailed):
                load = await self._engine.load(self.client)
                report(waiting=load.waiting, kv_cache_usage=load.kv_cache_usage)
        return f"The engine failed {failed_checks} health checks in a row"

    async def _healthy(self) -> bool:
        try:
            if self._assignment.has_routes:
                return not await self._trial.refusals()
            return (await self.client.get(self._assignment.health or "/health"))[0] == 200
        except UpstreamFailed:
            return False


def _private_folder(assignment: Assignment) -> tempfile.TemporaryDirectory[str]:
    # A container sees /tmp, but seldom the job's own temporary folder.
    fits = len(tempfile.gettempdir()) <= _LONGEST_SOCKET_FOLDER and not assignment.container
    return tempfile.TemporaryDirectory(prefix="hotpool-", dir=None if fits else "/tmp")
