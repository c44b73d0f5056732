"""What all running batches share."""

import asyncio
import time
from collections import deque
from itertools import pairwise
from weakref import WeakValueDictionary

from hotpool_core.batch_format import BatchLimits
from hotpool_core.errors import ApiError
from hotpool_core.settings import Settings
from hotpool_core.tasks import Chores
from hotpool_gateway.batches.allowance import Allowance
from hotpool_gateway.batches.file_tasks.store import FileTasks
from hotpool_gateway.batches.files import Files
from hotpool_gateway.batches.output import Output
from hotpool_gateway.batches.store import Batches
from hotpool_gateway.identity.absent import AbsentCallers
from hotpool_gateway.identity.caller import Caller
from hotpool_gateway.inference.admit import Inference
from hotpool_gateway.routing.catalog import Catalog, Listing
from hotpool_gateway.routing.replica import Filter
from hotpool_gateway.routing.replica_set import ReplicaSet
from hotpool_gateway.storage.database import Database

# How long a batch waits when the settings take away its model, or its owner's access: that may be a mistake.
GRACE = 3600
_RECENT, _RELOADS_KEPT = 600, 16
_VALIDATIONS_AT_ONCE = 2


class BatchContext:
    """Call `configure` first. A batch outlasts reloads, so it looks those parts up here at each use."""

    def __init__(self, database: Database, settings: Settings) -> None:
        self.database = database
        self.files = Files(database, settings.data_dir)
        self.batches = Batches(database, settings.data_dir)
        self.file_tasks = FileTasks(database)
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

    def cold_model(self, name: str, caller: Caller) -> ReplicaSet | None:
        """If lines for it could only wait. None if they can run, or would be refused."""
        try:
            replica_set = self.catalog.find(name, caller).replica_set
        except ApiError:
            return None
        is_hot = replica_set.is_hot(Filter(barred_clusters=self.catalog.barred_clusters(caller)))
        return None if is_hot or self.inference.is_out_of_budget(caller, name) else replica_set

    async def limits_of(self, person: str) -> BatchLimits:
        limits = self.settings.batches
        room = max(0, await self.files.room_left(person, limits.quota))
        return BatchLimits(limits.max_file_size, limits.max_lines, self.settings.max_body, room)

    def allowance_of(self, person: str) -> Allowance:
        return self._allowances.setdefault(person, Allowance())

    def chores(self) -> Chores:
        return [(10, self.batches.tidy), (60, self._prune)]

    async def _prune(self) -> None:
        await self.files.prune()
        await self.file_tasks.prune(self.settings.batches.keep)
        await self.batches.prune(self.settings.batches.keep)
