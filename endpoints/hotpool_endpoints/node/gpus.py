"""The GPUs of a pool's job. An engine gets them only once the last one has let go, whatever the orders say."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager

from hotpool_core.gpus import GpuQueue


class Gpus:
    def __init__(self) -> None:
        self._queue = GpuQueue()
        self._granted: dict[str, asyncio.Event] = {}
        self._moving: dict[int, asyncio.Lock] = defaultdict(asyncio.Lock)

    def ask(self, replica: str, gpu_ids: Sequence[int], share: float) -> asyncio.Event:
        """It is set once the replica has them."""
        granted = self._granted.setdefault(replica, asyncio.Event())
        self._tell(self._queue.ask(replica, gpu_ids, share))
        return granted

    def leave(self, replica: str) -> None:
        self._granted.pop(replica, None)
        self._tell(self._queue.leave(replica))

    @asynccontextmanager
    async def undisturbed(self, gpu_ids: Sequence[int]) -> AsyncIterator[None]:
        """vLLM sizes its cache by the memory that goes while it loads, so those on one GPU move weights in turn."""
        async with AsyncExitStack() as stack:
            for gpu in sorted(gpu_ids):
                await stack.enter_async_context(self._moving[gpu])
            yield

    def _tell(self, replicas: list[str]) -> None:
        for replica in replicas:
            self._granted[replica].set()
