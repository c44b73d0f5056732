"""What all running batches share."""

import asyncio
import time
from collections import Counter, deque
from collections.abc import Iterator
from contextlib import contextmanager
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
from hotpool_gateway.inference.call import AgentLoop
from hotpool_gateway.inference.formats.dialects import FOR_AGENTS, Dialect
from hotpool_gateway.routing.catalog import Catalog
from hotpool_gateway.routing.listing import Listing
from hotpool_gateway.routing.replica import Filter
from hotpool_gateway.routing.replica_set import ReplicaSet
from hotpool_gateway.storage.database import Database

# How long a batch waits when the settings take away its model, or its owner's access: that may be a mistake.
GRACE = 3600
_RECENT, _RELOADS_KEPT = 600, 16
_VALIDATIONS_AT_ONCE, _UPLOADS_EACH = 2, 8


class BatchContext:
    """Call `configure` first. A batch outlasts reloads, so it looks those parts up here at each use."""

    def __init__(self, database: Database, settings: Settings) -> None:
        self.database = database
        self.files = Files(database, settings.data_dir)
        self.batches = Batches(database, settings.data_dir)
        self.file_tasks = FileTasks(database)
        self.output = Output(database, self.batches, self.files)
        self.validating = asyncio.Semaphore(_VALIDATIONS_AT_ONCE)
        self._uploads: Counter[str] = Counter()
        self._allowances: WeakValueDictionary[str, Allowance] = WeakValueDictionary()
        self._catalogs: deque[tuple[float, Catalog]] = deque(maxlen=_RELOADS_KEPT)  # each with when it began

    def configure(
        self, settings: Settings, catalog: Catalog, inference: Inference, agent_loop: AgentLoop, absent: AbsentCallers
    ) -> None:
        self.settings = settings
        self.catalog = catalog
        self.inference = inference
        self.agent_loop = agent_loop
        self.absent = absent
        self._catalogs.append((time.monotonic(), catalog))

    def lately_open_to(self, caller: Caller) -> dict[str, Listing]:
        """Models, and agents with theirs: also those that a recent reload took away. Lines are checked anew."""
        since = time.monotonic() - _RECENT
        recent = [catalog for (_, catalog), (ended_at, _) in pairwise(self._catalogs) if ended_at > since]
        found: dict[str, Listing] = {}
        for catalog in (*recent, self.catalog):
            found |= {model.name: model for model in catalog.open_to(caller)} | catalog.agents_open_to(caller)
        return found

    def refusal(self, name: str, dialect: Dialect, caller: Caller) -> ApiError | None:
        """Of every line for this model or agent."""
        try:
            model = self.catalog.find_behind(name, caller)
        except ApiError as error:
            return error
        if self.catalog.is_agent(name) and dialect.path not in FOR_AGENTS:
            return ApiError(400, f"{name} is an agent: it serves {', '.join(FOR_AGENTS)}.", code="unsupported_route")
        return self.inference.wrong_route(dialect, model)

    def cold_model(self, name: str, caller: Caller) -> ReplicaSet | None:
        """If lines for it could only wait. None if they can run, or would be refused."""
        try:
            model = self.catalog.find_behind(name, caller)
        except ApiError:
            return None
        is_hot = model.replica_set.is_hot(Filter(barred_clusters=self.catalog.barred_clusters(caller)))
        return None if is_hot or self.inference.is_out_of_budget(caller, model.name) else model.replica_set

    async def limits_of(self, person: str) -> BatchLimits:
        limits = self.settings.batches
        room = max(0, await self.files.room_left(person, limits.quota))
        return BatchLimits(limits.max_file_size, limits.max_lines, self.settings.max_body, room)

    @contextmanager
    def uploading(self, person: str) -> Iterator[None]:
        if self._uploads[person] >= _UPLOADS_EACH:
            message = f"You have {_UPLOADS_EACH} uploads running. Wait for one."
            raise ApiError(429, message, code="too_many_uploads", headers={"retry-after": "5"})
        self._uploads[person] += 1
        try:
            yield
        finally:
            self._uploads -= Counter([person])

    def allowance_of(self, person: str) -> Allowance:
        return self._allowances.setdefault(person, Allowance())

    def chores(self) -> Chores:
        return [(10, self.batches.tidy), (60, self._prune)]

    async def _prune(self) -> None:
        await self.files.prune()
        await self.file_tasks.prune(self.settings.batches.keep)
        await self.batches.prune(self.settings.batches.keep)
