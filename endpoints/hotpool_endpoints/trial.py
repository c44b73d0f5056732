"""A real request of our own, as small as can be, to see whether an engine works."""

import io
import wave
from contextlib import closing
from typing import NamedTuple

import msgspec

from hotpool_endpoints.engine_client import EngineClient

TRIAL_ID = "hotpool-trial"

_NOT_THIS_ROUTE = (400, 404, 405, 422, 501)
_AUDIO = "/v1/audio/transcriptions"
_HELLO = [{"role": "user", "content": "Hello"}]
# One of each kind that a model may serve.
_REQUESTS: dict[str, dict[str, object]] = {
    "/v1/chat/completions": {"messages": _HELLO, "max_tokens": 1},
    "/v1/completions": {"prompt": "Hello", "max_tokens": 1},
    "/v1/embeddings": {"input": "Hello"},
    "/v1/rerank": {"query": "Hello", "documents": ["Hello"]},
    "/v1/responses": {"input": "Hello", "max_output_tokens": 16},
    "/v1/messages": {"messages": _HELLO, "max_tokens": 1},
    "/pooling": {"input": "Hello"},
    _AUDIO: {"language": "en", "max_completion_tokens": 1},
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

    @property
    def route(self) -> str | None:
        """The one that has answered."""
        return self._paths[0] if len(self._paths) == 1 else None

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
        fields, headers = {"model": self._model, **_REQUESTS[path]}, {"x-request-id": TRIAL_ID}
        body = msgspec.json.encode(fields)
        if path == _AUDIO:
            import httpx2  # which few nodes need

            form = httpx2.Request("POST", path, data=fields, files={"file": ("silence.wav", _silence())})
            body, headers["content-type"] = form.read(), form.headers["content-type"]
        with closing(await self._client.post(path, headers, body)) as reply:
            return reply.status, (await reply.read_all())[:300].decode(errors="replace")


class HealthTrial(Trial):
    """For a server with routes of its own, to which we cannot make up a request."""

    def __init__(self, client: EngineClient, path: str | None) -> None:
        super().__init__(client, "")
        self._path = path

    async def refusals(self) -> list[Refusal]:
        """Unless a path was named, a refusal of `/health` shows as well that it listens."""
        status, words = await self._client.get(path := self._path or "/health", patience=60)
        is_well = 200 <= status < 300 or (status < 500 and not self._path)
        return [] if is_well else [Refusal(path, status, words[:300].decode(errors="replace"))]


def _silence() -> bytes:
    with wave.open(file := io.BytesIO(), "wb") as recording:
        recording.setparams((1, 2, 16_000, 0, "NONE", ""))
        recording.writeframes(bytes(8000))
    return file.getvalue()
