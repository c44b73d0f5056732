"""What differs between the APIs: where usage is, how errors look, and which event ends a stream."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import msgspec
from msgspec import Struct

from hotpool_core.about import Capability
from hotpool_core.errors import ApiError
from hotpool_core.exchange import UpstreamFailed
from hotpool_gateway.http.sse import Event
from hotpool_gateway.inference.formats.body import Body, StreamOptions

_ABORTED = "the engine gave up its answer, as it does when it is stopped"
_MESSAGE_LENGTH = 4000
NO_SUCH_ROUTE = "This model's engine does not serve this route."
TOO_LONG = "context_length_exceeded"
_OVERFLOW = re.compile(r"maximum (context|model) length|max_model_len|exceeds? the (available )?context")


class Usage(Struct, frozen=True, gc=False):
    input_tokens: int
    output_tokens: int


class _Counts(Struct, gc=False):
    """A `usage` object in any dialect."""

    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    total_tokens: int | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None
    cache_read_input_tokens: int | None = None  # Anthropic counts these two apart from `input_tokens`
    cache_creation_input_tokens: int | None = None

    def usage(self) -> Usage:
        output = self.completion_tokens or self.output_tokens or 0
        cached = (self.cache_read_input_tokens or 0) + (self.cache_creation_input_tokens or 0)
        given = self.prompt_tokens or (self.input_tokens or 0) + cached
        return Usage(given or max(0, (self.total_tokens or 0) - output), output)


class _Nested(Struct, gc=False):
    usage: _Counts | None = None
    status: Any = None


class _Choice(Struct, gc=False):
    finish_reason: Any = None


class _MessageDelta(Struct, gc=False):
    stop_reason: Any = None


class _Envelope(Struct):
    """The few fields that the gateway reads in a reply or an event. The rest is skipped, not decoded."""

    type: str | None = None
    object: str | None = None
    error: Any = None
    usage: _Counts | None = None
    choices: list[_Choice] | None = None
    response: _Nested | None = None
    message: _Nested | str | None = None
    status: Any = None
    stop_reason: Any = None
    delta: _MessageDelta | str | None = None


_decode = msgspec.json.Decoder(_Envelope).decode


def _envelope(data: bytes) -> _Envelope:
    """Raises the engine's error if that is what `data` holds, and `UpstreamFailed` for a choice that it aborted."""
    try:
        envelope = _decode(data)
    except (ValueError, RecursionError):  # not ours to judge: it passes as it is
        return _Envelope()
    if envelope.type == "error" or envelope.object == "error" or (envelope.error and envelope.object != "response"):
        raise engine_error(data)
    for choice in envelope.choices or ():
        if choice.finish_reason in ("abort", "error"):
            raise UpstreamFailed(_ABORTED)
    return envelope


def usage_of(reply: bytes) -> Usage | None:
    """Raises unless the reply is a whole answer. vLLM gives a message that it aborts no `stop_reason`."""
    envelope = _envelope(reply)
    if envelope.status == "cancelled" or (envelope.type == "message" and envelope.stop_reason is None):
        raise UpstreamFailed(_ABORTED)
    return envelope.usage.usage() if envelope.usage else None


class StreamReader:
    """Reads one stream. It keeps back the last event, so that only a stream known to be whole ends with it."""

    def __init__(self, body: Body) -> None:
        self.usage: Usage | None = None
        self.last: Event | None = None

    def owned_fields(self) -> dict[str, Any]:
        return {}

    def passes(self, event: Event) -> bool:
        """Whether to forward the event now. Raises `ApiError` or `UpstreamFailed` if the answer ends unfinished."""
        raise NotImplementedError

    def closed_cleanly(self) -> None:
        """The engine ended its HTTP response in good order."""


