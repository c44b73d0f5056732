"""The transcript of one of the Responses API's responses, which gets an id of the gateway's own."""

import re
from collections.abc import Collection, Mapping, Sequence

import msgspec

from hotpool_gateway.agents.mcp_items import events_of, mcp_call
from hotpool_gateway.agents.response_shapes import valid_item, valid_logprob, valid_part, valid_response
from hotpool_gateway.agents.transcript import Json, Origin, added, as_object, one_system_text
from hotpool_gateway.http.sse import Event
from hotpool_gateway.inference.call import Reply
from hotpool_gateway.inference.formats.body import Body
from hotpool_speculation.calls import Message, ToolCall, as_messages
from hotpool_speculation.speculator import ToolResult

_OPENINGS = ("response.created", "response.queued", "response.in_progress")
_NOT_FOR_THE_ENGINE = ("previous_response_id", "conversation", "background")
_HOLDS_AN_OBJECT = re.compile(rb'"(?:response|item|part)":|"logprobs": ?\[\{')


class ResponsesTranscript:
    history_field = "input"

    def __init__(self, body: Body, ours: Json, given: Sequence[Json], edited: bool) -> None:
        """`ours` has the response's fields that are the gateway's to set.

        `given` has all the items that the model is to see, and is `edited` if those are not the body's `input`.
        """
        self.tentative = False
        self.made: list[Json] = []  # the items that this response adds to the conversation
        self.response_id: str = ours["id"]
        self.response: Json = {}  # the whole of it, once it is finished
        self._body = body
        self._fields: Json = {name: raw for name, raw in body.fields.items() if name not in _NOT_FOR_THE_ENGINE}
        self._ours = ours
        self._given = given
        self._edited = edited
        self._opened = False  # by a turn before this one
        self._rewrites = False  # whether every event must be, or only those that hold an object
        self._output: list[Json] = []  # of the turns before this one
        self._tool_turns: list[Message] = []
        self._usage: Json | None = None
        self._spent = self._sequence = 0
        self._turn: Json = {}

    @property
    def messages(self) -> list[Message]:
        return as_messages([*self._given, *self.made])

    @property
    def message(self) -> Message:
        said = as_messages(self._turn_items)
        calls = [call for message in said for call in message.get("tool_calls", ())]
        text = "".join(message["content"] or "" for message in said)
        return {"role": "assistant", "content": text or None} | ({"tool_calls": calls} if calls else {})

    @property
    def may_continue(self) -> bool:
        limit = self._body.get("max_output_tokens", float)
        return self._turn.get("status") == "completed" and (limit is None or limit > self._spent + self._made)

    @property
    def cut_short(self) -> bool:
        return self._turn.get("status") == "incomplete"

    @property
    def calls_the_client(self) -> bool:
        own = self._own_tools
        return any(
            _calls(item, own) or item.get("namespace") or item.get("type") == "custom_tool_call"
            for item in self._turn_items
        )

    def offer(self, tools: Sequence[Json], instructions: str | None) -> None:
        own = [tool for tool in self._body.get("tools", list[Json]) or () if tool.get("type") != "mcp"]
        self._fields["tools"] = [*own, *({"type": "function", **tool} for tool in tools)]
        if instructions:
            both = instructions, self._body.get("instructions", str)
            self._fields["instructions"], self._given = one_system_text(both, self._given)
        self._rewrites = self._edited = True

    def request(self, *, last: bool = False) -> Json:
        fields = self._fields | ({"input": [*self._given, *self.made]} if self._edited else {})
        if self._tool_turns:
            fields["tool_choice"] = "auto"  # a forced call would be forced for ever
            if limit := self._body.get("max_output_tokens", float):
                fields["max_output_tokens"] = int(limit) - self._spent
        return fields | {"tool_choice": "none"} if last else fields

    def may_hold_from(self, event: Event) -> bool:
        if self.tentative:
            return as_object(event.data).get("type") not in _OPENINGS
        return b'"function_call"' in event.data and _item_of(event, "response.output_item.added") is not None

    def absorb(self, event: Event) -> list[ToolCall]:
        item = _item_of(event, "response.output_item.done") if self._rewrites else None
        return [ToolCall.parse(str(item.get("name")), item.get("arguments"))] if item else []

    def outward(self, event: Event, hidden: Collection[str] = ()) -> list[Event]:
        if not self._rewrites and not _HOLDS_AN_OBJECT.search(event.data):
            self._sequence += 1
            return [event]
        data = as_object(event.data)
        if self._opened and data.get("type") in _OPENINGS:
            return []
        if isinstance(index := data.get("output_index"), int):
            left_out = [place for place, item in enumerate(self._turn_items) if _calls(item, hidden)]
            if index in left_out:
                return []
            data["output_index"] = len(self._output) + index - sum(place < index for place in left_out)
        if isinstance(data.get("response"), dict):
            data["response"] = self._as_ours(data["response"])
        if isinstance(data.get("item"), dict):
            data["item"] = valid_item(data["item"])
        if "part" in data:
            data["part"] = valid_part(data["part"])
        if data.get("logprobs"):
            data["logprobs"] = list(map(valid_logprob, data["logprobs"]))
        return [self._event(data)] if data else [event]

    def end_turn(self, reply: Reply, output_tokens: int) -> None:
        self._reply = reply
        self._last = as_object(reply.body.partition(b"data: ")[2].replace(b"\ndata: ", b"\n")) if reply.streamed else {}
        self._turn = self._last.get("response") or {} if reply.streamed else as_object(reply.body)
        self._made = output_tokens

    def consume(
        self, results: Sequence[ToolResult], held: Sequence[Event], origins: Mapping[str, Origin] | None = None
    ) -> list[Event]:
        self._rewrites = self._edited = True
        calls = [item for item in self._turn_items if item.get("type") == "function_call"]
        answers = [
            {"type": "function_call_output", "call_id": call.get("call_id"), "output": result.text}
            for call, result in zip(calls, results, strict=True)
        ]
        self.made += [*self._turn_items, *answers]
        self._tool_turns += [self.message, *as_messages(answers)]
        names, events = [str(call.get("name")) for call in calls], []
        if not self.tentative:
            events = [shown for event in held for shown in self.outward(event, names)]
            self._output += [item for item in self._turn_items if item not in calls]
        if origins is not None:
            for call, name, result in zip(calls, names, results, strict=True):
                events += self._show(mcp_call(call, origins.get(name, Origin("", name)), result))
        self._spent += self._made
        self.drop()
        return events

    def drop(self) -> None:
        self._usage = added(self._usage, self._turn.get("usage"))
        self._turn, self._opened = {}, True

    def finish(self, held: Sequence[Event], hidden: Collection[str] = ()) -> tuple[list[Event], Reply]:
        events = [shown for event in held for shown in self.outward(event, hidden)]
        if not self._turn:
            return events, self._reply
        shown = [item for item in self._turn_items if not _calls(item, hidden)]
        self.made += shown
        usage = added(self._usage, self._turn.get("usage"))
        self.response = self._as_ours(self._turn | {"output": self._output + shown, "usage": usage})
        if self._tool_turns:
            self.response["tool_turns"] = self._tool_turns
        if len(shown) < len(self._turn_items) and not any(item.get("type") == "function_call" for item in shown):
            self.response |= {"status": "incomplete", "incomplete_details": {"reason": "max_output_tokens"}}
            self.response["completed_at"] = None
            self._last["type"] = "response.incomplete"
        if not self._reply.streamed:
            return events, Reply(msgspec.json.encode(self.response))
        last = self._event(self._last | {"response": self.response})
        return events, Reply(last.encode(), self._reply.content_type, streamed=True)

    @property
    def _turn_items(self) -> list[Json]:
        return list(self._turn.get("output") or ())

    def _show(self, item: Json) -> list[Event]:
        place = {"output_index": len(self._output)}
        self._output.append(item)
        return [self._event(event | place) for event in events_of(item)]

    def _as_ours(self, response: Json) -> Json:
        ours = dict(self._ours)
        if self._rewrites:  # what was asked for, not what the engine was sent
            tools = [tool for tool in response.get("tools") or () if tool.get("name") in self._own_tools]
            ours |= {"tools": tools, "instructions": self._body.get("instructions", str)}
            ours["tool_choice"] = self._body.get("tool_choice", object)
        return valid_response(response | ours, self._body)

    @property
    def _own_tools(self) -> set[str]:
        return {str(tool.get("name")) for tool in self._body.get("tools", list[Json]) or ()}

    def _event(self, data: Json) -> Event:
        if self._rewrites:
            data["sequence_number"] = self._sequence
        self._sequence += 1
        return Event(msgspec.json.encode(data), str(data.get("type", "")).encode())


def _calls(item: Json, tools: Collection[str]) -> bool:
    return item.get("type") == "function_call" and item.get("name") in tools


def _item_of(event: Event, kind: str) -> Json | None:
    """The function call in an event of this kind."""
    data = as_object(event.data) if kind.encode() in event.data else {}
    item = data.get("item") if data.get("type") == kind else None
    return item if isinstance(item, dict) and item.get("type") == "function_call" else None
