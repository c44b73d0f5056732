"""HTTP to an inference engine. The node agent and the gateway's direct upstreams both use it."""

import asyncio
import re
import time
from collections.abc import Callable, Mapping
from contextlib import closing
from pathlib import Path
from urllib.parse import urlsplit

import msgspec

from hotpool_core.exchange import AnswerTooLarge, Exchange, UpstreamFailed, UpstreamUnreached
from hotpool_endpoints.connections import Connection, Connections
from hotpool_endpoints.vllm_plugin import GUESSES

_STALE_WITHIN = 1
_HAS_A_VERSION = re.compile(r"/v\d+[a-z\d]*(/|$)")
_NEED_NO_MODEL = ("/tokenize", "/detokenize", "/tokenizer_info", "/v1/messages/count_tokens", GUESSES)


class Work(msgspec.Struct):
    """What has come of the requests, for the watchdog."""

    open: int = 0
    advanced: bool = False  # generated output has arrived
    failures_in_a_row: int = 0
    answering: set[object] = set()  # the open replies that have had some output


class _HttpExchange(Exchange):
    __slots__ = ("_begun", "_connection", "_release", "_work")

    def __init__(self, connection: Connection, release: Callable[[Connection], None], work: Work) -> None:
        super().__init__(connection.loop)
        self._connection = connection
        self._release = release
        self._work = work
        self._begun = False

    def close(self) -> None:
        """An unfinished reply's connection is closed, which is what makes the engine stop generating."""
        work = self._work
        work.open -= 1
        work.answering.discard(self)
        if self.status >= 500 or self._failure:
            work.failures_in_a_row += 1
        elif self.status == 200 and self.finished:
            work.failures_in_a_row = 0
        self._release(self._connection)

    def _consumed(self, size: int) -> None:
        if self._connection.paused:
            self._connection.resume()
        if self.status == 200 and (self._begun or self.arrived):  # a stream's first piece may be only an announcement
            self._work.advanced = True
            self._work.answering.add(self)
        self._begun = True


class EngineClient:
    def __init__(self, root: str, *, socket: Path | None = None, api_key: str | None = None) -> None:
        self.work = Work()
        headers = {"content-type": "application/json", "accept-encoding": "identity", "user-agent": "hotpool"}
        if api_key:
            headers["authorization"] = f"Bearer {api_key}"
        self._pool = Connections(root, socket, headers)
        self._root = root
        self._lacks_v1 = False

    async def find_api(self) -> None:
        """Some servers have OpenAI's routes right at their address, with no `/v1`. Raises `UpstreamFailed`."""
        for self._lacks_v1 in (False, True):
            if await self.listing() is not None:
                return
        self._lacks_v1 = _HAS_A_VERSION.search(urlsplit(self._root).path) is not None

    async def listing(self) -> "list[ServedModel] | None":
        """Many servers have none. Raises `UpstreamFailed`."""
        try:
            return msgspec.json.decode((await self.get("/v1/models"))[1], type=ModelListing).data
        except msgspec.DecodeError:
            return None

    async def post(self, path: str, headers: Mapping[str, str], body: bytes, method: str = "POST") -> Exchange:
        """Returns when the answer has begun. Raises `UpstreamFailed`."""
        work = Work() if path in _NEED_NO_MODEL else self.work
        work.open += 1
        try:
            return await self._ask(self._head(method, path, headers, len(body)), body, work, reuse=True)
        except BaseException as error:
            work.open -= 1
            work.failures_in_a_row += isinstance(error, UpstreamFailed)
            raise

    async def get(self, path: str, *, patience: float = 10) -> tuple[int, bytes]:
        """On a new connection, since a health check should show that one can be had."""
        try:
            async with asyncio.timeout(patience):
                head = self._head("GET", path, {}, 0)
                with closing(await self._ask(head, b"", Work(), reuse=False)) as exchange:
                    return exchange.status, await exchange.read_all()
        except (TimeoutError, ValueError, AnswerTooLarge) as error:
            raise UpstreamFailed(str(error) or f"no answer to GET {path}") from error
        except UpstreamUnreached as error:  # this goes to operators, who need the cause in full
            raise UpstreamUnreached(str(error.__cause__) or str(error)) from error

    def _head(self, method: str, path: str, headers: Mapping[str, str], length: int) -> bytes:
        return self._pool.head(method, path.removeprefix("/v1") if self._lacks_v1 else path, headers, length)

    async def _ask(self, head: bytes, body: bytes, work: Work, *, reuse: bool) -> Exchange:
        idle, release = (self._pool.idle(), self._pool.give_back) if reuse else (None, Connection.close)
        sent_at = time.monotonic()
        while True:
            try:
                connection = idle or await self._pool.new()
            except OSError as error:
                raise UpstreamUnreached(f"the engine did not answer ({type(error).__name__})") from error
            try:
                connection.ask(exchange := _HttpExchange(connection, release, work), head, body)
                while not exchange.status:
                    await exchange.news()
                return exchange
            except BaseException as error:
                connection.close()
                # The engine may close an idle connection just as it is reused. That shows within a round trip;
                # a later loss means that the request was running, and it must not run twice.
                if not (idle and isinstance(error, UpstreamFailed) and time.monotonic() - sent_at < _STALE_WITHIN):
                    raise
            idle = None

    async def describe(self, model: str) -> "ServedModel":
        """What the engine's own listing says of a model. Many servers say little, or have no listing."""
        try:
            listing = await self.listing() or []
        except UpstreamFailed:
            return ServedModel(model)
        unlisted = ServedModel(model, owned_by=listing[0].owned_by if listing else None)
        return next((entry for entry in listing if entry.id == model), unlisted)

    async def aclose(self) -> None:
        self._pool.close()


class ServedModel(msgspec.Struct):
    id: str
    owned_by: str | None = None
    max_model_len: int | None = None
    root: str | None = None  # where vLLM has its weights from

    @property
    def is_vllm(self) -> bool:
        return self.owned_by == "vllm"


class ModelListing(msgspec.Struct):
    data: list[ServedModel]
