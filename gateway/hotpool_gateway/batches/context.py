"""What all running batches share."""

import asyncio
import time
from collections import deque
from itertools import pairwise
from weakref import WeakValueDictionary

from hotpool_core.settings import Settings
from hotpool_core.tasks import Chores
from hotpool_gateway.batches.files import Files
from hotpool_gateway.batches.output import Output
from hotpool_gateway.batches.store import Batches
from hotpool_gateway.identity.absent import AbsentCallers
from hotpool_gateway.identity.caller import Caller
from hotpool_gateway.inference.admit import Inference
from hotpool_gateway.routing.catalog import Catalog, Listing
from hotpool_gateway.storage.database import Database

# How long a batch waits when the settings take away its model, or its owner's access: that may be a mistake.
GRACE = 3600
_RECENT, _RELOADS_KEPT = 600, 16
_VALIDATIONS_AT_ONCE = 2
_FEEDERS_EACH, _BYTES_EACH = 16, 64 << 20


class Allowance:
    """What one person's batches may hold in memory together."""

    def __init__(self) -> None:
        self.feeders = asyncio.Semaphore(_FEEDERS_EACH)
        self._bytes = 0
        self._released = asyncio.Event()

    async def hold(self, size: int) -> None:
        while self._bytes >= _BYTES_EACH:
            self._released.clear()
            await self._released.wait()
        self._bytes += size

    def release(self, size: int) -> None:
        self._bytes -= size
        self._released.set()


class BatchContext:
    """Call `configure` first. A batch outlasts reloads, so it looks those parts up here at each use."""

    def __init__(self, database: Database, settings: Settings) -> None:
        self.database = database
        self.files = Files(database, settings.data_dir)
        self.batches = Batches(database, settings.data_dir)
        self.output = Output(database, self.batches, self.files)
        self.validating = asyncio.Semaphore(_VALIDATIONS_AT_ONCE)
        self._allowances: WeakValueDictionary[str, Allowance] = WeakValueDictionary()
        self._catalogs: deque[tuple[float, Catalog]] = deque(maxlen=_RELOADS_KEPT)  # each with when it began

    def configure(self, settings: Settings, catalog: Catalog, inference: Inference, absent: AbsentCallers) -> None:
        self.settings = settings
        self.catalog = catalog
        self.inference = inference
        self.absent = absent
        self._catalogs.append((time.monotonic(), catalog))

    def lately_open_to(self, caller: Caller) -> list[Listing]:
        """With the models that a recent reload took away, first. Each line's access is checked when it runs."""
        since = time.monotonic() - _RECENT
        recent = [catalog for (_, catalog), (ended_at, _) in pairwise(self._catalogs) if ended_at > since]
        return [model for catalog in (*recent, self.catalog) for model in catalog.open_to(caller)]

    def allowance_of(self, person: str) -> Allowance:
        return self._allowances.setdefault(person, Allowance())

    def chores(self) -> Chores:
        return [(10, self.batches.tidy), (60, self._prune)]

    async def _prune(self) -> None:
        await self.files.prune()
        await self.batches.prune(self.settings.batches.keep)
