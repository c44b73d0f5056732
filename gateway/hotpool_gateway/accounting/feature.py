"""Limits, usage and their metrics, put together."""

import time

from hotpool_core.settings import Settings
from hotpool_core.tasks import Chores
from hotpool_gateway.accounting.limits.counters import Counters
from hotpool_gateway.accounting.limits.ledger import SYNC_INTERVAL, Ledger
from hotpool_gateway.accounting.limits.limiter import Limiter
from hotpool_gateway.accounting.limits.quotas import month_of
from hotpool_gateway.accounting.metrics import RequestMetrics
from hotpool_gateway.accounting.usage.recorder import FLUSH_INTERVAL, UsageRecorder
from hotpool_gateway.accounting.usage.reports import UsageReports
from hotpool_gateway.storage.database import Database


class AccountingFeature:
    def __init__(self, settings: Settings, database: Database, counters: Counters, process: str) -> None:
        self._ledger = Ledger(counters, process)
        self.limiter = Limiter(settings, self._ledger)
        self.recorder = UsageRecorder(database, settings.usage)
        self.reports = UsageReports(database, self.recorder)
        self.metrics = RequestMetrics(self.recorder)

    def chores(self) -> Chores:
        return [
            (SYNC_INTERVAL, self._ledger.sync),
            (FLUSH_INTERVAL, self.recorder.flush),
            (FLUSH_INTERVAL, self.metrics.count),
            (60, self.restore_budgets),
            (60, self.reports.charging.settle),
            (600, self.recorder.prune),
        ]

    async def restore_budgets(self) -> None:
        start, _ = month_of(time.time())
        self.limiter.restore_month(start, await self.reports.tokens_since(start))

    async def flush(self) -> None:
        await self._ledger.sync()
        await self.recorder.flush()
