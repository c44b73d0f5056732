"""Files and batches, put together."""

from fastapi import APIRouter

from hotpool_core.settings import Settings
from hotpool_core.tasks import Chores
from hotpool_gateway.batches.admin_routes import admin_batches_router
from hotpool_gateway.batches.context import BatchContext
from hotpool_gateway.batches.files_routes import files_router
from hotpool_gateway.batches.routes import batches_router
from hotpool_gateway.batches.runner import Runner
from hotpool_gateway.control.controller import Controller
from hotpool_gateway.storage.database import Database


class BatchesFeature:
    def __init__(self, settings: Settings, database: Database, controller: Controller) -> None:
        self.context = BatchContext(database, settings)
        self.runner = Runner(self.context, controller.note_backlogs)  # which only the leader runs

    def routers(self) -> list[APIRouter]:
        return [files_router(self.context), batches_router(self.context), admin_batches_router(self.context.batches)]

    def chores(self) -> Chores:
        return [(10, self.context.batches.tidy), (60, self.context.prune)]
