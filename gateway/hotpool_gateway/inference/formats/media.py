"""An engine fetches the images, audio and files that a prompt names, from inside the cluster. This limits where."""

import re
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from typing import Any

from hotpool_core.errors import ApiError
from hotpool_gateway.inference.formats.body import Body

_URL_KEYS = frozenset({"image_url", "video_url", "audio_url", "file_url"})
_PROMPT_FIELDS = frozenset(
    {"messages", "system", "input", "previous_input_messages", "prompt"}
    | {"query", "queries", "documents", "items", "text_1", "text_2", "data_1", "data_2"}
)
_SIGNS_OF_A_URL = (b'url"', rb"\u006", rb"\u007")  # the last two begin its letters, escaped
# Stricter than any URL parser, so that the engine's cannot see another host than we do.
_PLAIN_URL = re.compile(r"https?://([a-z0-9.-]+(?::\d+)?)(?:[/?][^\s\\]*)?", re.IGNORECASE | re.ASCII)


def check_media(body: Body, allowed_hosts: Sequence[str]) -> None:
    # Every key that matters ends in `url`, so most bodies need no decoding at all.
    if not body.mentions(*_SIGNS_OF_A_URL):
        return
    for name in body.fields.keys() & _PROMPT_FIELDS:
        for url in _media_urls(body.get(name, object)):
            if not _allowed(url, allowed_hosts):
                hosts = f", or a URL on {', '.join(allowed_hosts)}" if allowed_hosts else ""
                message = f"This service does not fetch media from that address. Send a `data:` URL{hosts}."
                raise ApiError(400, message, param=name, code="media_url_not_allowed")


def _media_urls(field: Any) -> Iterator[Any]:
    """Follows messages and their parts in every dialect, but not a tool call's arguments, which nobody fetches."""
    pending = [field]
    while pending:
        value = pending.pop()
        if isinstance(value, list):
            pending += value
        elif isinstance(value, dict):
            for key in _URL_KEYS.intersection(value):
                yield value[key].get("url") if isinstance(value[key], dict) else value[key]
            if isinstance(source := value.get("source"), dict):
                yield source.get("url")
            pending += (value.get("content"), value.get("output"), source)


def _allowed(url: Any, allowed_hosts: Sequence[str]) -> bool:
    if url is None:
        return True
    if not isinstance(url, str):
        return False
    if url[:5].lower() == "data:":
        return True
    plain = _PLAIN_URL.fullmatch(url)
    return plain is not None and any(fnmatchcase(plain[1].lower(), host.lower()) for host in allowed_hosts)
