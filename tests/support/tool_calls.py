"""Answers that call tools, in the shapes that vLLM gave them."""

import json
import uuid

from tests.support.recordings import Answer, events, reply, sse


def turns_taken(body):
    """How often the model has called tools since the user last spoke."""
    history, count, calling = body.get("messages") or body.get("input"), 0, False
    for entry in history if isinstance(history, list) else ():
        parts = {part.get("type") for part in entry["content"]} if isinstance(entry.get("content"), list) else set()
        was_calling, calling = (
            calling,
            bool(entry.get("tool_calls")) or "tool_use" in parts or entry.get("type") == "function_call",
        )
        count += calling and not was_calling
        if entry.get("role") == "user" and "tool_result" not in parts:
            count = 0
    return count


class Calling(Answer):
    """Each call's arguments come in two pieces, and count as two tokens."""

    def __init__(self, path, request, calls, prompt_tokens):
        super().__init__(path, request, [""] * 2 * len(calls), prompt_tokens)
        texts = [(name, given if isinstance(given, str) else json.dumps(given)) for name, given in calls]
        self.calls = [(f"chatcmpl-tool-{uuid.uuid4().hex[:16]}", name, text) for name, text in texts]

    def chat_completions(self):
        body = self._counted(reply("granite_tool_auto"))
        body["choices"][0]["message"]["tool_calls"] = [
            {"id": call_id, "type": "function", "function": {"name": name, "arguments": text}}
            for call_id, name, text in self.calls
        ]
        return body

    def chat_completions_stream(self):
        role, first, *_, finish = self._named(events("granite_tool_parallel_stream"))
        usage = self._named(events("chat_stream_include_usage"))[-1] | {"id": role["id"]}
        parts = []
        for index, (call_id, name, text) in enumerate(self.calls):
            parts.append({"id": call_id, "type": "function", "index": index, "function": {"name": name}})
            parts += [{"index": index, "function": {"arguments": piece}} for piece in _halves(text)]
        chunks = [
            first | {"choices": [first["choices"][0] | {"delta": {"content": None, "tool_calls": [part]}}]}
            for part in parts
        ]
        return [sse(role)], list(map(sse, chunks)), self._end(finish, usage)

    def responses(self):
        body = self._counted(events("granite_responses_tool_stream")[-1]["response"])
        [item] = body["output"]
        output = [
            item | {"id": f"fc_{i[-16:]}", "call_id": i, "name": name, "arguments": text}
            for i, name, text in self.calls
        ]
        return body | {
            "output": output,
            "tools": [tool for tool in self.request.get("tools", []) if tool["type"] == "function"],
        }

    def responses_stream(self):
        created, in_progress, added, delta, *_, arguments_done, done, completed = events(
            "granite_responses_tool_stream"
        )
        stream = [created, in_progress]
        for index, item in enumerate((response := self.responses())["output"]):
            place = {"output_index": index, "item_id": item["id"]}
            stream.append(added | {"output_index": index, "item": item | {"arguments": "", "status": "in_progress"}})
            stream += [delta | place | {"delta": piece} for piece in _halves(item["arguments"])]
            stream.append(arguments_done | place | {"arguments": item["arguments"], "name": item["name"]})
            stream.append(done | {"output_index": index, "item": item})
        numbered = [
            sse(event | {"sequence_number": n}) for n, event in enumerate([*stream, completed | {"response": response}])
        ]
        return numbered[:2], numbered[2:-1], numbered[-1:]

    def messages(self):
        blocks = [
            {"type": "tool_use", "id": i, "name": name, "input": json.loads(text)} for i, name, text in self.calls
        ]
        return self._counted(reply("messages")) | {"content": blocks, "stop_reason": "tool_use"}

    def messages_stream(self):
        start, opening, delta, *_, closing, ending, stop = events("granite_messages_tool_stream")
        start["message"]["model"] = self.model
        stream = []
        for index, (call_id, name, text) in enumerate(self.calls):
            stream.append(
                opening | {"index": index, "content_block": opening["content_block"] | {"id": call_id, "name": name}}
            )
            stream += [
                delta | {"index": index, "delta": delta["delta"] | {"partial_json": piece}} for piece in _halves(text)
            ]
            stream.append(closing | {"index": index})
        return [sse(start)], list(map(sse, stream)), [sse(ending), sse(stop)]


def _halves(text):
    return text[: len(text) // 2], text[len(text) // 2 :]
