"""The replicas in this job, kept as the gateway's orders say."""

import asyncio
from collections.abc import Callable, Sequence

from msgspec.structs import replace

from hotpool_core.link.frames import JobStatus, Order
from hotpool_core.replicas import State
from hotpool_core.tasks import spawn
from hotpool_endpoints.node.allocation import Allocation
from hotpool_endpoints.node.gpus import Gpus
from hotpool_endpoints.node.replica import LocalReplica


class LocalJob:
    def __init__(self, allocation: Allocation, screened: JobStatus, on_change: Callable[[LocalReplica], None]) -> None:
        self.replicas: dict[str, LocalReplica] = {}  # an ended one stays until the orders show that the gateway knows
        self.status = replace(screened, gpus=allocation.gpus, memory=allocation.memory)
        self._allocation = allocation
        self._on_change = on_change
        self._gpus = Gpus()
        self._revision = -1
        self._runs: dict[str, asyncio.Task[None]] = {}
        self._closed = asyncio.Event()

    def obey(self, revision: int, orders: Sequence[Order]) -> None:
        if revision < self._revision or self.status.fault:
            return
        self._revision = revision
        for name in self.replicas.keys() - {order.replica for order in orders}:
            self.replicas.pop(name).slots.limit = 0
            if name in self._runs:
                self._runs[name].cancel()
        # Those that are to sleep load first. They need their GPUs only for that, and the others keep theirs.
        for order in sorted(orders, key=lambda order: order.state is not State.ASLEEP):
            if order.replica not in self.replicas and order.assignment:
                self._start(order)
            if replica := self.replicas.get(order.replica):
                replica.want(order.state)

    def close(self) -> None:
        """The job is to end with the replicas that it has."""
        self._closed.set()

    def drain(self, reason: str, *, failure: str | None = None) -> None:
        self.status = replace(self.status, leaving=self.status.leaving or reason)
        self.close()
        for replica in self.replicas.values():
            replica.drain(reason, failure=failure)

    async def run(self) -> None:
        """Returns when the job is closed and its replicas have ended. However it ends, their engines are gone."""
        try:
            await self._closed.wait()
            while self._runs:
                await asyncio.wait(self._runs.values())
        finally:
            for run in self._runs.values():
                if not run.cancelling():  # or it would not wait for its engine to end
                    run.cancel()
            await asyncio.gather(*self._runs.values(), return_exceptions=True)

    def _start(self, order: Order) -> None:
        name = order.replica
        replica = self.replicas[name] = LocalReplica(order, self._allocation, self._gpus, self._on_change)
        self._runs[name] = spawn(replica.run())
        self._runs[name].add_done_callback(lambda _: self._ended(name))
        self._on_change(replica)
        if self.status.leaving:
            replica.drain(self.status.leaving)

    def _ended(self, name: str) -> None:
        del self._runs[name]
        self._gpus.leave(name)  # only now, since its engine has held them to its end
