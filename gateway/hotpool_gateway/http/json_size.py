"""How much work a JSON text would be to decode. That holds the event loop for as long as it makes objects."""

import stringzilla
from msgspec import Raw

_STRINGS_EACH = 5  # for each container that is allowed


def has_more_than(json: bytes | Raw, *, values: int, containers: int) -> bool:
    """`containers` are objects and arrays, and also set a limit on strings. What is inside a string does not count."""

    def too_many_in(part: bytes | memoryview) -> bool:
        opened = stringzilla.count(part, b"{") + stringzilla.count(part, b"[")
        return bool(opened > containers or opened + stringzilla.count(part, b",") > values)

    if len(json) <= containers or not too_many_in(memoryview(json)):
        return False
    text = bytes(json)
    if stringzilla.contains(text, b'\\"'):
        text = text.replace(b"\\\\", b"__").replace(b'\\"', b"__")
    if stringzilla.count(text, b'"') > 2 * _STRINGS_EACH * containers:
        return True
    return too_many_in(b"".join(text.split(b'"')[::2]))
