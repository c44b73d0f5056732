"""The Responses API's items, as chat messages."""

from collections.abc import Iterable, Mapping
from typing import Any

from hotpool_speculation.calls import Message, text_of, tool_message


def as_messages(items: Iterable[Mapping[str, Any]]) -> list[Message]:
    """Only text and function calls are carried over. What the model made in one turn becomes one message."""
    messages: list[Message] = []
    for item in items:
        kind, role = item.get("type") or "message", item.get("role")
        if kind == "function_call":
            if not messages or messages[-1]["role"] != "assistant":
                messages.append({"role": "assistant", "content": None})
            function = {"name": item.get("name"), "arguments": item.get("arguments")}
            messages[-1].setdefault("tool_calls", []).append(
                {"id": item.get("call_id"), "type": "function", "function": function}
            )
        elif kind == "function_call_output":
            messages.append(tool_message(str(item.get("call_id")), text_of(item.get("output"))))
        elif kind == "message":
            messages.append({"role": role, "content": text_of(item.get("content"))})
    return messages
