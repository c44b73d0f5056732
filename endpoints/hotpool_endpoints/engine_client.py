"""HTTP to an inference engine. The node agent and the gateway's direct upstreams both use it."""

import asyncio
import time
from collections.abc import Mapping
from pathlib import Path

import aiohttp
import msgspec

from hotpool_endpoints.vllm_plugin import GUESSES

REPLY_HEADERS = ("content-type", "retry-after")
_KEEP_ALIVE = 4  # under vLLM's 5 s, so that we are usually the side that closes an idle connection
_STALE_WITHIN = 1
_NEED_NO_MODEL = ("/tokenize", "/v1/messages/count_tokens", GUESSES)


class EngineError(Exception):
    """The engine could not be reached, or broke off its answer."""


class Work(msgspec.Struct):
    """What has come of the requests, for the watchdog."""

    open: int = 0
    advanced: bool = False  # generated output has arrived
    failures_in_a_row: int = 0


class EngineReply:
    __slots__ = ("_begun", "_response", "_work", "headers", "status")

    def __init__(self, response: aiohttp.ClientResponse, work: Work) -> None:
        self._response = response
        self._work = work
        self._begun = False
        self.status = response.status
        self.headers = {name: value for name in REPLY_HEADERS if (value := response.headers.get(name))}

    @property
    def arrived(self) -> bool:
        """Whether the rest of the body is here, so that `read` will not wait."""
        return self._response.content.is_eof()

    @property
    def finished(self) -> bool:
        return self._response.content.at_eof()

    async def read(self) -> bytes:
        """The next piece of the body; empty at its end."""
        try:
            piece = await self._response.content.readany()
        except (aiohttp.ClientError, OSError) as error:
            self._work.failures_in_a_row += 1
            raise EngineError("the engine broke off its answer") from error
        # A stream's first piece may be only an announcement.
        if self.status == 200 and (self._begun or self.finished):
            self._work.advanced = True
        self._begun = True
        return piece

    def close(self) -> None:
        """An unfinished reply's connection is closed, which is what makes the engine stop generating. Call it once."""
        self._work.open -= 1
        if self.status >= 500:
            self._work.failures_in_a_row += 1
        elif self.status == 200 and self.finished:
            self._work.failures_in_a_row = 0
        self._response.release()


class EngineClient:
    """It never uses a proxy, follows no redirect and has no limit on connections."""

    def __init__(self, root: str, *, socket: Path | None = None, api_key: str | None = None) -> None:
        self.work = Work()
        self._root = root
        headers = {"content-type": "application/json", "accept-encoding": "identity"}
        if api_key:
            headers["authorization"] = f"Bearer {api_key}"
        self._pooled = _session(socket, headers, reuse=True)
        self._fresh = _session(socket, headers, reuse=False)

    async def post(self, path: str, headers: Mapping[str, str], body: bytes) -> EngineReply:
        url = self._root + path
        data, sent_at = aiohttp.BytesPayload(body), time.monotonic()
        work = Work() if path in _NEED_NO_MODEL else self.work
        work.open += 1
        try:
            try:
                response = await self._pooled.post(url, headers=headers, data=data, allow_redirects=False)
            except aiohttp.ClientConnectorError:
                raise
            except (aiohttp.ServerDisconnectedError, aiohttp.ClientOSError, aiohttp.ClientConnectionResetError):
                # The engine may close an idle connection just as it is reused. That shows within a round trip;
                # a later loss means that the request was running, and it must not run twice.
                if time.monotonic() - sent_at > _STALE_WITHIN:
                    raise
                response = await self._fresh.post(url, headers=headers, data=data, allow_redirects=False)
        except BaseException as error:
            work.open -= 1
            if not isinstance(error, aiohttp.ClientError | OSError):
                raise
            work.failures_in_a_row += 1
            raise EngineError(f"the engine did not answer ({type(error).__name__})") from error
        return EngineReply(response, work)

    async def get(self, path: str, *, patience: float = 10) -> tuple[int, bytes]:
        timeout = aiohttp.ClientTimeout(total=patience)
        try:
            async with self._fresh.get(self._root + path, timeout=timeout, allow_redirects=False) as response:
                return response.status, await response.read()
        except (aiohttp.ClientError, OSError, ValueError) as error:
            raise EngineError(str(error) or f"no answer to GET {path}") from error

    async def describe(self, model: str) -> "ServedModel":
        """What the engine's own listing says of a model. Many servers say little, or have no listing."""
        try:
            listing = msgspec.json.decode((await self.get("/v1/models"))[1], type=ModelListing)
        except (EngineError, msgspec.DecodeError):
            return ServedModel(model)
        unlisted = ServedModel(model, owned_by=listing.data[0].owned_by if listing.data else None)
        return next((entry for entry in listing.data if entry.id == model), unlisted)

    async def aclose(self) -> None:
        await asyncio.gather(self._pooled.close(), self._fresh.close())


class ServedModel(msgspec.Struct):
    id: str
    owned_by: str | None = None
    max_model_len: int | None = None


class ModelListing(msgspec.Struct):
    data: list[ServedModel]


def _session(socket: Path | None, headers: dict[str, str], *, reuse: bool) -> aiohttp.ClientSession:
    keep_alive = _KEEP_ALIVE if reuse else None
    connector = (
        aiohttp.UnixConnector(str(socket), limit=0, force_close=not reuse, keepalive_timeout=keep_alive)
        if socket
        else aiohttp.TCPConnector(limit=0, force_close=not reuse, keepalive_timeout=keep_alive)
    )
    return aiohttp.ClientSession(
        connector=connector,
        headers=headers,
        timeout=aiohttp.ClientTimeout(sock_connect=10),
        cookie_jar=aiohttp.DummyCookieJar(),
    )
