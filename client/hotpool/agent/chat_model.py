"""A model behind any OpenAI-compatible server. If that is Hotpool, finished guesses go to its tool cache."""

import asyncio
import secrets
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import openai

from hotpool.agent.threads import in_own_thread
from hotpool_core.errors import HotpoolError
from hotpool_core.tasks import spawn
from hotpool_speculation.calls import Message, binding_fields, calls_in
from hotpool_speculation.deltas import StreamedMessage
from hotpool_speculation.speculator import Guess, Speculator

Client = openai.OpenAI | openai.AsyncOpenAI

_DRAFT_TOKENS = 256
_LARGEST_POST = 100_000  # characters of one output


async def ask_draft(
    client: Client, request: dict[str, Any], messages: Sequence[Message], number: int
) -> Message | None:
    message = StreamedMessage()
    options = {"messages": messages, "max_tokens": _DRAFT_TOKENS, "temperature": min(number, 1)}
    options["extra_headers"] = {"x-hotpool-class": "speculative"}
    try:
        await _stream_chat(
            client.with_options(max_retries=0),
            request | options,
            lambda _: None,
            lambda chunk: message.add(_delta(chunk)),
        )
    except openai.APIError:  # it is cold, or busy
        return None
    return message.message


class ChatModel:
    def __init__(
        self, client: Client, request: dict[str, Any], speculator: Speculator, *, tool_cache: bool | None
    ) -> None:
        self.cache_hits = 0
        self.cut_short = False
        self._client = client
        self._request = request
        self._speculator = speculator
        self._tool_cache = request.get("tool_choice", "auto") == "auto" and tool_cache  # the gateway would drop it
        self._may_post = asyncio.Event()

    async def __call__(self, messages: list[Message]) -> Message:
        """The turns that the tool cache answers are added to `messages`."""
        if not (free := _without_format(self._request)):
            return await self._turn(self._request, messages)
        message = await self._turn(free, messages)
        if message.get("tool_calls") or self.cut_short:
            return message
        return await self._turn(self._request | {"tool_choice": "none"}, messages)

    async def _turn(self, request: dict[str, Any], messages: list[Message]) -> Message:
        while True:
            before = len(messages)
            message, ending = await self._ask(request, messages)
            # `max_tokens` covers a whole response, so a turn after the tool cache's had less than its due.
            if ending != "length" or len(messages) == before:
                break
        if ending in ("length", "content_filter") and message.pop("tool_calls", None):
            self.cut_short = True  # half a call must not run
        return message

    async def _ask(self, request: dict[str, Any], messages: list[Message]) -> tuple[Message, str]:
        response_id, message, ending = f"hotpool-{secrets.token_hex(12)}", StreamedMessage(), ""

        def on_chunk(chunk: dict[str, Any]) -> None:
            nonlocal message, ending
            if turns := chunk.get("tool_turns"):
                self._take_over(turns, messages)
                message = StreamedMessage()
            for call in message.add(_delta(chunk)):
                self._speculator.streamed(call)
            ending = _choice(chunk).get("finish_reason") or ending

        headers = {**request.get("extra_headers", {}), "x-response-id": response_id}
        request = request | {"messages": list(messages), "extra_headers": headers}
        posting = spawn(self._post_guesses(response_id))
        try:
            await _stream_chat(self._client, request, self._on_headers, on_chunk)
        finally:
            posting.cancel()
        if not ending:  # on which the SDK raises nothing
            raise HotpoolError("The model's answer was cut off.")
        return message.message, ending

    def _on_headers(self, headers: Mapping[str, str]) -> None:
        wanted = headers.get("x-hotpool-tool-cache") == "engine" if self._tool_cache is None else self._tool_cache
        if wanted and "x-hotpool-replica" in headers:
            self._may_post.set()

    def _take_over(self, turns: list[Message], messages: list[Message]) -> None:
        messages += turns
        for _, call in (pair for message in turns for pair in calls_in(message)):
            self.cache_hits += self._speculator.used_elsewhere(call)
        self._speculator.begin_turn(messages)

    async def _post_guesses(self, response_id: str) -> None:
        await self._may_post.wait()
        speculator, posted = self._speculator, set[Guess]()
        while True:
            speculator.changed.clear()
            new = {guess: left for guess, left in speculator.finished() if guess not in posted and guess.on_budget}
            posted.update(new)
            entries = [
                {"name": guess.call.name, "params": guess.call.arguments, "output": guess.output, "keep_alive": left}
                for guess, left in new.items()
                if len(guess.output or "") < _LARGEST_POST
            ]
            if entries:
                await _post_quietly(self._client, f"/cache-tool-output/{response_id}", entries)
            await speculator.changed.wait()


def _without_format(request: dict[str, Any]) -> dict[str, Any] | None:
    """The request in which the model can call tools, if its format would keep it from that."""
    extra = request.get("extra_body") or {}
    binding = binding_fields({**request, **extra}.get)
    if not binding or "tools" not in request or request.get("tool_choice") == "none":
        return None
    free, extra = ({name: each[name] for name in each if name not in binding} for each in (request, extra))
    return free | {"extra_body": extra}


def _choice(chunk: Mapping[str, Any]) -> Mapping[str, Any]:
    return next((choice for choice in chunk.get("choices") or () if not choice.get("index")), {})


def _delta(chunk: Mapping[str, Any]) -> Mapping[str, Any]:
    return _choice(chunk).get("delta") or {}


async def _stream_chat(
    client: Client,
    request: dict[str, Any],
    on_headers: Callable[[Mapping[str, str]], None],
    on_chunk: Callable[[dict[str, Any]], object],
) -> None:
    """With a plain or an async client. Both callbacks run on the event loop. Cancelling it closes the stream."""
    if isinstance(client, openai.AsyncOpenAI):
        async with await client.chat.completions.create(**request, stream=True) as chunks:
            on_headers(chunks.response.headers)
            async for chunk in chunks:
                on_chunk(chunk.to_dict(warnings=False))
        return
    loop, left = asyncio.get_running_loop(), threading.Event()

    def read() -> None:
        with client.chat.completions.create(**request, stream=True) as chunks:
            loop.call_soon_threadsafe(on_headers, chunks.response.headers)
            for chunk in chunks:
                if left.is_set():
                    return
                loop.call_soon_threadsafe(on_chunk, chunk.to_dict(warnings=False))

    try:
        await in_own_thread(read)
    finally:
        left.set()


async def _post_quietly(client: Client, path: str, body: Any) -> None:
    """For what is only worth trying."""
    request: dict[str, Any] = {"cast_to": object, "body": body, "options": {"max_retries": 0, "timeout": 5}}
    with suppress(openai.APIError, ValueError):
        if isinstance(client, openai.AsyncOpenAI):
            await client.post(path, **request)
        else:
            await in_own_thread(lambda: client.post(path, **request))
