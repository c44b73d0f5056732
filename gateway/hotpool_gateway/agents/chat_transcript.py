"""The transcript of a chat completion."""

import re
from collections.abc import Collection, Mapping, Sequence

import msgspec

from hotpool_gateway.agents.transcript import Json, Origin, added, as_object, one_system_text
from hotpool_gateway.http.sse import Event
from hotpool_gateway.inference.call import Reply
from hotpool_gateway.inference.formats.body import Body
from hotpool_speculation.calls import Message, ToolCall, calls_in, tool_message
from hotpool_speculation.deltas import StreamedMessage
from hotpool_speculation.speculator import ToolResult

_CALLS = re.compile(rb'"tool_calls":\s*\[\s*\{')  # unescaped, so it cannot be inside a string
_LIMITS = ("max_completion_tokens", "max_tokens")


class ChatTranscript:
    """A turn's events are kept as they came, and read only if the response goes on."""

    history_field = "messages"

    def __init__(self, body: Body, model: str | None = None, history: list[Message] | None = None) -> None:
        """`model` is the name to answer under, if it is not the engine's; `history` replaces the body's messages."""
        self.tentative = False
        self._history = history
        self._has_role = False  # whether the client has been sent one
        self._streamed_text = ""  # of the turns before this one
        self._body = body
        self._fields: Json = dict(body.fields)
        self._model = model
        self._instructions: str | None = None
        self._tool_turns: list[Message] = []
        self._usage: Json | None = None  # of the turns before this one
        self._spent = 0
        self._first: Event | None = None
        self._head: Json = {}
        self._begin_turn()

    @property
    def response_id(self) -> str | None:
        found = as_object(self._first.data).get("id") if self._first else None
        return found if isinstance(found, str) else None

    @property
    def messages(self) -> list[Message]:
        given = self._history or self._body.get("messages", list[Message]) or []
        if not self._instructions:
            return [*given, *self._tool_turns]
        system, rest = one_system_text([self._instructions], given)
        return [{"role": "system", "content": system}, *rest, *self._tool_turns]

    @property
    def message(self) -> Message:
        self._read()
        return self._message.message

    @property
    def may_continue(self) -> bool:
        self._read()
        limits = [self._body.get(name, float) for name in _LIMITS]
        room = all(limit is None or limit > self._spent + self._made for limit in limits)
        return room and self._finish_reason in ("tool_calls", "stop")

    @property
    def cut_short(self) -> bool:
        self._read()
        return self._finish_reason == "length"

    @property
    def calls_the_client(self) -> bool:
        own = {str((tool.get("function") or tool).get("name")) for tool in self._body.get("tools", list[Json]) or ()}
        return any(call.name in own for _, call in calls_in(self.message))

    @property
    def tool_turns(self) -> list[Message]:
        """Without the text that a stream's client has as part of the answer."""
        spoken = {"content": None} if self._streamed_text else {}
        return [message | spoken if message["role"] == "assistant" else message for message in self._tool_turns]

    def as_received(self, hidden: Collection[str]) -> Message:
        """The answer that the client has put together."""
        message = self.message
        calls = [message["tool_calls"][index] for index in self._shown(hidden)]
        return {"role": "assistant", "content": self._streamed_text + (message["content"] or ""), "tool_calls": calls}

    def offer(self, tools: Sequence[Json], instructions: str | None) -> None:
        own = self._body.get("tools", list[Json]) or []
        self._fields["tools"] = [*own, *({"type": "function", "function": tool} for tool in tools)]
        self._instructions = instructions

    def request(self, *, last: bool = False) -> Json:
        fields = dict(self._fields)
        if self._model or self._tool_turns:
            fields["messages"] = self.messages
        if self._tool_turns:
            fields |= {name: int(limit) - self._spent for name in _LIMITS if (limit := self._body.get(name, float))}
            fields["tool_choice"] = "auto"  # a forced call would be forced for ever
        return fields | {"tool_choice": "none"} if last else fields

    def may_hold_from(self, event: Event) -> bool:
        return self.tentative or _CALLS.search(event.data) is not None

    def absorb(self, event: Event) -> list[ToolCall]:
        self._first = self._first or event
        self._unread.append(event)
        return self._read() if self._model else []

    def outward(self, event: Event, hidden: Collection[str] = ()) -> list[Event]:
        if not (self._tool_turns or self._model) or not (chunk := as_object(event.data)):
            return [event]
        for choice in chunk.get("choices") or ():
            delta = choice.get("delta") or {}
            if self._has_role:  # an SDK that joins deltas would join the roles too
                delta.pop("role", None)
            self._has_role |= "role" in delta
            if hidden and delta.get("tool_calls"):
                shown = self._shown(hidden)
                delta["tool_calls"] = [
                    p | {"index": shown.index(p.get("index", 0))}
                    for p in delta["tool_calls"]
                    if p.get("index", 0) in shown
                ] or None
            self._mend_finish(choice, hidden)
        return [Event(msgspec.json.encode(self._as_ours(chunk)))]

    def end_turn(self, reply: Reply, output_tokens: int) -> None:
        self._reply = reply
        self._made = output_tokens
        if not reply.streamed:
            self._unread.append(Event(reply.body))

    def consume(
        self, results: Sequence[ToolResult], held: Sequence[Event], origins: Mapping[str, Origin] | None = None
    ) -> list[Event]:
        message = self.message
        answered = zip(calls_in(message), results, strict=True)
        turn = [message, *(tool_message(call_id, result.text) for (call_id, _), result in answered)]
        self._tool_turns += turn
        self._spent += self._made
        self._streamed_text += self._text_before(held) if self._body.stream else ""
        delta = {"role": "assistant"} if self.tentative and not self._has_role else {}
        self._has_role = True
        self.drop()
        chunk = {"object": "chat.completion.chunk", "choices": [{"index": 0, "delta": delta, "finish_reason": None}]}
        return [Event(msgspec.json.encode(self._as_ours(chunk | {"tool_turns": turn})))]

    def drop(self) -> None:
        self._read()
        self._usage = added(self._usage, self._turn_usage)
        self._begin_turn()

    def finish(self, held: Sequence[Event], hidden: Collection[str] = ()) -> tuple[list[Event], Reply]:
        events = [shown for event in held for shown in self.outward(event, hidden)]
        if self._reply.streamed or not (self._tool_turns or self._model) or not (reply := as_object(self._reply.body)):
            return events, self._reply
        for choice in reply.get("choices") or ():
            if calls := (message := choice.get("message") or {}).get("tool_calls"):
                message["tool_calls"] = [calls[index] for index in self._shown(hidden)] or None
            self._mend_finish(choice, hidden)
        return events, Reply(msgspec.json.encode(self._as_ours(reply) | {"tool_turns": self._tool_turns}))

    def _begin_turn(self) -> None:
        self._unread: list[Event] = []
        self._message = StreamedMessage()
        self._finish_reason: str | None = None
        self._turn_usage: Json | None = None

    def _read(self) -> list[ToolCall]:
        complete = []
        for event in self._unread:
            chunk = as_object(event.data)
            self._head = self._head or {name: chunk[name] for name in ("id", "created", "model") if name in chunk}
            self._turn_usage = chunk.get("usage") or self._turn_usage
            for choice in (chunk.get("choices") or ())[:1]:
                complete += self._message.add(choice.get("delta") or choice.get("message") or {})
                self._finish_reason = choice.get("finish_reason") or self._finish_reason
        self._unread.clear()
        return complete

    def _text_before(self, held: Sequence[Event]) -> str:
        choices = (choice for event in held for choice in (as_object(event.data).get("choices") or ())[:1])
        withheld = "".join((choice.get("delta") or {}).get("content") or "" for choice in choices)
        return str(self.message["content"] or "").removesuffix(withheld)

    def _shown(self, hidden: Collection[str]) -> list[int]:
        return [index for index, (_, call) in enumerate(calls_in(self.message)) if call.name not in hidden]

    def _mend_finish(self, choice: Json, hidden: Collection[str]) -> None:
        """If the only calls are ours and were not run, the response was cut short."""
        if hidden and choice.get("finish_reason") and calls_in(self.message) and not self._shown(hidden):
            choice["finish_reason"] = "length"

    def _as_ours(self, chunk: Json) -> Json:
        self._read()
        if chunk.get("usage"):
            chunk["usage"] = added(self._usage, chunk["usage"])
        return chunk | self._head | ({"model": self._model} if self._model else {})
