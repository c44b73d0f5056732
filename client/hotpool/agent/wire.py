"""One asynchronous face for OpenAI's plain and async clients."""

import asyncio
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

import openai

from hotpool.agent.threads import in_own_thread

Client = openai.OpenAI | openai.AsyncOpenAI
OnHeaders = Callable[[Mapping[str, str]], None]
OnChunk = Callable[[dict[str, Any]], object]


async def stream_chat(client: Client, request: dict[str, Any], on_headers: OnHeaders, on_chunk: OnChunk) -> None:
    """Both callbacks run on the event loop. Cancelling it closes the stream."""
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


async def post_quietly(client: Client, path: str, body: Any) -> None:
    """For what is only worth trying."""
    request: dict[str, Any] = {"cast_to": object, "body": body, "options": {"max_retries": 0, "timeout": 5}}
    with suppress(openai.APIError, ValueError):
        if isinstance(client, openai.AsyncOpenAI):
            await client.post(path, **request)
        else:
            await in_own_thread(lambda: client.post(path, **request))
