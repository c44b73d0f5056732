"""The entrance for journals: ASGI middleware around vLLM's whole application."""

import asyncio
import json
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from typing import Any

from . import ABOUT, JOURNAL_HEADER, WEIGHTS, log
from .answer import Answer, Message, Send
from .journal import Journal

Receive = Callable[[], Awaitable[Message]]

_answer: ContextVar[Answer | None] = ContextVar("answer", default=None)


def install() -> None:
    """vLLM's `--middleware` would stop an engine that cannot import this, and a `command` takes no flags from us."""
    import uvicorn

    original = uvicorn.Config.__init__

    def configure(self: uvicorn.Config, app: Any, *args: Any, **options: Any) -> None:
        has_engine = getattr(getattr(app, "state", None), "engine_client", None)
        original(self, Journalling(app) if has_engine else app, *args, **options)

    uvicorn.Config.__init__ = configure  # type: ignore[method-assign]


class Journalling:
    def __init__(self, app: Any) -> None:
        self._app = app
        self._client = app.state.engine_client
        self._generations: Any = None
        self._trial: asyncio.Task[str] | None = None

    async def __call__(self, scope: Message, receive: Receive, send: Send) -> None:
        if scope.get("path") == WEIGHTS:
            self._trial = self._trial or asyncio.create_task(self._try())
            await _tell(send, await asyncio.shield(self._trial))
        elif scope.get("path") == ABOUT:
            await _tell(send, await self._about())
        elif size := dict(scope.get("headers", ())).get(JOURNAL_HEADER.encode()):
            await self._serve(scope, *await _split(receive, int(size)), send)
        else:
            _answer.set(None)  # a connection's next request begins with the context of its last
            await self._app(scope, receive, send)

    async def _serve(self, scope: Message, earlier: bytes, receive: Receive, send: Send) -> None:
        self._intercept()
        _answer.set(answer := Answer(Journal(earlier), send, lambda: bool(self._client.errored)))
        try:
            await self._app(scope, receive, answer.send)
        except Exception:
            if not answer.refusal:
                raise
        if answer.refusal:
            await answer.refuse()

    async def _about(self) -> str:
        try:
            from .about import about

            return json.dumps(await asyncio.to_thread(about, self._app))
        except Exception as error:  # whatever a version of vLLM does differently
            log.warning("This vLLM does not say what it has loaded: %r", error)
            return ""

    async def _try(self) -> str:
        """Empty if this engine cannot continue answers."""
        try:
            from .weights import fingerprint

            model = self._client.model_config
            if model.runner_type != "generate" or model.is_encoder_decoder:
                return ""
            await self._intercept().trial()
            return await asyncio.to_thread(fingerprint, model)
        except Exception as error:  # whatever a version of vLLM does differently
            log.warning("This vLLM cannot continue answers that are cut: %r", error)
            return ""

    def _intercept(self) -> Any:
        """At first use, and so above the tool cache's plugin, which the node agent starts before it asks here."""
        from .generation import Generations

        self._generations = self._generations or Generations(self._client, _answer.get)
        return self._generations


async def _tell(send: Send, text: str) -> None:
    await send({"type": "http.response.start", "status": 200 if text else 501, "headers": []})
    await send({"type": "http.response.body", "body": text.encode()})


async def _split(receive: Receive, size: int) -> tuple[bytes, Receive]:
    """The body's first bytes, and a way to receive the rest."""
    read, unread = bytearray(), list[Message]()
    while len(read) < size and (not unread or unread[0].get("more_body")):
        unread = [await receive()]
        read += unread[0].get("body", b"")

    async def rest() -> Message:
        return unread.pop() | {"body": bytes(read[size:])} if unread else await receive()

    return bytes(read[:size]), rest
