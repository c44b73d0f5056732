"""HTTP to an inference engine. The node agent and the gateway's direct upstreams both use it."""

import asyncio
import time
from collections.abc import Mapping
from contextlib import closing
from pathlib import Path

import msgspec

from hotpool_endpoints.connections import Connection, Connections
from hotpool_endpoints.vllm_plugin import GUESSES

REPLY_HEADERS = ("content-type", "retry-after")
_STALE_WITHIN = 1
_NEED_NO_MODEL = ("/tokenize", "/v1/messages/count_tokens", GUESSES)


class EngineError(Exception):
    """The engine could not be reached, or broke off its answer."""


class EngineUnreached(EngineError):
    """No connection could be made, so the engine never saw the request."""


class Work(msgspec.Struct):
    """What has come of the requests, for the watchdog."""

    open: int = 0
    advanced: bool = False  # generated output has arrived
    failures_in_a_row: int = 0
    answering: set[object] = set()  # the open replies that have had some output


class EngineReply:
    __slots__ = ("_begun", "_content", "_response", "_work", "headers", "status")

    def __init__(self, response: Connection, work: Work) -> None:
        self._response = response
        self._content = response.content
        self._work = work
        self._begun = False
        self.status = response.status
        self.headers = {name: value for name in REPLY_HEADERS if (value := response.headers.get(name))}

    @property
    def arrived(self) -> bool:
        """Whether the rest of the body is here, so that `read` will not wait."""
        return self._content.is_eof()

    @property
    def finished(self) -> bool:
        return self._content.at_eof()

    async def read(self) -> bytes:
        """The next piece of the body; empty at its end."""
        try:
            piece = await self._content.readany()
        except Exception as error:
            self._work.failures_in_a_row += 1
            raise EngineError("the engine broke off its answer") from error
        # A stream's first piece may be only an announcement.
        if self.status == 200 and (self._begun or self.finished):
            self._work.advanced = True
            self._work.answering.add(self)
        self._begun = True
        return piece

    def close(self) -> None:
        """An unfinished reply's connection is closed, which is what makes the engine stop generating. Call it once."""
        self._work.open -= 1
        self._work.answering.discard(self)
        if self.status >= 500:
            self._work.failures_in_a_row += 1
        elif self.status == 200 and self.finished:
            self._work.failures_in_a_row = 0
        self._response.release()


class EngineClient:
    def __init__(self, root: str, *, socket: Path | None = None, api_key: str | None = None) -> None:
        self.work = Work()
        headers = {"content-type": "application/json", "accept-encoding": "identity", "user-agent": "hotpool"}
        if api_key:
            headers["authorization"] = f"Bearer {api_key}"
        self._pool = Connections(root, socket, headers)

    async def post(self, path: str, headers: Mapping[str, str], body: bytes) -> EngineReply:
        work = Work() if path in _NEED_NO_MODEL else self.work
        work.open += 1
        try:
            connection = await self._ask(self._pool.head("POST", path, headers, len(body)), body)
        except BaseException as error:
            work.open -= 1
            work.failures_in_a_row += isinstance(error, OSError | EngineUnreached)
            if not isinstance(error, OSError):
                raise
            raise EngineError(f"the engine did not answer ({type(error).__name__})") from error
        return EngineReply(connection, work)

    async def get(self, path: str, *, patience: float = 10) -> tuple[int, bytes]:
        """On a new connection, since a health check should show that one can be had."""
        try:
            async with asyncio.timeout(patience):
                with closing(await self._pool.new()) as connection:
                    await connection.ask(self._pool.head("GET", path, {}, 0), b"")
                    pieces = []
                    while not connection.at_eof():
                        pieces.append(await connection.readany())
                    return connection.status, b"".join(pieces)
        except (OSError, ValueError) as error:
            raise EngineError(str(error) or f"no answer to GET {path}") from error

    async def _ask(self, head: bytes, body: bytes) -> Connection:
        idle, sent_at = self._pool.idle(), time.monotonic()
        while True:
            try:
                connection = idle or await self._pool.new()
            except OSError as error:
                raise EngineUnreached(f"the engine did not answer ({type(error).__name__})") from error
            try:
                await connection.ask(head, body)
                return connection
            except BaseException as error:
                connection.close()
                # The engine may close an idle connection just as it is reused. That shows within a round trip;
                # a later loss means that the request was running, and it must not run twice.
                if not (idle and isinstance(error, OSError) and time.monotonic() - sent_at < _STALE_WITHIN):
                    raise
            idle = None

    async def describe(self, model: str) -> "ServedModel":
        """What the engine's own listing says of a model. Many servers say little, or have no listing."""
        try:
            listing = msgspec.json.decode((await self.get("/v1/models"))[1], type=ModelListing)
        except (EngineError, msgspec.DecodeError):
            return ServedModel(model)
        unlisted = ServedModel(model, owned_by=listing.data[0].owned_by if listing.data else None)
        return next((entry for entry in listing.data if entry.id == model), unlisted)

    async def aclose(self) -> None:
        self._pool.close()


class ServedModel(msgspec.Struct):
    id: str
    owned_by: str | None = None
    max_model_len: int | None = None


class ModelListing(msgspec.Struct):
    data: list[ServedModel]
