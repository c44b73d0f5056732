"""Small models often encode a tool call's arguments twice. Clients get an object's JSON all the same.

An event or a reply that needs no mending stays byte for byte as it is.
"""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import msgspec

Json = dict[str, Any]

_SIGNS = re.compile(rb'"(?:arguments|partial_json|tool_use|response\.function_call_arguments\.delta)"')
_OPENING = re.compile(r'\s*("(?:\s|\\[nt])*(\{|\\?$))?')
# Up to the string's end, or an escape that is not whole yet.
_CHARACTERS = re.compile(r'(?:[^"\\]+|\\u[dD][89abAB]\w\w\\u\w{4}|\\u(?![dD][89abAB])\w{4}|\\[^u])*+')


@dataclass
class _Streamed:
    """One call's arguments. Their first characters show whether they are doubled."""

    held: str = ""
    is_doubled: bool | None = None

    def add(self, piece: str) -> str:
        if self.is_doubled is False:
            return piece
        text, self.held = self.held + piece, ""
        if self.is_doubled is None:
            opening = _OPENING.match(text)
            assert opening
            if opening[2] != "{" and opening.end() == len(text):
                self.held = text
                return ""
            self.is_doubled = opening[2] == "{"
            if not self.is_doubled:
                return text
            text = text[opening.start(1) + 1 :]
        whole = _CHARACTERS.match(text)
        assert whole
        self.held = text[whole.end() :]
        try:
            decoded: str = json.loads(f'"{whole[0]}"', strict=False)
            decoded.encode()
        except ValueError:
            return whole[0]
        return decoded


class ArgumentMender:
    """For one answer, in any dialect."""

    def __init__(self) -> None:
        self._calls: dict[str, _Streamed] = {}

    def __call__(self, data: bytes) -> bytes:
        if not _SIGNS.search(data):
            return data
        with suppress(ValueError, RecursionError, AttributeError, TypeError):  # any other shape is not ours to judge
            value, changed = msgspec.json.decode(data), False
            for holder, name, call in _places(value):
                if isinstance(given := holder.get(name), str):
                    holder[name] = self._mended(given, name, call)
                    changed |= holder[name] != given
            if changed:
                return msgspec.json.encode(value)
        return data

    def _mended(self, given: str, name: str, call: str | None) -> Any:
        if call is not None:
            return self._calls.setdefault(call, _Streamed()).add(given)
        with suppress(ValueError):
            inner = given if name == "input" else json.loads(given)
            if isinstance(inner, str) and isinstance(arguments := json.loads(inner), dict):
                return arguments if name == "input" else inner
        return given


def _places(value: Json) -> Iterator[tuple[Json, str, str | None]]:
    """Each object that may hold arguments, their key, and for a piece of them, which call it belongs to."""
    for choice in value.get("choices") or ():
        for call in (choice.get("message") or {}).get("tool_calls") or ():
            yield call.get("function") or {}, "arguments", None
        for call in (choice.get("delta") or {}).get("tool_calls") or ():
            yield call.get("function") or {}, "arguments", f"{choice.get('index')} {call.get('index')}"
    match value.get("type"):
        case "response.function_call_arguments.delta":
            yield value, "delta", str(value.get("output_index"))
        case "response.function_call_arguments.done":
            yield value, "arguments", None
        case "content_block_delta":
            yield value.get("delta") or {}, "partial_json", str(value.get("index"))
        case "message":
            yield from (
                (block, "input", None) for block in value.get("content") or () if block.get("type") == "tool_use"
            )
    for item in [*((value.get("response") or value).get("output") or ()), value.get("item") or {}]:
        if item.get("type") == "function_call":
            yield item, "arguments", None
