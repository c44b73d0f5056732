"""What is stored about replicas and the scheduler's work."""

from hotpool_gateway.database import Database
from hotpool_gateway.records.blueprints import Blueprints
from hotpool_gateway.records.controls import Controls
from hotpool_gateway.records.decisions import DecisionLog
from hotpool_gateway.records.demand import DemandBoard
from hotpool_gateway.records.gpu_hours import GpuHours
from hotpool_gateway.records.load import LoadLog
from hotpool_gateway.records.replicas import ReplicaRecords
from hotpool_gateway.vault import Vault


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
