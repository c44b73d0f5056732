"""Tool calls, when two are the same, and how they look in a conversation."""

import json
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from enum import Enum
from typing import Any

Message = dict[str, Any]

_EXACT_IN_A_FLOAT = 2**53
_FORMAT_FIELDS = (
    "response_format",
    "structured_outputs",
    "guided_json",
    "guided_regex",
    "guided_choice",
    "guided_grammar",
)
_FREE = {"type": "text"}


class ToolKind(Enum):
    READ = "read"  # its owner says that it may be run on a guess
    PURE = "pure"  # changes nothing, and is not guessed
    WRITE = "write"  # and any tool of which nothing is known


@dataclass(frozen=True)
class ToolCall:
    """Two are equal if their keys are. `arguments` is None if the model did not write a JSON object."""

    key: str
    name: str = field(compare=False)
    arguments: dict[str, Any] | None = field(compare=False)

    @classmethod
    def of(cls, name: str, arguments: Mapping[str, Any]) -> "ToolCall":
        return cls(canonical([name, arguments]), name, dict(arguments))

    @classmethod
    def parse(cls, name: str, text: Any) -> "ToolCall":
        try:
            arguments = json.loads(text.strip() or "{}") if isinstance(text, str) else {} if text is None else text
            if isinstance(arguments, str):  # small models sometimes encode them twice
                arguments = json.loads(arguments)
            if isinstance(arguments, dict):
                return cls.of(name, arguments)
        except (ValueError, RecursionError):
            pass
        return cls(ascii(("unreadable", name, text)), name, None)


def canonical(value: Any) -> str:
    """Keys are sorted and 1.0 is 1. Array order, letter case, `true` against 1 and null against absent count."""
    return json.dumps(_whole_numbers(value), sort_keys=True, separators=(",", ":"), allow_nan=False)


def _whole_numbers(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _whole_numbers(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_whole_numbers(item) for item in value]
    return int(value) if isinstance(value, float) and value.is_integer() and abs(value) < _EXACT_IN_A_FLOAT else value


def calls_in(message: Mapping[str, Any]) -> list[tuple[str, ToolCall]]:
    """Each with its id."""
    entries = message.get("tool_calls")
    return [
        (str(entry.get("id")), ToolCall.parse(str(function.get("name")), function.get("arguments")))
        for entry in (entries if isinstance(entries, list) else ())
        if isinstance(entry, dict) and isinstance(function := entry.get("function"), dict)
    ]


def text_of(content: Any) -> str:
    if isinstance(content, list):
        return "".join(part["text"] for part in content if isinstance(part, dict) and isinstance(part.get("text"), str))
    return content if isinstance(content, str) else ""


def as_output(value: Any) -> str:
    """What the model is shown of a tool's result."""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def tool_message(call_id: str, output: str) -> Message:
    return {"role": "tool", "tool_call_id": call_id, "content": output}


def as_messages(items: Iterable[Mapping[str, Any]]) -> list[Message]:
    """From the Responses API's items: only text and function calls. One turn of the model becomes one message."""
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


def binding_fields(value_of: Callable[[str], object]) -> list[str]:
    """The fields that bind an answer to a format. An engine applies them to every token, so no tool can be called."""
    text = value_of("text")
    values = {name: value_of(name) for name in _FORMAT_FIELDS} | {"text": isinstance(text, dict) and text.get("format")}
    return [name for name, value in values.items() if value and value != _FREE]
