"""What all running batches share."""

import asyncio

from hotpool_core.settings import Settings
from hotpool_gateway.auth.absent import AbsentCallers
from hotpool_gateway.batches.files import Files
from hotpool_gateway.batches.output import Output
from hotpool_gateway.batches.store import Batches
from hotpool_gateway.database import Database
from hotpool_gateway.inference.catalog import Catalog
from hotpool_gateway.inference.service import Inference

_VALIDATIONS_AT_ONCE = 2


class Workshop:
    """Call `configure` first. A batch outlasts reloads, so it looks those parts up here at each use."""

    def __init__(self, database: Database, settings: Settings) -> None:
        self.database = database
        self.files = Files(database, settings.data_dir)
        self.batches = Batches(database, settings.data_dir)
        self.output = Output(database, self.batches, self.files)
        self.validating = asyncio.Semaphore(_VALIDATIONS_AT_ONCE)

    def configure(self, settings: Settings, catalog: Catalog, inference: Inference, absent: AbsentCallers) -> None:
        self.settings = settings
        self.catalog = catalog
        self.inference = inference
        self.absent = absent

    async def prune(self) -> None:
        await self.files.prune()
        await self.batches.prune(self.settings.batches.keep)
