"""An answer's journal: all that another engine needs to give the same answer up to here, and to go on from there.

Each event carries a *mark* in its `id:` line: the place in the stream, a space, and the entries that are new. The
gateway keeps the last place and all entries, and understands neither. It sends them to the next engine, which feeds
the recorded tokens to its own parsers, withholds the events that the client has had, and generates the rest.

A place is the count of events and their checksum. An entry ends in `;`. It is a step's token ids, in hexadecimal, or
a fact such as `id0=…`, with quoted JSON as its value.
"""

import json
import re
import zlib
from typing import Any, TypeVar
from urllib.parse import quote, unquote

Value = TypeVar("Value")

# What an engine makes up anew for each run. An unescaped `"id":` cannot be inside a string.
_MADE_UP = re.compile(rb'("(?:id|item_id|call_id|signature|system_fingerprint|created|created_at)":)("[^"\\]+"|\d+)')
# What two sites may set differently for the same answer: the engine's name for the model, and its context.
_SITES_OWN = re.compile(rb'"model":"[^"]*"|"max_output_tokens":\d+')
_JSON_SIGNS = '{}[]:," \\'


class Diverged(Exception):
    """This engine would not have given the part of the answer that the client has."""


class Journal:
    def __init__(self, earlier: bytes = b"") -> None:
        place, _, entries = earlier.decode().partition(" ")
        self.earlier_steps: list[list[int]] = []
        self.facts: dict[str, Any] = {}
        for entry in entries.split(";")[:-1]:
            name, is_fact, value = entry.partition("=")
            if is_fact:
                self.facts[name] = json.loads(unquote(value))
            else:
                self.earlier_steps.append([int(token, 16) for token in entry.split(",") if token])
        self._events_had, self._checksum_had = (int(part, 16) for part in (place or "0:0").split(":"))
        self._events = self._checksum = 0
        self._ids: dict[bytes, bytes] = {}
        self._new: list[str] = []
        self._unfinished = b""
        self._kept = True

    @property
    def has_news(self) -> bool:
        return bool(self._new)

    def add_step(self, tokens: list[int]) -> None:
        self._new.append(",".join(f"{token:x}" for token in tokens) + ";")

    def settle(self, name: str, value: Value) -> Value:
        """The value that the first engine had for this fact."""
        if name not in self.facts:
            self.facts[name] = value
            self._new.append(f"{name}={quote(json.dumps(value), safe=_JSON_SIGNS)};")
        settled: Value = self.facts[name]
        return settled

    def give_up(self) -> None:
        """The answer cannot be continued exactly, which the gateway learns from an event without a mark."""
        self._kept = False

    def mark(self) -> bytes:
        entries, self._new = "".join(self._new), []
        return f"{self._events:x}:{self._checksum:x} {entries}".encode()

    def outward(self, piece: bytes) -> bytes:
        """What to send for this piece of the stream. Raises `Diverged`."""
        *blocks, self._unfinished = (self._unfinished + piece).split(b"\n\n")
        return b"".join(map(self._event, blocks))

    def _event(self, block: bytes) -> bytes:
        if block.startswith(b":"):
            return block + b"\n\n"
        block = _MADE_UP.sub(self._as_at_first, block)
        self._events += 1
        self._checksum = zlib.crc32(_SITES_OWN.sub(b"", block), self._checksum)
        if self._events == self._events_had and self._checksum != self._checksum_had:
            raise Diverged("it words the same tokens differently")
        if self._events <= self._events_had:
            return b""
        return b"id: %b\n%b\n\n" % (self.mark(), block) if self._kept else block + b"\n\n"

    def _as_at_first(self, found: re.Match[bytes]) -> bytes:
        """The n-th id of this run stands for the n-th of the first."""
        key, value = found.groups()
        if value not in self._ids:
            self._ids[value] = self.settle(f"id{len(self._ids)}", value.decode()).encode()
        return key + self._ids[value]
