"""Limits, usage and their metrics, put together."""

import time

from hotpool_core.settings import Settings
from hotpool_core.settings.agents import mcp_path
from hotpool_core.tasks import Chores
from hotpool_gateway.accounting.limits.counters import Counters
from hotpool_gateway.accounting.limits.ledger import SYNC_INTERVAL, Ledger
from hotpool_gateway.accounting.limits.limiter import Limiter
from hotpool_gateway.accounting.limits.quotas import has_budget, month_of
from hotpool_gateway.accounting.metrics import RequestMetrics
from hotpool_gateway.accounting.usage.recorder import FLUSH_INTERVAL, UsageRecorder
from hotpool_gateway.accounting.usage.reports import UsageReports
from hotpool_gateway.storage.database import Database

RESTORE_INTERVAL = 60


class AccountingFeature:
    def __init__(self, settings: Settings, database: Database, counters: Counters, process: str) -> None:
        self.ledger = Ledger(counters, process, is_shared=bool(settings.redis))
        self.limiter = Limiter(settings, self.ledger)
        self.recorder = UsageRecorder(database, settings.usage)
        self.reports = UsageReports(database, self.recorder)
        self.metrics = RequestMetrics(self.recorder)
        self.configure(settings)

    def configure(self, settings: Settings) -> None:
        """Follow it with `restore_budgets`."""
        self._settings = settings
        self.limiter.configure(settings)
        self.metrics.keep_only([*settings.models, *settings.bases, *map(mcp_path, settings.tool_servers)])
        self.reports.charging.bases = settings.bases

    def chores(self) -> Chores:
        return [
            (SYNC_INTERVAL, self.ledger.sync),
            (1, self.limiter.count_streams),
            (FLUSH_INTERVAL, self.recorder.flush),
            (FLUSH_INTERVAL, self.metrics.count),
            (RESTORE_INTERVAL, self.restore_budgets),
            (60, self.reports.charging.settle),
            (600, self.recorder.prune),
        ]

    async def restore_budgets(self) -> None:
        start, _ = month_of(time.time())
        apart = [name for name, model in self._settings.models.items() if has_budget(model.limits)]
        apart += [adapter for adapter, base in self._settings.bases.items() if base in apart]
        if apart or has_budget(self._settings.limits):
            await self.recorder.flush()  # records that cannot be written must not be taken for tokens never spent
            self.limiter.restore_month(start, await self.reports.tokens_since(start, apart))

    async def flush(self) -> None:
        await self.ledger.sync()
        await self.recorder.flush()
