"""Server-sent events, as bytes in and bytes out. Text is never decoded, so no split can harm a character."""

from msgspec import Struct

HEARTBEAT = b": keep-alive\n\n"
_CR, _LF = b"\r\n"  # a search for bytes first fails to take them as a number, which is slow


class EventTooLarge(Exception):
    """An event passed the decoder's limit before it ended."""


class Event(Struct, gc=False):
    data: bytes
    name: bytes = b""
    id: bytes = b""  # for the gateway alone

    def encode(self) -> bytes:
        data = self.data.replace(b"\n", b"\ndata: ")
        if self.name:
            return b"event: %b\ndata: %b\n\n" % (self.name, data)
        return b"data: %b\n\n" % data


class Decoder:
    """Finds the whole events in a stream that arrives in arbitrary pieces.

    Comments, `retry:` lines and events without data are dropped, and ids are not encoded again: some orders of them
    crash OpenAI's SDK.
    """

    __slots__ = ("_after_cr", "_limit", "_pending")

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._pending = bytearray()
        self._after_cr = False

    def feed(self, piece: bytes) -> list[Event]:
        if piece and (self._after_cr or _CR in piece):
            piece = self._with_lf_endings(piece)
        if self._pending:
            searched = len(self._pending) - 1
            self._pending += piece
            if self._pending.find(b"\n\n", searched) < 0:
                self._check_size()
                return []
            piece = bytes(self._pending)
            self._pending.clear()
        blocks = piece.split(b"\n\n")
        if rest := blocks.pop():
            self._pending += rest
            self._check_size()
        return list(filter(None, map(_parse, blocks)))

    def _with_lf_endings(self, piece: bytes) -> bytes:
        completes_crlf = self._after_cr and piece.startswith(b"\n")
        self._after_cr = piece.endswith(b"\r")
        return piece[completes_crlf:].replace(b"\r\n", b"\n").replace(b"\r", b"\n")

    def _check_size(self) -> None:
        if len(self._pending) > self._limit:
            raise EventTooLarge(f"one event is larger than {self._limit} bytes")


def _parse(block: bytes) -> Event | None:
    event_id = b""
    if block.startswith(b"id: "):
        event_id, _, block = block[4:].partition(b"\n")
    if block.startswith(b"data: ") and _LF not in block:
        return Event(block[6:], b"", event_id) if len(block) > 6 else None
    name, lines = b"", []
    for line in block.split(b"\n"):
        field, _, value = line.partition(b":")
        if field == b"data":
            lines.append(value.removeprefix(b" "))
        elif field == b"event":
            name = value.removeprefix(b" ")
    return Event(b"\n".join(lines), name, event_id) if any(lines) else None
