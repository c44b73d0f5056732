"""One replica's life on its node: start the engine, watch it, drain, stop."""

import asyncio
import logging
import os
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import AsyncExitStack, aclosing, suppress
from pathlib import Path
from typing import Any, NoReturn

from msgspec.structs import replace

from hotpool_core.environment import UnsetVariable, filled
from hotpool_core.exchange import UpstreamFailed
from hotpool_core.link.frames import Status
from hotpool_core.replicas import Assignment, State, time_to_finish, time_to_serve
from hotpool_core.tasks import first_of, wait_for
from hotpool_endpoints.engine_client import EngineClient
from hotpool_endpoints.engines import ENGINES
from hotpool_endpoints.engines.engine import Engine, Host, Launch
from hotpool_endpoints.engines.plugin import abilities_of, all_off, with_abort_hook, with_plugin
from hotpool_endpoints.engines.vllm import accepted_by
from hotpool_endpoints.node.allocation import Allocation
from hotpool_endpoints.node.process import EngineProcess
from hotpool_endpoints.node.streams import Slots
from hotpool_endpoints.recognition import recognise
from hotpool_endpoints.watchdog import Watchdog

log = logging.getLogger(__name__)

_WATCH_INTERVAL = 2
_UNHEALTHY_CHECKS = 30  # a loaded engine is slow to answer, and reloading it may take a quarter of an hour
_LONGEST_SOCKET_FOLDER = 60  # a Unix socket's whole path must fit in about 100 bytes


class EngineFailed(Exception):
    def __init__(self, what: str, process: EngineProcess | None = None) -> None:
        super().__init__(what)
        self.process = process


