"""Keeps checking that a batch's owner still has access, and which clusters they may use."""

import asyncio
import logging
import math
import time
from contextlib import suppress

from hotpool_core.errors import ApiError
from hotpool_core.tasks import wait_for
from hotpool_gateway.batches.context import GRACE, BatchContext
from hotpool_gateway.batches.store import Row
from hotpool_gateway.batches.validation import BatchError
from hotpool_gateway.identity.caller import Caller, IdentityUnavailable
from hotpool_gateway.routing.catalog import Catalog
from hotpool_gateway.storage.database import DatabaseUnavailable

log = logging.getLogger(__name__)

RECHECK = 3
RECHECK_WAITING = 30  # a batch of which no line runs


class Owner:
    def __init__(self, batch: Row, context: BatchContext) -> None:
        self.feeders = 0  # that are at work
        self._batch = batch
        self._context = context
        self._caller: Caller | None = None
        self._vouched_for = asyncio.Event()
        self._wanted = asyncio.Event()
        self._noted_for: Caller | None = None
        self._noted_under: Catalog | None = None

    async def current(self) -> Caller:
        """No line begins while nobody can vouch for the owner."""
        if not self._vouched_for.is_set():
            self._wanted.set()
            await self._vouched_for.wait()
        assert self._caller
        return self._caller

    async def watch(self) -> BatchError:
        """Returns when the owner has lost access for good."""
        context, batch = self._context, self._batch
        admitted_by, refused_at = None, None
        while True:
            rules = context.absent
            try:
                self._caller = await rules.current(batch.person, batch.name, batch.key_id, batch.project)
                admitted_by, refused_at = rules, None
                self._vouched_for.set()
                self._wanted.clear()
                await self._note_confinement(self._caller)
            except (IdentityUnavailable, DatabaseUnavailable):
                self._vouched_for.clear()
            except ApiError as refusal:
                self._vouched_for.clear()
                # Under the very rules that admitted them, it is the owner who has changed, and that is no mistake.
                if refusal.status != 403 or rules is admitted_by or time.monotonic() - (refused_at or math.inf) > GRACE:
                    return BatchError("access_denied", f"Its owner lost access. {refusal.message}")
                if refused_at is None:
                    refused_at = time.monotonic()
                    log.warning("a batch waits for its owner's access: %s", refusal.message, extra={"batch": batch.id})
            await asyncio.sleep(RECHECK)
            if not self.feeders and self._noted_under is context.catalog and self._vouched_for.is_set():
                self._vouched_for.clear()
                with suppress(TimeoutError):
                    await wait_for(self._wanted.wait(), RECHECK_WAITING)

    async def _note_confinement(self, caller: Caller) -> None:
        catalog, batches = self._context.catalog, self._context.batches
        if (caller, catalog) == (self._noted_for, self._noted_under):
            return
        for name in await batches.models_of(self._batch.id):
            with suppress(ApiError):
                await batches.confine(
                    self._batch.id, name, catalog.confinement(catalog.find_behind(name, caller), caller)
                )
        self._noted_for, self._noted_under = caller, catalog
