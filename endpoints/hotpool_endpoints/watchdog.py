"""Judges an engine by its work. `/health` may say 200 while generation is stuck, and be slow when all is well."""

import asyncio
import re
import time
from collections.abc import Callable
from contextlib import suppress

import msgspec

from hotpool_core.tasks import first_of, wait_for
from hotpool_endpoints.engine_client import EngineClient, EngineError

TRIAL_ID = "hotpool-trial"

_INTERVAL = 2
_FAILURES_TO_DOUBT = 3
_FIRST_PATIENCE = 10
_SECOND_CHANCES = 3
_NOT_THIS_ROUTE = (400, 404, 405, 422, 501)
_TOKENS = re.compile(rb"\nvllm:(?:prompt|generation)_tokens_total\{[^\n]*\} ([0-9.e+-]+)")
_HELLO = [{"role": "user", "content": "Hello"}]
# The smallest request of each kind that a model may serve.
_TRIALS: dict[str, dict[str, object]] = {
    "/v1/chat/completions": {"messages": _HELLO, "max_tokens": 1},
    "/v1/completions": {"prompt": "Hello", "max_tokens": 1},
    "/v1/embeddings": {"input": "Hello"},
    "/v1/rerank": {"query": "Hello", "documents": ["Hello"]},
    "/v1/responses": {"input": "Hello", "max_output_tokens": 16},
    "/v1/messages": {"messages": _HELLO, "max_tokens": 1},
}


class Watchdog:
    """Users' requests can only raise a doubt. A request of our own settles it, so no user can take an engine out."""

    def __init__(self, client: EngineClient, model: str, stuck_after: float) -> None:
        self._client = client
        self._model = model
        self._stuck_after = stuck_after
        self._interval = min(_INTERVAL, stuck_after / 4)
        self._paths = list(_TRIALS)
        self._tokens: list[bytes] = []
        self._silent_for = 0.0  # while it had requests, which may each have left before long
        self.progressed_at = 0.0

    async def trial(self) -> str | None:
        """Send a real request, and return what went wrong, if anything did."""
        problems = []
        for path in self._paths:
            try:
                status, words = await self._ask(path)
            except EngineError as error:
                return str(error)
            if status == 200:
                self._paths = [path]
                return None
            problems.append((status in _NOT_THIS_ROUTE, f"{path} answered {status}: {words}"))
        return min(problems, key=lambda problem: problem[0])[1]

    async def watch(self, suspend: Callable[[str | None], None]) -> str:
        """Returns, with the reason, once the engine is beyond hope. `suspend` gets a reason, and None at a recovery."""
        while True:
            await asyncio.sleep(self._interval)
            doubt = await self._doubt()
            if not doubt or not (problem := await self.probe(min(_FIRST_PATIENCE, self._stuck_after))):
                continue
            suspend(f"{doubt}, and it failed a probe: {problem}")
            for _ in range(_SECOND_CHANCES):
                await asyncio.sleep(self._interval)
                if not (problem := await self.probe(self._stuck_after / _SECOND_CHANCES)):
                    suspend(None)
                    break
            else:
                return f"{doubt}, and it failed {1 + _SECOND_CHANCES} probes: {problem}"

    async def _doubt(self) -> str | None:
        work = self._client.work
        self._silent_for = 0 if await self._progressed() else self._silent_for + self._interval * bool(work.open)
        if work.failures_in_a_row >= _FAILURES_TO_DOUBT:
            return f"The engine failed {work.failures_in_a_row} requests in a row"
        if self._silent_for >= self._stuck_after:
            return f"The engine made no token for {self._stuck_after:g} s"
        return None

    async def _progressed(self) -> bool:
        work = self._client.work
        progressed, work.advanced = work.advanced, False
        if not progressed and work.open:
            # A plain request shows nothing until it is done, but vLLM counts its tokens.
            with suppress(EngineError):
                before, self._tokens = self._tokens, _TOKENS.findall((await self._client.get("/metrics"))[1])
                progressed = bool(before) and self._tokens != before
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
        self._client.work.failures_in_a_row, self._silent_for = 0, 0
        return None

    async def _ask(self, path: str) -> tuple[int, str]:
        body = msgspec.json.encode({"model": self._model, **_TRIALS[path]})
        reply = await self._client.post(path, {"x-request-id": TRIAL_ID}, body)
        try:
            words = await reply.read()
            while not reply.finished:
                await reply.read()
            return reply.status, words[:300].decode(errors="replace")
        finally:
            reply.close()