class ChunkReader(StreamReader):
    """Chat and completions."""

    def __init__(self, body: Body) -> None:
        super().__init__(body)
        self._asked = body.get("stream_options", StreamOptions) or StreamOptions()
        self._accounted = False

    def owned_fields(self) -> dict[str, Any]:
        continuous = bool(self._asked.include_usage and self._asked.continuous_usage_stats)
        return {"stream_options": StreamOptions(True, continuous)}

    def passes(self, event: Event) -> bool:
        if event.data == b"[DONE]":
            self.last = event
            return False
        chunk = _envelope(event.data)
        if chunk.usage is None:
            return True
        self.usage = chunk.usage.usage()
        self._accounted = not chunk.choices
        return bool(chunk.choices or self._asked.include_usage)

    def closed_cleanly(self) -> None:
        # `transformers serve` sends no [DONE]. Its usage chunk shows just as well that nothing is missing.
        if self._accounted:
            self.last = Event(b"[DONE]")


class TranscriptReader(StreamReader):
    """vLLM ends one as it does a chat, and other servers as OpenAI does."""

    def passes(self, event: Event) -> bool:
        if event.data == b"[DONE]" or _envelope(event.data).type == "transcript.text.done":
            self.last = event
        return self.last is None


class ResponsesReader(StreamReader):
    def passes(self, event: Event) -> bool:
        envelope = _envelope(event.data)
        if envelope.type not in ("response.completed", "response.incomplete", "response.failed"):
            return True
        if envelope.response and envelope.response.usage:
            self.usage = envelope.response.usage.usage()
        if envelope.response and envelope.response.status == "cancelled":
            raise UpstreamFailed(_ABORTED)
        self.last = event
        return False


class MessagesReader(StreamReader):
    _has_stop_reason = False

    def passes(self, event: Event) -> bool:
        envelope = _envelope(event.data)
        if counts := envelope.message.usage if isinstance(envelope.message, _Nested) else envelope.usage:
            usage = counts.usage()
            earlier_input = self.usage.input_tokens if self.usage else 0
            self.usage = Usage(usage.input_tokens or earlier_input, usage.output_tokens)
        if envelope.type == "message_delta" and isinstance(envelope.delta, _MessageDelta):
            self._has_stop_reason |= envelope.delta.stop_reason is not None
        if envelope.type == "message_stop":
            if not self._has_stop_reason:
                raise UpstreamFailed(_ABORTED)
            self.last = event
        return self.last is None


class SlowReplyReader(StreamReader):
    """A plain reply that comes after reports of its progress."""

    def passes(self, event: Event) -> bool:
        if event.name and event.name != b"200":
            raise engine_error(event.data, int(event.name))
        if event.name:
            self.usage, self.last = usage_of(event.data), event
        elif not event.id:
            raise engine_error(event.data)
        return False


@dataclass(frozen=True)
class Dialect:
    path: str
    summary: str
    example: Mapping[str, Any]
    needs: Capability | None = None
    reader: type[StreamReader] | None = None  # for those that may stream
    uses_model: bool = True  # false for those that need only its tokenizer
    by_time: bool = False  # its body is an upload, and it is charged by the second
    method: str = "POST"

    @cached_property
    def generates(self) -> bool:
        """Text, from a prompt in JSON."""
        return self.reader is not None and not self.by_time

    def error_body(self, error: ApiError) -> dict[str, Any]:
        return error.openai()

    def error_event(self, error: ApiError, *, after: int) -> Event:
        """The event that ends a cut stream, of which `after` events were sent."""
        return Event(msgspec.json.encode(error.openai()))


class ResponsesDialect(Dialect):
    def error_event(self, error: ApiError, *, after: int) -> Event:
        # The API's event is flat, but OpenAI's SDK raises only for a top-level `error`. This is both.
        flat = {"type": "error", "code": error.code, "message": error.message, "param": error.param}
        return Event(msgspec.json.encode(flat | {"sequence_number": after} | error.openai()), b"error")


class MessagesDialect(Dialect):
    def error_body(self, error: ApiError) -> dict[str, Any]:
        return error.anthropic()

    def error_event(self, error: ApiError, *, after: int) -> Event:
        return Event(msgspec.json.encode(error.anthropic()), b"error")


_HELLO = {"messages": [{"role": "user", "content": "Hello"}]}

_CHAT = Capability.CHAT

