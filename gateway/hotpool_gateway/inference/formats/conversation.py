"""Recognises the turns of one conversation, so that they can share a replica's prefix cache."""

import re

import msgspec
from msgspec import Raw

from hotpool_gateway.inference.formats.body import Body
from hotpool_gateway.routing.replica import Conversation

_FROM_USER = re.compile(rb'"role"\s*:\s*"user"')
_OPENING_MESSAGES = 16
_PROMPT_START = 2048
_LONGEST_READ = 2 << 20  # splitting a longer history would hold the event loop
_split = msgspec.json.Decoder(list[Raw]).decode


def conversation_of(body: Body, person: str) -> Conversation | None:
    """By `prompt_cache_key`, or else by all up to the first user message: agents share their system prompts."""
    fields = body.fields
    if (key := bytes(fields.get("prompt_cache_key", b"null"))) != b"null":
        return Conversation(hash((person, key)), continued=True)
    history = fields.get("messages") or fields.get("input") or fields.get("prompt") or Raw(b"")
    messages = _split(history) if "prompt" not in fields and _is_short_list(history) else []
    for count, message in enumerate(messages[:_OPENING_MESSAGES], 1):
        if _FROM_USER.search(message):
            return Conversation(hash((person, *map(bytes, messages[:count]))), continued=len(messages) > count)
    start = bytes(memoryview(history)[:_PROMPT_START])
    return Conversation(hash((person, start)), continued=True) if len(start) == _PROMPT_START else None


def _is_short_list(raw: Raw) -> bool:
    return len(raw) < _LONGEST_READ and bytes(memoryview(raw)[:1]) == b"["
