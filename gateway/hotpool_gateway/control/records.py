"""What is stored about replicas and the scheduler's work."""

from hotpool_gateway.control.blueprints import Blueprints
from hotpool_gateway.control.decisions import DecisionLog
from hotpool_gateway.control.demand import DemandBoard
from hotpool_gateway.control.gpu_hours import GpuHours
from hotpool_gateway.control.load import LoadLog
from hotpool_gateway.control.overrides import Controls
from hotpool_gateway.control.replicas import ReplicaRecords
from hotpool_gateway.storage.database import Database
from hotpool_gateway.storage.vault import Vault


class Records:
    def __init__(self, database: Database, vault: Vault) -> None:
        self.replicas = ReplicaRecords(database)
        self.blueprints = Blueprints(database, vault)
        self.controls = Controls(database)
        self.decisions = DecisionLog(database)
        self.demand = DemandBoard(database)
        self.gpu_hours = GpuHours(database)
        self.load = LoadLog(database)

    async def prune(self) -> None:
        await self.replicas.prune()
        await self.decisions.prune()
        await self.load.prune()
