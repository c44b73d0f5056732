"""Limits, usage and their metrics, put together."""

import asyncio
import time
from collections import defaultdict
from datetime import UTC, datetime

from fastapi import APIRouter

from hotpool_core.settings import Settings
from hotpool_core.settings.agents import mcp_path
from hotpool_core.tasks import Chores
from hotpool_gateway.accounting.limits.counters import Counters
from hotpool_gateway.accounting.limits.ledger import SYNC_INTERVAL, Ledger
from hotpool_gateway.accounting.limits.limiter import Limiter
from hotpool_gateway.accounting.limits.projects import Payer, payers
from hotpool_gateway.accounting.limits.quotas import has_budget, month_of
from hotpool_gateway.accounting.metrics import RequestMetrics
from hotpool_gateway.accounting.projects.caps import Caps
from hotpool_gateway.accounting.projects.routes import projects_router
from hotpool_gateway.accounting.usage.recorder import FLUSH_INTERVAL, UsageRecorder
from hotpool_gateway.accounting.usage.reports import Selection, UsageReports
from hotpool_gateway.identity.membership import Membership
from hotpool_gateway.storage.database import Database

RESTORE_INTERVAL = 60
_CAPS_INTERVAL = 3


class AccountingFeature:
    def __init__(self, settings: Settings, database: Database, counters: Counters, process: str) -> None:
        self.ledger = Ledger(counters, process, is_shared=bool(settings.redis))
        self.limiter = Limiter(settings, self.ledger)
        self.recorder = UsageRecorder(database, settings.usage)
        self.reports = UsageReports(database, self.recorder)
        self.metrics = RequestMetrics(self.recorder)
        self._caps = Caps(database)
        self._restoring = asyncio.Lock()
        self.configure(settings)

    def configure(self, settings: Settings) -> None:
        """Follow it with `restore_budgets`."""
        self._settings = settings
        self.limiter.configure(settings)
        self.metrics.keep_only([*settings.models, *settings.bases, *map(mcp_path, settings.tool_servers)])
        self.reports.charging.bases = settings.bases

    def projects_router(self, membership: Membership) -> APIRouter:
        return projects_router(membership, self.reports, self.limiter, self._caps, self._notice_caps)

    def chores(self) -> Chores:
        return [
            (SYNC_INTERVAL, self.ledger.sync),
            (1, self.limiter.count_streams),
            (FLUSH_INTERVAL, self.recorder.flush),
            (FLUSH_INTERVAL, self.metrics.count),
            (RESTORE_INTERVAL, self.restore_budgets),
            (_CAPS_INTERVAL, self._notice_caps),
            (60, self.reports.charging.settle),
            (600, self.recorder.prune),
        ]

    async def restore_budgets(self) -> None:
        start, _ = month_of(time.time())
        apart = [name for name, model in self._settings.models.items() if has_budget(model.limits)]
        apart += [adapter for adapter, base in self._settings.bases.items() if base in apart]
        if apart or has_budget(self._settings.limits) or self._settings.projects:
            async with self._restoring:  # or an older count could follow a newer
                await self.recorder.flush()  # records that cannot be written must not be taken for tokens never spent
                spent = await self.reports.tokens_since(start, apart)
                tokens, gpu_hours = await self._spent_in_projects(start)
                self.limiter.projects.caps = await self._caps.all()
                self.limiter.projects.note_gpu_hours(start, gpu_hours)
                self.limiter.restore_month(start, spent, tokens.items())

    async def _notice_caps(self) -> None:
        if self._settings.projects and await self._caps.all() != self.limiter.projects.caps:
            await self.restore_budgets()

    async def _spent_in_projects(self, start: int) -> tuple[dict[Payer, int], dict[Payer, float]]:
        tokens, gpu_hours = defaultdict[Payer, int](int), defaultdict[Payer, float](float)
        month = Selection(since=datetime.fromtimestamp(start, UTC))
        for row in await self.reports.sums(month, ["project", "person"]) if self._settings.projects else ():
            for payer in payers(row["project"], row["person"]):
                tokens[payer] += row["input_tokens"] + row["output_tokens"]
                gpu_hours[payer] += row["gpu_hours"]
        return tokens, gpu_hours

    async def flush(self) -> None:
        await self.ledger.sync()
        await self.recorder.flush()
