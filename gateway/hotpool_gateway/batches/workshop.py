"""What all running batches share."""

import asyncio
from weakref import WeakValueDictionary

from hotpool_core.settings import Settings
from hotpool_gateway.auth.absent import AbsentCallers
from hotpool_gateway.batches.files import Files
from hotpool_gateway.batches.output import Output
from hotpool_gateway.batches.store import Batches
from hotpool_gateway.database import Database
from hotpool_gateway.inference.catalog import Catalog
from hotpool_gateway.inference.service import Inference

_VALIDATIONS_AT_ONCE = 2
_FEEDERS_EACH, _BYTES_EACH = 16, 64 << 20


class Share:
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


class Workshop:
    """Call `configure` first. A batch outlasts reloads, so it looks those parts up here at each use."""

    def __init__(self, database: Database, settings: Settings) -> None:
        self.database = database
        self.files = Files(database, settings.data_dir)
        self.batches = Batches(database, settings.data_dir)
        self.output = Output(database, self.batches, self.files)
        self.validating = asyncio.Semaphore(_VALIDATIONS_AT_ONCE)
        self._shares: WeakValueDictionary[str, Share] = WeakValueDictionary()

    def configure(self, settings: Settings, catalog: Catalog, inference: Inference, absent: AbsentCallers) -> None:
        self.settings = settings
        self.catalog = catalog
        self.inference = inference
        self.absent = absent

    def share_of(self, person: str) -> Share:
        return self._shares.setdefault(person, Share())

    async def prune(self) -> None:
        await self.files.prune()
        await self.batches.prune(self.settings.batches.keep)