class LocalReplica:
    def __init__(self, allocation: Allocation, on_change: Callable[[], None]) -> None:
        self._allocation = allocation
        self._after_drain = Status(State.STOPPED, "drained")
        self.status = Status(State.LOADING)
        self.slots = Slots()
        self._on_change = on_change
        self._client: EngineClient | None = None
        self._processes: list[EngineProcess] = []
        self._was_ready = False
        self._draining = asyncio.Event()
        self._drains_at: float | None = None
        self._finishes_at: float | None = None

    def client(self) -> EngineClient:
        assert self._client is not None, "no slot is granted before the engine is ready"
        return self._client

    @property
    def log(self) -> str:
        return self._processes[0].tail() if self._processes else ""

    @property
    def time_left(self) -> float | None:
        """Until it drains, ahead of its walltime."""
        return None if self._drains_at is None else self._drains_at - time.monotonic()

    def drain(self, *, failure: str | None = None) -> None:
        if not self._draining.is_set() and not self.status.state.ended:
            if failure:
                self._after_drain = Status(State.FAILED, failure)
            self._draining.set()
            self.slots.limit = 0
            self._report(state=State.DRAINING, suspended=False, message=failure or "")

    async def run(self, assignment: Assignment) -> None:
        """Returns when the engine is gone, with the status `stopped` or `failed`."""
        if self._allocation.ends_at is not None:
            left = self._allocation.ends_at - time.time()
            self._drains_at = time.monotonic() + time_to_serve(left, assignment.drain_timeout)
            self._finishes_at = time.monotonic() + time_to_finish(left)
        try:
            assignment = replace(assignment, env=filled(assignment.environment, os.environ), node_values=[])
        except UnsetVariable as unset:
            self._report(state=State.FAILED, message=str(unset))
            return
        plugin = assignment.tool_cache == "engine"
        ending = await self._run_engine(assignment, plugin=plugin)
        if plugin and not self._was_ready and not self._draining.is_set():
            # Some version of vLLM may refuse the plugin, and the gateway can continue responses without it.
            last_line = self._processes[0].last_line
            self._report(abilities=all_off(f"vLLM did not start with the plugin: {last_line}"))
            ending = await self._run_engine(assignment, plugin=False)
        self._report(state=ending.state, message=ending.message)

    async def _run_engine(self, assignment: Assignment, *, plugin: bool) -> Status:
        engine = ENGINES[assignment.engine]
        async with AsyncExitStack() as stack:
            private = Path(stack.enter_context(_private_folder(assignment)))
            host = Host(private, 1 + len(self._allocation.other_hosts), self._allocation.address)
            launch = engine.launch(assignment, host)
            if assignment.engine == "vllm":
                launch = with_abort_hook(launch, host, in_container=bool(assignment.container))
            launch = with_plugin(launch, assignment, host) if plugin else launch
            processes = self._processes = [
                await stack.enter_async_context(EngineProcess.start(argv, launch.env, launch.key))
                for argv in self._commands(launch, assignment)
            ]
            self._client = await stack.enter_async_context(aclosing(launch.client()))
            try:
                await first_of(
                    self._serve(engine, processes[0], assignment, plugin=plugin),
                    *map(self._exit_of, processes),
                    self._drained(assignment),
                )
                return self._after_drain
            except EngineFailed as failure:
                self.slots.limit = 0
                # Not yet `failed`, or its replacement would start while this engine still holds the GPUs.
                self._report(state=State.LOADING, message=f"{failure}, and is being stopped.")
                last_lines = (failure.process or processes[0]).tail(40)
                return Status(State.FAILED, f"{failure}. Its last lines:\n{last_lines}")

    def _commands(self, launch: Launch, assignment: Assignment) -> Iterator[list[str]]:
        yield [*assignment.container, *launch.argv]
        env = {**os.environ, **launch.env}
        for index, argv in enumerate(launch.followers):
            yield self._allocation.on_other_host(index, [*assignment.container, *argv], env)

    async def _serve(self, engine: Engine, process: EngineProcess, assignment: Assignment, *, plugin: bool) -> NoReturn:
        own_name = engine.own_name(assignment)
        watchdog = Watchdog(self.client(), own_name or assignment.model, assignment.stuck_after, process.pid)
        try:
            async with asyncio.timeout(assignment.start_timeout):
                await self._loaded(process)
                self._report(message="It has loaded, and is being sent a trial request.")
                if problem := await watchdog.trial():
                    raise EngineFailed(f"The engine loaded, but failed its trial request: {problem}")
        except TimeoutError:
            raise EngineFailed(f"The engine was not ready after {assignment.start_timeout:g} s") from None
        served = await self.client().describe(own_name or assignment.model)
        self._report(server=await recognise(self.client()))
        if plugin:
            self._report(abilities=await abilities_of(self.client()))
        self._was_ready = True
        if not self._draining.is_set():
            self.slots.limit = assignment.concurrency
            self._report(
                state=State.READY,
                message="",
                context_length=served.max_model_len,
                accepts=engine.accepts | accepted_by(served),
                own_name=own_name,
                concurrency=assignment.concurrency,
            )

        def suspend(reason: str | None) -> None:
            if not self._draining.is_set():
                self.slots.limit = 0 if reason else assignment.concurrency
                self._report(suspended=bool(reason), message=reason or "")

        raise EngineFailed(await first_of(watchdog.watch(suspend), self._watch(engine, watchdog)))

    async def _loaded(self, process: EngineProcess) -> None:
        pause = 0.05
        while not await self._healthy():
            self._report(message=process.last_line)
            await asyncio.sleep(pause)
            pause = min(pause * 1.2, 1)

    async def _watch(self, engine: Engine, watchdog: Watchdog) -> str:
        """Report the engine's load. Returns, with the reason, if it is long unhealthy and makes no tokens either."""
        failed_checks = 0
        while failed_checks < _UNHEALTHY_CHECKS:
            before = time.monotonic()
            await asyncio.sleep(_WATCH_INTERVAL)
            fine = await self._healthy() or watchdog.progressed_at > before or watchdog.may_be_at_work
            failed_checks = 0 if fine else failed_checks + 1
            with suppress(UpstreamFailed):
                load = await engine.load(self.client())
                self._report(waiting=load.waiting, kv_cache_usage=load.kv_cache_usage)
        return f"The engine failed {failed_checks} health checks in a row"

    async def _healthy(self) -> bool:
        try:
            return (await self.client().get("/health"))[0] == 200
        except UpstreamFailed:
            return False

    async def _exit_of(self, process: EngineProcess) -> NoReturn:
        raise EngineFailed(f"The engine exited with status {await process.wait()}", process)

    async def _drained(self, assignment: Assignment) -> None:
        with suppress(TimeoutError):
            await wait_for(self._draining.wait(), self.time_left)
        loaded = self.status.state is State.READY
        self.drain(failure=None if loaded else "Its walltime ran out before the engine was ready.")
        if self._finishes_at is None:
            patience, bound = assignment.longest_drain, "`max_drain`"
        else:
            patience, bound = self._finishes_at - time.monotonic(), "Its walltime"
        with suppress(TimeoutError):
            await wait_for(self.slots.all_free.wait(), patience)
        if self.slots.taken and self._after_drain.state is State.STOPPED:
            self._after_drain = Status(State.STOPPED, f"{bound} ran out. Unfinished requests: {self.slots.taken}.")

    def _report(self, **changes: Any) -> None:
        before, self.status = self.status, replace(self.status, **changes)
        if self.status.state != before.state:
            log.info("the replica is %s", self.status.state)
        if self.status != before:
            self._on_change()


def _private_folder(assignment: Assignment) -> tempfile.TemporaryDirectory[str]:
    # A container sees /tmp, but seldom the job's own temporary folder.
    fits = len(tempfile.gettempdir()) <= _LONGEST_SOCKET_FOLDER and not assignment.container
    return tempfile.TemporaryDirectory(prefix="hotpool-", dir=None if fits else "/tmp")
