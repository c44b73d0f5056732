"""Whether a server in `urls` has the model that the settings say. It may have been restarted with another."""

import asyncio

from hotpool_core.exchange import UpstreamFailed
from hotpool_core.tasks import wait_for
from hotpool_endpoints.engine_client import EngineClient
from hotpool_endpoints.trial import Trial

_PATIENCE = 3  # a refusal comes at once, but an answer may have to wait its turn
_NAMES_SHOWN = 5


class ServedModelCheck:
    """A listing alone cannot tell: many servers answer to names that they do not list."""

    def __init__(self, client: EngineClient, name: str) -> None:
        self._client = client
        self._name = name
        self._trial = Trial(client, name)
        self._was_listed = False
        self._answered_under: frozenset[str] | None = None  # the listing at its last good trial
        self._problem: str | None = None
        self._checks = 0
        self._checking = asyncio.Lock()

    async def problem(self, *, suspected: bool = False) -> str | None:
        """Those who ask at the same time share one check."""
        before = self._checks
        async with self._checking:
            if self._checks == before:
                self._problem = await self._check(suspected or bool(self._problem))
                self._checks += 1
            return self._problem

    async def _check(self, suspected: bool) -> str | None:
        names = await self._listing()
        if names and self._name in names:
            self._was_listed = True
            return None
        # A server of one model, such as llama.cpp's, may answer to any name, and would then do so with the wrong model.
        replaced = self._was_listed and names is not None and len(names) == 1
        if replaced or ((suspected or names != self._answered_under) and await self._refuses()):
            others = ", ".join(f"`{name[:200]}`" for name in sorted(names or ())[:_NAMES_SHOWN])
            return f"does not serve `{self._name}`" + (f", but {others}" if others else "")
        self._answered_under = names
        return None

    async def _listing(self) -> frozenset[str] | None:
        try:
            listing = await self._client.listing()
        except UpstreamFailed:
            return None
        return None if listing is None else frozenset(entry.id for entry in listing)

    async def _refuses(self) -> bool:
        try:
            refusals = await wait_for(self._trial.refusals(), _PATIENCE)
        except (UpstreamFailed, TimeoutError):
            return bool(self._problem)
        of_the_model = any(self._name in each.words or "model" in each.words.lower() for each in refusals)
        return of_the_model and not any(each.is_failure for each in refusals)
