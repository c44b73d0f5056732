"""One replica's life on its node: wait for its GPUs, load, serve, sleep and wake, drain, stop."""

import asyncio
import logging
import os
import sys
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, AsyncExitStack, nullcontext, suppress
from typing import Any, BinaryIO, NoReturn

from msgspec.structs import replace

from hotpool_core.environment import filled
from hotpool_core.errors import HotpoolError
from hotpool_core.link.frames import Order, Status
from hotpool_core.replicas import Assignment, State, time_to_finish, time_to_serve
from hotpool_core.tasks import first_of, wait_for
from hotpool_endpoints.engine_client import EngineClient
from hotpool_endpoints.engines import sleep
from hotpool_endpoints.engines.plugin import all_off
from hotpool_endpoints.node.allocation import Allocation
from hotpool_endpoints.node.engine_run import EngineFailed, EngineRun, Extras
from hotpool_endpoints.node.gpus import Gpus
from hotpool_endpoints.node.streams import Slots

log = logging.getLogger(__name__)

_TIME_TO_MOVE = 30  # answers that still run so long before a drain's end go on elsewhere


class LocalReplica:
    """Its order has no name if it has the job to itself, with all of its GPUs and its log."""

    def __init__(
        self, order: Order, allocation: Allocation, gpus: Gpus, on_change: Callable[["LocalReplica"], None]
    ) -> None:
        assert order.assignment
        self.status = Status(State.QUEUED if order.replica else State.LOADING, replica=order.replica)
        self.slots = Slots()
        self._name = order.replica
        self._assignment, self._gpu_ids = order.assignment, order.gpu_ids
        self._allocation = allocation
        self._gpus = gpus
        self._on_change = on_change
        self._run: EngineRun | None = None
        self._after_drain = State.STOPPED, "drained"
        self._suspension: str | None = None
        self._draining, self._wanted_asleep, self._wanted_awake = asyncio.Event(), asyncio.Event(), asyncio.Event()
        self._drains_at = self._finishes_at = None
        if allocation.ends_at is not None:
            walltime, began = (
                allocation.ends_at - allocation.began_at,
                time.monotonic() - time.time() + allocation.began_at,
            )
            self._drains_at = began + time_to_serve(walltime, order.assignment.drain_timeout)
            self._finishes_at = began + time_to_finish(walltime)
        self._ask_for_gpus()  # at once, so that its place in their queue is that of its order

    def client(self) -> EngineClient:
        assert self._run is not None, "no slot is granted before the engine is ready"
        return self._run.client

    @property
    def log(self) -> str:
        return self._run.process.tail() if self._run else ""

    @property
    def time_left(self) -> float | None:
        """Until it drains, ahead of its walltime."""
        return None if self._drains_at is None else self._drains_at - time.monotonic()

    def want(self, state: State) -> None:
        if state is State.DRAINING:
            self.drain()
            return
        wanted, unwanted = self._wanted_awake, self._wanted_asleep
        if state is State.ASLEEP:
            wanted, unwanted = unwanted, wanted
        wanted.set()
        unwanted.clear()
        if self.status.state is State.READY and state is State.ASLEEP:
            self._open()

    def drain(self, cause: str = "", *, failure: str | None = None) -> None:
        """With a `failure`, nobody knows how long it has left."""
        if not self._draining.is_set() and not self.status.state.ended:
            if failure:
                self._after_drain = State.FAILED, failure
            self._draining.set()
            self.slots.limit = 0
            self._report(state=State.DRAINING, suspended=False, message=failure or "", cause=failure or cause)
        if failure and self.status.state is State.DRAINING:
            self._report(ends_soon=True)

    async def run(self) -> None:
        """Returns when the engine is gone, with the status `stopped` or `failed`."""
        try:
            env = filled(self._assignment.environment, os.environ)
            env |= self._allocation.only_gpus(self._gpu_ids, os.environ) if self._name else {}
            await first_of(self._ask_for_gpus().wait(), self._drained())
            with self._log_file() as file:
                assignment = replace(self._assignment, env=env, node_values=[])
                state, message = (
                    self._after_drain if self._draining.is_set() else await self._run_with_less(assignment, file)
                )
        except HotpoolError as error:
            state, message = State.FAILED, str(error)
        except Exception as error:  # the job's other replicas go on, and the gateway must hear of this one
            log.exception("a replica failed in the node agent")
            state, message = State.FAILED, f"The node agent could not run it: {error}"
        self.slots.limit = 0
        self._report(state=state, message=message)

    async def _run_with_less(self, assignment: Assignment, file: BinaryIO) -> tuple[State, str]:
        """A vLLM that refuses sleep mode, or the plugin, is started again without."""
        may_sleep = assignment.sleep is not False
        extras = Extras(assignment.tool_cache == "engine", may_sleep, may_sleep and assignment.engine == "vllm")
        while True:
            ending = await self._run_engine(assignment, extras, file)
            assert self._run
            if self.status.concurrency or self._draining.is_set():  # it had been ready, or is not wanted
                return ending
            if extras.moves_weights and sleep.UNSUPPORTED in self.log:
                extras.moves_weights, extras.sleep_routes = False, bool(assignment.sleep)
            elif extras.plugin:
                self._report(abilities=all_off(f"vLLM did not start with the plugin: {self._run.process.last_line}"))
                extras.plugin = False
            else:
                return ending

    async def _run_engine(self, assignment: Assignment, extras: Extras, file: BinaryIO) -> tuple[State, str]:
        async with AsyncExitStack() as stack:
            loading = await stack.enter_async_context(AsyncExitStack())
            await loading.enter_async_context(self._gpus.undisturbed(self._gpu_ids))
            self._report_unless_draining(state=State.LOADING)
            of_each_node = {name: self._assignment.environment[name] for name in self._assignment.node_values}
            run = self._run = await stack.enter_async_context(
                EngineRun.start(assignment, of_each_node, self._allocation, extras, file)
            )
            try:
                await first_of(self._serve(run, loading), run.exit(), self._drained(), expected=EngineFailed)
                return self._after_drain
            except EngineFailed as failure:
                self.slots.limit = 0
                if self._after_drain[0] is State.FAILED:  # a workload manager signals every process of a job
                    return self._after_drain
                # Not yet `failed`, or its replacement would start while this engine still holds the GPUs.
                self._report(state=State.LOADING, message=f"{failure}, and is being stopped.")
                process = failure.process or run.process
                cause = process.cause if failure.process else ""
                after = f", after {cause.rstrip('.')}" if cause else ""
                return State.FAILED, f"{failure}{after}. Its last lines:\n{process.tail(40)}"

    async def _serve(self, run: EngineRun, loading: AsyncExitStack) -> NoReturn:
        self._report(**await run.load(self._report_unless_draining))
        await loading.aclose()
        while True:
            await first_of(run.watch(self._suspend, self._report), self._awake(), expected=EngineFailed)
            try:
                async with self._gpus.undisturbed(self._gpu_ids):
                    memory = await run.sleep()
            except EngineFailed:
                self._report(sleeps=False)  # so that it is not loaded again only to sleep
                raise
            self._gpus.leave(self._name)
            self._report(weights_size=max(memory, self.status.weights_size or 0), kv_cache_usage=0)
            self._report_unless_draining(state=State.ASLEEP, suspended=False, message="")
            await self._asleep()
            async with self._gpus.undisturbed(self._gpu_ids):
                await run.wake()

    async def _awake(self) -> None:
        """Takes requests. Returns when it is to sleep, and has finished them."""
        self._suspension = None
        while True:
            self._open()
            await self._wanted_asleep.wait()
            if not self.status.sleeps:
                self.drain("its engine cannot sleep")
                await asyncio.Future()
            with suppress(TimeoutError):
                await wait_for(
                    first_of(self._wanted_awake.wait(), self.slots.all_free.wait()), self._assignment.longest_drain
                )
            if self._wanted_asleep.is_set():
                return

    async def _asleep(self) -> None:
        """Returns when it is to wake, and has its GPUs."""
        while True:
            await self._wanted_awake.wait()
            await first_of(self._ask_for_gpus().wait(), self._wanted_asleep.wait())
            if self._wanted_awake.is_set() and self._ask_for_gpus().is_set():
                return
            self._gpus.leave(self._name)

    def _suspend(self, reason: str | None) -> None:
        self._suspension = reason
        self._open()

    def _open(self) -> None:
        """To requests, unless there is a reason to take none."""
        if not self._draining.is_set():
            reason = "It is going to sleep." if self._wanted_asleep.is_set() else self._suspension
            self.slots.limit = 0 if reason else self._assignment.concurrency
            self._report(state=State.READY, suspended=bool(reason), message=reason or "")

    async def _drained(self) -> None:
        with suppress(TimeoutError):
            await wait_for(self._draining.wait(), self.time_left)
        loaded = self.status.state in (State.READY, State.ASLEEP)
        self.drain(
            "its walltime is running out",
            failure=None if loaded else "Its walltime ran out before the engine was ready.",
        )
        if self._finishes_at is None:
            patience, bound = self._assignment.longest_drain, "`max_drain`"
        else:
            patience, bound = self._finishes_at - time.monotonic(), "Its walltime"
        with suppress(TimeoutError):
            await wait_for(self.slots.all_free.wait(), max(0, patience - _TIME_TO_MOVE))
        self._report(ends_soon=True)
        with suppress(TimeoutError):
            await wait_for(self.slots.all_free.wait(), min(patience, _TIME_TO_MOVE))
        if self.slots.taken and self._after_drain[0] is State.STOPPED:
            self._after_drain = State.STOPPED, f"{bound} ran out. Unfinished requests: {self.slots.taken}."

    def _ask_for_gpus(self) -> asyncio.Event:
        return self._gpus.ask(self._name, self._gpu_ids, self._assignment.gpu_share or 1)

    def _log_file(self) -> AbstractContextManager[BinaryIO]:
        if self._name and self._allocation.logs:
            return (self._allocation.logs / f"{self._name}.log").open("ab")
        return nullcontext(sys.stderr.buffer)

    def _report_unless_draining(self, **changes: Any) -> None:
        if not self._draining.is_set():
            self._report(**changes)

    def _report(self, **changes: Any) -> None:
        before, self.status = self.status, replace(self.status, **changes)
        if self.status.state != before.state:
            log.info("the replica is %s", self.status.state, extra={"replica": self._assignment.replica})
        if self.status != before:
            self._on_change(self)
