"""What one person's batches may hold together: a turn at validation, feeders, and lines in memory."""

import asyncio
from collections import Counter, defaultdict

_FEEDERS = 16  # for each model
_BYTES_FOR_A_MODEL, _BYTES = 64 << 20, 256 << 20


class Allowance:
    """It is divided by model, so that lines which wait for one hold up none for another."""

    def __init__(self) -> None:
        self.validating = asyncio.Lock()
        self.feeders: dict[str, asyncio.Semaphore] = defaultdict(lambda: asyncio.Semaphore(_FEEDERS))
        self._bytes: Counter[bytes] = Counter()
        self._released = asyncio.Event()

    async def hold(self, model: bytes, size: int) -> None:
        while self._bytes[model] >= _BYTES_FOR_A_MODEL or (self._bytes[model] and self._bytes.total() >= _BYTES):
            self._released.clear()
            await self._released.wait()
        self._bytes[model] += size

    def release(self, model: bytes, size: int) -> None:
        self._bytes[model] -= size
        self._released.set()
