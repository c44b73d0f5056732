"""An engine fetches the images, audio and files that a prompt names, from inside the cluster. This limits where."""

import re
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from typing import Any

from hotpool_core.errors import ApiError
from hotpool_gateway.inference.formats.body import Body

_URL_KEYS = frozenset({"image_url", "video_url", "audio_url", "file_url"})
_NESTING = frozenset({"content", "output", "source"})
_WORTH_A_LOOK = _URL_KEYS | _NESTING | {"input_audio", "data", "file_data"}
_PROMPT_FIELDS = frozenset(
    {"messages", "system", "input", "previous_input_messages", "prompt"}
    | {"query", "queries", "documents", "items", "text_1", "text_2", "data_1", "data_2"}
)
_SIGNS_OF_MEDIA = (b'url"', b'data"', rb"\u006", rb"\u007")  # the last two begin a key's letters, escaped
# Stricter than any URL parser, so that the engine's cannot see another host than we do.
_PLAIN_URL = re.compile(r"https?://([a-z0-9.-]+(?::\d+)?)(?:[/?][^\s\\]*)?", re.IGNORECASE | re.ASCII)


def check_media(body: Body, allowed_hosts: Sequence[str]) -> list[int]:
    """Returns the size that each medium has in the body."""
    sizes = []
    for name in body.fields.keys() & _PROMPT_FIELDS:
        # Every key that matters ends in `url` or `data`, so most bodies need no decoding at all.
        for part in _parts(body.get(name, object)) if body.mentions(name, _SIGNS_OF_MEDIA) else ():
            for url in _urls_in(part):
                if not _allowed(url, allowed_hosts):
                    hosts = f", or a URL on {', '.join(allowed_hosts)}" if allowed_hosts else ""
                    message = f"This service does not fetch media from that address. Send a `data:` URL{hosts}."
                    raise ApiError(400, message, param=name, code="media_url_not_allowed")
                sizes.append(len(url))
            if isinstance(data := _data_in(part), str):
                sizes.append(len(data))
    return sizes


def _parts(field: Any) -> Iterator[dict[str, Any]]:
    """Follows messages and their parts in every dialect, but not a tool call's arguments, which nobody fetches."""
    pending = [field]
    while pending:
        value = pending.pop()
        if isinstance(value, list):
            pending += [each for each in value if isinstance(each, (list, dict))]
        elif isinstance(value, dict) and not _WORTH_A_LOOK.isdisjoint(value):
            yield value
            pending += [value[key] for key in _NESTING.intersection(value)]


def _urls_in(part: dict[str, Any]) -> list[Any]:
    given = [part[key] for key in _URL_KEYS.intersection(part)]
    if isinstance(source := part.get("source"), dict):
        given.append(source)
    return [url for each in given if (url := each.get("url") if isinstance(each, dict) else each) is not None]


def _data_in(part: dict[str, Any]) -> Any:
    if isinstance(audio := part.get("input_audio"), dict):
        return audio.get("data")
    return part.get("data") if part.get("type") == "base64" else part.get("file_data")


def _allowed(url: Any, allowed_hosts: Sequence[str]) -> bool:
    if not isinstance(url, str):
        return False
    if url[:5].lower() == "data:":
        return True
    plain = _PLAIN_URL.fullmatch(url)
    return plain is not None and any(fnmatchcase(plain[1].lower(), host.lower()) for host in allowed_hosts)
