"""A real request of our own, as small as can be, to see whether an engine works."""

from contextlib import closing
from typing import NamedTuple

import msgspec

from hotpool_endpoints.engine_client import EngineClient

TRIAL_ID = "hotpool-trial"

_NOT_THIS_ROUTE = (400, 404, 405, 422, 501)
_HELLO = [{"role": "user", "content": "Hello"}]
# One of each kind that a model may serve.
_REQUESTS: dict[str, dict[str, object]] = {
    "/v1/chat/completions": {"messages": _HELLO, "max_tokens": 1},
    "/v1/completions": {"prompt": "Hello", "max_tokens": 1},
    "/v1/embeddings": {"input": "Hello"},
    "/v1/rerank": {"query": "Hello", "documents": ["Hello"]},
    "/v1/responses": {"input": "Hello", "max_output_tokens": 16},
    "/v1/messages": {"messages": _HELLO, "max_tokens": 1},
}


class Refusal(NamedTuple):
    path: str
    status: int
    words: str

    @property
    def is_failure(self) -> bool:
        """Rather than a sign that the engine does not serve this route, or this model."""
        return self.status not in _NOT_THIS_ROUTE


class Trial:
    def __init__(self, client: EngineClient, model: str) -> None:
        self._client = client
        self._model = model
        self._paths = list(_REQUESTS)

    async def refusals(self) -> list[Refusal]:
        """None if any route answers. From then on only that one is tried. Raises `UpstreamFailed`."""
        refusals = []
        for path in self._paths:
            status, words = await self._ask(path)
            if status == 200:
                self._paths = [path]
                return []
            refusals.append(Refusal(path, status, words))
        return refusals

    async def _ask(self, path: str) -> tuple[int, str]:
        body = msgspec.json.encode({"model": self._model, **_REQUESTS[path]})
        with closing(await self._client.post(path, {"x-request-id": TRIAL_ID}, body)) as reply:
            return reply.status, (await reply.read_all())[:300].decode(errors="replace")
