"""An agent on Anthropic's API. Its turns run as a chat, whose request and answer are translated here."""

import json
from collections.abc import Awaitable, Callable, Iterator
from contextlib import suppress
from typing import Any

import msgspec
from msgspec.structs import replace

from hotpool_core.errors import ApiError
from hotpool_gateway.accounting.usage.tables import UsageRecord
from hotpool_gateway.agents.transcript import Json, as_object
from hotpool_gateway.http.sse import Event
from hotpool_gateway.inference.call import Call, Listener, Outcome, Reply
from hotpool_gateway.inference.formats.body import Body
from hotpool_gateway.inference.formats.dialects import DIALECTS
from hotpool_gateway.routing.listing import Listing
from hotpool_gateway.routing.replica import Replica
from hotpool_speculation.calls import ToolCall, text_of, tool_message

_ANTHROPICS_OWN = {
    "system",
    "stop_sequences",
    "metadata",
    "thinking",
    "output_config",
    "context_management",
    "service_tier",
}
_CHOICES = {"auto": "auto", "any": "required", "none": "none"}


async def answer_as_messages(call: Call, client: Listener, chat: Callable[[Call, Listener], Awaitable[Reply]]) -> Reply:
    try:
        body = Body(msgspec.json.encode(_as_chat(call.body)))
    except (KeyError, TypeError, AttributeError) as error:
        raise ApiError(400, f"A message or a tool is not in Anthropic's form: {error}.", code="invalid_value") from None
    translator = _Translator(client, f"msg_{call.id.removeprefix('req_')}", body.model)
    reply = await chat(replace(call, dialect=DIALECTS["/v1/chat/completions"], body=body), translator)
    return await translator.end(reply)


def _as_chat(body: Body) -> Json:
    fields: Json = {name: raw for name, raw in body.fields.items() if name not in _ANTHROPICS_OWN}
    system = [{"role": "system", "content": text}] if (text := text_of(body.get("system", object))) else []
    fields["messages"] = system + [
        each for given in body.get("messages", list[Json]) or () for each in _messages(given)
    ]
    fields["tools"] = [
        {"type": "function", "function": _function(tool)} for tool in body.get("tools", list[Json]) or ()
    ]
    if choice := body.get("tool_choice", Json):
        named = {"type": "function", "function": {"name": choice.get("name")}}
        fields["tool_choice"] = _CHOICES.get(choice["type"], named)
        fields["parallel_tool_calls"] = not choice.get("disable_parallel_tool_use")
    if schema := ((body.get("output_config", Json) or {}).get("format") or {}).get("schema"):
        fields["response_format"] = {"type": "json_schema", "json_schema": {"name": "answer", "schema": schema}}
    renamed = {"stop": body.fields.get("stop_sequences"), "user": (body.get("metadata", Json) or {}).get("user_id")}
    return (
        fields | {name: value for name, value in renamed.items() if value} | {"stream_options": {"include_usage": True}}
    )


def _function(tool: Json) -> Json:
    return {"name": tool["name"], "description": tool.get("description", ""), "parameters": tool["input_schema"]}


def _messages(message: Json) -> Iterator[Json]:
    if isinstance(blocks := message["content"], str):
        yield {"role": message["role"], "content": blocks}
        return
    parts, calls = [], []
    for block in blocks:
        if block["type"] == "tool_result":
            yield tool_message(block["tool_use_id"], text_of(block.get("content")))
        elif block["type"] == "tool_use":
            function = {"name": block["name"], "arguments": json.dumps(block["input"])}
            calls.append({"id": block["id"], "type": "function", "function": function})
        elif "thinking" not in block["type"]:
            parts.append(_part(block))
    if parts or calls:
        yield {"role": message["role"], "content": parts or None} | ({"tool_calls": calls} if calls else {})


def _part(block: Json) -> Json:
    if block["type"] == "text":
        return {"type": "text", "text": block["text"]}
    if block["type"] != "image":
        raise ApiError(400, f"An agent takes no `{block['type'][:100]}` block.", code="unsupported_parameter")
    source = block["source"]
    url = source["url"] if source["type"] == "url" else f"data:{source['media_type']};base64,{source['data']}"
    return {"type": "image_url", "image_url": {"url": url}}


