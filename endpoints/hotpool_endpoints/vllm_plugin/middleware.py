"""The plugin's entrance: ASGI middleware, which vLLM loads by `--middleware`."""

import asyncio
import json
import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from contextvars import ContextVar
from functools import partial
from typing import Any

from . import ABILITIES, EARLY_EXIT, GUESSES, MOST_GUESSES, RESIDENCY, TAG_HEADER
from .hooks import MOST_TAGS, VERSION, Engine, Off, Turn
from .residency import Residents

log = logging.getLogger("vllm.hotpool")

Message = dict[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]

_TRIAL_TIME = 60
_tag: ContextVar[str | None] = ContextVar("tag", default=None)


class Plugin:
    def __init__(self, engine: Engine) -> None:
        self.off: dict[str, str | None] = {}
        self._engine = engine
        self._guessed: dict[str, None] = {}  # the tags that have guesses, oldest first
        self._residents = Residents(engine.slots, engine.requests, self._guessed.__contains__)

    async def start(self) -> None:
        for ability, trial in ((RESIDENCY, self._engine.try_residency), (EARLY_EXIT, self._engine.try_early_exit)):
            try:
                await asyncio.wait_for(trial(), _TRIAL_TIME)
                self.off[ability] = None
            except Exception as error:  # whatever a version of vLLM does differently
                self.off[ability] = _why(error)
        if None in self.off.values():
            self._engine.intercept(self._generate)

    async def take_guesses(self, tag: str, calls: list[Any] | None) -> None:
        self._guessed.pop(tag, None)
        if calls:
            self._guessed[tag] = None
        if calls is None:
            self._residents.release(tag)
        if len(self._guessed) > MOST_TAGS:
            del self._guessed[next(iter(self._guessed))]
        if not self.off[EARLY_EXIT]:
            try:
                await self._engine.offer(tag, (calls or [])[:MOST_GUESSES])
            except Exception as error:  # its text may quote the arguments
                log.warning("A guess could not be made a draft: %s", type(error).__name__)

    def _generate(self, turn: Turn) -> AsyncIterator[Any]:
        turn.mark(tag := _tag.get())
        if tag and not self.off[RESIDENCY] and turn.fits_a_sequence(self._engine.longest):
            return self._residents.run(tag, turn, partial(self._engine.begin, turn))
        self._residents.release(tag or "")
        self._residents.make_room()
        return self._engine.run_as_usual(turn)


class Middleware:
    def __init__(self, app: Callable[[Message, Receive, Send], Awaitable[None]]) -> None:
        self._app = app
        self._plugin: Plugin | None = None

    async def __call__(self, scope: Message, receive: Receive, send: Send) -> None:
        if scope.get("path") == ABILITIES:  # the node agent asks once, before any request
            await _reply(send, await self._start(scope["app"].state))
        elif scope.get("path") == GUESSES and self._plugin:
            told = json.loads(await _body(receive))
            await self._plugin.take_guesses(told["tag"], told["calls"])
            await _reply(send, {})
        else:
            _tag.set(dict(scope.get("headers", ())).get(TAG_HEADER.encode(), b"").decode("latin-1") or None)
            await self._app(scope, receive, send)

    async def _start(self, state: Any) -> dict[str, str | None]:
        try:
            if not self._plugin:
                await (plugin := Plugin(Engine(state))).start()
                self._plugin = plugin
        except Exception as error:
            return dict.fromkeys((RESIDENCY, EARLY_EXIT), _why(error))
        return self._plugin.off


def _why(error: Exception) -> str:
    if isinstance(error, Off):
        return str(error)
    return f"its trial failed on vLLM {VERSION} with {(error.__cause__ or error)!r}"


async def _body(receive: Receive) -> bytes:
    pieces = [await receive()]
    while pieces[-1].get("more_body"):
        pieces.append(await receive())
    return b"".join(piece.get("body", b"") for piece in pieces)


async def _reply(send: Send, content: object) -> None:
    await send({"type": "http.response.start", "status": 200, "headers": [(b"content-type", b"application/json")]})
    await send({"type": "http.response.body", "body": json.dumps(content).encode()})
