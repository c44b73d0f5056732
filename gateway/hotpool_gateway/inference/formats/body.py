"""A request's JSON. Only the top level is decoded; each value travels on as the bytes that the client wrote."""

import codecs
import itertools
from collections.abc import Sequence
from typing import Any, TypeVar

import msgspec
import stringzilla
from msgspec import Raw

from hotpool_core.errors import ApiError
from hotpool_gateway.http.json_size import has_more_than

Value = TypeVar("Value")

# These would let a client reach into the engine's scheduler, its caches or other machines.
_OWNED = frozenset({"stream_options", "cache_salt", "priority", "request_id"})
# Decoding holds the event loop, and so every stream, for as long as it makes objects.
_MAX_FIELDS = 1000
MAX_VALUES, MAX_CONTAINERS = 300_000, 25_000
_TOO_SHORT_TO_HARM = 16_384
_SLICE = 64 << 10


class _Key:
    """Equal only to itself, so that a key which is given twice is seen twice."""

    __slots__ = ("name",)

    def __init__(self, _: type, name: str) -> None:
        self.name = name


class StreamOptions(msgspec.Struct, frozen=True, omit_defaults=True):
    include_usage: bool | None = False
    continuous_usage_stats: bool | None = False


_decode = msgspec.json.Decoder(dict[_Key, Raw], dec_hook=_Key).decode
_encode = msgspec.json.Encoder().encode


class Body:
    __slots__ = ("fields", "media", "model", "raw", "stream")

    def __init__(self, raw: bytes, model: str | None = None) -> None:
        """A `model` that the URL names replaces the body's."""
        self.raw = raw
        self.media: Sequence[int] = ()  # the size of each image or other medium in it, once they have been checked
        self.fields: dict[str, Raw] = {}
        for key, value in _top_level(raw).items():
            if key.name == "model" and "model" in self.fields:
                raise ApiError(400, "`model` is given twice.", param="model", code="invalid_json")
            self.fields[key.name] = value
        if model:
            self.fields["model"] = Raw(_encode(model))
        elif not (model := self.get("model", str)):
            raise missing_model()
        self.model = model
        self.stream = "stream" in self.fields and bool(self.get("stream", bool))

    def get(self, name: str, kind: type[Value]) -> Value | None:
        """One field, decoded. Null counts as absent."""
        raw = self.fields.get(name)
        if raw is None or (len(raw) == 4 and bytes(raw) == b"null"):
            return None
        if len(raw) > MAX_CONTAINERS and has_more_than(raw, values=MAX_VALUES, containers=MAX_CONTAINERS):
            raise ApiError(400, f"`{name}` has too many parts. Split the request.", param=name, code="invalid_value")
        try:
            return msgspec.json.decode(raw, type=kind)
        except msgspec.DecodeError as error:
            raise ApiError(400, f"`{name}` is not valid: {error}.", param=name, code="invalid_value") from None

    def mentions(self, name: str, texts: Sequence[bytes]) -> bool:
        """Any of them, in this field. On an agent's history, Python's own search would be a third of the cost."""
        return any(map(stringzilla.contains, itertools.repeat(memoryview(self.fields[name])), texts))

    def for_engine(self, owned: dict[str, Any]) -> bytes:
        """The one place where a body is edited: the gateway's own fields are dropped, then set from `owned`."""
        kept = {name: value for name, value in self.fields.items() if not is_owned(name)}
        return _encode(kept | owned)


def is_owned(name: str) -> bool:
    return name in _OWNED or name.endswith("_transfer_params")


def missing_model() -> ApiError:
    return ApiError(400, "`model` is required. GET /v1/models lists them.", param="model", code="missing_model")


def _top_level(raw: bytes) -> dict[_Key, Raw]:
    try:
        if not raw.isascii():
            raw = raw.removeprefix(codecs.BOM_UTF8)
            _require_utf8(raw)
        return _decode(raw) if len(raw) < _TOO_SHORT_TO_HARM else _decode_counting(raw)
    except UnicodeDecodeError:
        problem = "The body is not UTF-8 text. If it is compressed, say so in `Content-Encoding`."
    except msgspec.ValidationError:
        problem = "The body must be a JSON object."
    except msgspec.DecodeError as error:
        problem = f"The body is not valid JSON: {error}."
    except RecursionError:
        problem = "The body's JSON is nested too deeply."
    raise ApiError(400, problem, code="invalid_json")


def _require_utf8(raw: bytes) -> None:
    """In slices, since the whole as text may take four times the memory."""
    decoder = codecs.getincrementaldecoder("utf-8")()
    for start in range(0, len(raw), _SLICE):
        decoder.decode(raw[start : start + _SLICE], final=start + _SLICE >= len(raw))


def _decode_counting(raw: bytes) -> dict[_Key, Raw]:
    count = itertools.count(1)

    def key(kind: type, name: str) -> _Key:
        if next(count) > _MAX_FIELDS:
            raise ApiError(400, f"The body has more than {_MAX_FIELDS} fields.", code="invalid_json")
        return _Key(kind, name)

    return msgspec.json.decode(raw, type=dict[_Key, Raw], dec_hook=key)
