"""A node that cannot dial out listens inside the cluster instead, for the site function on the login node."""

import asyncio
import hmac
import socket
from collections.abc import AsyncIterator, Callable, Collection, Sized
from contextlib import asynccontextmanager, nullcontext
from typing import Any

import msgspec
from starlette.types import Receive, Scope, Send

from hotpool_core.errors import HotpoolError
from hotpool_core.link import frames
from hotpool_core.link.channel import TO_NODE, Channel, LinkLost
from hotpool_core.link.relay import SLICE, Answer, RelayMessage, RelayPipe
from hotpool_core.secrets import new_secret, write_private
from hotpool_core.tasks import in_background, wait_for
from hotpool_endpoints.node.allocation import Allocation
from hotpool_endpoints.node.dialler import Disowned

StreamsOf = Callable[[Channel[frames.ToNode]], Sized | None]

_HOLD = 0.6  # how long an exchange waits for running requests, so that a quick one needs no second task
_LOOK_EVERY = 0.05
_SESSION_WAIT = 5


class RelayListener:
    listens = True

    def __init__(self, allocation: Allocation, streams_of: StreamsOf, on_disowned: Callable[[Disowned], None]) -> None:
        self._streams_of = streams_of
        self._channels: dict[RelayPipe, Channel[frames.ToNode]] = {}
        self._allocation = allocation
        self._on_disowned = on_disowned
        self._secret = new_secret("hpr")
        self._sessions: dict[str, tuple[str, RelayPipe]] = {}  # by gateway process
        self._begun: asyncio.Queue[RelayPipe] = asyncio.Queue()

    def __str__(self) -> str:
        return "the relay through Globus Compute"

    @asynccontextmanager
    async def prepared(self) -> AsyncIterator[None]:
        import uvicorn  # most nodes dial, and need no server

        if (folder := self._allocation.folder) is None:
            raise HotpoolError("The relay works only in a job that Hotpool submitted.")
        # Of uvicorn's parsers, only h11 limits the headers that a stranger may send.
        options: dict[str, Any] = {"http": "h11", "ws": "none", "interface": "asgi3", "lifespan": "off"}
        server = uvicorn.Server(uvicorn.Config(self._serve, log_config=None, timeout_graceful_shutdown=2, **options))
        server.capture_signals = nullcontext  # type: ignore[method-assign, assignment]  # they are the agent's
        family, *_, address = socket.getaddrinfo(self._allocation.address, 0, type=socket.SOCK_STREAM)[0]
        with socket.create_server(address, family=family) as listener:
            host, port = listener.getsockname()[:2]
            write_private(
                folder / "relay.json", msgspec.json.encode({"host": host, "port": port, "secret": self._secret})
            )
            async with in_background(server.serve([listener])) as running:
                try:
                    yield
                finally:
                    server.should_exit = True
                    await asyncio.wait(running)

    @asynccontextmanager
    async def connect(self, linked: Collection[str] = ()) -> AsyncIterator[Channel[frames.ToNode]]:
        try:
            pipe = await wait_for(self._begun.get(), _SESSION_WAIT)
        except TimeoutError:
            raise LinkLost("no task has come from the gateway") from None
        try:
            yield self._channels.setdefault(pipe, pipe.channel(TO_NODE))
        finally:
            del self._channels[pipe]
            pipe.close(LinkLost("the node ended the session"))

    def welcomed(self) -> None:
        """A relay has no token to spend."""

    async def _serve(self, scope: Scope, receive: Receive, send: Send) -> None:
        from starlette.requests import Request
        from starlette.responses import Response

        headers = dict(scope["headers"])
        if not hmac.compare_digest(headers.get(b"authorization", b""), self._secret.encode()):
            response = Response(status_code=403)
        elif b"transfer-encoding" in headers or int(headers.get(b"content-length", 0)) > 2 * SLICE:
            response = Response(status_code=413)
        else:
            message = msgspec.json.decode(await Request(scope, receive).body(), type=RelayMessage)
            response = Response(msgspec.json.encode(await self._answer(message)))
        await response(scope, receive, send)

    async def _answer(self, message: RelayMessage) -> Answer:
        if message.disowned:
            self._on_disowned(Disowned.because(message.disowned))
            return Answer()
        session, pipe = self._sessions.get(message.process) or ("", RelayPipe())
        if message.session != session:
            if not message.data:
                return Answer()
            for ended in [other for _, other in self._sessions.values()] if message.alone else [pipe]:
                ended.close(LinkLost("the gateway began a new session"))  # which stops what it had asked for
            self._begun.put_nowait(pipe := RelayPipe())
            self._sessions = {process: other for process, other in self._sessions.items() if not other[1].closed}
            self._sessions[message.process] = message.session, pipe
        if pipe.closed:
            return Answer(problem="the node ended the session")
        pipe.give(message.data)

        def busy() -> bool:
            return pipe in self._channels and bool(self._streams_of(self._channels[pipe]))

        for _ in range(round(_HOLD / _LOOK_EVERY)):
            await asyncio.sleep(_LOOK_EVERY)  # the first time, for what was given to be read
            if not busy():
                break
        await asyncio.sleep(0)  # for the last frames to be written
        return Answer(pipe.take(), more=pipe.has_outgoing.is_set() or busy())