DIALECTS = {
    dialect.path: dialect
    for dialect in (
        Dialect("/v1/chat/completions", "Chat (OpenAI)", _HELLO, _CHAT, ChunkReader),
        Dialect(
            "/v1/completions", "Complete a text (OpenAI)", {"prompt": "Paris is"}, Capability.COMPLETIONS, ChunkReader
        ),
        Dialect("/v1/embeddings", "Embed texts (OpenAI)", {"input": ["Paris"]}, Capability.EMBEDDINGS),
        ResponsesDialect("/v1/responses", "Respond (OpenAI)", {"input": "Hello"}, _CHAT, ResponsesReader),
        Dialect("/v1/responses/input_tokens", "Count tokens (OpenAI)", {"input": "Hello"}, _CHAT, uses_model=False),
        Dialect(
            "/v1/audio/transcriptions",
            "Transcribe (OpenAI)",
            {},
            Capability.TRANSCRIPTION,
            TranscriptReader,
            by_time=True,
        ),
        Dialect(
            "/v1/audio/translations",
            "Translate speech (OpenAI)",
            {},
            Capability.TRANSLATION,
            TranscriptReader,
            by_time=True,
        ),
        MessagesDialect("/v1/messages", "Chat (Anthropic)", _HELLO | {"max_tokens": 100}, _CHAT, MessagesReader),
        MessagesDialect("/v1/messages/count_tokens", "Count tokens (Anthropic)", _HELLO, _CHAT, uses_model=False),
        Dialect("/v1/rerank", "Rank documents (vLLM)", {"query": "France", "documents": ["Rome"]}, Capability.RERANK),
        Dialect("/v1/score", "Score pairs (vLLM)", {"queries": "France", "documents": ["Rome"]}, Capability.RERANK),
        Dialect("/classify", "Classify texts (vLLM)", {"input": ["A fine film."]}, Capability.CLASSIFY),
        Dialect("/pooling", "Get a pooling model's raw output (vLLM)", {"input": ["Paris"]}, Capability.POOLING),
        Dialect("/tokenize", "Tokenize a text or a chat (vLLM)", {"prompt": "Paris is"}, uses_model=False),
        Dialect("/detokenize", "Turn tokens into text (vLLM)", {"tokens": [504, 3575]}, uses_model=False),
        Dialect("/tokenizer_info", "Describe the tokenizer (vLLM)", {}, uses_model=False, method="GET"),
    )
}
FOR_AGENTS = ("/v1/chat/completions", "/v1/responses", "/v1/messages")
OWN_ROUTE = Dialect("/models/{model}/{route}", "One of a model's own routes", {}, by_time=True)


def engine_error(body: bytes, status: int | None = None, headers: Mapping[str, str] | None = None) -> ApiError:
    """`status` is absent for an error inside a 200, where an integer `code` stands in for it."""
    detail = _detail(body)
    code, param, message = detail.get("code"), detail.get("param"), detail.get("message") or detail.get("detail")
    if status is None:
        status = code if isinstance(code, int) and 400 <= code < 600 else 502
    if status in (401, 403) or not 400 <= status < 600:
        # Passed on, a 401 would tell the client that its own key is wrong.
        return ApiError(502, f"The model's server refused the gateway with status {status}.", code="upstream_error")
    if status in (404, 405) and detail.keys() == {"detail"}:
        message = NO_SUCH_ROUTE
    if not isinstance(message, str):
        message = msgspec.json.encode(message).decode() if message else f"The engine answered with status {status}."
    return ApiError(
        status,
        message[:_MESSAGE_LENGTH],
        code=TOO_LONG if status == 400 and _OVERFLOW.search(message) else code if isinstance(code, str) else None,
        param=param if isinstance(param, str) else None,
        headers={name: value for name, value in (headers or {}).items() if name == "retry-after" and value.isdecimal()},
    )


def _detail(body: bytes) -> dict[str, Any]:
    try:
        decoded = msgspec.json.decode(body)
    except (ValueError, RecursionError):
        return {"message": body[:_MESSAGE_LENGTH].decode(errors="replace").strip()}
    if isinstance(decoded, dict):
        decoded = decoded.get("error") or decoded
    return decoded if isinstance(decoded, dict) else {"message": decoded}
