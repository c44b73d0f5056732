"""One attempt at a file task: its secret, its folders, and what its errand is told to do."""

import hmac
from pathlib import Path

from hotpool_core.file_tasks import MADE, Order
from hotpool_core.settings.clusters import Data
from hotpool_gateway.batches.context import BatchContext
from hotpool_gateway.batches.file_tasks.roots import folder_name
from hotpool_gateway.batches.files import File
from hotpool_gateway.batches.output import file_id
from hotpool_gateway.batches.store import Row
from hotpool_gateway.batches.tables import batches
from hotpool_gateway.batches.views import batch_view
from hotpool_gateway.storage.data_dir import TRANSFERS


class Attempt:
    def __init__(self, task: Row, context: BatchContext, data: Data) -> None:
        self.task = task
        self.data = data
        self.name = name_of(task.id, task.attempt)  # of its folder, here and on the cluster
        self.folder = context.settings.data_dir / TRANSFERS / self.name
        self.transfer_over = data.transfer_over if data.collection and context.settings.batches.collection else None
        self._context = context

    def made(self, number: int) -> Path:
        return self.folder / MADE / str(number)

    def goes_by_transfer(self, size: int) -> bool:
        return self.transfer_over is not None and size > self.transfer_over

    async def given(self) -> list[File]:
        """Its batches' results, the person's files that their metadata names, and for a retry their inputs."""
        ids = set()
        for batch in await self._batches():
            ids |= {file_id(batch.id, ok=True), file_id(batch.id, ok=False), *(batch.labels or {}).values()}
            ids |= {batch.input_file_id} if self.task.action == "retry" else set()
        return await self._context.files.among(self.task.person, ids)

    async def order(self) -> Order:
        task = self.task
        base, own = self.data.split(folder_name(task.person, task.name))
        return Order(
            task.action,
            base,
            own,
            batches=list(map(batch_view, await self._batches())),
            limits=await self._context.limits_of(task.person),
            fetch=[file.id for file in await self.given() if not self.goes_by_transfer(file.bytes)],
            transfer_over=self.transfer_over,
            **task.request,
        )

    async def _batches(self) -> list[Row]:
        return await self._context.batches.find(batches.c.id.in_(self.task.batches))


def name_of(task: str, attempt: int) -> str:
    return f"{task}-{attempt}"


def token_for(name: str, key: bytes) -> str:
    return f"{name}.{hmac.digest(key, name.encode(), 'sha256').hex()}"