class _Translator(Listener):
    def __init__(self, client: Listener, message_id: str, model: str) -> None:
        self._client = client
        self._message: Json = {"id": message_id, "type": "message", "role": "assistant", "model": model, "content": []}
        self._ending: Json = {"stop_reason": None, "stop_sequence": None}
        self._usage = {"input_tokens": 0, "output_tokens": 0}
        self._begun = self._has_calls = False
        self._blocks = 0
        self._open: object = None  # the block that is being written: "text", or a call's index

    def admitted(self, model: Listing, headers: dict[str, str]) -> None:
        self._client.admitted(model, headers)

    def placed(self, replica: Replica) -> None:
        self._client.placed(replica)

    def requeued(self) -> None:
        self._client.requeued()

    def expect_stream(self) -> None:
        self._client.expect_stream()

    def forbid_retry(self, aftermath: str) -> None:
        super().forbid_retry(aftermath)
        self._client.forbid_retry(aftermath)

    def ended(self, outcome: Outcome, charged: UsageRecord) -> None:
        self._client.ended(outcome, charged)

    async def send(self, events: list[Event]) -> None:
        if made := [each for event in events for each in self._translated(as_object(event.data))]:
            await self._client.send(made)

    async def end(self, reply: Reply) -> Reply:
        if reply.streamed:
            last = _event("message_delta", delta=self._ending, usage=self._usage)
            await self._client.send([*self._translated({}), *self._close(), last])
            return Reply(_event("message_stop").encode(), reply.content_type, streamed=True)
        whole = as_object(reply.body)
        said = (whole.get("choices") or [{}])[0].get("message") or {}
        blocks = [{"type": "text", "text": said["content"]}] if said.get("content") else []
        for call in said.get("tool_calls") or ():
            arguments = ToolCall.parse("", call["function"].get("arguments")).arguments
            blocks.append(self._tool_use(call) | {"input": arguments or {}})
        self._note_end(whole)
        return Reply(msgspec.json.encode(self._message | self._ending | {"content": blocks, "usage": self._usage}))

    def _translated(self, chunk: Json) -> Iterator[Event]:
        if not self._begun:
            self._begun = True
            yield _event("message_start", message=self._message | self._ending | {"usage": self._usage})
        delta = (chunk.get("choices") or [{}])[0].get("delta") or {}
        if text := delta.get("content"):
            yield from self._add("text", {"type": "text", "text": ""}, {"type": "text_delta", "text": text})
        for call in delta.get("tool_calls") or ():
            piece = {"type": "input_json_delta", "partial_json": (call.get("function") or {}).get("arguments") or ""}
            yield from self._add(call.get("index", 0), self._tool_use(call), piece)
        self._note_end(chunk)

    def _add(self, block: object, start: Json, delta: Json) -> Iterator[Event]:
        if block != self._open:
            yield from self._close()
            self._open, self._blocks = block, self._blocks + 1
            yield _event("content_block_start", index=self._blocks - 1, content_block=start)
        yield _event("content_block_delta", index=self._blocks - 1, delta=delta)

    def _close(self) -> list[Event]:
        return [] if self._open is None else [_event("content_block_stop", index=self._blocks - 1)]

    def _tool_use(self, call: Json) -> Json:
        self._has_calls = True
        return {"type": "tool_use", "id": call.get("id"), "name": (call.get("function") or {}).get("name"), "input": {}}

    def _note_end(self, chunk: Json) -> None:
        with suppress(KeyError, TypeError):
            usage = chunk["usage"]
            self._usage = {"input_tokens": usage["prompt_tokens"], "output_tokens": usage["completion_tokens"]}
        if reason := (choice := (chunk.get("choices") or [{}])[0]).get("finish_reason"):
            sequence = stop if isinstance(stop := choice.get("stop_reason"), str) else None
            usual = "tool_use" if self._has_calls else "stop_sequence" if sequence else "end_turn"
            self._ending = {"stop_reason": "max_tokens" if reason == "length" else usual, "stop_sequence": sequence}


def _event(kind: str, **fields: Any) -> Event:
    return Event(msgspec.json.encode({"type": kind, **fields}), kind.encode())
