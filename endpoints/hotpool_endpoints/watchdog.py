"""Judges an engine by its work. `/health` may say 200 while generation is stuck, and be slow when all is well."""

import asyncio
import re
import time
from collections.abc import Callable
from contextlib import suppress

import psutil

from hotpool_core.exchange import UpstreamFailed
from hotpool_core.tasks import first_of, wait_for
from hotpool_endpoints.engine_client import EngineClient
from hotpool_endpoints.trial import Trial

_INTERVAL = 2
_FAILURES_TO_DOUBT = 3
_FIRST_PATIENCE = 10
_SECOND_CHANCES = 3
# In times `stuck_after`, how long an engine that counts no tokens may take over one answer: with no sign of work,
# and while its processes compute. That has a limit too, since an engine that hangs in a GPU's driver also spins.
_UNSEEN, _COMPUTING = 10, 60
_BUSY = 0.1  # of a core
_TOKENS = re.compile(rb"\nvllm:(?:prompt|generation)_tokens_total\{[^\n]*\} ([0-9.e+-]+)")


class Watchdog:
    """Users' requests can only raise a doubt. A request of our own settles it, so no user can take an engine out."""

    def __init__(self, client: EngineClient, trial: Trial, stuck_after: float, pid: int | None = None) -> None:
        """`pid` is of the process that the engine descends from, if that is on this host."""
        self._client = client
        self._trial = trial
        self._stuck_after = stuck_after
        self._pid = pid
        self._interval = min(_INTERVAL, stuck_after / 4)
        self._tokens: list[bytes] | None = None  # until its metrics have been read
        self._cpu_seconds = 0.0
        self._silent_for = 0.0  # while it had requests, which may each have left before long
        self._idle_for = 0.0  # the part of that since its processes were last seen to compute
        self.progressed_at = 0.0

    @property
    def may_be_at_work(self) -> bool:
        """On an answer of which nothing shows until it is done, and behind which a probe would have to wait."""
        work = self._client.work
        in_time = self._idle_for < _UNSEEN * self._stuck_after and self._silent_for < _COMPUTING * self._stuck_after
        return bool(work.open) and in_time and not self._tokens and not work.answering

    async def trial(self) -> str | None:
        """Send a real request, and return what went wrong, if anything did."""
        try:
            worst = max(await self._trial.refusals(), key=lambda refusal: refusal.is_failure, default=None)
        except UpstreamFailed as error:
            return str(error)
        return f"{worst.path} answered {worst.status}: {worst.words}" if worst else None

    async def watch(self, suspend: Callable[[str | None], None]) -> str:
        """Returns, with the reason, once the engine is beyond hope. `suspend` gets a reason, and None at a recovery."""
        patience = min(_FIRST_PATIENCE, self._stuck_after)
        while True:
            await asyncio.sleep(self._interval)
            doubt = await self._doubt()
            if not doubt and self._silent_for >= self._stuck_after and not self._client.work.open:
                # Its clients have left. Passing clears it, but failing proves nothing: it may go on with their work.
                await self.probe(patience)
            if not doubt or not (problem := await self.probe(patience)):
                continue
            suspend(f"{doubt}, and it failed a probe: {problem}")
            # One that runs a request at a time may refuse all others meanwhile.
            while self.may_be_at_work and await self._doubt():  # noqa: ASYNC110
                await asyncio.sleep(self._interval)
            for _ in range(_SECOND_CHANCES):
                await asyncio.sleep(self._interval)
                if not (problem := await self.probe(self._stuck_after / _SECOND_CHANCES)):
                    suspend(None)
                    break
            else:
                return f"{doubt}, and it failed {1 + _SECOND_CHANCES} probes: {problem}"

    async def _doubt(self) -> str | None:
        work = self._client.work
        if await self._progressed():
            self._silent_for = self._idle_for = 0
        elif work.open:
            self._silent_for += self._interval
            self._idle_for = 0 if await self._computed() else self._idle_for + self._interval
        if work.failures_in_a_row >= _FAILURES_TO_DOUBT:
            return f"The engine failed {work.failures_in_a_row} requests in a row"
        if self._silent_for >= self._stuck_after and work.open and not self.may_be_at_work:
            return f"The engine made no token for {self._silent_for // self._stuck_after * self._stuck_after:g} s"
        return None

    async def _computed(self) -> bool:
        if self._pid is None or self._tokens:
            return False
        before, self._cpu_seconds = self._cpu_seconds, await asyncio.to_thread(_cpu_seconds, self._pid)
        return self._cpu_seconds - before > _BUSY * self._interval

    async def _progressed(self) -> bool:
        work = self._client.work
        progressed, work.advanced = work.advanced, False
        if self._tokens is None or (work.open and not progressed):
            # A plain request shows nothing until it is done, but vLLM counts its tokens.
            with suppress(UpstreamFailed):
                before, self._tokens = self._tokens, _TOKENS.findall((await self._client.get("/metrics"))[1])
                progressed |= bool(before) and self._tokens != before
        if progressed:
            self.progressed_at = time.monotonic()
        return progressed

    async def probe(self, patience: float) -> str | None:
        """On a busy engine the probe may wait its turn, so anybody's token passes it too."""

        async def anybody_progresses() -> None:
            await asyncio.sleep(self._interval)
            while not await self._progressed():  # noqa: ASYNC110
                await asyncio.sleep(self._interval)

        try:
            problem = await wait_for(first_of(self.trial(), anybody_progresses()), patience)
        except TimeoutError:
            problem = f"no answer in {patience:.3g} s"
        if problem and not await self._progressed():
            return problem
        self._client.work.failures_in_a_row = self._silent_for = self._idle_for = 0
        return None


def _cpu_seconds(pid: int) -> float:
    total = 0.0
    with suppress(psutil.Error):
        for process in psutil.Process(pid).children(recursive=True):
            with suppress(psutil.Error):
                total += sum(process.cpu_times()[:2])
    return total
